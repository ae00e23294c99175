"""One image's objects from a YOLO text file, in fractions of the image's sides.

A row is `class cx cy width height`, or `class x y x y x y ...` for an oriented box or a polygon.
"""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from rsjax.data.readers.rows import (
    Labels,
    Place,
    Row,
    box_around,
    first_rows,
    is_number,
    parse_each,
    parse_numbers,
    read_rows,
    split_fields,
)

MOST_CLASSES = 10_000
# The corner of an oriented box can lie outside its image, but not by a whole side.
_LOWEST, _HIGHEST = -1, 2
_DECIMAL_COMMA = re.compile(r"""\d["']?[\s;]+["']?-?\d+,\d|",["']?-?\d+,\d|,"-?\d+,\d""")


def parse(path: Path, names: Mapping[int, str] | None = None, *, keypoints: bool = False) -> Labels:
    """Without `names`, a class is called by its id."""
    return parse_each(path, read_rows(path), partial(_parse_row, names, keypoints))


def recognises(path: Path) -> bool:
    return any(_has_length(row) and all(map(is_number, row)) for row in first_rows(path))


def _has_length(fields: list[str]) -> bool:
    return len(fields) >= 5 and len(fields) % 2 == 1


def _parse_row(
    names: Mapping[int, str] | None, keypoints: bool, line: str, place: Place
) -> list[Row]:
    if "," in line and _DECIMAL_COMMA.search(line):
        raise place.error("the numbers have decimal commas", "Write 0.5, not 0,5.")
    fields = split_fields(line)[: 5 if keypoints else None]
    if not _has_length(fields):
        layout = "a class id and then cx cy width height, or three or more x y points"
        raise place.error(f"expected {layout}, found {len(fields)} fields")
    class_id, *numbers = parse_numbers(fields, place)
    name = _class_name(class_id, names, place)
    if min(numbers) < _LOWEST or max(numbers) > _HIGHEST:
        cause = f"{max(numbers, key=abs):g} is not a fraction of the image's side"
        raise place.error(cause, "Divide pixels by the image's width and height.")
    if len(numbers) > 4:
        return [Row(place.line, name, box_around(numbers), polygon=numbers)]
    x, y, width, height = numbers
    if width < 0 or height < 0:
        raise place.error(f"the size {width:g} × {height:g} is negative")
    return [Row(place.line, name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))]


def _class_name(class_id: float, names: Mapping[int, str] | None, place: Place) -> str:
    whole = int(class_id)
    if whole == class_id and whole in (names or range(MOST_CLASSES)):
        return names[whole] if names else str(whole)
    first, last = (min(names), max(names)) if names else (0, MOST_CLASSES - 1)
    raise place.error(f"unknown class id {class_id:g}", f"The ids are {first} to {last}.")
