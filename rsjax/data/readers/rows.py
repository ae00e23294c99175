"""The syntax that label files share: fields, numbers, boxes, class names and lists of images."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rsjax.data.readers.folders import name_key
from rsjax.errors import UserError, suggest
from rsjax.files import read_lines
from rsjax.structs import Objects

# No image is this large, and beyond it float32 cannot tell neighbouring pixels apart.
LARGEST_NUMBER = 2**24
_FIELD = re.compile(r"""[^\s,;()"']+""")


class Place(NamedTuple):
    path: Path
    line: int

    def error(self, cause: str, fix: str = "Correct or delete it.") -> UserError:
        return UserError(f"{self.path}, line {self.line}: {cause}. {fix}")


def read_rows(path: Path) -> list[tuple[Place, list[str]]]:
    """The fields of each row that has any; spaces, commas, semicolons and brackets part them."""
    rows = ((Place(path, number), _FIELD.findall(line)) for number, line in read_lines(path))
    return [(place, fields) for place, fields in rows if fields]


def read_names(path: Path) -> list[str]:
    """A split's list: one image name a line, which may hold spaces."""
    first_lines: dict[str, int] = {}
    for number, line in read_lines(path):
        name = line.strip('\t ,;"')
        if name and first_lines.setdefault(name, number) != number:
            cause = f"{name} is already on line {first_lines[name]}"
            raise Place(path, number).error(cause, "List each image once.")
    return list(first_lines)


def parse_numbers(fields: Sequence[str], place: Place) -> list[float]:
    return [_parse_number(field, place) for field in fields]


def _parse_number(field: str, place: Place) -> float:
    try:
        number = float(field)
    except ValueError:
        raise place.error(f"{field!r} is not a number") from None
    if not math.isfinite(number):
        raise place.error(f"{field!r} is not a finite number")
    if abs(number) > LARGEST_NUMBER:
        raise place.error(f"{field} is too large to be a position in an image")
    return number


def parse_box(fields: Sequence[str], place: Place) -> list[float]:
    """x1, y1, x2, y2. A box with no area is well formed, so it is left to later checks."""
    x1, y1, x2, y2 = box = parse_numbers(fields, place)
    if x2 < x1 or y2 < y1:
        cause = f"the corners ({x1:g}, {y1:g}) and ({x2:g}, {y2:g}) are inverted"
        raise place.error(cause, "Give the top left corner first.")
    return box


class Classes:
    """Class names to labels, whatever their letter case and hyphens."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._labels = {name_key(name): label for label, name in enumerate(names)}

    def label(self, name: str, place: Place) -> int:
        label = self._labels.get(name_key(name))
        if label is None:
            raise place.error(f"unknown class {name!r}", suggest(name.lower(), self.names))
        return label


def make_objects(
    boxes: Sequence[Sequence[float]] = (),
    labels: Sequence[int] = (),
    difficult: Sequence[bool] | None = None,
) -> Objects:
    return Objects(
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array(labels, np.int32),
        np.zeros(len(labels), bool) if difficult is None else np.array(difficult, bool),
    )
