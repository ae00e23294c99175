"""Convolution at stride 2, with gradients as matrix products, which a CPU runs faster."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from rsjax.ops.direct import direct

Map = Float[Array, "b h w c"]
Kernel = Float[Array, "k k c out"]


@jax.custom_vjp
def halving(x: Map, kernel: Kernel) -> Float[Array, "b h/2 w/2 out"]:
    """Stride 2 and padding k // 2."""
    return direct(x, kernel, 2, len(kernel) // 2)


def _forward(x: Map, kernel: Kernel) -> tuple[Array, tuple[Map, Kernel]]:
    return direct(x, kernel, 2, len(kernel) // 2), (x, kernel)


def _backward(saved: tuple[Map, Kernel], cotangent: Array) -> tuple[Map, Kernel]:
    return (_tap_by_tap if len(saved[1]) == 3 else _by_patches)(*saved, cotangent)


def _by_patches(x: Map, kernel: Kernel, cotangent: Array) -> tuple[Map, Kernel]:
    """For a network's first layer, which has many taps, few channels and no use for `gradient`."""
    size, features = len(kernel), kernel.shape[-1]
    patches = jnp.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0))).transpose(3, 0, 1, 2)
    # Stacking columns puts an axis in front, so the rows are then on axis 3 as well.
    for side in (x.shape[2], x.shape[1]):
        patches = jnp.stack([lax.slice_in_dim(patches, i, i + side, 2, 3) for i in range(size)])
    products = patches.reshape(kernel.size // features, -1) @ cotangent.reshape(-1, features)
    (gradient,) = jax.linear_transpose(lambda x: direct(x, kernel, 2, size // 2), x)(cotangent)
    return gradient, products.reshape(kernel.shape)


def _tap_by_tap(x: Map, kernel: Kernel, cotangent: Array) -> tuple[Map, Kernel]:
    batch, height, width, features = cotangent.shape
    channels = x.shape[-1]
    padded = jnp.pad(x, ((0, 0), *((1, 1 + side % 2) for side in x.shape[1:3]), (0, 0)))
    cells = padded.reshape(batch, height + 1, 2, width + 1, 2, channels)
    window, rows = (batch, height, 1, width, 1, channels), cotangent.reshape(batch, -1, features)

    def visit(total: Array, tap: Array) -> tuple[Array, Float[Array, "c out"]]:
        i, j = jnp.divmod(tap, 3)
        start = (0, i // 2, i % 2, j // 2, j % 2, 0)
        read = lax.dynamic_slice(cells, start, window).reshape(batch, -1, channels)
        share = (rows.reshape(-1, features) @ kernel[i, j].T).reshape(window)
        share += lax.dynamic_slice(total, start, window)
        tap_gradient = jnp.einsum("bnc,bno->bco", read, rows).sum(0)
        return lax.dynamic_update_slice(total, share, start), tap_gradient

    total, taps = lax.scan(visit, jnp.zeros_like(cells), jnp.arange(9))
    gradient = total.reshape(padded.shape)[:, 1 : 1 + x.shape[1], 1 : 1 + x.shape[2]]
    return gradient, taps.reshape(kernel.shape)


halving.defvjp(_forward, _backward)
