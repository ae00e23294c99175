"""The blocks of a cross-stage-partial network. Parts are named as in SuperYOLO's state dict."""

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float

from rsjax.layers.conv import Conv
from rsjax.layers.norm import BatchNorm

MOMENTUM = 0.97

Map = Float[Array, "b h w c"]


class ConvBlock(nn.Module):
    """Convolution, BatchNorm and SiLU."""

    features: int
    size: int = 1
    stride: int = 1

    def setup(self) -> None:
        self.conv = Conv(self.features, self.size, self.stride)
        self.bn = BatchNorm(MOMENTUM, epsilon=1e-3)

    def weights(self, inputs: int) -> tuple[Array, Array | None]:
        """With `activate`, lets a fused form do the convolution its own way."""
        return self.conv.weights(inputs)

    def activate(self, convolved: Map, *, train: bool) -> Map:
        return nn.silu(self.bn(convolved, train=train))

    def __call__(self, x: Map, *, train: bool) -> Map:
        return self.activate(self.conv(x), train=train)


class Bottleneck(nn.Module):
    shortcut: bool = True

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Map:
        y = ConvBlock(x.shape[-1], name="cv1")(x, train=train)
        y = ConvBlock(x.shape[-1], 3, name="cv2")(y, train=train)
        return x + y if self.shortcut else y


class C3(nn.Module):
    """Half of the channels pass through bottlenecks, and half go round them."""

    features: int
    repeats: int = 1
    shortcut: bool = True

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Map:
        through = ConvBlock(self.features // 2, name="cv1")(x, train=train)
        around = ConvBlock(self.features // 2, name="cv2")(x, train=train)
        for i in range(self.repeats):
            through = Bottleneck(self.shortcut, name=f"m_{i}")(through, train=train)
        joined = jnp.concatenate([through, around], -1)
        return ConvBlock(self.features, name="cv3")(joined, train=train)


def _max_pool(x: Map, height: int, width: int) -> Map:
    lowest = np.array(-np.inf, x.dtype)
    return lax.reduce_window(x, lowest, lax.max, (1, height, width, 1), (1, 1, 1, 1), "SAME")


class SpatialPyramid(nn.Module):
    """Joins a map with its 5, 9 and 13 pixel max-pools; fused, three chained separable 5-pools."""

    features: int
    fused: bool = True

    @nn.compact
    def __call__(self, x: Map, *, train: bool) -> Map:
        maps = [ConvBlock(x.shape[-1] // 2, name="cv1")(x, train=train)]
        for size in (5, 9, 13):
            if self.fused:
                maps.append(_max_pool(_max_pool(maps[-1], 5, 1), 1, 5))
            else:
                maps.append(_max_pool(maps[0], size, size))
        return ConvBlock(self.features, name="cv2")(jnp.concatenate(maps, -1), train=train)
