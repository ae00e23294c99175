"""The boxes of all images as one set of columns, so that no protocol loops over images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from rsjax.ops.boxes import sides
from rsjax.structs import Found, Objects


class Pool(NamedTuple):
    """Labelled objects, or detections. Columns that don't apply are zero."""

    images: Int[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"]
    xywh: Float[np.ndarray, "n 4"]
    """COCO's form: a file's boxes would not survive a trip through corners to the last bit."""
    areas: Float[np.ndarray, " n"]
    """For COCO's size ranges. A file may give a mask's area."""
    scores: Float[np.ndarray, " n"]
    difficult: Bool[np.ndarray, " n"]
    """Neither a hit nor a miss; crowds are among them."""
    crowd: Bool[np.ndarray, " n"]

    @property
    def boxes(self) -> Float[np.ndarray, "n 4"]:
        return np.concatenate([self.xywh[:, :2], self.xywh[:, :2] + self.xywh[:, 2:]], axis=-1)

    @property
    def groups(self) -> Int[np.ndarray, " n"]:
        """Equal for the boxes of one image and class, which alone can match."""
        return (self.images << 24) + self.labels

    def select(self, rows: np.ndarray) -> "Pool":
        return Pool(*(column[rows] for column in self))

    def best_first(self) -> "Pool":
        """Equal scores go to the earlier image and then to the earlier row, as in pycocotools."""
        return self.select(np.lexsort((self.images, -self.scores)))


def make_pool(images: np.ndarray, labels: np.ndarray, xywh: np.ndarray) -> Pool:
    areas, unset = xywh[:, 2] * xywh[:, 3], np.zeros(len(images), bool)
    images, labels = images.astype(np.int64), labels.astype(np.int64)
    return Pool(images, labels, xywh, areas, np.zeros(len(images)), unset, unset)


def pool_truths(truths: Sequence[Objects]) -> Pool:
    difficult = np.concatenate([[], *(objects.difficult for objects in truths)])
    return _pool(truths)._replace(difficult=difficult.astype(bool))


def pool_found(found: Sequence[Found]) -> Pool:
    return _pool(found)._replace(scores=np.concatenate([[], *(image.scores for image in found)]))


def _pool(per_image: Sequence[Objects | Found]) -> Pool:
    counts = np.array([len(image.labels) for image in per_image], np.int64)
    labels = np.concatenate([[], *(image.labels for image in per_image)])
    boxes = np.concatenate([np.zeros((0, 4)), *(image.boxes for image in per_image)])
    xywh = np.concatenate([boxes[:, :2], sides(boxes)], axis=-1)
    return make_pool(np.repeat(np.arange(len(counts)), counts), labels, xywh)
