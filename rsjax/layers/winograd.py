"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016): a quarter of the products.

Each 6×6 patch of the input and each kernel becomes 36 values, which multiply one for one into a
4×4 tile of the output. Accelerator libraries do this themselves; XLA on a CPU does not.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Map = Float[Array, "b h w c"]
Kernel = Float[Array, "3 3 c out"]
Patches = Float[Array, "36 tiles c"]


def _powers(terms: int) -> Float[np.ndarray, "6 terms"]:
    """Evaluates a polynomial at five points and at infinity. These round less than 0, ±1, ±2."""
    points = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])
    return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])


_FROM_PATCH, _FROM_KERNEL, _FROM_TILE = (
    np.kron(one_axis, one_axis).astype(np.float32)
    for one_axis in (np.linalg.inv(_powers(6)).T, _powers(3), _powers(4))
)


def _transform(matrix: Float[np.ndarray, "m n"], x: Array) -> Float[Array, "m rows columns"]:
    """`x` ends in (rows, columns), and its other axes hold n values."""
    return (matrix @ x.reshape(matrix.shape[1], -1)).reshape(len(matrix), *x.shape[-2:])


def _patches(x: Map) -> Patches:
    patches = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    # Stacking columns puts an axis in front, so the rows are then on axis 2 as well.
    for side in (x.shape[2], x.shape[1]):
        patches = jnp.stack([lax.slice_in_dim(patches, i, i + side - 3, 4, 2) for i in range(6)])
    return _transform(_FROM_PATCH, patches.reshape(36, -1, x.shape[-1]))


@jax.jit  # Traced once per shape, not once per layer.
def _forward(x: Map, kernel: Kernel) -> tuple[Float[Array, "b h w out"], tuple[Patches, Kernel]]:
    batch, height, width, _ = x.shape
    patches = _patches(x)
    tiles = _transform(_FROM_TILE.T, patches @ _transform(_FROM_KERNEL, kernel))
    tiles = tiles.reshape(4, 4, batch, height // 4, width // 4, -1)
    return tiles.transpose(2, 3, 0, 4, 1, 5).reshape(batch, height, width, -1), (patches, kernel)


@jax.jit
def _backward(saved: tuple[Patches, Kernel], cotangent: Array) -> tuple[Map, Kernel]:
    """The input's gradient is one more convolution; autodiff would scatter overlapping patches."""
    patches, kernel = saved
    batch, height, width, features = cotangent.shape
    tiles = cotangent.reshape(batch, height // 4, 4, width // 4, 4, features)
    tiles = _transform(_FROM_TILE, tiles.transpose(2, 4, 0, 1, 3, 5).reshape(16, -1, features))
    kernel_gradient = _transform(_FROM_KERNEL.T, jnp.einsum("ptc,pto->pco", patches, tiles))
    gradient, _ = _forward(cotangent, kernel[::-1, ::-1].swapaxes(2, 3))
    return gradient, kernel_gradient.reshape(kernel.shape)


@jax.custom_vjp
def winograd3x3(x: Map, kernel: Kernel) -> Float[Array, "b h w out"]:
    """Stride 1 and padding 1, on a float32 map whose sides are multiples of 4."""
    return _forward(x, kernel)[0]


winograd3x3.defvjp(_forward, _backward)
