"""From parsed rows to records: class names become labels, and rows become arrays."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from rsjax.data.readers.folders import composed, name_key
from rsjax.data.readers.rows import Labels, Row
from rsjax.data.records import Record
from rsjax.errors import Problem, suggest
from rsjax.structs import Objects

_ROBOFLOW_COPY = ".rf."


class Classes:
    """Class names to labels: as spelled, or else whatever their letter case and hyphens."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(dict.fromkeys(map(composed, names)))
        self._exact = {name: label for label, name in enumerate(self.names)}
        self._loose = {name_key(name): label for label, name in enumerate(self.names)}

    def label(self, name: str) -> int | None:
        name = composed(name)
        return self._exact[name] if name in self._exact else self._loose.get(name_key(name))

    def lookalikes(self) -> list[Problem]:
        spellings = defaultdict(list)
        for name in self.names:
            spellings[name_key(name)].append(repr(name))
        fix = "are read as different classes. data.merge_classes can join them."
        alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
        return [Problem("warning", "", None, f"{names} {fix}") for names in alike]


def make_record(
    name: str,
    pixels: tuple[Path, ...],
    label_file: Path | None,
    labels: Labels,
    classes: Classes,
    *,
    normalised: bool = False,
) -> Record:
    rows, numbers, problems = [], [], list(labels.problems)
    for row in labels.rows:
        if (label := classes.label(row.class_name)) is not None:
            rows.append(row)
            numbers.append(label)
        else:
            fix = suggest(row.class_name.lower(), classes.names)
            message = f"unknown class {row.class_name!r}. {fix}"
            problems.append(Problem("error", str(label_file), row.line, message))
    if label_file is None:
        message = "it has no label file, so it counts as having no objects."
        problems.append(Problem("warning", str(pixels[0]), None, message))
    objects = Objects(
        np.array([row.box for row in rows], np.float32).reshape(-1, 4),
        np.array(numbers, np.int32),
        np.array([row.difficult for row in rows], bool),
        _padded_polygons(rows),
        np.array([row.line for row in rows], np.int32),
    )
    original, copied, _ = name.rpartition("/")[2].partition(_ROBOFLOW_COPY)
    return Record(
        name,
        pixels,
        objects,
        label_file,
        tuple(problems),
        normalised=normalised,
        stated_size=labels.stated_size,
        source=original if copied else None,
    )


def _padded_polygons(rows: Sequence[Row]) -> np.ndarray | None:
    points = max((len(row.polygon) // 2 for row in rows), default=0)
    if not points:
        return None
    polygons = np.full((len(rows), points, 2), np.nan, np.float32)
    for padded, row in zip(polygons, rows, strict=True):
        if row.polygon:
            padded[:] = row.polygon[-2:]
            padded.reshape(-1)[: len(row.polygon)] = row.polygon
    return polygons
