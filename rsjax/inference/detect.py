"""The compiled part of inference: canvases in 8-bit levels in, suppressed detections out."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from rsjax.config import SuppressConfig
from rsjax.detectors.base import Detector, Variables
from rsjax.inference.poses import Pose, fuse
from rsjax.ops.boxes import sides
from rsjax.ops.nms import greedy_nms
from rsjax.ops.soft_nms import soft_nms
from rsjax.structs import PIXEL_SCALE, Caps, Detections

Canvases = Shaped[Array, "b side side bands"]
Places = Float[Array, "b scales 4"]
"""The box that each view fills on its canvas of each scale."""


def suppress(
    candidates: Detections, config: SuppressConfig, min_score: ArrayLike, limit: int
) -> Detections:
    """For one image."""
    method = greedy_nms
    if config.method != "greedy":
        method = functools.partial(soft_nms, method=config.method)
    return method(
        candidates, threshold=config.threshold, min_score=min_score, merge=config.merge, limit=limit
    )


@dataclasses.dataclass(frozen=True)
class Program:
    """All that is fixed when inference is compiled."""

    detector: Detector
    suppress: SuppressConfig
    caps: Caps
    dtype: str
    poses: tuple[Pose, ...]
    strict: bool = False

    def __call__(
        self, variables: Variables, canvases: Sequence[Canvases], places: Places, min_score: Array
    ) -> Detections:
        """From each view's canvas at each scale, to boxes on the first of those."""
        if len(canvases) == len(self.poses) == 1:
            return self._detect(variables, canvases[0], min_score)
        floor = jnp.minimum(min_score, self.suppress.min_score)  # Weak votes count in a mean.
        votes = []
        for scale, images in enumerate(canvases):
            posed = jnp.concatenate([pose.of(images) for pose in self.poses])
            found = self._detect(variables, posed, floor)
            found = jax.tree.map(lambda x: x.reshape(len(self.poses), -1, *x.shape[1:]), found)
            for index, pose in enumerate(self.poses):
                vote = jax.tree.map(lambda x, index=index: x[index], found)
                boxes = pose.undone(vote.boxes, images.shape[1])
                votes.append(vote._replace(boxes=_moved(boxes, places[:, scale], places[:, 0])))
        stacked = jax.tree.map(lambda *each: jnp.stack(each, 1), *votes)
        return jax.vmap(lambda one: fuse(one, self.suppress.threshold, min_score))(stacked)

    def _detect(self, variables: Variables, canvases: Canvases, min_score: Array) -> Detections:
        images = (canvases.astype(jnp.float32) * PIXEL_SCALE).astype(self.dtype)
        outputs = self.detector.network.apply(variables, images, train=False)
        size, (most_candidates, most) = (images.shape[1], images.shape[2]), self.caps
        candidates = self.detector.decode(outputs, size, most_candidates)
        found = jax.vmap(lambda one: suppress(one, self.suppress, min_score, most))(candidates)
        if not self.strict or self.suppress.method == "greedy":
            return found
        # Soft-NMS only lowers a duplicate's score, and often not below `min_score`.
        greedy = SuppressConfig(method="greedy", threshold=self.suppress.threshold)
        return jax.vmap(lambda one: suppress(one, greedy, min_score, most))(found)


def _moved(boxes: Float[Array, "b n 4"], source: Array, target: Array) -> Float[Array, "b n 4"]:
    """As they lie once the box `source` is stretched onto the box `target`."""
    old, new, stretch = (
        jnp.tile(pair, 2)[:, None]
        for pair in (source[:, :2], target[:, :2], sides(target) / sides(source))
    )
    return (boxes - old) * stretch + new
