"""The five losses: heatmap, offset, pull, push and category."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float

from rsjax.detectors.mkdnet.attention import corner_probabilities
from rsjax.detectors.mkdnet.heads import HeadSet
from rsjax.detectors.mkdnet.network import Outputs
from rsjax.detectors.mkdnet.options import Gate, MkdNetOptions, Weighting
from rsjax.detectors.mkdnet.targets import LevelTargets

Scalar = Float[Array, ""]

_EPSILON = 1e-4
_PUBLISHED_GROUP = 12
_REDUCED_HEAT = 0.8


class HeadSetTerms(NamedTuple):
    heat: Float[Array, " 2"]
    """Top-left, then bottom-right; so too the offsets."""
    offset: Float[Array, " 2"]
    pull: Scalar
    push: Scalar


def heat_loss(
    probability: Float[Array, "b h w classes"], target: Float[Array, "b h w classes"]
) -> Scalar:
    """Focal loss that forgives cells near a corner, per cell that is one."""
    p, is_corner = probability.clip(_EPSILON, 1 - _EPSILON), target == 1
    right = jnp.where(is_corner, p, 1 - p)
    weight = jnp.where(is_corner, jnp.square(1 - p), (1 - target) ** 4 * jnp.square(p))
    return -(weight * jnp.log(right)).sum() / is_corner.sum().clip(1)


def offset_loss(
    offsets: Float[Array, "b slots 2"],
    target: Float[Array, "b slots 2"],
    valid: Bool[Array, "b slots"],
) -> Scalar:
    error = abs(offsets - target)
    smooth = jnp.where(error < 1, jnp.square(error) / 2, error - 0.5)
    return smooth.sum(where=valid[..., None]) / (valid.sum() + _EPSILON)


def pull_and_push(
    top_left: Float[Array, "b slots"],
    bottom_right: Float[Array, "b slots"],
    valid: Bool[Array, "b slots"],
) -> tuple[Scalar, Scalar]:
    """Draws an object's two tags together and different objects' apart. Summed over images."""
    count = valid.sum(-1).astype(jnp.float32)
    pull = (jnp.square(top_left - bottom_right) / 2).sum(-1, where=valid) / (count + _EPSILON)
    mean = (top_left + bottom_right) / 2
    closeness = nn.relu(1 - abs(mean[:, :, None] - mean[:, None]))
    others = valid[:, :, None] & valid[:, None] & ~jnp.eye(valid.shape[-1], dtype=bool)
    # What the releases' cancelling of the diagonal leaves: a constant, about 1 for a lone object.
    leftover = count * _EPSILON / (count + _EPSILON)
    push = (closeness.sum((1, 2), where=others) + leftover) / (count * (count - 1) + _EPSILON)
    return pull.sum(), push.sum()


def category_loss(
    logits: Float[Array, "b classes"], present: Bool[Array, "b classes"], gate: Gate
) -> Scalar:
    if gate == "prob_softmax":
        return -(present * nn.log_softmax(logits)).mean()
    agreeing = jnp.where(present, logits, -logits)
    weight = jnp.where(present, 0.9, 0.1) * jnp.square(nn.sigmoid(-agreeing))
    return -(weight * jnp.log(nn.sigmoid(agreeing) + 1e-10)).mean()


def head_set_terms(
    heads: HeadSet, targets: LevelTargets, category: Float[Array, "b classes"] | None, gate: Gate
) -> HeadSetTerms:
    heat, offset, tags = [], [], []
    for corners, wanted in zip(heads, (targets.top_left, targets.bottom_right), strict=True):
        heat.append(heat_loss(corner_probabilities(corners.heat, category, gate), wanted.heat))
        offset.append(offset_loss(corners.offset.at(wanted.cells), wanted.offsets, targets.valid))
        tags.append(corners.tag.at(wanted.cells)[..., 0])
    pull, push = pull_and_push(tags[0], tags[1], targets.valid)
    return HeadSetTerms(jnp.stack(heat), jnp.stack(offset), pull, push)


def loss_terms(
    outputs: Outputs,
    targets: Sequence[LevelTargets],
    present: Bool[Array, "b classes"],
    options: MkdNetOptions,
) -> dict[str, Scalar]:
    """Each loss over all head sets, before its gain. `targets` are the fine, then the coarse.

    The release's weighting divides every term by the number of head sets. That is done here, so
    that the gains stay the published numbers.
    """
    as_released, gate = options.weighting == "release", options.gate_mode
    levels = [(outputs.fine, 1.0), (outputs.coarse, _REDUCED_HEAT if as_released else 1.0)]
    sets = [
        (head_set_terms(heads, wanted, outputs.category, gate), heat_weight)
        for (level, heat_weight), wanted in zip(levels, targets, strict=False)
        for heads in level
    ]
    tag_weight = _PUBLISHED_GROUP / len(present) if options.rescale_tags else 1.0
    parts = {
        "heat": [weight * terms.heat for terms, weight in sets],
        "offset": [terms.offset for terms, _ in sets],
        "pull": [tag_weight * terms.pull for terms, _ in sets],
        "push": [tag_weight * terms.push for terms, _ in sets],
    }
    if outputs.category is not None:
        parts["category"] = [category_loss(outputs.category, present, gate)]
    divisor = len(sets) if as_released else 1
    return {name: jnp.stack(values).sum() / divisor for name, values in parts.items()}


def published_gains(weighting: Weighting, attention: bool) -> dict[str, float]:
    heat = 1.0 if weighting == "release" else _REDUCED_HEAT
    gains = {"heat": heat, "offset": 1.0, "pull": 0.1, "push": 0.1}
    return gains | {"category": 5.0} if attention else gains
