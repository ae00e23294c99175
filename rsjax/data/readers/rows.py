"""The syntax that label files share: fields, numbers, boxes and lists of images."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from rsjax.data.records import MOST_OBJECTS
from rsjax.errors import Problem, UserError
from rsjax.files import read_lines

# No image is this large, and beyond it float32 cannot tell neighbouring pixels apart.
LARGEST_NUMBER = 2**24
_FIELD = re.compile(r"""[^\s,;()"']+""")
_Item = TypeVar("_Item")


class Row(NamedTuple):
    """One object, as its file has it."""

    line: int
    class_name: str
    box: Sequence[float]
    difficult: bool = False
    polygon: Sequence[float] = ()
    """x, y, x, y and so on."""


class Labels(NamedTuple):
    """What a label file says of one image."""

    rows: Sequence[Row] = ()
    problems: Sequence[Problem] = ()
    stated_size: tuple[int, int] | None = None


Parser = Callable[[Path], Labels]


class LabelError(UserError):
    def __init__(self, problem: Problem) -> None:
        super().__init__(str(problem))
        self.problem = problem


class Place(NamedTuple):
    path: Path
    line: int

    def problem(self, severity: Literal["error", "warning", "note"], message: str) -> Problem:
        return Problem(severity, str(self.path), self.line, message)

    def error(self, cause: str, fix: str = "Correct or delete it.") -> LabelError:
        return LabelError(self.problem("error", f"{cause}. {fix}"))


def read_labels(path: Path, parse: Parser) -> Labels:
    """A file that cannot be read at all has no rows and one problem."""
    try:
        return parse(path)
    except UserError as error:
        return Labels(problems=[file_problem(path, error)])


def file_problem(path: Path, error: UserError) -> Problem:
    if isinstance(error, LabelError):
        return error.problem
    return Problem("error", str(path), None, str(error).replace(str(path), "the file", 1))


def refuse_crowding(count: int) -> None:
    if count > MOST_OBJECTS:
        raise UserError(
            f"{count:,} objects in one image, and the most is {MOST_OBJECTS:,}. Cut it into parts."
        )


def parse_each(
    path: Path,
    items: Sequence[tuple[int, _Item]],
    parse: Callable[[_Item, Place], Iterable[Row | Problem]],
) -> Labels:
    """Parses one image's numbered items. A bad one becomes a problem and spoils no other."""
    refuse_crowding(len(items))
    results: list[Row | Problem] = []
    for line, item in items:
        try:
            results += parse(item, Place(path, line))
        except LabelError as error:
            results.append(error.problem)
    rows = [result for result in results if isinstance(result, Row)]
    return Labels(rows, [result for result in results if isinstance(result, Problem)])


def split_fields(line: str) -> list[str]:
    """Spaces, commas, semicolons, quotes and brackets part them."""
    return _FIELD.findall(line)


def read_rows(path: Path) -> list[tuple[int, str]]:
    """The numbered lines that have a field."""
    return [(number, line) for number, line in read_lines(path) if _FIELD.search(line)]


def read_names(path: Path) -> list[str]:
    """A split's list: one image name a line, which may hold spaces."""
    first_lines: dict[str, int] = {}
    for number, line in read_lines(path):
        name = line.strip('\t ,;"')
        if name and first_lines.setdefault(name, number) != number:
            cause = f"{name} is already on line {first_lines[name]}"
            raise Place(path, number).error(cause, "List each image once.")
    return list(first_lines)


def is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def parse_numbers(fields: Sequence[str], place: Place) -> list[float]:
    return [_parse_number(field, place) for field in fields]


def _parse_number(field: str, place: Place) -> float:
    try:
        number = float(field)
    except ValueError:
        raise place.error(f"{field[:100]!r} is not a number") from None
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


def box_around(polygon: Sequence[float]) -> tuple[float, ...]:
    xs, ys = polygon[0::2], polygon[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def head(path: Path, size: int = 4096) -> str:
    """The start of a file, to tell its format by. Reading it properly reports what is wrong."""
    try:
        with path.open("rb") as file:
            return file.read(size).decode("ascii", "ignore").replace("\0", "")
    except OSError:
        return ""


def first_rows(path: Path) -> list[list[str]]:
    return [split_fields(line) for line in head(path, 65536).splitlines()[:5]]
