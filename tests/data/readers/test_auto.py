import logging

import pytest

from rsjax.config import DataConfig
from rsjax.data.readers import auto, reader
from rsjax.errors import UserError
from tests.data.readers.layouts import counts, problems, write

LAYOUTS = {
    "yolo": {"labels/0.txt": "", "labels/a.txt": "0 0.5 0.5 0.1 0.1", "README.txt": "1 2 3 4 5"},
    "dota": {"labelTxt/a.txt": "1 2 3 4 5 6 7 8 car 0", "data.yaml": "names: [car]"},
    "voc": {"a.xml": '<?xml version="1.0"?>\n<annotation verified="yes"></annotation>'},
    "coco": {"x.json": '{"images": []}', "other.json": "{}"},
    "geo": {"a.gpkg": "", "a.tif.aux.xml": "<PAMDataset/>"},
    "tfds": {"name/config/1.0.0/dataset_info.json": "{}"},
    "vedai": {"Annotations512/1.txt": ""},
    "nwpu": {"positive image set/1.jpg": ""},
    "dior": {"JPEGImages-trainval/1.jpg": "", "Annotations/1.xml": "<annotation/>"},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_tells_the_layout(tmp_path, name):
    assert auto.detect(write(tmp_path, LAYOUTS[name] | {"a.tif": ""})) == name


def test_an_address_is_tfds():
    assert auto.detect(DataConfig(root="gs://bucket/set")) == "tfds"


def test_two_layouts_need_a_choice(tmp_path, caplog):
    caplog.set_level(logging.INFO, "rsjax")
    files = LAYOUTS["yolo"] | LAYOUTS["voc"] | {"a.png": ""}
    with pytest.raises(UserError, match=r"as yolo \(.*a\.txt\) or voc \(.*data\.name=NAME"):
        auto.read(write(tmp_path, files))
    assert auto.read(write(tmp_path, files, labels="labels")).class_names == ("0",)
    assert "data.name=yolo" in caplog.text


def test_says_what_it_found_and_expected(tmp_path):
    with pytest.raises(UserError, match=r"Expected images with COCO .* found 1 \.csv, 2 \.png"):
        auto.read(write(tmp_path, {"a.png": "", "b.png": "", "boxes.csv": ""}))
    with pytest.raises(UserError, match=r"data\.root is not set"):
        auto.read(DataConfig(images=str(tmp_path)))
    with pytest.raises(UserError, match="Did you mean yolo"):
        reader("yolov5")


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("folder", "name", "classes", "splits"),
    [
        ("dior", "dior", 20, [(11725, 469), (11738, 0)]),
        ("exports/cvat_coco", "coco", 20, [(100, 273)]),
        ("exports/cvat_darknet", "yolo", 20, [(100, 273)]),
        ("exports/roboflow_obb_airport", "dota", 1, [(24, 255), (68, 1018), (34, 497)]),
        ("exports/roboflow_yolo_dota", "yolo", 18, [(3, 286)]),
        ("exports/paired_yolo", "yolo", 8, [(2, 9), (2, 7)]),
        ("geotiff/deepforest", "voc", 1, [(1, 61)]),
    ],
)
def test_real_counts(real_data, folder, name, classes, splits):
    images = str(real_data / "voc") if "cvat" in folder else None
    config = DataConfig(root=str(real_data / folder), images=images)
    dataset = auto.read(config)
    assert (auto.detect(config), len(dataset.class_names)) == (name, classes)
    assert [counts(records)[:2] for records in dataset.splits.values()] == splits
    assert not problems(dataset)
    train = dataset.splits["train"]
    assert name == "dior" or all(path.exists() for record in train for path in record.pixels)
    assert len(train[0].pixels) == 1 + ("paired" in folder)
    assert "airport" not in folder or len({record.source for record in train}) == 8
