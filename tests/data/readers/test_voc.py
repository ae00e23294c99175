import numpy as np
import pytest

from rsjax.config import DataConfig
from rsjax.data.readers import voc
from rsjax.errors import UserError
from rsjax.metrics import score
from rsjax.structs import Found
from tests.data.readers.layouts import assert_one, counts, names, split_names, write

XML = """<annotation>
<object>
  <part><name>head</name>
    <bndbox><xmin>2</xmin><ymin>2</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></part>
  <name> Person </name>
  <bndbox><xmax>10</xmax><xmin>1</xmin><ymin>1</ymin><ymax>10</ymax></bndbox>
</object>
<object><name>tvmonitor</name><difficult>1</difficult>
  <bndbox><xmin>4.5</xmin><ymin>5</ymin><xmax>6</xmax><ymax>7</ymax></bndbox></object>
</annotation>"""


EVERY_CLASS = "".join(XML.replace("tvmonitor", name)[12:-13] for name in voc.CLASS_NAMES)


def year(folder, xml=XML, **lists):
    files = {f"{folder}/JPEGImages/other.jpg": ""}
    files[f"{folder}/Annotations/other.xml"] = f"<annotation>{EVERY_CLASS}</annotation>"
    for list_name, listed in lists.items():
        files[f"{folder}/ImageSets/Main/{list_name}.txt"] = "\r\n".join(listed)
        files |= {f"{folder}/Annotations/{name}.xml": xml for name in listed}
    return files


BOTH_YEARS = year("VOCdevkit/VOC2007", trainval="ab", train="a", val="b", test="c") | year(
    "VOCdevkit/VOC2012", trainval="de", train="d", val="e"
)


@pytest.mark.parametrize(
    ("root", "train", "test", "protocol"),
    [
        (".", "abde", "c", "voc07"),
        ("VOCdevkit", "abde", "c", "voc07"),
        ("VOCdevkit/VOC2007", "a", "b", "voc07"),
        ("VOCdevkit/VOC2012", "d", "e", "voc12"),
    ],
)
def test_the_root_decides_the_splits(tmp_path, root, train, test, protocol):
    write(tmp_path, BOTH_YEARS)
    dataset = voc.read(DataConfig(root=str(tmp_path / root)))
    assert names(dataset.splits["train"]) == list(train)
    assert names(dataset.splits["test"]) == list(test)
    assert dataset.protocols == (protocol,)
    assert dataset.published
    assert_one(dataset, "in no split's list.*other", "note")


def test_reads_objects_but_not_their_parts(tmp_path):
    (record,) = voc.read(write(tmp_path, BOTH_YEARS)).splits["test"]
    assert record.pixels == (tmp_path / "VOCdevkit/VOC2007/JPEGImages/c.jpg",)
    assert record.objects.boxes.tolist() == [[1, 1, 10, 10], [4.5, 5, 6, 7]]
    assert record.objects.labels.tolist() == [14, 19]
    assert record.objects.difficult.tolist() == [False, True]


@pytest.mark.parametrize(("last_column", "ap"), [(5, 1.0), (4, 0.0)])
def test_overlaps_are_the_devkits(tmp_path, last_column, ap):
    """Columns 1 to 5 are half of columns 1 to 10."""
    (record,) = voc.read(write(tmp_path, BOTH_YEARS)).splits["test"]
    found = Found(np.array([[1.0, 1, last_column, 10]]), np.ones(1), np.array([14]))
    assert score("voc07", [record.objects], [found], voc.CLASS_NAMES)["ap"] == ap


def test_listed_names_may_hold_spaces(tmp_path):
    config = write(tmp_path, year("VOC2012", train=["photo (1)"], val="b"))
    assert counts(voc.read(config).splits["train"]) == (1, 2, 1)


def test_a_single_list_gives_no_split(tmp_path):
    dataset = voc.read(write(tmp_path, year("VOC2012", default="abc")))
    assert split_names(dataset) == {"train": ["a", "b", "c"]}


def test_a_users_set_laid_out_as_voc_has_its_own_classes(tmp_path):
    files = year(
        "VOC2007", XML.replace("tvmonitor", "Tree"), trainval="ab", train="a", val="b", test="c"
    )
    del files["VOC2007/Annotations/other.xml"]
    files |= {f"VOC2007/JPEGImages/{name}.png": "" for name in "abc"}
    dataset = voc.read(write(tmp_path, files | {"VOC2007/SegmentationClass/a.png": ""}))
    assert dataset.class_names == ("Person", "Tree") and not dataset.published
    assert split_names(dataset) == {"train": ["a"], "validation": ["b"], "test": ["c"]}
    assert dataset.splits["train"][0].pixels == (tmp_path / "VOC2007/JPEGImages/a.png",)


def test_a_scene_with_its_xml_beside_it(tmp_path):
    size = "<annotation><size><width>40</width><height>30.0</height></size>"
    files = {"a.tif": "", "a.xml": XML.replace("<annotation>", size), "a.tif.aux.xml": "<PAM/>"}
    dataset = voc.read(write(tmp_path, files))
    (record,) = dataset.splits["train"]
    assert (record.stated_size, record.objects.lines.tolist()) == ((40, 30), [2, 8])
    assert_one(dataset, r"a\.tif\.aux\.xml", "note")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tvmonitor", "television", "line 8: unknown class 'television'"),
        ("<xmax>6<", "<xmax>4<", "line 9: the corners .* are inverted"),
        ("4.5", "NaN", "line 9: 'NaN' is not a finite number"),
        ("<ymin>5</ymin>", "", "line 9: expected one <ymin> in <bndbox>, found 0"),
        ("<difficult>1", "<difficult>maybe", "line 8: 'maybe' is not a number"),
        ("tvmonitor", "", "line 8: the object's <name> is empty"),
        ("</annotation>", "<bndbox/></annotation>", "line 10: a <bndbox> is outside"),
        ("</annotation>", "", "line 10: not valid XML"),
        ("annotation>", "annotations>", "line 1: expected <annotation>"),
        ("<annotation>", '<?xml version="1.0" encoding="x"?><annotation>', "line 1: unsupported"),
    ],
)
def test_a_broken_file_names_line_and_cause(tmp_path, old, new, message):
    config = write(tmp_path, year("VOC2012", XML.replace(old, new), default="a"))
    assert_one(voc.read(config), rf"a\.xml, {message}")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"photos/a.jpg": ""}, "Expected VOC label files.* found 1 .jpg"),
        (year("VOC2012", one="a", two="b"), "Expected train.txt and val.txt.* found one.txt"),
        (year("VOC2007", trainval="a") | year("VOC2012", trainval="b"), "official list test.txt"),
    ],
)
def test_a_wrong_layout_says_what_was_found(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        voc.read(write(tmp_path, files))


@pytest.mark.realdata
def test_real_counts(real_data):
    splits = voc.read(DataConfig(root=str(real_data / "voc"))).splits
    assert list(splits) == ["train"] and counts(splits["train"]) == (100, 273, 38)
