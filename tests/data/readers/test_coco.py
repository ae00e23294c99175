import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rsjax.data.readers import coco
from rsjax.errors import UserError
from tests.data.readers.layouts import assert_one, counts, problems, split_names, write

BIG = 2**40
CAR = {"image_id": BIG, "category_id": 1, "bbox": [1, 2, 30, 40]}
CATEGORIES = [
    {"id": 10, "name": "ship", "supercategory": "things"},
    {"id": 0, "name": "things", "supercategory": "none"},
    {"id": 1, "name": "car", "supercategory": "things"},
]


def text(file_name="a.jpg", annotations=(CAR,), categories=CATEGORIES):
    images = [{"id": BIG, "file_name": file_name, "width": 64, "height": 48}]
    return json.dumps({"images": images, "categories": categories, "annotations": annotations})


def test_reads_boxes_polygons_and_crowds(tmp_path):
    outlined = CAR | {"segmentation": [[1, 2, 31, 2, 31, 42]], "category_id": 10}
    crowd = CAR | {"iscrowd": 1, "segmentation": {"counts": "x"}}
    files = {"x.json": text("C:\\photos\\a.jpg", [outlined, crowd]), "images/a.jpg": ""}
    dataset = coco.read(write(tmp_path, files))
    (record,) = dataset.splits["train"]
    boxes, labels, difficult, polygons, lines = record.objects
    assert dataset.class_names == ("car", "ship")
    assert (record.pixels, record.stated_size) == ((tmp_path / "images/a.jpg",), (64, 48))
    assert boxes.tolist() == [[1, 2, 31, 42]] * 2
    assert (labels.tolist(), difficult.tolist(), lines.tolist()) == ([1, 0], [False, True], [1, 2])
    assert polygons[0].tolist() == [[1, 2], [31, 2], [31, 42]]


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("{}/_annotations.coco.json", "{}/a.jpg"),
        ("annotations/instances_{}2017.json", "{}2017/a.jpg"),
        ("annotations/instances_{}.json", "images/{}/a.jpg"),
    ],
)
def test_each_split_has_its_own_file_images_and_ids(tmp_path, labels, images):
    files = {images.format(split): "" for split in ("train", "val")}
    files[labels.format("train")] = text()
    files[labels.format("val")] = text(categories=[{"id": 1, "name": "ship"}])
    files["annotations/captions_val2017.json"] = text()
    dataset = coco.read(write(tmp_path, files))
    (train,), (val,) = dataset.splits["train"], dataset.splits["validation"]
    assert (train.pixels[0], val.pixels[0]) == tuple(tmp_path / name for name in list(files)[:2])
    assert (train.objects.labels.tolist(), val.objects.labels.tolist()) == ([0], [1])


def test_unsplit_files_take_their_images_folders(tmp_path):
    files = {"x.json": text(), "y.json": text("b.jpg"), "train/a.jpg": "", "test/b.jpg": ""}
    dataset = coco.read(write(tmp_path, files | {"test/c.jpg": ""}))
    assert split_names(dataset) == {"train": ["a"], "test": ["b"]}
    assert_one(dataset, r"in no COCO file: c\.jpg", "warning")


def test_a_namesake_in_another_folder_is_not_the_image(tmp_path):
    files = {"x.json": text("north/a.jpg"), "north/b.jpg": "", "south/a.jpg": ""}
    assert coco.read(write(tmp_path, files)).splits["train"][0].pixels == (
        tmp_path / "north/a.jpg",
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"category_id": 7}, "unknown category id 7"),
        ({"image_id": 7}, "no image has the id 7"),
        ({"bbox": [1, 2, 3]}, "bbox: field required"),
        ({"bbox": [1, 2, -3, 4]}, "bbox: input should be greater"),
        ({"bbox": [1, 2, float("nan"), 4]}, "bbox: input should be a finite"),
    ],
)
def test_a_broken_annotation_spoils_no_other(tmp_path, change, cause):
    dataset = coco.read(write(tmp_path, {"x.json": text(annotations=[CAR | change, CAR])}))
    assert_one(dataset, rf"x\.json, line 1: {cause}")
    assert counts(dataset.splits["train"]) == (1, 1, 0)


def test_corners_given_as_a_size_are_noticed_by_the_outline(tmp_path):
    row = CAR | {"bbox": [20, 20, 30, 30], "segmentation": [[20, 20, 30, 20, 30, 30]]}
    dataset = coco.read(write(tmp_path, {"x.json": text(annotations=[row]), "a.jpg": ""}))
    assert_one(dataset, "does not fit the bbox", "warning")


def test_an_image_in_two_files_is_an_error_unless_one_is_chosen(tmp_path):
    files = {"x.json": text(), "y.json": text(), "a.jpg": ""}
    assert_one(coco.read(write(tmp_path, files)), r"already an image of .*x\.json")
    assert not problems(coco.read(write(tmp_path, files, labels="y.json")))


def test_a_file_that_is_cut_short_is_named(tmp_path):
    files = {"train.json": text(), "val.json": text()[:-9]}
    assert_one(coco.read(write(tmp_path, files)), r"val\.json.*not valid JSON")
    with pytest.raises(UserError, match=r"val\.json, line 1: not valid JSON"):
        coco.read(write(tmp_path, files, labels="val.json"))


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(
    key=st.sampled_from([*CAR, "segmentation", "iscrowd", "attributes"]),
    value=st.recursive(st.none() | st.floats() | st.integers() | st.text("1a"), st.lists),
)
def test_any_value_gives_an_object_or_an_error(tmp_path_factory, key, value):
    root = tmp_path_factory.getbasetemp() / "any_value"
    dataset = coco.read(write(root, {"x.json": text(annotations=[CAR | {key: value}, CAR])}))
    assert counts(dataset.splits["train"])[1] + len(problems(dataset)) == 2
