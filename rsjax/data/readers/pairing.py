"""Pairing images with label files of the same stem."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rsjax.data.readers.folders import Listing, abridged, wrong_layout
from rsjax.data.readers.rows import make_objects
from rsjax.data.records import Record
from rsjax.progress import log, progress
from rsjax.structs import Objects


def read_records(
    names: Sequence[str],
    labels: Listing,
    parse: Callable[[Path], Objects],
    pixels: Callable[[str], tuple[Path, ...]],
) -> tuple[Record, ...]:
    """One record a name. With no label file it has no objects, and a warning says so."""
    files = {name: labels.find(name) for name in names}
    unlabelled = [name for name, file in files.items() if file is None]
    if not labels.stems() or (names and len(unlabelled) == len(names)):
        raise wrong_layout(labels.folder, f"label files for {abridged(names or ['the images'])}")
    if unlabelled:
        log.warning(
            f"{labels.folder} has no label file for {len(unlabelled)} of {len(names)} images, "
            f"which count as having no objects: {abridged(unlabelled)}."
        )
    return tuple(
        Record(name, pixels(name), parse(file) if file else make_objects(), file)
        for name, file in progress("Reading labels", files.items())
    )
