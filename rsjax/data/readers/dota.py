"""DOTA, by Gui-Song Xia and others; for academic use.

`train` and `val` each hold `images` and `labelTxt`. DOTA's own test labels are not public, so `val`
is the test split. A record is a whole scene, and a box is the rectangle around its quadrilateral.
Any other folder of such label files is read as the user's own set, with its own classes.

The classes are v1.0's, in the order of the MKD-Net paper's tables, and then those of
`LATER_CLASSES` (v1.5 and v2.0) that occur.
"""

import dataclasses
import re
from pathlib import Path

import numpy as np

from rsjax.config import DataConfig, Protocol
from rsjax.data.images import IMAGE_SUFFIXES
from rsjax.data.readers import dota_text, loose
from rsjax.data.readers.assemble import Classes
from rsjax.data.readers.folders import Listing, all_stems, data_root, find_folder
from rsjax.data.readers.published import read_records, sampled_classes
from rsjax.data.readers.tree import search
from rsjax.data.records import Dataset, Record
from rsjax.structs import RGB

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
_ALL_CLASSES = CLASS_NAMES + LATER_CLASSES
_PROTOCOLS: tuple[Protocol, ...] = ("dota", "coco_uncapped")
_FORMAT = loose.Format("DOTA label files (.txt)", ".txt", dota_text.recognises, dota_text.parse)


def read(config: DataConfig) -> Dataset:
    if (config.images, config.labels, config.ir) == (None, None, None):
        root = data_root(config, "train and val")
        train, val = _find_split(root, "train"), _find_split(root, "val")
        if train and val and _is_benchmark(train[1]):
            return _read_benchmark(_read_split(*train), _read_split(*val))
    return dataclasses.replace(loose.read(config, search(config), _FORMAT), protocols=_PROTOCOLS)


def _is_benchmark(labels: Listing) -> bool:
    """Whether the scenes are named as DOTA's are, and most of the classes are DOTA's."""
    if not all(re.fullmatch(r"[Pp]\d+", stem) for stem in labels.stems()):
        return False
    names, classes = sampled_classes(labels, dota_text.parse), Classes(_ALL_CLASSES)
    return 2 * sum(classes.label(name) is not None for name in names) > len(names)


def _read_benchmark(train: tuple[Record, ...], test: tuple[Record, ...]) -> Dataset:
    occurring = [record.objects.labels for record in train + test]
    kept = np.unique(np.concatenate([np.arange(len(CLASS_NAMES)), *occurring]))

    def renumbered(record: Record) -> Record:
        labels = np.searchsorted(kept, record.objects.labels).astype(np.int32)
        return dataclasses.replace(record, objects=record.objects._replace(labels=labels))

    splits = {"train": tuple(map(renumbered, train)), "test": tuple(map(renumbered, test))}
    class_names = tuple(_ALL_CLASSES[label] for label in kept)
    return Dataset(class_names, BANDS, splits, _PROTOCOLS, published=True)


def _find_split(root: Path, name: str) -> tuple[Listing, Listing] | None:
    folder = find_folder(root, name)
    images, labels = (folder and find_folder(folder, kind) for kind in ("images", "labelTxt"))
    if images is None or labels is None:
        return None
    return Listing(images, IMAGE_SUFFIXES), Listing(labels, [".txt"])


def _read_split(images: Listing, labels: Listing) -> tuple[Record, ...]:
    def pixels(name: str) -> tuple[Path, ...]:
        return (images.path(name, ".png"),)

    return read_records(all_stems(images, labels), labels, dota_text.parse, _ALL_CLASSES, pixels)
