"""CornerNet's pooling block."""

from flax import linen as nn
from jaxtyping import Array, Float

from rsjax.layers.residual import ConvNorm
from rsjax.ops.corner_pool import Side, corner_pool


class CornerBlock(nn.Module):
    """Carries an object's evidence along rows and columns to the corner where `sides` meet."""

    sides: tuple[Side, Side]
    """The vertical side, then the horizontal one."""
    pooled_features: int = 128
    fused: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "b h w c"], *, train: bool) -> Float[Array, "b h w c"]:
        def pooled(name: str, side: Side) -> Array:
            evidence = ConvNorm(self.pooled_features, 3, name=name)(x, train=train)
            return corner_pool(evidence, side, fused=self.fused)

        features = x.shape[-1]
        both = pooled("vertical", self.sides[0]) + pooled("horizontal", self.sides[1])
        mixed = ConvNorm(features, 3, relu=False, name="mix")(both, train=train)
        shortcut = ConvNorm(features, relu=False, name="shortcut")(x, train=train)
        return ConvNorm(features, 3, name="refine")(nn.relu(mixed + shortcut), train=train)
