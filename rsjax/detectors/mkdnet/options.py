"""The family's `detector.*` keys. The defaults are the released MKD-Net."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from rsjax.config import DetectorConfig

Gate = Literal["logit_sigmoid", "prob_softmax", "prob_sigmoid"]
Weighting = Literal["release", "paper"]
CornerLimits = Literal["scaled", "release", "squeeze"]


class MkdNetOptions(DetectorConfig):
    name: Any = "mkdnet"

    multi_scale: bool = True
    """Predict at a second, coarser level too. Without this and `attention`: CornerNet-Squeeze."""
    attention: bool = True
    """Gate each class's heatmaps by a guess at whether the image holds that class."""
    layout: Literal["release", "paper"] = "release"
    """The coarse level comes from inside the hourglass, or is built after it and fused back."""
    gate: Gate | None = None
    """By default `logit_sigmoid` in the release's layout and `prob_softmax` in the paper's."""
    stem_stride: Literal[4, 8] = 8
    """4 gives the paper's -128 variants."""

    width: Annotated[float, Field(gt=0, le=4)] = 1.0
    """Multiplies every channel count."""
    stacks: Annotated[int, Field(ge=1, le=4)] = 2
    depth: Annotated[int, Field(ge=1, le=4)] = 4
    """How many times an hourglass halves its map."""
    fires: Annotated[int, Field(ge=1, le=4)] = 2
    """Fire modules in each stage of an hourglass."""

    weighting: Weighting = "release"
    """Average the head sets and weigh coarse heatmaps by 0.8, or sum them and so weigh all."""
    rescale_tags: bool = True
    """Scale pull and push, which are sums over a group, to the published group of 12."""

    levels: Literal["n2", "n1+n2"] = "n1+n2"
    """Decode the fine level alone or both. The weights are the same."""
    corner_limits: CornerLimits = "scaled"
    """Corners and boxes per level: in step with the cap on candidates, or a release's own."""
    tag_threshold: PositiveFloat = 0.5
    """Two corners pair only if their tags differ by at most this."""
    pairing: Literal["all", "nearest"] | None = None
    """Every pair whose tags agree, as published, or each corner's nearest partner first.

    By default `all` for scoring and `nearest` for prediction.
    """

    @property
    def gate_mode(self) -> Gate:
        return self.gate or ("prob_softmax" if self.layout == "paper" else "logit_sigmoid")

    def channels(self, published: int) -> int:
        """A published channel count times `width`, as a multiple of 8."""
        return 8 * max(1, round(published * self.width / 8))

    def legal_size(self, side: int) -> int:
        """From `side` up, the first whose stem output an hourglass can halve exactly."""
        period = self.stem_stride * 2**self.depth
        return max(side, -(-side // period) * period - self.stem_stride + 1)
