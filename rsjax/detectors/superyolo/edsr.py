"""The EDSR decoder, which enlarges features eight times."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float

from rsjax.layers.conv import Conv
from rsjax.ops.conv import conv2d, sums_to
from rsjax.ops.resize import pixel_shuffle, to_cells

_BLOCKS = 16
_CELL = 8

Layers = Sequence[tuple[Array, Array]]  # The kernel and bias of the tail's four convolutions.


class Edsr(nn.Module):
    bands: int
    fused: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"]) -> Array:
        """The image, or in the fused form its 8×8 cells (see `to_cells`)."""
        width = x.shape[-1]

        def conv(name: str, features: int = width) -> Conv:
            return Conv(features, 3, use_bias=True, name=name)

        y = x = conv("head_0")(x)
        for i in range(_BLOCKS):
            y += conv(f"body_{i}_body_2")(nn.relu(conv(f"body_{i}_body_0")(y)))
        x += conv(f"body_{_BLOCKS}")(y)
        tail = [conv(f"tail_0_{i}", 4 * width) for i in (0, 2, 4)] + [conv("tail_1", self.bands)]
        layers: Layers = [layer.weights(width) for layer in tail]  # type: ignore[misc]
        return _fused_tail(x, layers) if self.fused else _plain_tail(x, layers)


def _plain_tail(x: Float[Array, "b h w c"], layers: Layers) -> Float[Array, "b 8*h 8*w bands"]:
    for kernel, bias in layers[:-1]:
        x = pixel_shuffle(conv2d(x, kernel) + bias.astype(x.dtype))
    kernel, bias = layers[-1]
    return conv2d(x, kernel) + bias.astype(x.dtype)


def _fused_tail(x: Float[Array, "b h w c"], layers: Layers) -> Float[Array, "b h w 64*bands"]:
    """The tail has no activation, so it is one 5×5 convolution at the features' resolution.

    Only the outermost cells see the zeros that pad the inner maps; those are redone plainly.
    """

    def plainly(*strips: Array) -> list[Array]:
        return jnp.split(to_cells(_plain_tail(jnp.concatenate(strips), layers), _CELL), len(strips))

    kernel, bias = _collapse(layers)
    inner = conv2d(x, kernel, padding=1) + bias.astype(x.dtype)
    top, bottom = plainly(x[:, :3], x[:, -3:])
    left, right = plainly(x[:, :, :3], x[:, :, -3:])
    middle = jnp.concatenate([top[:, :1, 1:-1], inner, bottom[:, -1:, 1:-1]], 1)
    return jnp.concatenate([left[:, :, :1], middle, right[:, :, -1:]], 2)


def _collapse(layers: Layers) -> tuple[Float[Array, "5 5 c cell"], Float[Array, " cell"]]:
    """Composes the layers from the last, whose few outputs keep every product small."""
    kernel, bias = layers[-1]
    kernel, bias = kernel[..., None, None, :], bias[None, None]  # Outputs: row, column, band.
    taps = sums_to(3, 3)
    for earlier_kernel, earlier_bias in reversed(layers[:-1]):
        kernel = _before_shuffle(kernel)
        bias = jnp.tile(bias, (2, 2, 1)) + jnp.einsum("m,klmyxo->yxo", earlier_bias, kernel)
        pairs = jnp.einsum("ijcm,klmyxo->ijklcyxo", earlier_kernel, kernel)
        kernel = jnp.einsum("ijklcyxo,iku,jlv->uvcyxo", pairs, taps, taps)
    return kernel.reshape(*kernel.shape[:3], -1), bias.ravel()


def _before_shuffle(kernel: Float[Array, "k k c y x o"]) -> Float[Array, "3 3 4*c 2*y 2*x o"]:
    """The kernel that gives the same outputs from the map before `pixel_shuffle`."""
    size, _, channels, side, _, bands = kernel.shape
    cell, source, target, tap = np.ogrid[-1:2, :2, :2, :size]
    reaches = (2 * cell + source - target == tap - size // 2).astype(np.float32)
    moved = jnp.einsum("klcyxo,Iiak,Jjbl->IJcijaybxo", kernel, reaches, reaches)
    return moved.reshape(3, 3, 4 * channels, 2 * side, 2 * side, bands)
