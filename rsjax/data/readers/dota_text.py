"""One image's objects from a DOTA text file.

After the optional lines `imagesource:` and `gsd:`, a row is
`x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]`.
"""

import re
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

_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?) ?:", re.IGNORECASE)
_FLAGS = (0, 1, 2)


def parse(path: Path) -> Labels:
    return parse_each(path, read_rows(path), _parse_row)


def recognises(path: Path) -> bool:
    return any(
        _is_header(fields)
        or (_class_and_flag(fields) is not None and all(map(is_number, fields[:8])))
        for fields in first_rows(path)
    )


def _is_header(fields: list[str]) -> bool:
    return len(fields) < 9 and _HEADER.match(" ".join(fields)) is not None


def _class_and_flag(fields: list[str]) -> tuple[str, bool] | None:
    """None unless what follows the coordinates can be read in only one way."""
    name, flag = fields[8:], None
    if len(name) > 1 and is_number(name[-1]):
        flag = float(name.pop())
    if not name or flag not in (None, *_FLAGS):
        return None
    # A number in a name's place may be a ninth coordinate, and one after it a second flag.
    if is_number(name[0]) and not (len(name) == 1 and name[0].isdecimal() and flag is not None):
        return None
    if len(name) > 1 and is_number(name[-1]) and float(name[-1]) in _FLAGS:
        return None
    return " ".join(name), bool(flag)


def _parse_row(line: str, place: Place) -> list[Row]:
    fields = split_fields(line)
    if _is_header(fields):
        return []
    ending = _class_and_flag(fields)
    if ending is None:
        layout = "8 coordinates, a class name and optionally a difficult flag (0, 1 or 2)"
        raise place.error(f"expected {layout}, found {line[:100]!r}")
    corners = parse_numbers(fields[:8], place)
    return [Row(place.line, ending[0], box_around(corners), ending[1], corners)]
