import numpy as np
import pytest

from rsjax.data.readers import yolo
from rsjax.errors import UserError
from tests.data.readers.layouts import assert_one, problems, split_names, write

BOX = "1 0.5 0.5 0.25 0.5"
FILES = {
    "data.yaml": "path: /gone\ntrain: ../train/images\nval: ../valid/images\nnames: [no, 010]",
    "train/images/a.jpg": "",
    "train/labels/a.txt": BOX,
    "valid/images/b.jpg": "",
    "valid/labels/b.txt": "",
}


def read(root, changes=None, **settings):
    return yolo.read(write(root, FILES | (changes or {}), **settings))


def test_reads_boxes_oriented_boxes_and_polygons(tmp_path):
    rows = f"{BOX}\n\n0 0.5 0 1 0.5 0.5 1 -0.25 0.5\n0 0 0 1 0 1 0.5"
    dataset = read(tmp_path, {"train/labels/a.txt": rows})
    (record,) = dataset.splits["train"]
    boxes, labels, _, polygons, lines = record.objects
    assert boxes.tolist() == [[0.375, 0.25, 0.625, 0.75], [-0.25, 0, 1, 1], [0, 0, 1, 0.5]]
    assert (labels.tolist(), lines.tolist(), record.normalised) == ([1, 0, 0], [1, 3, 4], True)
    assert np.isnan(polygons[0]).all()
    assert polygons[2].tolist() == [[0, 0], [1, 0], [1, 0.5], [1, 0.5]]
    assert (dataset.class_names, dataset.bands) == (("no", "010"), None)
    assert split_names(dataset) == {"train": ["a"], "validation": ["b"]}
    assert not problems(dataset, "warning")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2 0.5 0.5 0.1 0.1", "unknown class id 2"),
        ("0.5 0.5 0.5 0.1 0.1", "unknown class id 0.5"),
        ("0 320 240 10 10", "320 is not a fraction"),
        ("0 0.5 0.5 0.1 0.1 0.9", "expected a class id .* found 6"),
        ("0 0,1 0,1 0,1 0,1", "the numbers have decimal commas"),
        ("0 0.5 0.5 -0.1 0.1", "the size .* is negative"),
    ],
)
def test_a_broken_row_is_a_problem_and_the_rest_is_read(tmp_path, row, cause):
    dataset = read(tmp_path, {"train/labels/a.txt": f"{row}\n{BOX}"})
    assert_one(dataset, rf"a\.txt, line 1: {cause}")
    assert dataset.splits["train"][0].objects.lines.tolist() == [2]


def test_an_unreadable_file_is_its_records_problem(tmp_path):
    config = write(tmp_path, FILES)
    (tmp_path / "valid/labels/b.txt").write_text(BOX, encoding="utf-16")
    (problem,) = yolo.read(config).splits["validation"][0].problems
    assert problem.severity == "error" and "UTF-8" in problem.message


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    changes = {"data.yaml": "nc: 2\nkpt_shape: [1, 2]", "train/labels/a.txt": f"{BOX} 0 0"}
    (record,) = read(tmp_path, changes).splits["train"]
    assert record.objects.boxes.tolist() == [[0.375, 0.25, 0.625, 0.75]]


@pytest.mark.parametrize(
    ("lines", "splits", "warning"),
    [
        ("train: valid/images\nval: train/images", {"train": ["b"], "validation": ["a"]}, None),
        ("train: [train/images, valid/images]", {"train": ["a", "b"]}, None),
        ("train: C:\\x\\valid\\images\ntest: train", {"train": ["b"], "test": ["a"]}, None),
        ("train: .\nval: .", {"train": ["a", "b"]}, "val is ignored"),
        ("train: .\ntest: ../test/images", {"train": ["a", "b"]}, "does not exist"),
    ],
)
def test_the_yaml_decides_the_splits(tmp_path, lines, splits, warning):
    dataset = read(tmp_path, {"data.yaml": f"{lines}\nnames: {{1: ship, 0: car}}"})
    assert (split_names(dataset), dataset.class_names) == (splits, ("car", "ship"))
    if warning:
        assert_one(dataset, warning, "warning")


def test_the_yaml_may_point_outside_its_folder(tmp_path):
    write(tmp_path / "set", {"images/one/a.png": "", "labels/one/a.txt": BOX})
    text = "path: ../set\ntrain: images/one\nnc: 2"
    (record,) = yolo.read(write(tmp_path / "own", {"set.yaml": text})).splits["train"]
    assert record.label_file == tmp_path / "set/labels/one/a.txt"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nc: 3\nnames: [a, b]", "3 classes but 2 names"),
        ("names:\n  0: a\n  0: b", "line 3: .*0 is repeated"),
        ("names: [a, b", "not valid YAML"),
        ("names: a, b", "Give a list"),
        ("", "names no classes"),
    ],
)
def test_a_broken_yaml_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, {"data.yaml": text})


def test_darknet_lists_with_images_elsewhere(tmp_path):
    write(tmp_path / "photos", {"deep/a.png": "", "deep/b.png": ""})
    files = {
        "obj.data": "classes=2\ntrain = data/one.txt\nvalid = data/two.txt\nnames = data/obj.names",
        "obj.names": "car\r\nbig ship\r\n",
        "one.txt": "data\\obj\\a.png",
        "two.txt": "data/obj/b.png",
        "obj/a.txt": BOX,
        "obj/b.txt": BOX,
    }
    dataset = yolo.read(write(tmp_path / "export", files, images=str(tmp_path / "photos")))
    assert split_names(dataset) == {"train": ["a"], "validation": ["b"]}
    assert dataset.splits["train"][0].pixels == (tmp_path / "photos/deep/a.png",)
    assert dataset.class_names == ("car", "big ship")


def test_classes_are_ids_unless_a_list_names_them(tmp_path):
    files = {"a.png": "", "a.txt": "2 0.5 0.5 0.1 0.1"}
    assert yolo.read(write(tmp_path, files)).class_names == ("0", "1", "2")
    assert yolo.read(write(tmp_path, {"classes.txt": "x\ny\nz"})).class_names == ("x", "y", "z")
    with pytest.raises(UserError, match="line 2: a blank line"):
        yolo.read(write(tmp_path, {"classes.txt": "x\n\ny\nz"}))
