"""Squeeze and excitation."""

from flax import linen as nn
from jaxtyping import Array, Float

from rsjax.layers.conv import dense


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate made from the spatial means of all."""

    reduction: int = 16

    @nn.compact
    def gate(self, means: Float[Array, "b c"]) -> Float[Array, "b c"]:
        channels = means.shape[-1]
        hidden = max(1, channels // self.reduction)
        squeezed = nn.relu(dense(channels, hidden, use_bias=False, name="fc_0")(means))
        return nn.sigmoid(dense(hidden, channels, use_bias=False, name="fc_2")(squeezed))

    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        return x * self.gate(x.mean((1, 2), dtype="float32")).astype(x.dtype)[:, None, None]
