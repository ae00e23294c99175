"""Images of different splits that show the same thing."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import shapely

from rsjax.data.scenes import Scene

_LEAST_SHARED = 0.01  # Of the smaller footprint. Neighbouring rasters touch, or nearly.


def ground(scene: Scene) -> Any:
    """Where the scene's objects count, in longitude and latitude; None if that is not known."""
    header = scene.picture.header
    if header.footprint is None:
        return None
    frame = shapely.box(0, 0, *header.size)
    return _mapped(
        frame if scene.area is None else frame & scene.area, _corners(scene), header.footprint
    )


def in_pixels_of(scene: Scene, geometry: Any) -> Any:
    return _mapped(geometry, scene.picture.header.footprint, _corners(scene))


def overlaps(
    first: Sequence[Scene], second: Sequence[Scene], least: float
) -> Iterator[tuple[int, int]]:
    """Indices of scenes that share more than this part of the smaller one's ground."""
    ours, theirs = (np.array([*map(ground, scenes)], object) for scenes in (first, second))
    rows, columns = shapely.STRtree(theirs).query(ours, "intersects")
    shared = shapely.area(shapely.intersection(ours[rows], theirs[columns]))
    large = shared > least * np.minimum(shapely.area(ours[rows]), shapely.area(theirs[columns]))
    return zip(rows[large].tolist(), columns[large].tolist(), strict=True)


def find_leaks(splits: Mapping[str, Sequence[Scene]]) -> Iterator[tuple[Scene, str]]:
    """Each leaking scene of a later split, once, with what it shares and with whom."""
    for (name, earlier), (later_name, later) in itertools.combinations(splits.items(), 2):
        causes: dict[int, tuple[str, Scene]] = {}
        for row, column in overlaps(later, earlier, _LEAST_SHARED):
            causes[row] = "covers the same ground as", earlier[column]
        causes |= _sharing(
            later, earlier, lambda s: s.record.source, "is a copy of the same source as"
        )
        causes |= _sharing(later, earlier, _pixels_key, "has the same pixels as")
        for row, (cause, other) in sorted(causes.items()):
            yield (
                later[row],
                f"this {later_name} image {cause} the {name} image {other.picture.name}",
            )


def _pixels_key(scene: Scene) -> str | None:
    # Blank images are alike without leaking anything, and areas of one image may be apart.
    return scene.digest if len(scene.objects.boxes) and scene.area is None else None


def _sharing(
    later: Sequence[Scene], earlier: Sequence[Scene], key: Callable[[Scene], str | None], cause: str
) -> dict[int, tuple[str, Scene]]:
    known = {key(scene): scene for scene in earlier}
    known.pop(None, None)
    return {
        row: (cause, known[key(scene)]) for row, scene in enumerate(later) if key(scene) in known
    }


def _corners(scene: Scene) -> np.ndarray:
    return np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * scene.picture.header.size


def _mapped(geometry: Any, corners: Any, to_corners: Any) -> Any:
    """By the affine map that best takes one set of corners to the other."""
    start, end = np.mean(corners, 0), np.mean(to_corners, 0)
    matrix = np.linalg.lstsq(corners - start, to_corners - end)[0]
    return shapely.make_valid(
        shapely.transform(geometry, lambda points: (points - start) @ matrix + end)
    )
