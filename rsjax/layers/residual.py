"""The convolution, BatchNorm and ReLU blocks of the CornerNet family."""

import functools

from flax import linen as nn
from jaxtyping import Array, Float

from rsjax.layers.conv import Conv
from rsjax.layers.fused_conv import FusedConv
from rsjax.layers.norm import BatchNorm

NORM_MOMENTUM = 0.9
NORM_EPSILON = 1e-5


class ConvNorm(nn.Module):
    """A convolution and BatchNorm, then a ReLU unless `relu` is off."""

    features: int
    size: int = 1
    stride: int = 1
    relu: bool = True
    fused: bool = False
    """Only a 3×3 convolution has a second form."""

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"], *, train: bool) -> Float[Array, "b hh ww d"]:
        conv = FusedConv if self.fused else Conv
        x = conv(self.features, self.size, self.stride, name="conv")(x)
        x = BatchNorm(NORM_MOMENTUM, NORM_EPSILON, name="norm")(x, train=train)
        return nn.relu(x) if self.relu else x


class Residual(nn.Module):
    """ResNet's basic block: two 3×3 convolutions beside a shortcut."""

    features: int
    stride: int = 1
    fused: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"], *, train: bool) -> Float[Array, "b hh ww d"]:
        conv3x3 = functools.partial(ConvNorm, self.features, 3, fused=self.fused)
        y = conv3x3(self.stride, name="first")(x, train=train)
        y = conv3x3(relu=False, name="second")(y, train=train)
        if self.stride != 1 or x.shape[-1] != self.features:
            x = ConvNorm(self.features, 1, self.stride, relu=False, name="shortcut")(x, train=train)
        return nn.relu(x + y)


class MultiConv(nn.Module):
    """MKD-Net's MCL: five convolutions, 1×1 to `narrow` and 3×3 to `wide` in turn."""

    narrow: int
    wide: int
    features: int
    fused: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"], *, train: bool) -> Float[Array, "b h w d"]:
        layers = [(self.narrow, 1), (self.wide, 3)] * 2 + [(self.features, 1)]
        for index, (features, size) in enumerate(layers):
            x = ConvNorm(features, size, fused=self.fused, name=f"layer{index}")(x, train=train)
        return x
