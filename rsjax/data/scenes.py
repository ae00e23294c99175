"""A record joined to its image: objects in pixels and inside it, and what was wrong on the way."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rsjax.data import areas
from rsjax.data.pictures import Picture
from rsjax.data.records import Computed, Record
from rsjax.data.survey import Facts
from rsjax.errors import Problem, UserError
from rsjax.ops.boxes import area
from rsjax.structs import Objects

_ROUNDING = 0.01  # Pixels by which a box may pass the edge without a word.


@dataclasses.dataclass(frozen=True, slots=True)
class Scene:
    record: Record
    picture: Picture
    facts: tuple[Facts, ...]
    objects: Objects
    area: Any = None
    """Where objects count, if not everywhere. The picture shows nothing of the rest."""
    cut: str = ""
    """Names the line along which this image was divided between two splits."""
    held_out: bool = False

    @property
    def digest(self) -> str:
        return self.facts[0].digest

    def is_in(self, seen: Mapping[str, Sequence[str]]) -> bool:
        """`seen` lists, by digest, the `cut` of every time that an image was trained on."""
        return any(cut != self.cut or not self.held_out for cut in seen.get(self.digest, ()))

    @property
    def fingerprint(self) -> bytes:
        """Of its pixels, its objects and its area."""
        boxes, labels, difficult, polygons, _ = self.objects
        arrays = [
            boxes,
            labels.astype(np.int32),
            difficult,
            *([] if polygons is None else [polygons]),
        ]
        parts = [repr(self.facts).encode(), b"" if self.area is None else self.area.wkb]
        return hashlib.sha256(b"".join([*parts, *(array.tobytes() for array in arrays)])).digest()

    def within(self, region: Any, why: str) -> tuple["Scene", list[Problem]]:
        """Only the part of the scene inside a geometry, and a note for each object left out."""
        region = region if self.area is None else region & self.area
        inside = areas.holds(region, self.objects.boxes)
        visible = areas.visible_part(region, self.objects.boxes)
        if self.picture.visible is not None:
            visible &= self.picture.visible
        notes = _each(self.record, self.objects, ~inside, "note", f"is left out: {why}")
        picture = dataclasses.replace(self.picture, visible=visible)
        objects = self.objects.select(inside)
        return dataclasses.replace(self, picture=picture, objects=objects, area=region), [*notes]


def missing_file(record: Record, facts: Mapping[Path, object]) -> Path | None:
    files = () if isinstance(record.pixels, Computed) else record.pixels
    return next((path for path in files if path not in facts), None)


def make_scene(
    record: Record, surveyed: Mapping[Path, Facts | UserError]
) -> tuple[Scene | None, list[Problem]]:
    """No scene if the image is unusable. A bad box costs only itself."""
    parts = (record.pixels,) if isinstance(record.pixels, Computed) else record.pixels
    facts = []
    for part in parts:
        known = (
            Facts(part.header, part.key, False) if isinstance(part, Computed) else surveyed[part]
        )
        if isinstance(known, UserError):
            return None, [Problem("error", str(part), None, str(known))]
        facts.append(known)
    picture = Picture(parts, tuple(known.header for known in facts))
    try:
        size = picture.header.size
    except UserError as error:
        return None, [Problem("error", picture.name, None, str(error))]

    objects, problems = _in_pixels(record, size), [*_size_problems(record, picture)]
    boxes = objects.boxes.clip(0, size * 2).astype(np.float32)
    kept, moved = area(boxes) > 0, np.abs(boxes - objects.boxes).max(-1, initial=0) > _ROUNDING
    if moved.any() or not kept.all():
        image = f"the {size[0]}×{size[1]} image"
        mostly = area(boxes) > area(objects.boxes) / 2
        for rows, severity, what in (
            (~kept, "warning", f"is dropped: it has no area inside {image}"),
            (kept & ~mostly, "warning", f"is clipped, and lies mostly outside {image}"),
            (kept & mostly & moved, "note", f"is clipped to {image}"),
        ):
            problems += _each(record, objects, rows, severity, what)
        objects, boxes = objects.select(kept), boxes[kept]
    scene = Scene(record, picture, tuple(facts), objects._replace(boxes=boxes))
    if record.area is None:
        return scene, problems
    scene, notes = scene.within(record.area, "it lies outside the labelled areas")
    return scene, problems + notes


def _in_pixels(record: Record, size: tuple[int, int]) -> Objects:
    objects = record.objects
    if not record.normalised:
        return objects
    polygons = None if objects.polygons is None else objects.polygons * np.array(size, np.float32)
    return objects._replace(boxes=objects.boxes * np.array(size * 2, np.float32), polygons=polygons)


def _size_problems(record: Record, picture: Picture) -> Iterator[Problem]:
    stated, (width, height) = record.stated_size, picture.header.size
    if stated and min(stated) > 0 and max(abs(stated[0] - width), abs(stated[1] - height)) > 1:
        message = (
            f"the labels are for an image of {stated[0]}×{stated[1]} pixels, but {picture.name} is "
            f"{width}×{height} as viewers show it. "
            "Use the image that was labelled, or correct the size."
        )
        yield Problem("error", str(record.label_file or ""), None, message)


def _each(
    record: Record, objects: Objects, rows: np.ndarray, severity: Any, what: str
) -> Iterator[Problem]:
    for row in np.flatnonzero(rows):
        line = None if objects.lines is None else int(objects.lines[row])
        box = ", ".join(f"{value:.6g}" for value in objects.boxes[row].round(1))
        yield Problem(
            severity, str(record.label_file or record.name), line, f"the box ({box}) {what}."
        )
