"""Geometry of polygons, on the host."""

import numpy as np
from jaxtyping import Float


def bounds_within(
    polygons: Float[np.ndarray, "n points 2"], window: Float[np.ndarray, " 4"]
) -> Float[np.ndarray, "n 4"]:
    """The box around the part of each polygon that lies in an `xyxy` window; zeros if none does.

    That part's corners are the ends of the clipped edges, and the window's corners inside it.
    """
    low, high = window[:2], window[2:]
    starts = polygons.astype(np.float64)
    steps = np.roll(starts, -1, axis=1) - starts
    steps = np.where(steps == 0, 1e-9, steps)
    crossings = np.stack([(low - starts) / steps, (high - starts) / steps])
    enter, leave = crossings.min(0).max(-1).clip(min=0), crossings.max(0).min(-1).clip(max=1)

    corners = window[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
    along = (corners[:, 1] - starts[..., 1:]) / steps[..., 1:]
    to_the_right = starts[..., :1] + along * steps[..., :1] > corners[:, 0]
    straddles = (starts[..., 1:] > corners[:, 1]) != (
        np.roll(starts, -1, 1)[..., 1:] > corners[:, 1]
    )
    enclosed = (straddles & to_the_right).sum(1) % 2 == 1

    ends = [starts + part[..., None] * steps for part in (enter, leave)]
    points = np.concatenate([*ends, np.broadcast_to(corners, (len(polygons), 4, 2))], 1)
    real = np.concatenate([enter <= leave, enter <= leave, enclosed], 1)[..., None]
    least = points.min(1, where=real, initial=np.inf)
    most = points.max(1, where=real, initial=-np.inf)
    return np.where(real.any(1), np.concatenate([least, most], -1), 0).astype(np.float32)
