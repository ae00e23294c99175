"""VEDAI, by Sébastien Razakarivony and Frédéric Jurie (GREYC), on Utah AGRC imagery.

`Vehicules1024` holds `<id>_co.png` (RGB) and `<id>_ir.png`. `Annotations1024` holds the official
folds, `fold01.txt` and `fold01test.txt` to `fold10test.txt`, and `<id>.txt`, one object a row:

    cx cy orientation class fully_inside occluded x1 x2 x3 x4 y1 y2 y3 y4

The 512 px version has 512 in both folder names. As in the SuperYOLO paper, the eight classes of
`CLASSES` are kept and the rare ones (motorcycle, bus, plane) dropped.
"""

import os
from pathlib import Path

from rsjax.config import DataConfig
from rsjax.data.download import DownloadError, download_once
from rsjax.data.images import IMAGE_SUFFIXES
from rsjax.data.readers.folders import Listing, find_folder, wrong_layout
from rsjax.data.readers.published import fixed_root, read_list, read_records, unlisted
from rsjax.data.readers.rows import (
    Labels,
    Place,
    Row,
    parse_each,
    parse_numbers,
    read_names,
    read_rows,
    split_fields,
)
from rsjax.data.records import Dataset, Record
from rsjax.errors import Problem, UserError
from rsjax.files import cache_dir
from rsjax.structs import IR, RGB

CLASSES = {
    1: "car",
    11: "pickup",
    5: "camping",
    2: "truck",
    10: "other",
    4: "tractor",
    23: "boat",
    9: "van",
}
CLASS_NAMES = tuple(CLASSES.values())
BANDS = RGB + IR
DROPPED_CLASSES = (7, 8, 31, 201)
URL = "https://downloads.greyc.fr/vedai/"
ARCHIVES = {
    "Annotations1024": ("Annotations1024.tar",),
    "Vehicules1024": tuple(f"Vehicules1024.tar.{piece:03}" for piece in range(1, 6)),
}
_LAYOUT = "Annotations1024 and Vehicules1024 (or Annotations512 and Vehicules512)"
_ROW = "cx cy orientation class fully_inside occluded x1 x2 x3 x4 y1 y2 y3 y4"


def read(config: DataConfig) -> Dataset:
    root = _download() if config.root is None else fixed_root(config, _LAYOUT)
    labels, images = _largest_version(root)

    def pixels(name: str) -> tuple[Path, ...]:
        return images.path(f"{name}_co", ".png"), images.path(f"{name}_ir", ".png")

    def read_split(list_name: str) -> tuple[Record, ...]:
        return read_records(_ids(read_list(labels, list_name)), labels, parse, CLASS_NAMES, pixels)

    train, test = map(read_split, _list_names(config.fold))
    problems = unlisted(labels.folder, filter(str.isdecimal, labels.stems()), train + test)
    splits = {"train": train, "test": test}
    return Dataset(CLASS_NAMES, BANDS, splits, published=True, problems=problems)


def parse(path: Path) -> Labels:
    return parse_each(path, read_rows(path), _parse_row)


def _parse_row(line: str, place: Place) -> list[Row | Problem]:
    fields = split_fields(line)
    if len(fields) != 14:
        raise place.error(f"expected 14 fields, {_ROW}, found {len(fields)}")
    x, y, _, number, _, _, *corners = parse_numbers(fields, place)
    if number in DROPPED_CLASSES:
        return [place.problem("note", f"class {fields[3]} is rare, and dropped as in the paper.")]
    if number not in CLASSES:
        known = ", ".join(map(str, sorted([*CLASSES, *DROPPED_CLASSES])))
        raise place.error(f"unknown class {fields[3]}", f"VEDAI's classes are {known}.")
    # The paper's boxes sit on the annotated centre, which is not the middle of the corners.
    half_width, half_height = ((max(v) - min(v)) / 2 for v in (corners[:4], corners[4:]))
    box = (x - half_width, y - half_height, x + half_width, y + half_height)
    return [Row(place.line, CLASSES[int(number)], box)]


def _largest_version(root: Path) -> tuple[Listing, Listing]:
    for side in (1024, 512):
        labels = find_folder(root, f"Annotations{side}")
        images = find_folder(root, f"Vehicules{side}")
        if labels and images:
            return Listing(labels, [".txt"]), Listing(images, IMAGE_SUFFIXES)
    raise wrong_layout(root, f"the folders {_LAYOUT}")


def _list_names(fold: int) -> tuple[str, str]:
    return f"fold{fold:02}", f"fold{fold:02}test"


def _ids(listed: list[str]) -> list[str]:
    # A spreadsheet drops the leading zeros.
    return [name.zfill(8) for name in listed]


def _download() -> Path:
    url = os.environ.get("RSJAX_VEDAI_URL") or URL
    try:
        return download_once(url, ARCHIVES, cache_dir() / "vedai", _required_files)
    except DownloadError as error:
        raise UserError(
            f"Cannot download VEDAI: {error}.\n"
            "Run the command again to go on from the pieces that arrived, or get "
            f"Annotations1024.tar and Vehicules1024.tar.001 to .005 from {URL}, unpack them into "
            "one folder (cat Vehicules1024.tar.* | tar x) and pass --config.data.root=DIR.\n"
            "The demo needs no download: python -m rsjax.main --config configs/demo.py"
        ) from None


def _required_files(root: Path) -> list[Path]:
    labels, images = (root / folder for folder in ARCHIVES)
    lists = [labels / f"{name}.txt" for fold in range(1, 11) for name in _list_names(fold)]
    ids = sorted({name for path in lists if path.exists() for name in _ids(read_names(path))})
    return [
        *lists,
        *(labels / f"{name}.txt" for name in ids),
        *(images / f"{name}_{band}.png" for name in ids for band in ("co", "ir")),
    ]
