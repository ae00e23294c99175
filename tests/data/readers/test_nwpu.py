import pytest

from rsjax.config import DataConfig
from rsjax.data.readers import nwpu
from rsjax.errors import UserError
from tests.data.readers.layouts import assert_one, counts, names, write

FILES = {
    "positive image set/004.jpg": "",
    "positive image set/005.jpg": "",
    "ground truth/004.txt": "(563,478),(630,573),1 \r\n\r\n( 72,305),(900,9000),10\r\n",
    "ground truth/005.txt": "",
}


def test_reads_boxes_unclipped_and_splits_by_number(tmp_path):
    dataset = nwpu.read(write(tmp_path, FILES))
    (train,), (test,) = dataset.splits["train"], dataset.splits["test"]
    assert (train.name, test.name) == ("004", "005")
    assert train.pixels == (tmp_path / "positive image set/004.jpg",)
    assert train.objects.boxes.tolist() == [[563, 478, 630, 573], [72, 305, 900, 9000]]
    assert [dataset.class_names[label] for label in train.objects.labels] == ["airplane", "vehicle"]
    assert test.objects.boxes.shape == (0, 4)


def test_finds_files_whatever_their_case_and_skips_hidden_ones(tmp_path):
    files = {
        "Positive_Image_Set/001.PNG": "",
        "GROUND TRUTH/001.TXT": "(1,2),(3,4),2",
        "GROUND TRUTH/._001.txt": "\0",
    }
    (record,) = nwpu.read(write(tmp_path, files)).splits["train"]
    assert record.pixels == (tmp_path / "Positive_Image_Set/001.PNG",)
    assert record.objects.labels.tolist() == [1]


def test_keeps_unpaired_images_and_labels(tmp_path):
    extra = {"positive image set/006.jpg": "", "ground truth/007.txt": "(1,2),(3,4),2"}
    dataset = nwpu.read(write(tmp_path, FILES | extra))
    train = dataset.splits["train"]
    assert names(train) == ["004", "006", "007"]
    assert train[1].label_file is None
    assert_one(dataset, r"006\.jpg: it has no label file", "warning")
    assert train[2].pixels == (tmp_path / "positive image set/007.jpg",)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("(1,2),(3,4)", "expected 5 fields"),
        ("(1,2),(3,4),11", "unknown class 11"),
        ("(1,2),(3,4),0", "unknown class 0"),
        ("(1,2),(3,4),1.5", "unknown class 1.5"),
        ("(1,2),(nan,4),1", "'nan' is not a finite number"),
        ("(1,2),(1e39,4),1", "1e39 is too large"),
        ("(1,2),(x,4),1", "'x' is not a number"),
        ("(5,2),(3,4),1", "the corners .* are inverted"),
    ],
)
def test_a_broken_row_names_file_line_and_cause(tmp_path, row, cause):
    config = write(tmp_path, FILES | {"ground truth/005.txt": f"(1,2),(3,4),1\n\n{row}\n"})
    dataset = nwpu.read(config)
    assert_one(dataset, rf"005\.txt, line 3: {cause}")
    assert counts(dataset.splits["test"]) == (1, 1, 0)


def test_separate_images_are_refused_rather_than_ignored(tmp_path):
    with pytest.raises(UserError, match=r"data\.images does not apply"):
        nwpu.read(write(tmp_path, FILES, images="elsewhere"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"images/001.jpg": ""}, 'Expected a folder "positive image set" .* found images'),
        ({"positive image set/1.jpg": "", "ground truth/1.xml": ""}, "label files .* found 1.xml"),
        (FILES | {"ground truth/004 copy.txt": ""}, "004 copy.txt is not named by a number"),
        (FILES | {"positive image set/004.png": ""}, "Both .*004.jpg and .*004.png"),
    ],
)
def test_a_wrong_layout_says_what_was_found(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        nwpu.read(write(tmp_path, files))


def test_a_missing_root_names_the_flag(tmp_path):
    for root in (None, str(tmp_path / "absent")):
        with pytest.raises(UserError, match=r"--config\.data\.root=DIR"):
            nwpu.read(DataConfig(root=root))


@pytest.mark.realdata
def test_real_counts(real_data):
    splits = nwpu.read(DataConfig(root=str(real_data / "nwpu"))).splits
    assert counts(splits["train"]) == (520, 3188, 0)
    assert counts(splits["test"]) == (130, 708, 0)
