"""PASCAL VOC, by Mark Everingham and others; the images are under Flickr's terms.

A year's folder, such as `VOCdevkit/VOC2007`, holds `JPEGImages/<name>.jpg`,
`Annotations/<name>.xml` and lists of names in `ImageSets/Main`. The 20 classes are alphabetical.

Corners are kept as the files have them. VOC counts both end pixels, so its boxes are one pixel
wider and taller than x2 - x1 says; the `voc07` and `voc12` protocols add that pixel, which makes
their overlaps the devkit's.
"""

import hashlib
from functools import partial
from pathlib import Path

from rsjax.config import DataConfig, Protocol
from rsjax.data.images import IMAGE_SUFFIXES
from rsjax.data.readers.folders import (
    Listing,
    data_root,
    entries,
    find_folder,
    name_key,
    require_folder,
    wrong_layout,
)
from rsjax.data.readers.pairing import read_records
from rsjax.data.readers.rows import Classes, read_names
from rsjax.data.readers.voc_xml import read_objects
from rsjax.data.records import Dataset, Record
from rsjax.progress import log
from rsjax.structs import RGB

BANDS = RGB
CLASS_NAMES = (
    "aeroplane",
    "bicycle",
    "bird",
    "boat",
    "bottle",
    "bus",
    "car",
    "cat",
    "chair",
    "cow",
    "diningtable",
    "dog",
    "horse",
    "motorbike",
    "person",
    "pottedplant",
    "sheep",
    "sofa",
    "train",
    "tvmonitor",
)
TEST_EVERY = 5
_LAYOUT = "VOCdevkit, or VOC2007 and VOC2012, or one year's Annotations, ImageSets and JPEGImages"


def read(config: DataConfig) -> Dataset:
    root = data_root(config, _LAYOUT)
    years = _find_years(root)
    protocol: Protocol
    if "voc2007" in years and "voc2012" in years:
        early, late = years["voc2007"], years["voc2012"]
        train = _read_list(early, "trainval") + _read_list(late, "trainval")
        test, protocol = _read_list(early, "test"), "voc07"
    elif len(years) == 1:
        ((name, year),) = years.items()
        train, test = _split_one_year(year)
        protocol = "voc07" if name == "voc2007" else "voc12"
    else:
        raise wrong_layout(root, _LAYOUT)
    return Dataset(CLASS_NAMES, BANDS, {"train": train, "test": test}, protocols=(protocol,))


def _find_years(root: Path) -> dict[str, Path]:
    if find_folder(root, "Annotations"):
        return {name_key(root.resolve().name): root}
    folders = entries(find_folder(root, "VOCdevkit") or root)
    # The devkit's own VOCcode folder is no year.
    years = {name_key(folder.name): folder for folder in folders if folder.is_dir()}
    return {name: folder for name, folder in years.items() if name.startswith("voc20")}


def _split_one_year(year: Path) -> tuple[tuple[Record, ...], tuple[Record, ...]]:
    lists = _lists(year)
    for train, test in (("train", "val"), ("trainval", "test"), ("train", "test")):
        if lists.find(train) and lists.find(test):
            return _read_list(year, train), _read_list(year, test)
    if len(lists.stems()) != 1:
        raise wrong_layout(lists.folder, "train.txt and val.txt, or a single list")
    (only_list,) = lists.stems()
    records = _read_list(year, only_list)
    held_out = tuple(record for record in records if _is_held_out(record.name))
    log.info(
        f"{lists.find(only_list)} is the only list, so {len(held_out)} of its {len(records)} "
        "images, chosen by a hash of their names, are the test split."
    )
    return tuple(record for record in records if not _is_held_out(record.name)), held_out


def _is_held_out(name: str) -> bool:
    """Depends on the name alone, so adding images moves none between the splits."""
    return int(hashlib.sha256(name.encode()).hexdigest(), 16) % TEST_EVERY == 0


def _lists(year: Path) -> Listing:
    return Listing(require_folder(require_folder(year, "ImageSets"), "Main"), [".txt"])


def _read_list(year: Path, list_name: str) -> tuple[Record, ...]:
    lists = _lists(year)
    path = lists.find(list_name)
    if path is None:
        raise wrong_layout(lists.folder, f"the list {list_name}.txt")
    images = Listing(require_folder(year, "JPEGImages"), IMAGE_SUFFIXES)
    labels = Listing(require_folder(year, "Annotations"), [".xml"])
    parse = partial(read_objects, classes=Classes(CLASS_NAMES))
    return read_records(read_names(path), labels, parse, lambda name: (images.path(name, ".jpg"),))
