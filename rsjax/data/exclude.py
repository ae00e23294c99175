"""The images that `data.exclude` lists."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

from rsjax.data.images import IMAGE_SUFFIXES
from rsjax.data.readers.rows import read_names
from rsjax.data.records import Computed, Record
from rsjax.errors import UserError


def listed_records(path: Path, scored: Sequence[Record], others: Iterable[Record]) -> set[int]:
    """The `id` of each scored record that a line names. Folders in a line tell namesakes apart."""
    by_stem = collections.defaultdict(list)
    for is_scored, records in ((True, scored), (False, others)):
        for record in records:
            parts = _from_the_end(_place(record))
            by_stem[parts[0]].append((parts, is_scored, record))
    found = set()
    for line in read_names(path):
        wanted = _from_the_end(line)
        fits = collections.defaultdict(list)
        for parts, is_scored, record in by_stem[wanted[0]]:
            alike = itertools.takewhile(bool, map(str.__eq__, parts, wanted))
            fits[sum(alike), is_scored].append(record)
        if not fits:
            raise UserError(
                f"{path} lists {line}, which is not an image of this data set. "
                "It should hold one image name a line."
            )
        (_, is_scored), (record, *rivals) = max(fits.items(), key=lambda fit: fit[0])
        if is_scored and rivals:
            raise UserError(
                f"{path} lists {line}, which could be {_place(record)} or {_place(rivals[0])}. "
                "Add its folder."
            )
        if is_scored:
            found.add(id(record))
    return found


def _place(record: Record) -> str:
    """Its folders, then its name, which for a pair is not that of either file."""
    if isinstance(record.pixels, Computed):
        return record.name
    return str(record.pixels[0].parent / PureWindowsPath(record.name).name)


def _from_the_end(text: str) -> tuple[str, ...]:
    """Without an image's suffix, or the leading zeros that a spreadsheet drops."""
    path = PureWindowsPath(text.casefold())
    stem = path.stem if path.suffix in IMAGE_SUFFIXES else path.name
    return (stem.lstrip("0"), *reversed(path.parent.parts))
