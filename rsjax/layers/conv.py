"""Convolution and dense layers with PyTorch's padding and initialisation."""

import math
from collections.abc import Sequence

import jax
from flax import linen as nn
from jaxtyping import Array, Float

from rsjax.ops.conv import conv2d

Initializer = nn.initializers.Initializer


def fan_in_uniform(fan_in: int) -> Initializer:
    """Uniform within 1 / sqrt(fan_in), which both releases use for weights and biases."""
    bound = fan_in**-0.5

    def draw(key: Array, shape: Sequence[int], *_: object) -> Array:
        # The generator is slow to compile for each size, and a longer draw starts the same.
        size = math.prod(shape)
        drawn = 4 ** max(6, math.ceil(math.log2(size) / 2))
        return jax.random.uniform(key, (drawn,), minval=-bound, maxval=bound)[:size].reshape(shape)

    return draw  # type: ignore[return-value]


class Conv(nn.Module):
    features: int
    size: int = 1
    stride: int = 1
    use_bias: bool = False
    kernel_init: Initializer | None = None
    bias_init: Initializer | None = None

    @nn.compact
    def weights(self, inputs: int) -> tuple[Float[Array, "k k inputs features"], Array | None]:
        """The kernel and the bias, for a fused form that applies them its own way."""
        default = fan_in_uniform(self.size**2 * inputs)
        shape = (self.size, self.size, inputs, self.features)
        kernel = self.param("kernel", self.kernel_init or default, shape)
        if not self.use_bias:
            return kernel, None
        return kernel, self.param("bias", self.bias_init or default, (self.features,))

    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b hh ww features"]:
        kernel, bias = self.weights(x.shape[-1])
        y = conv2d(x, kernel, self.stride)
        return y if bias is None else y + bias.astype(y.dtype)


def dense(inputs: int, features: int, *, use_bias: bool, name: str) -> nn.Dense:
    init = fan_in_uniform(inputs)
    return nn.Dense(features, use_bias, kernel_init=init, bias_init=init, name=name)
