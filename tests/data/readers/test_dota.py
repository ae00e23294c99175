import pytest

from rsjax.config import DataConfig
from rsjax.data.readers import dota
from rsjax.errors import UserError
from tests.data.readers.layouts import assert_one, counts, names, split_names, write

DIAMOND = "5 -1 10.5 5 5 9 0 5"
FILES = {
    "train/images/P1.jpg": "",
    "train/labelTxt/P1.txt": (
        f"imagesource:GoogleEarth\ngsd:null\n{DIAMOND} plane 0\n"
        f"{DIAMOND} small-vehicle 2\n{DIAMOND} Storage Tank\n"
    ),
    "val/images/P2.png": "",
    "val/labelTxt/P2.txt": "imagesource:GF\ngsd:0.8\n",
}


def test_reads_polygons_their_rectangles_and_flags(tmp_path):
    dataset = dota.read(write(tmp_path, FILES))
    (train,), (test,) = dataset.splits["train"], dataset.splits["test"]
    assert train.pixels == (tmp_path / "train/images/P1.jpg",)
    assert train.objects.polygons[0].tolist() == [[5, -1], [10.5, 5], [5, 9], [0, 5]]
    assert train.objects.boxes.tolist() == [[0, -1, 10.5, 9]] * 3
    assert train.objects.labels.tolist() == [0, 9, 2]
    assert train.objects.difficult.tolist() == [False, True, False]
    assert train.objects.lines.tolist() == [3, 4, 5]
    assert test.objects.boxes.shape == (0, 4)
    assert dataset.published
    assert len(dataset.class_names) == 15
    assert dataset.protocols == ("dota", "coco_uncapped")


def test_later_classes_are_appended_only_if_they_occur(tmp_path):
    dataset = dota.read(write(tmp_path, FILES | {"val/labelTxt/P2.txt": f"{DIAMOND} helipad 0"}))
    assert dataset.class_names == (*dota.CLASS_NAMES, "helipad")
    assert dataset.splits["test"][0].objects.labels.tolist() == [15]


def test_keeps_unpaired_images_and_labels(tmp_path):
    extra = {"val/images/P3.png": "", "val/labelTxt/P4.txt": f"{DIAMOND} ship 0"}
    dataset = dota.read(write(tmp_path, FILES | extra))
    test = dataset.splits["test"]
    assert names(test) == ["P2", "P3", "P4"]
    assert_one(dataset, r"P3\.png: it has no label file", "warning")
    assert test[2].pixels == (tmp_path / "val/images/P4.png",)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1 2 3 4 plane 0", "expected 8 coordinates"),
        (f"{DIAMOND} 3 0", "unknown class '3'"),
        (f"{DIAMOND} 3 plane", "expected 8 coordinates"),
        (f"{DIAMOND} plane 737", "expected 8 coordinates"),
        (f"{DIAMOND} plane 0 1", "expected 8 coordinates"),
        (f"gsd:0.1 {DIAMOND} plane 0", "expected 8 coordinates"),
        (f"{DIAMOND} plain 0", r"unknown class 'plain'\. Did you mean plane"),
        ("inf 1 2 3 4 5 6 7 plane 0", "'inf' is not a finite number"),
    ],
)
def test_a_broken_row_names_file_line_and_cause(tmp_path, row, cause):
    text = f"gsd:1\n{row}\n{DIAMOND} ship"
    dataset = dota.read(write(tmp_path, FILES | {"val/labelTxt/P2.txt": text}))
    assert_one(dataset, rf"P2\.txt, line 2: {cause}")
    assert dataset.splits["test"][0].objects.lines.tolist() == [3]


@pytest.mark.parametrize("stem", ["P1", "field"])
def test_a_users_own_classes_come_from_the_data(tmp_path, stem):
    rows = f"{DIAMOND} tree 0\n{DIAMOND} Boeing 737 1\n{DIAMOND} F-16"
    files = {name.replace("P1", stem): text for name, text in FILES.items()}
    dataset = dota.read(write(tmp_path, files | {f"train/labelTxt/{stem}.txt": rows}))
    assert dataset.class_names == ("Boeing 737", "F-16", "tree")
    assert dataset.splits["train"][0].objects.labels.tolist() == [2, 0, 1]
    assert split_names(dataset) == {"train": [stem], "validation": ["P2"]}
    assert not dataset.published and dataset.bands is None


def test_a_folder_without_labels_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"Expected DOTA label files .* found 1 \.png"):
        dota.read(write(tmp_path, {"train/images/P1.png": ""}))


@pytest.mark.realdata
def test_real_counts(real_data):
    splits = dota.read(DataConfig(root=str(real_data / "dota"))).splits
    assert counts(splits["train"]) == (5, 390, 80)
    assert counts(splits["test"]) == (2, 600, 6)
    assert all(record.pixels[0].exists() for record in splits["train"] + splits["test"])
