"""The heads that turn a feature map into corner heatmaps, tags and offsets."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from rsjax.layers.conv import Conv
from rsjax.layers.corner import CornerBlock
from rsjax.ops.corner_pool import Side

_HEAT_BIAS = -2.19  # A probability of 0.1.


def _gather(x: Float[Array, "b h w c"], cells: Int[Array, "b n"]) -> Float[Array, "b n c"]:
    flat = x.reshape(x.shape[0], -1, x.shape[-1])
    return jnp.take_along_axis(flat, cells[..., None], axis=1, mode="promise_in_bounds")


class FullMap(NamedTuple):
    """A head's output at every cell."""

    values: Float[Array, "b h w c"]

    def at(self, cells: Int[Array, "b n"]) -> Float[Array, "b n c"]:
        """The float32 output at cells given as y * w + x."""
        return _gather(self.values, cells).astype(jnp.float32)


class DeferredMap(NamedTuple):
    """A head not yet applied. Tags and offsets are read at few cells, so most never need be."""

    features: Float[Array, "b h w d"]
    hidden_kernel: Array
    hidden_bias: Array
    output_kernel: Array
    output_bias: Array

    def _apply(self, x: Float[Array, "... d"]) -> Float[Array, "... c"]:
        hidden = x @ self.hidden_kernel.astype(x.dtype) + self.hidden_bias.astype(x.dtype)
        return nn.relu(hidden).astype(jnp.float32) @ self.output_kernel + self.output_bias

    @property
    def values(self) -> Float[Array, "b h w c"]:
        return self._apply(self.features)

    def at(self, cells: Int[Array, "b n"]) -> Float[Array, "b n c"]:
        _, height, width, _ = self.features.shape
        if cells.shape[-1] >= height * width:
            return _gather(self.values, cells)
        return self._apply(_gather(self.features, cells))


class Corners(NamedTuple):
    """The prediction for one kind of corner."""

    heat: Float[Array, "b h w classes"]
    """Float32 logits, before the gate."""
    tag: FullMap | DeferredMap
    offset: FullMap | DeferredMap
    """From a cell's own corner, in cells: x, then y."""


class HeadSet(NamedTuple):
    top_left: Corners
    bottom_right: Corners


class Head(nn.Module):
    """Two 1×1 convolutions. The second is float32: bfloat16 is too coarse for tags."""

    features: int
    bias_init: nn.initializers.Initializer | None = None
    deferred: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "b h w d"]) -> FullMap | DeferredMap:
        width = x.shape[-1]
        hidden = Conv(width, use_bias=True, name="hidden")
        output = Conv(self.features, use_bias=True, bias_init=self.bias_init, name="output")
        if not self.deferred:
            return FullMap(output(nn.relu(hidden(x)).astype(jnp.float32)))
        (first, first_bias), (second, second_bias) = hidden.weights(width), output.weights(width)
        assert first_bias is not None and second_bias is not None
        return DeferredMap(x, first[0, 0], first_bias, second[0, 0], second_bias)


class CornerHeads(nn.Module):
    sides: tuple[Side, Side]
    classes: int
    pooled_features: int
    fused: bool

    @nn.compact
    def __call__(self, x: Float[Array, "b h w d"], *, train: bool) -> Corners:
        x = CornerBlock(self.sides, self.pooled_features, self.fused, name="pool")(x, train=train)
        return Corners(
            heat=Head(self.classes, nn.initializers.constant(_HEAT_BIAS), name="heat")(x).values,
            tag=Head(1, deferred=self.fused, name="tag")(x),
            offset=Head(2, deferred=self.fused, name="offset")(x),
        )


class Heads(nn.Module):
    """Both corners' heads on one feature map."""

    classes: int
    pooled_features: int
    fused: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "b h w d"], *, train: bool) -> HeadSet:
        sizes = (self.classes, self.pooled_features, self.fused)
        return HeadSet(
            CornerHeads(("top", "left"), *sizes, name="top_left")(x, train=train),
            CornerHeads(("bottom", "right"), *sizes, name="bottom_right")(x, train=train),
        )
