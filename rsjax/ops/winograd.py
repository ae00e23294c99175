"""Convolution by Winograd's F(4×4, k×k) (Lavin and Gray, 2016): at 3×3, a quarter of the products.

Each patch of the input, of side n = k + 3, and each kernel becomes n×n values, which multiply one
for one into a 4×4 tile of the output. Accelerator libraries do this themselves; XLA on a CPU does
not.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Map = Float[Array, "b h w c"]
Values = Float[Array, "n n b rows columns c"]
KernelValues = Float[Array, "n*n c out"]

# By the kernel's size. The first round less than the usual 0, ±1, ±2.
POINTS = {3: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2), 5: (0, 1 / 2, -1 / 2, 1, -1, 2, -2)}
_TILE = 4


class _Matrices(NamedTuple):
    """Those that take each to its values."""

    patch: Float[np.ndarray, "n n"]
    tile: Float[np.ndarray, "n 4"]
    kernel: Float[np.ndarray, "n*n k*k"]


@functools.cache
def _matrices(size: int) -> _Matrices:
    def powers(terms: int) -> np.ndarray:  # Evaluates a polynomial at the points and at infinity.
        return np.vstack([np.vander(POINTS[size], terms, increasing=True), np.eye(terms)[-1]])

    patch = np.linalg.inv(powers(size + 3)).T.round(12)  # So that its zeros are exact.
    return _Matrices(patch, powers(_TILE), np.kron(powers(size), powers(size)).astype(np.float32))


def _mix(matrix: np.ndarray, lines: Sequence[Array], axis: int) -> Array:
    """A product with a sparse matrix, written out so that XLA makes it one pass over memory."""

    def total(weights: list[float]) -> Array:
        terms = [x if w == 1 else lax.mul(x, w) for w, x in zip(weights, lines, strict=True) if w]
        return functools.reduce(lax.add, terms)

    return jnp.stack([total(row) for row in matrix.tolist()], axis)


def _spread(matrix: np.ndarray, x: Map) -> Values:
    """The values of the square round each tile. Tiles may overhang the map."""
    side = matrix.shape[1]
    margin = (side - _TILE) // 2
    x = jnp.pad(x, ((0, 0), *((margin, margin + -n % _TILE) for n in x.shape[1:3]), (0, 0)))
    for axis, place in ((1, 0), (3, 1)):
        span = x.shape[axis] - side + 1
        lines = [lax.slice_in_dim(x, i, i + span, _TILE, axis) for i in range(side)]
        x = _mix(matrix, lines, place)
    return x


def _gather(matrix: np.ndarray, values: Values, size: tuple[int, ...]) -> Map:
    """The transpose of `_spread`."""
    count, side = matrix.shape
    beside = (3 * _TILE - side) // 2
    # A tile's lines also lie in the squares of the tiles after and before it.
    shares = np.pad(matrix, ((0, 0), (beside, beside))).reshape(count, 3, _TILE)
    sources = np.argwhere(shares.any(-1))
    for axis in (2, 3):
        own = jnp.unstack(values)
        lines = [_shifted(own[line], tile - 1, axis) for line, tile in sources.tolist()]
        values = _mix(shares[*sources.T].T, lines, axis + 1)
    batch, rows, _, columns, _, _ = values.shape
    return values.reshape(batch, rows * _TILE, columns * _TILE, -1)[:, : size[0], : size[1]]


def _shifted(x: Array, by: int, axis: int) -> Array:
    pads = [(by, -by, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, np.float32(0), pads) if by else x


def _in_rows(values: Values) -> Float[Array, "n*n tiles c"]:
    return values.reshape(len(values) ** 2, -1, values.shape[-1])


@functools.partial(jax.jit, static_argnums=2)  # Traced once per shape, not once per layer.
def _forward(x: Map, kernel: KernelValues, size: int) -> tuple[Map, tuple[Values, KernelValues]]:
    patches = _spread(_matrices(size).patch, x)
    tiles = (_in_rows(patches) @ kernel).reshape(*patches.shape[:-1], -1)
    return _gather(_matrices(size).tile, tiles, x.shape[1:3]), (patches, kernel)


@functools.partial(jax.jit, static_argnums=0)
def _backward(
    size: int, saved: tuple[Values, KernelValues], cotangent: Map
) -> tuple[Map, KernelValues]:
    """Autodiff would scatter each line of the patches by itself."""
    patches, kernel = saved
    tiles = _in_rows(_spread(_matrices(size).tile, cotangent))
    back = jnp.einsum("pto,pco->ptc", tiles, kernel).reshape(patches.shape)
    gradient = _gather(_matrices(size).patch, back, cotangent.shape[1:3])
    return gradient, jnp.einsum("ptc,pto->pco", _in_rows(patches), tiles)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(x: Map, kernel: KernelValues, size: int) -> Map:
    return _forward(x, kernel, size)[0]


_convolve.defvjp(_forward, _backward)


def winograd(x: Map, kernel: Float[Array, "k k c out"]) -> Float[Array, "b h w out"]:
    """Stride 1 and padding k // 2, on a float32 map."""
    size = len(kernel)
    values = _matrices(size).kernel @ kernel.reshape(size**2, -1)
    return _convolve(x, values.reshape(-1, *kernel.shape[2:]), size)
