import pytest

from rsjax.data.readers import dior
from rsjax.errors import UserError
from tests.data.readers.layouts import assert_one, split_names, write

XML = """<annotation><object><name>Expressway-Service-area</name>
<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>1</xmax><ymax>900</ymax></bndbox></object></annotation>"""
FILES = {
    "ImageSets/Main/train.txt": "00001\r\n",
    "ImageSets/Main/val.txt": "00002\r\n",
    "ImageSets/Main/test.txt": "00003\r\n",
    "JPEGImages-trainval/00001.jpg": "",
    "JPEGImages-test/00003.jpg": "",
}


@pytest.mark.parametrize("folder", ["Annotations", "Annotations/Horizontal Bounding Boxes"])
def test_trains_on_train_and_val(tmp_path, folder):
    labels = {f"{folder}/0000{number}.xml": XML for number in range(1, 5)}
    dataset = dior.read(write(tmp_path, FILES | labels))
    assert split_names(dataset) == {"train": ["00001", "00002"], "test": ["00003"]}
    (record,) = dataset.splits["test"]
    assert record.pixels == (tmp_path / "JPEGImages-test/00003.jpg",)
    assert record.objects.boxes.tolist() == [[1, 2, 1, 900]]
    assert dataset.class_names[record.objects.labels[0]] == "expressway-service-area"
    assert dataset.published
    assert_one(dataset, "in no split's list.*00004", "note")


def test_a_missing_list_is_named(tmp_path):
    files = {name: text for name, text in FILES.items() if "val.txt" not in name}
    with pytest.raises(UserError, match=r"the official list val\.txt"):
        dior.read(write(tmp_path, files | {"Annotations/00001.xml": XML}))
