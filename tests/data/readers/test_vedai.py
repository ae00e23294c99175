from collections import Counter

import pytest

from rsjax.config import DataConfig
from rsjax.data.readers import vedai
from rsjax.errors import UserError
from tests.data.readers.layouts import assert_one, counts, names, write


def row(raw_class):
    return f"12.5 3 1.57 {raw_class} 1 0 0 20 20 0 0 0 10 10\n"


def version(side):
    return {
        f"Annotations{side}/fold01.txt": "00000001\n",
        f"Annotations{side}/fold01test.txt": "00000002\n",
        f"Annotations{side}/fold02.txt": "2\r\n",
        f"Annotations{side}/fold02test.txt": "1\r\n",
        f"Annotations{side}/00000001.txt": row(11) + row(7) + row(31) + row(9),
        f"Annotations{side}/00000002.txt": row(1),
        f"Annotations{side}/00000003.txt": "in no fold",
        f"Vehicules{side}/00000001_co.PNG": "",
    }


def test_boxes_sit_on_the_annotated_centre_and_rare_classes_go(tmp_path):
    dataset = vedai.read(write(tmp_path, version(1024)))
    (record,) = dataset.splits["train"]
    assert record.objects.boxes.tolist() == [[2.5, -2, 22.5, 8]] * 2
    assert [dataset.class_names[label] for label in record.objects.labels] == ["pickup", "van"]
    assert [(p.severity, p.line) for p in record.problems] == [("note", 2), ("note", 3)]
    assert "00000003" in dataset.problems[0].message
    assert dataset.bands == ("red", "green", "blue", "ir")
    assert [path.name for path in record.pixels] == ["00000001_co.PNG", "00000001_ir.png"]


def test_the_fold_picks_the_lists(tmp_path):
    config = write(tmp_path, version(1024))
    splits = vedai.read(config.model_copy(update={"fold": 2})).splits
    assert (names(splits["train"]), names(splits["test"])) == (["00000002"], ["00000001"])
    with pytest.raises(UserError, match=r"Expected the official list fold03\.txt"):
        vedai.read(config.model_copy(update={"fold": 3}))


@pytest.mark.parametrize(
    ("others", "side"), [({}, 512), ({"Annotations1024/a": ""}, 512), (version(1024), 1024)]
)
def test_prefers_the_larger_version_if_it_is_all_there(tmp_path, others, side):
    (record,) = vedai.read(write(tmp_path, version(512) | others)).splits["test"]
    assert record.pixels[0].parent.name == f"Vehicules{side}"
    assert record.label_file.parent.name == f"Annotations{side}"


def test_labels_of_one_size_never_go_with_images_of_the_other(tmp_path):
    with pytest.raises(UserError, match="found Annotations1024, Vehicules512"):
        vedai.read(write(tmp_path, {"Annotations1024/a": "", "Vehicules512/a": ""}))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("00000002", "0 0.5 0.5 0.1 0.1", "line 1: expected 14 fields"),
        ("00000002", row(1) + row(3), "line 2: unknown class 3"),
    ],
)
def test_a_broken_file_is_named(tmp_path, name, text, message):
    config = write(tmp_path, version(1024) | {f"Annotations1024/{name}.txt": text})
    assert_one(vedai.read(config), rf"{name}\.txt, {message}")


def test_a_list_that_repeats_an_image_is_refused(tmp_path):
    files = version(1024) | {"Annotations1024/fold01.txt": "00000001\n00000001"}
    with pytest.raises(UserError, match=r"fold01\.txt, line 2: 00000001 is already on line 1"):
        vedai.read(write(tmp_path, files))


@pytest.mark.realdata
def test_real_counts(real_data):
    splits = vedai.read(DataConfig(root=str(real_data / "vedai"))).splits
    assert counts(splits["train"]) == (1089, 3276, 0)
    assert counts(splits["test"]) == (121, 364, 0)
    present = [sum(r.pixels[1].exists() for r in splits[split]) for split in ("train", "test")]
    assert present == [12, 6]


@pytest.mark.realdata
def test_real_counts_by_class(real_data):
    labels, refused = Counter(), 0
    for path in (real_data / "vedai/Annotations1024").glob("0*.txt"):
        rows, found, _ = vedai.parse(path)
        labels.update(row.class_name for row in rows)
        refused += any(problem.severity == "error" for problem in found)
    assert [labels[name] for name in vedai.CLASS_NAMES] == [1377, 955, 397, 307, 204, 190, 171, 101]
    assert refused == 4
