"""Geometry of polygons. Each function takes NumPy or JAX arrays and returns the same kind."""

from typing import Any

import numpy as np
from jaxtyping import Float

from rsjax.ops.boxes import Boxes

OUTLINE_POINTS = 32
_ANGLES = np.linspace(0, 2 * np.pi, OUTLINE_POINTS, endpoint=False)
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], -1).astype(np.float32)


def _corners_within(polygons: Any, window: Any) -> tuple[Any, Any]:
    """Candidates for the corners of each polygon's part in an `xyxy` window, and which are real.

    They are the ends of the clipped edges, and the window's own corners inside the polygon.
    """
    xp = polygons.__array_namespace__()
    starts, ends = polygons, xp.roll(polygons, -1, axis=1)
    steps = xp.where(ends == starts, 1e-9, ends - starts)
    crossings = xp.stack([(window[:2] - starts) / steps, (window[2:] - starts) / steps])
    enter, leave = crossings.min(0).max(-1).clip(min=0), crossings.max(0).min(-1).clip(max=1)

    corners = window[np.array([(0, 1), (2, 1), (2, 3), (0, 3)])]
    along = (corners[:, 1] - starts[..., 1:]) / steps[..., 1:]
    to_the_right = starts[..., :1] + along * steps[..., :1] > corners[:, 0]
    straddles = (starts[..., 1:] > corners[:, 1]) != (ends[..., 1:] > corners[:, 1])
    enclosed = (straddles & to_the_right).sum(1) % 2 == 1

    clipped = [starts + part[..., None] * steps for part in (enter, leave)]
    points = xp.concat([*clipped, xp.broadcast_to(corners, (len(polygons), 4, 2))], axis=1)
    return points, xp.concat([enter <= leave, enter <= leave, enclosed], axis=1)[..., None]


def bounds_within(polygons: Boxes, window: Boxes) -> Boxes:
    """The box around the part of each (points, 2) polygon in a window; zeros if none is in it."""
    xp: Any = polygons.__array_namespace__()
    points, real = _corners_within(polygons, window)
    least, most = xp.where(real, points, xp.inf).min(1), xp.where(real, points, -xp.inf).max(1)
    return xp.where(real.any(1), xp.concat([least, most], axis=-1), 0)


def outlines(
    boxes: Float[np.ndarray, "n 4"], polygons: Float[np.ndarray, "n points 2"] | None
) -> Float[np.ndarray, "n 32 2"]:
    """A convex outline for each object, from which its box can be refitted after any rotation.

    It is the polygon's outermost points inside the box or, with no polygon, the box's ellipse.
    """
    centres, radii = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    result = centres[:, None] + radii[:, None] * _DIRECTIONS
    if polygons is not None:
        for row in np.flatnonzero(~np.isnan(polygons).any((1, 2))):
            points, real = _corners_within(
                polygons[row : row + 1], boxes[row] + [-1e-3, -1e-3, 1e-3, 1e-3]
            )
            if (points := points[real[..., 0]]).size:
                result[row] = points[(_DIRECTIONS @ points.T).argmax(1)]
    return result
