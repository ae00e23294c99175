"""Areas of an image, as shapely geometries in its pixels."""

from typing import Any

import numpy as np
import shapely
from jaxtyping import Bool, Float

from rsjax.data.records import Window


def holds(area: Any, boxes: Float[np.ndarray, "n 4"]) -> Bool[np.ndarray, " n"]:
    """A box belongs to the area that its centre is in."""
    return shapely.intersects_xy(area, *((boxes[:, :2] + boxes[:, 2:]) / 2).T)


def visible_part(area: Any, boxes: Float[np.ndarray, "n 4"]) -> Any:
    """The area, with its own objects whole and no piece of any other."""
    shapes, inside = shapely.box(*boxes.T), holds(area, boxes)
    on_edge = shapely.intersects(area, shapes) & ~shapely.covers(area, shapes)
    ours, others = (shapely.union_all(shapes[on_edge & rows]) for rows in (inside, ~inside))
    covered = shapes[inside & shapely.intersects(others, shapes)]
    return shapely.union_all([area - others, ours, *covered])


def mask(area: Any, window: Window) -> Bool[np.ndarray, "h w"]:
    left, top, right, bottom = window
    frame = shapely.box(*window)
    part = area & frame  # A geometry of its own: preparing one is not safe across threads.
    if part.is_empty or part.equals(frame):
        return np.full((bottom - top, right - left), not part.is_empty)
    shapely.prepare(part)
    return shapely.contains_xy(
        part, np.arange(left, right) + 0.5, np.arange(top, bottom)[:, None] + 0.5
    )


def reaches(area: Any, window: Window) -> bool:
    return area is None or (area & shapely.box(*window)).area > 0
