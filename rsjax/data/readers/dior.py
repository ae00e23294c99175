"""DIOR, by Ke Li, Gang Wan, Gong Cheng, Liqiu Meng and Junwei Han; for non-commercial use.

`JPEGImages-trainval` and `JPEGImages-test` hold the images, `Annotations` (or its folder
`Horizontal Bounding Boxes`) their VOC-style XML, and `ImageSets/Main` the official lists.
As in the benchmark, `train` and `val` together are the training split.
"""

from pathlib import Path

from rsjax.config import DataConfig
from rsjax.data.images import IMAGE_SUFFIXES
from rsjax.data.readers import voc_xml
from rsjax.data.readers.folders import (
    Listing,
    all_stems,
    find_folder,
    require_folder,
    wrong_layout,
)
from rsjax.data.readers.published import fixed_root, read_list, read_records, unlisted
from rsjax.data.records import Dataset
from rsjax.structs import RGB

BANDS = RGB
CLASS_NAMES = (
    "airplane",
    "airport",
    "baseballfield",
    "basketballcourt",
    "bridge",
    "chimney",
    "dam",
    "expressway-service-area",
    "expressway-toll-station",
    "golffield",
    "groundtrackfield",
    "harbor",
    "overpass",
    "ship",
    "stadium",
    "storagetank",
    "tenniscourt",
    "trainstation",
    "vehicle",
    "windmill",
)
IMAGE_FOLDERS = ("JPEGImages-trainval", "JPEGImages-test", "JPEGImages")
_LAYOUT = "Annotations, ImageSets, JPEGImages-trainval and JPEGImages-test"


def read(config: DataConfig) -> Dataset:
    root = fixed_root(config, _LAYOUT)
    annotations = require_folder(root, "Annotations")
    labels = Listing(find_folder(annotations, "Horizontal Bounding Boxes") or annotations, [".xml"])
    lists = Listing(require_folder(find_folder(root, "ImageSets") or root, "Main"), [".txt"])
    folders = filter(None, (find_folder(root, name) for name in IMAGE_FOLDERS))
    images = [Listing(folder, IMAGE_SUFFIXES) for folder in folders]
    if not images:
        raise wrong_layout(root, _LAYOUT)
    train = read_list(lists, "train") + read_list(lists, "val")
    test = read_list(lists, "test")
    test_names = set(test)

    def pixels(name: str) -> tuple[Path, ...]:
        usual = root / IMAGE_FOLDERS[name in test_names] / f"{name}.jpg"
        return (next(filter(None, (folder.find(name) for folder in images)), usual),)

    records = read_records(train + test, labels, voc_xml.parse, CLASS_NAMES, pixels)
    by_name = {record.name: record for record in records}
    splits = {
        "train": tuple(by_name[name] for name in dict.fromkeys(train)),
        "test": tuple(by_name[name] for name in test),
    }
    problems = unlisted(root, all_stems(labels, *images), records)
    return Dataset(CLASS_NAMES, BANDS, splits, ("voc12",), published=True, problems=problems)
