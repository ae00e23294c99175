"""NWPU VHR-10, by Gong Cheng, Junwei Han and others; for research only.

`positive image set/001.jpg` has its labels in `ground truth/001.txt`, one object a row:
`(x1,y1),(x2,y2),class`, with classes numbered from 1 in the order of `CLASS_NAMES`.
`negative image set` is left out, as in the SuperYOLO paper. The set has no official split, so
images whose number divides by 5 are the test set.
"""

from pathlib import Path

from rsjax.config import DataConfig
from rsjax.data.images import IMAGE_SUFFIXES
from rsjax.data.readers.folders import Listing, all_stems, require_folder
from rsjax.data.readers.published import fixed_root, read_records
from rsjax.data.readers.rows import (
    Labels,
    Place,
    Row,
    parse_box,
    parse_each,
    parse_numbers,
    read_rows,
    split_fields,
)
from rsjax.data.records import Dataset
from rsjax.errors import UserError
from rsjax.structs import RGB

BANDS = RGB
CLASS_NAMES = (
    "airplane",
    "ship",
    "storage tank",
    "baseball diamond",
    "tennis court",
    "basketball court",
    "ground track field",
    "harbor",
    "bridge",
    "vehicle",
)
TEST_EVERY = 5


def read(config: DataConfig) -> Dataset:
    root = fixed_root(config, '"positive image set" and "ground truth"')
    images = Listing(require_folder(root, "positive image set"), IMAGE_SUFFIXES)
    labels = Listing(require_folder(root, "ground truth"), [".txt"])
    names = all_stems(images, labels)
    for name in names:
        if not name.isdecimal():
            raise UserError(
                f"{labels.find(name) or images.find(name)} is not named by a number, as NWPU's "
                "files are, so it belongs to no split. Rename it or move it away."
            )
    records = read_records(
        names, labels, parse, CLASS_NAMES, lambda name: (images.path(name, ".jpg"),)
    )
    splits = {
        "train": tuple(record for record in records if int(record.name) % TEST_EVERY != 0),
        "test": tuple(record for record in records if int(record.name) % TEST_EVERY == 0),
    }
    return Dataset(CLASS_NAMES, BANDS, splits, published=True)


def parse(path: Path) -> Labels:
    return parse_each(path, read_rows(path), _parse_row)


def _parse_row(line: str, place: Place) -> list[Row]:
    fields = split_fields(line)
    if len(fields) != 5:
        raise place.error(f"expected 5 fields, (x1,y1),(x2,y2),class, found {len(fields)}")
    (number,) = parse_numbers(fields[4:], place)
    if number not in range(1, len(CLASS_NAMES) + 1):
        raise place.error(f"unknown class {fields[4]}", "NWPU's classes are 1 to 10.")
    return [Row(place.line, CLASS_NAMES[int(number) - 1], parse_box(fields[:4], place))]
