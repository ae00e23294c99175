"""The Fire module of CornerNet-Squeeze."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from rsjax.layers.conv import Conv, fan_in_uniform
from rsjax.layers.norm import BatchNorm
from rsjax.layers.residual import NORM_EPSILON, NORM_MOMENTUM, ConvNorm
from rsjax.ops.depthwise import depthwise3x3


class Depthwise(nn.Module):
    stride: int = 1
    fused: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b hh ww c"]:
        kernel = self.param("kernel", fan_in_uniform(9), (3, 3, 1, x.shape[-1]))
        return depthwise3x3(x, kernel, self.stride, fused=self.fused)


class Fire(nn.Module):
    """Squeezes to half of `features`, then joins a 1×1 and a depthwise 3×3 view of that."""

    features: int
    stride: int = 1
    fused: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"], *, train: bool) -> Float[Array, "b hh ww d"]:
        half = self.features // 2
        squeezed = ConvNorm(half, relu=False, name="squeeze")(x, train=train)
        views = [
            Conv(half, 1, self.stride, name="pointwise")(squeezed),
            Depthwise(self.stride, self.fused, name="depthwise")(squeezed),
        ]
        norm = BatchNorm(NORM_MOMENTUM, NORM_EPSILON, name="norm")
        y = norm(jnp.concatenate(views, axis=-1), train=train)
        return nn.relu(x + y if self.stride == 1 and x.shape == y.shape else y)
