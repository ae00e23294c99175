import pytest

from rsjax.config import DataConfig
from rsjax.data.readers import dota
from rsjax.errors import UserError
from tests.data.readers.layouts import counts, names, write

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
    assert test.objects.polygons.shape == (0, 4, 2)
    assert len(dataset.class_names) == 15
    assert dataset.protocols == ("dota", "coco_uncapped")


def test_later_classes_are_appended_only_if_they_occur(tmp_path):
    dataset = dota.read(write(tmp_path, FILES | {"val/labelTxt/P2.txt": f"{DIAMOND} helipad 0"}))
    assert dataset.class_names == (*dota.CLASS_NAMES, "helipad")
    assert dataset.splits["test"][0].objects.labels.tolist() == [15]


def test_keeps_unpaired_images_and_labels(tmp_path, caplog):
    extra = {"val/images/P3.png": "", "val/labelTxt/P4.txt": f"{DIAMOND} ship 0"}
    test = dota.read(write(tmp_path, FILES | extra)).splits["test"]
    assert names(test) == ["P2", "P3", "P4"]
    assert "no objects: P3" in caplog.text
    assert test[2].pixels == (tmp_path / "val/images/P4.png",)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1 2 3 4 plane 0", "expected 8 coordinates"),
        (f"{DIAMOND} 3 0", "expected 8 coordinates"),
        (f"{DIAMOND} plane 0 1", "expected 8 coordinates"),
        (f"gsd:0.1 {DIAMOND} plane 0", "expected 8 coordinates"),
        (f"{DIAMOND} plain 0", r"unknown class 'plain'\. Did you mean plane"),
        ("inf 1 2 3 4 5 6 7 plane 0", "'inf' is not a finite number"),
    ],
)
def test_a_broken_row_names_file_line_and_cause(tmp_path, row, cause):
    config = write(tmp_path, FILES | {"val/labelTxt/P2.txt": f"gsd:1\n{row}"})
    with pytest.raises(UserError, match=rf"P2\.txt, line 2: {cause}"):
        dota.read(config)


def test_a_missing_split_is_named(tmp_path):
    files = {name: text for name, text in FILES.items() if name.startswith("train")}
    with pytest.raises(UserError, match=r'Expected a folder "val" .* found train'):
        dota.read(write(tmp_path, files))


@pytest.mark.realdata
def test_real_counts(real_data):
    splits = dota.read(DataConfig(root=str(real_data / "dota"))).splits
    assert counts(splits["train"]) == (5, 390, 80)
    assert counts(splits["test"]) == (2, 600, 6)
    assert all(record.pixels[0].exists() for record in splits["train"] + splits["test"])
