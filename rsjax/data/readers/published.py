"""What the benchmarks share: fixed folders, fixed classes, and label files named as the images."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from rsjax.config import DataConfig
from rsjax.data.readers.assemble import Classes, make_record
from rsjax.data.readers.folders import Listing, abridged, data_root, wrong_layout
from rsjax.data.readers.rows import Labels, Parser, read_labels, read_names
from rsjax.data.records import Record
from rsjax.errors import Problem, UserError
from rsjax.progress import progress

_SAMPLED_FILES = 200


def fixed_root(config: DataConfig, expected: str) -> Path:
    for key in ("images", "labels", "ir"):
        if getattr(config, key) is not None:
            raise UserError(f"data.{key} does not apply to a benchmark's fixed layout. Remove it.")
    return data_root(config, expected)


def read_records(
    names: Sequence[str],
    labels: Listing,
    parse: Parser,
    class_names: Sequence[str],
    pixels: Callable[[str], tuple[Path, ...]],
) -> tuple[Record, ...]:
    files = {name: labels.find(name) for name in names}
    if not labels.stems() or (names and not any(files.values())):
        raise wrong_layout(labels.folder, f"label files for {abridged(names or ['the images'])}")
    classes = Classes(class_names)
    return tuple(
        make_record(
            name, pixels(name), file, read_labels(file, parse) if file else Labels(), classes
        )
        for name, file in progress("Reading labels", files.items())
    )


def read_list(lists: Listing, name: str) -> list[str]:
    path = lists.find(name)
    if path is None:
        raise wrong_layout(lists.folder, f"the official list {name}.txt")
    return read_names(path)


def unlisted(folder: Path, stems: Iterable[str], records: Iterable[Record]) -> tuple[Problem, ...]:
    """A note of the files that no split's list names."""
    listed = {record.name.casefold() for record in records}
    rest = [stem for stem in stems if stem.casefold() not in listed]
    message = f"{len(rest)} in no split's list, and so left out: {abridged(rest)}."
    return (Problem("note", str(folder), None, message),) if rest else ()


def sampled_classes(labels: Listing, parse: Parser) -> set[str]:
    """The class names in the first files, which tell a benchmark from a set laid out like it."""
    paths = (labels.path(stem, "") for stem in labels.stems()[:_SAMPLED_FILES])
    return {row.class_name for path in paths for row in read_labels(path, parse).rows}
