"""Geometry of `xyxy` boxes. Each function takes NumPy or JAX arrays and returns the same kind."""

from typing import Any, TypeVar

import jax
import numpy as np

Boxes = TypeVar("Boxes", np.ndarray, jax.Array)


def _library(array: Any) -> Any:
    return array.__array_namespace__()


def sides(boxes: Boxes) -> Boxes:
    """Width and height."""
    return boxes[..., 2:] - boxes[..., :2]


def area(boxes: Boxes) -> Boxes:
    width, height = boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1]
    return width.clip(0) * height.clip(0)


def from_centres(centres: Boxes, sizes: Boxes) -> Boxes:
    return _library(centres).concat([centres - sizes / 2, centres + sizes / 2], axis=-1)


def inclusive(boxes: Boxes) -> Boxes:
    """Grown so that a width is x2 - x1 + 1, as the VOC and DOTA devkits count it."""
    return _library(boxes).concat([boxes[..., :2], boxes[..., 2:] + 1], axis=-1)


def intersection(a: Boxes, b: Boxes) -> Boxes:
    """The area shared by boxes that broadcast against each other."""
    xp = _library(a)
    width = xp.minimum(a[..., 2], b[..., 2]) - xp.maximum(a[..., 0], b[..., 0])
    height = xp.minimum(a[..., 3], b[..., 3]) - xp.maximum(a[..., 1], b[..., 1])
    return width.clip(0) * height.clip(0)


def iou(a: Boxes, b: Boxes) -> Boxes:
    """Intersection over union of boxes that broadcast; 0 where neither has an area."""
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared).clip(1e-12)


def pairwise_iou(a: Boxes, b: Boxes) -> Boxes:
    """(n, 4) and (m, 4) to (n, m)."""
    return iou(a[:, None], b[None])
