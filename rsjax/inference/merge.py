"""Joins the detections of an image's tiles."""

from collections.abc import Sequence

import numpy as np

from rsjax.data.views import View
from rsjax.ops.boxes import intersection, pairwise_iou, sides
from rsjax.structs import Found

_EDGE = 1.5  # A box within this many network pixels of a tile's edge may be cut by it.


def merge_views(
    views: Sequence[View], found: Sequence[Found], overlap: int, threshold: float
) -> Found:
    """Greedy NMS between neighbouring tiles only, so the work is linear in the boxes."""
    if len(views) == 1:
        return found[0]
    windows = np.stack([view.box for view in views])
    whole = np.concatenate([windows[0, :2], windows[-1, 2:]])
    parts = [_without_stubs(*pair, whole, overlap) for pair in zip(found, views, strict=True)]
    joined = Found(*map(np.concatenate, zip(*parts, strict=True)))
    starts = np.cumsum([0, *(len(part.boxes) for part in parts)])

    def reaching(tile: int, other: int) -> np.ndarray:
        return starts[tile] + np.flatnonzero(intersection(parts[tile].boxes, windows[other]) > 0)

    rivals: dict[int, list[int]] = {}
    for a, window in enumerate(windows):
        for b in np.flatnonzero(intersection(windows[:a], window) > 0).tolist():
            ours, theirs = reaching(a, b), reaching(b, a)
            same = pairwise_iou(joined.boxes[ours], joined.boxes[theirs]) > threshold
            rows, columns = np.nonzero(same & (joined.labels[ours, None] == joined.labels[theirs]))
            for i, j in zip(ours[rows].tolist(), theirs[columns].tolist(), strict=True):
                rivals.setdefault(i, []).append(j)
                rivals.setdefault(j, []).append(i)

    best_first = np.argsort(-joined.scores, kind="stable")
    kept = np.ones(len(best_first), bool)
    for i in best_first.tolist():
        if i in rivals and kept[i]:
            kept[rivals[i]] = False
    return joined.select(best_first[kept[best_first]])


def _without_stubs(found: Found, view: View, whole: np.ndarray, overlap: int) -> Found:
    """Drops boxes that a seam cuts, where the next tile sees all of them and what lies beyond."""
    edge = _EDGE / view.scale
    on_seam = (np.abs(found.boxes - view.box) < edge) & (view.box != whole)
    inside_overlap = np.tile(sides(found.boxes) < overlap - 2 * edge, 2)
    return found.select(~(on_seam & inside_overlap).any(-1))
