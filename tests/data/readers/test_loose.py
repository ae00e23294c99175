"""What all users' layouts share: pairing, splits and the second modality."""

import pytest

from rsjax.config import DataConfig
from rsjax.data.readers import yolo
from rsjax.errors import UserError
from tests.data.readers.layouts import assert_one, problems, split_names, write


def read(root, paths, texts=None, **settings):
    files = {path: "0 0.5 0.5 0.1 0.1" * path.endswith(".txt") for path in paths.split()}
    return yolo.read(write(root, files | (texts or {}), **settings))


def files_of(dataset, root):
    """Each record's images and label file."""
    records = [record for split in dataset.splits.values() for record in split]
    paths = [filter(None, (*record.pixels, record.label_file)) for record in records]
    return [" ".join(path.relative_to(root).as_posix() for path in row) for row in paths]


@pytest.mark.parametrize(
    "expected",
    [
        ["a.PNG A.txt", "b.jpg b.jpg.txt"],
        ["photos/a.png boxes/a.txt"],
        ["images/train/a.png labels/train/a.txt", "images/val/a.png labels/val/a.txt"],
        ["x/images/a.png x/labels/a.txt", "y/images/a.png y/labels/a.txt"],
        ["photos/x/a.png boxes/x/a.txt", "photos/y/a.png boxes/y/a.txt"],
        ["train/a.png labels/a.txt", "test/b.png labels/b.txt"],
        ["a_co.png a_ir.png a.txt", "b.png b_ir.tif b.txt", "c_rgb.png c_ir.png c_rgb.txt"],
        ["visible/train/a.png infrared/train/a.png labels/train/a.txt"],
        ["train/images/a.png train/images_ir/a.png train/labels/a.txt"],
        ["a.png a.txt", "a_ir.png a_ir.txt"],
    ],
)
def test_files_find_their_partners(tmp_path, expected):
    dataset = read(tmp_path, " ".join(expected))
    assert files_of(dataset, tmp_path) == expected
    assert len({r.name for split in dataset.splits.values() for r in split}) == len(expected)
    assert not dataset.problems


def test_a_label_never_goes_to_a_namesake_in_another_scene(tmp_path):
    dataset = read(tmp_path, "x/1.png x/1.txt x/2.txt y/1.png y/1.txt y/2.png")
    assert files_of(dataset, tmp_path)[2:] == ["y/2.png", "x/2.png x/2.txt"]
    assert_one(dataset, r"y.2\.png: it has no label file", "warning")


def test_two_images_for_one_label_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"Both .*a\.jpg and .*a\.png"):
        read(tmp_path, "a.jpg a.png a.txt")


@pytest.mark.parametrize(
    ("ir", "paths", "expected"),
    [
        ("_t", "a.png a_t.png a.txt", "a.png a_t.png a.txt"),
        ("sar", "eo/a.png sar/a.png labels/a.txt", "eo/a.png sar/a.png labels/a.txt"),
        ("sar", "x/a.png x/sar/a.png x/a.txt", "x/a.png x/sar/a.png x/a.txt"),
        ("none", "a_co.png a_ir.png a.txt", "a_co.png a.txt"),
        ("none", "rgb/a.png ir/a.png labels/a.txt", "rgb/a.png labels/a.txt"),
    ],
)
def test_the_second_modality_can_be_named(tmp_path, ir, paths, expected):
    assert files_of(read(tmp_path, paths, ir=ir), tmp_path) == [expected]


def test_a_missing_partner_keeps_its_place(tmp_path):
    dataset = read(tmp_path, "a.png a_ir.png a.txt b.png b.txt", ir="_ir")
    assert files_of(dataset, tmp_path)[1] == "b.png b_ir.png b.txt"
    with pytest.raises(UserError, match=r"data\.ir is _x, but no image has a partner"):
        read(tmp_path, "", ir="_x")


def test_images_and_labels_need_no_root(tmp_path, monkeypatch):
    read(tmp_path, "p/a.png q/a.txt")
    monkeypatch.chdir(tmp_path)
    assert split_names(yolo.read(DataConfig(images="p", labels="q/a.txt"))) == {"train": ["a"]}
    with pytest.raises(UserError, match=r"data\.labels is r, which does not exist"):
        yolo.read(DataConfig(images="p", labels="r"))


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        ("Train2017 obj_Validation_data", {"train": ["a"], "validation": ["b"]}),
        ("north test_site", {"train": ["a", "b"]}),
        ("north test", {"train": ["a"], "test": ["b"]}),
        ("valid val", {"train": ["b", "a"]}),
    ],
)
def test_folders_name_splits(tmp_path, folders, splits):
    paths = "{0}/a.png {0}/a.txt {1}/b.png {1}/b.txt".format(*folders.split())
    assert split_names(read(tmp_path, paths)) == splits


def test_lists_name_splits_and_the_rest_is_reported(tmp_path):
    lists = {"train.txt": "./a.png\ngone", "val.txt": "b"}
    dataset = read(tmp_path, "a.png a.txt b.png b.txt c.png c.txt", lists)
    assert split_names(dataset) == {"train": ["a", "gone"], "validation": ["b"]}
    assert not dataset.splits["train"][1].pixels[0].exists()
    assert "in no split: c.txt" in problems(dataset, "warning")[0]


def test_an_empty_list_is_reported(tmp_path):
    dataset = read(tmp_path, "a.png a.txt", {"val.txt": ""})
    assert_one(dataset, r"val\.txt: the list names no image", "warning")


def test_accents_match_however_they_are_encoded(tmp_path):
    texts = {"train.txt": "e\u0301.png", "classes.txt": "e\u0301"}
    dataset = read(tmp_path, "\xe9.png e\u0301.txt", texts)
    (record,) = dataset.splits["train"]
    assert record.pixels[0].exists() and record.objects.labels.tolist() == [0]
    assert dataset.class_names == ("\xe9",)


def test_a_folder_with_no_labels_is_not_background(tmp_path):
    dataset = read(tmp_path, "train/a.png train/a.txt test/b.png", {"notes.txt": "Flown in May."})
    assert split_names(dataset) == {"train": ["a"]}
    assert_one(dataset, r"no image in the folder has a label file: b\.png", "warning")
    assert_one(dataset, r"notes\.txt", "note")


def test_roboflows_copies_share_a_source(tmp_path):
    dataset = read(tmp_path, "a_jpg.rf.1f.jpg a_jpg.rf.1f.txt a_jpg.rf.2.jpg b.jpg")
    assert [record.source for record in dataset.splits["train"]] == ["a_jpg", "a_jpg", None]
