"""DOTA, by Gui-Song Xia and others; for academic use.

`train` and `val` each hold `images` and `labelTxt`. After the optional lines `imagesource:` and
`gsd:`, a label file has one object a row: `x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]`.
DOTA's own test labels are not public, so `val` is the test split. A record is a whole scene, and
a box is the rectangle around its quadrilateral.

The classes are v1.0's, in the order of the MKD-Net paper's tables, and then those of
`LATER_CLASSES` (v1.5 and v2.0) that occur.
"""

import dataclasses
import re
from pathlib import Path

import numpy as np

from rsjax.config import DataConfig
from rsjax.data.images import IMAGE_SUFFIXES
from rsjax.data.readers.folders import Listing, all_stems, data_root, require_folder
from rsjax.data.readers.pairing import read_records
from rsjax.data.readers.rows import Classes, parse_numbers, read_rows
from rsjax.data.records import Dataset, Record
from rsjax.structs import RGB, Objects

BANDS = RGB
CLASS_NAMES = (
    "plane",
    "ship",
    "storage-tank",
    "baseball-diamond",
    "tennis-court",
    "basketball-court",
    "ground-track-field",
    "harbor",
    "bridge",
    "small-vehicle",
    "large-vehicle",
    "helicopter",
    "roundabout",
    "soccer-ball-field",
    "swimming-pool",
)
LATER_CLASSES = ("container-crane", "airport", "helipad")
_CLASSES = Classes(CLASS_NAMES + LATER_CLASSES)
_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?) ?:", re.IGNORECASE)
_ROW = re.compile(r"(\S+ ){8}(?P<name>[^\W\d][^\d]*?)( (?P<difficult>[-+.\d]+))?")


def read(config: DataConfig) -> Dataset:
    root = data_root(config, "train and val")
    train, test = (_read_split(require_folder(root, name)) for name in ("train", "val"))
    occurring = [record.objects.labels for record in train + test]
    kept = np.unique(np.concatenate([np.arange(len(CLASS_NAMES)), *occurring]))

    def renumbered(record: Record) -> Record:
        labels = np.searchsorted(kept, record.objects.labels).astype(np.int32)
        return dataclasses.replace(record, objects=record.objects._replace(labels=labels))

    splits = {"train": tuple(map(renumbered, train)), "test": tuple(map(renumbered, test))}
    class_names = tuple(_CLASSES.names[label] for label in kept)
    return Dataset(class_names, BANDS, splits, protocols=("dota", "coco_uncapped"))


def read_objects(path: Path, classes: Classes = _CLASSES) -> Objects:
    corners, labels, difficult = [], [], []
    for place, fields in read_rows(path):
        text = " ".join(fields)
        if _HEADER.match(text) and len(fields) < 9:
            continue
        row = _ROW.fullmatch(text)
        if row is None:
            layout = "8 coordinates, a class name and optionally a difficult flag"
            raise place.error(f"expected {layout}, found {text[:100]!r}")
        *numbers, flag = parse_numbers([*fields[:8], row["difficult"] or "0"], place)
        corners.append(numbers)
        labels.append(classes.label(row["name"], place))
        difficult.append(flag != 0)
    polygons = np.array(corners, np.float32).reshape(-1, 4, 2)
    boxes = np.concatenate([polygons.min(axis=1), polygons.max(axis=1)], axis=-1)
    return Objects(boxes, np.array(labels, np.int32), np.array(difficult, bool), polygons)


def _read_split(folder: Path) -> tuple[Record, ...]:
    images = Listing(require_folder(folder, "images"), IMAGE_SUFFIXES)
    labels = Listing(require_folder(folder, "labelTxt"), [".txt"])
    names = all_stems(images, labels)
    return read_records(names, labels, read_objects, lambda name: (images.path(name, ".png"),))
