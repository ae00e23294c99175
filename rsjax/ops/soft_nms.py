"""Soft-NMS (Bodla et al., 2017): overlapping boxes lose score instead of being removed."""

from typing import Literal

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from rsjax.ops.boxes import inclusive, iou
from rsjax.structs import Detections

Method = Literal["gaussian", "linear", "hard"]

_GAUSSIAN_WIDTH = 0.5
_MERGE_POWER = 8

_State = tuple[Int[Array, ""], Float[Array, " n"], Float[Array, "limit 6"]]


def _decay(overlap: Float[Array, " n"], method: Method, threshold: float) -> Float[Array, " n"]:
    if method == "gaussian":
        return jnp.exp(-jnp.square(overlap) / _GAUSSIAN_WIDTH)
    return jnp.where(overlap > threshold, 1 - overlap if method == "linear" else 0, 1)


def _merged(
    box: Float[Array, " 4"], boxes: Float[Array, "n 4"], weights: Float[Array, "n 2"]
) -> Float[Array, " 4"]:
    """Each corner of `box` moved to its weighted mean over `boxes`."""
    weights = jnp.repeat(weights, 2, axis=-1)
    return box + (weights * (boxes - box)).sum(0) / weights.sum(0).clip(1e-30)


def soft_nms(
    candidates: Detections,
    *,
    method: Method,
    threshold: float,
    min_score: float | Float[Array, ""],
    merge: bool,
    limit: int,
) -> Detections:
    """The best `limit` boxes of one image that still score above `min_score`, best first.

    Boxes decay only within their class, by an IoU that counts pixels inclusively. `gaussian`
    ignores `threshold`. With `merge`, each box moves towards those that it decays. One round
    picks one box of any class, so memory is linear and a sparse image takes few rounds.
    """
    valid = candidates.valid
    scores = jnp.where(valid, candidates.scores, 0)
    corner_scores = candidates.corner_scores
    if corner_scores is None:
        corner_scores = jnp.stack([scores, scores], axis=-1)
    boxes, corner_scores = (
        jnp.where(valid[:, None], rows, 0) for rows in (candidates.boxes, corner_scores)
    )
    grown, labels = inclusive(boxes), candidates.labels

    def live(scores: Float[Array, " n"]) -> Float[Array, " n"]:
        """Zero marks a box that is out of play."""
        return jnp.where(scores > min_score, scores, 0)

    def unfinished(state: _State) -> Array:
        count, left, _ = state
        return (count < limit) & (left > 0).any()

    def pick(state: _State) -> _State:
        count, left, rows = state
        best = left.argmax()
        rivals = (labels == labels[best]) & (left > 0)
        decay = jnp.where(rivals, _decay(iou(grown[best], grown), method, threshold), 1)
        decay = jnp.where(jnp.arange(len(left)) == best, 0, decay)
        box = boxes[best]
        if merge:
            box = _merged(box, boxes, corner_scores * ((1 - decay) ** _MERGE_POWER)[:, None])
        row = jnp.concatenate([box, jnp.stack([left[best], labels[best].astype(box.dtype)])])
        return count + 1, live(left * decay), rows.at[count].set(row)

    state = (jnp.zeros((), jnp.int32), live(scores), jnp.zeros((limit, 6), jnp.float32))
    count, left, rows = lax.while_loop(unfinished, pick, state) if len(scores) else state
    return Detections(
        boxes=rows[:, :4],
        scores=rows[:, 4],
        labels=rows[:, 5].astype(labels.dtype),
        valid=jnp.arange(limit) < count,
        cut=jnp.maximum(candidates.cut, left.max(initial=0)),
    )
