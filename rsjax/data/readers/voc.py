"""PASCAL VOC, by Mark Everingham and others; the images are under Flickr's terms.

A year's folder, such as `VOCdevkit/VOC2007`, holds `JPEGImages/<name>.jpg`,
`Annotations/<name>.xml` and lists of names in `ImageSets/Main`. The 20 classes are alphabetical.
Any other folder of such XML files is read as the user's own set, with its own classes.

Corners are kept as the files have them. VOC counts both end pixels, so its boxes are one pixel
wider and taller than x2 - x1 says; the `voc07` and `voc12` protocols add that pixel, which makes
their overlaps the devkit's.
"""

import dataclasses
from pathlib import Path

from rsjax.config import DataConfig, Protocol
from rsjax.data.images import IMAGE_SUFFIXES
from rsjax.data.readers import loose, voc_xml
from rsjax.data.readers.folders import (
    Listing,
    data_root,
    entries,
    find_folder,
    name_key,
    require_folder,
    wrong_layout,
)
from rsjax.data.readers.published import read_list, read_records, sampled_classes, unlisted
from rsjax.data.readers.tree import search
from rsjax.data.records import Dataset, Record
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
_FORMAT = loose.Format("VOC label files (.xml)", ".xml", voc_xml.recognises, voc_xml.parse)
_LAYOUT = "VOCdevkit, or VOC2007 and VOC2012, or one year's Annotations, ImageSets and JPEGImages"


def read(config: DataConfig) -> Dataset:
    if (config.images, config.labels, config.ir) == (None, None, None):
        root = data_root(config, _LAYOUT)
        years = _find_years(root)
        if years and all(map(_is_benchmark, years.values())):
            return _read_benchmark(root, years)
    return dataclasses.replace(loose.read(config, search(config), _FORMAT), protocols=("voc12",))


def _find_years(root: Path) -> dict[str, Path]:
    folders = [root, *entries(find_folder(root, "VOCdevkit") or root)]
    # The devkit's own VOCcode folder is no year.
    years = {name_key(folder.resolve().name): folder for folder in folders if folder.is_dir()}
    return {
        name: folder
        for name, folder in years.items()
        if name.startswith("voc20") and find_folder(folder, "Annotations")
    }


def _is_benchmark(year: Path) -> bool:
    """Many call their own set VOC2007, so most of VOC's classes must occur too."""
    names = {name_key(name) for name in sampled_classes(_labels(year), voc_xml.parse)}
    return 2 * len(names.intersection(CLASS_NAMES)) > len(CLASS_NAMES)


def _read_benchmark(root: Path, years: dict[str, Path]) -> Dataset:
    protocol: Protocol
    if "voc2007" in years and "voc2012" in years:
        early, late = years["voc2007"], years["voc2012"]
        train = _read_split(early, "trainval") + _read_split(late, "trainval")
        splits, protocol = {"train": train, "test": _read_split(early, "test")}, "voc07"
    elif len(years) == 1:
        ((name, year),) = years.items()
        splits, protocol = _split_one_year(year), "voc07" if name == "voc2007" else "voc12"
    else:
        raise wrong_layout(root, _LAYOUT)
    stems = [stem for year in years.values() for stem in _labels(year).stems()]
    problems = unlisted(root, stems, (record for split in splits.values() for record in split))
    return Dataset(CLASS_NAMES, BANDS, splits, (protocol,), published=True, problems=problems)


def _split_one_year(year: Path) -> dict[str, tuple[Record, ...]]:
    lists = _lists(year)
    for train, test in (("train", "val"), ("trainval", "test"), ("train", "test")):
        if lists.find(train) and lists.find(test):
            return {"train": _read_split(year, train), "test": _read_split(year, test)}
    if len(lists.stems()) != 1:
        raise wrong_layout(lists.folder, "train.txt and val.txt, or a single list")
    return {"train": _read_split(year, *lists.stems())}


def _lists(year: Path) -> Listing:
    return Listing(require_folder(require_folder(year, "ImageSets"), "Main"), [".txt"])


def _labels(year: Path) -> Listing:
    return Listing(require_folder(year, "Annotations"), [".xml"])


def _read_split(year: Path, list_name: str) -> tuple[Record, ...]:
    names = read_list(_lists(year), list_name)
    images = Listing(require_folder(year, "JPEGImages"), IMAGE_SUFFIXES)
    return read_records(
        names, _labels(year), voc_xml.parse, CLASS_NAMES, lambda name: (images.path(name, ".jpg"),)
    )
