"""The values that pass between the parts. Images are NHWC; boxes are float32 `xyxy` pixels.

A pixel covers [i, i + 1), so a box's width is x2 - x1. Tuples on the device are padded to fixed
shapes and carry a `valid` mask; those on the host hold exactly their rows.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

RGB = ("red", "green", "blue")
IR = ("ir",)
PIXEL_SCALE = 1 / 255
"""From 8-bit pixels to what a network is given."""


class Batch(NamedTuple):
    """Augmented training images. A detector is given one group at a time."""

    images: Float[Array, "b h w bands"]
    """The network's input, scaled to about [0, 1], in the compute dtype."""
    boxes: Float[Array, "b slots 4"]
    labels: Int[Array, "b slots"]
    valid: Bool[Array, "b slots"]
    hires: Float[Array, "b hh ww bands"] | None = None
    """The same images before they were reduced to the network's size."""


class Detections(NamedTuple):
    """Scored boxes on the device, in any order before suppression and best first after it."""

    boxes: Float[Array, "*b n 4"]
    scores: Float[Array, "*b n"]
    labels: Int[Array, "*b n"]
    valid: Bool[Array, "*b n"]
    cut: Float[Array, "*b"]
    """No box that a cap removed is more certain than this; 0 if none was removed."""
    corner_scores: Float[Array, "*b n 2"] | None = None
    """Top-left and bottom-right confidence, which soft-NMS weighs when it merges."""


class Caps(NamedTuple):
    """How many boxes an image may have before and after suppression."""

    candidates: int
    detections: int


class Objects(NamedTuple):
    """The labelled objects of one image."""

    boxes: Float[np.ndarray, "n 4"]
    labels: Int[np.ndarray, " n"]
    difficult: Bool[np.ndarray, " n"]
    """Trained on, but neither a hit nor a miss in a score."""
    polygons: Float[np.ndarray, "n points 2"] | None = None
    """Padded by repeating the last point; all NaN for an object that has only a box."""
    lines: Int[np.ndarray, " n"] | None = None
    """Where each stands in its label file; see `Problem.line`."""

    def select(self, rows: np.ndarray) -> "Objects":
        polygons, lines = (None if x is None else x[rows] for x in (self.polygons, self.lines))
        return Objects(self.boxes[rows], self.labels[rows], self.difficult[rows], polygons, lines)


class Found(NamedTuple):
    """The detections of one image, best first."""

    boxes: Float[np.ndarray, "n 4"]
    scores: Float[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"]

    def select(self, rows: np.ndarray) -> "Found":
        return Found(self.boxes[rows], self.scores[rows], self.labels[rows])
