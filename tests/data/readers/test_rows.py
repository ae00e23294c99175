"""Properties that every label parser has."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rsjax.data.readers import dota, dota_text, nwpu, rows, vedai, voc_xml, yolo_text
from rsjax.data.readers.rows import read_labels

seeded = settings(max_examples=60, derandomize=True, database=None, deadline=None)


def nwpu_row(x1, y1, x2, y2, label):
    return [x1, y1, x2, y2, label + 1]


def dota_row(x1, y1, x2, y2, label):
    return [x1, y1, x2, y1, x2, y2, x1, y2, dota.CLASS_NAMES[label], 0]


def vedai_row(x1, y1, x2, y2, label):
    centre = [(x1 + x2) / 2, (y1 + y2) / 2]
    return [*centre, 0.5, list(vedai.CLASSES)[label], 1, 0, x1, x2, x2, x1, y1, y1, y2, y2]


FORMATS = [
    (nwpu, nwpu_row, nwpu.CLASS_NAMES),
    (dota_text, dota_row, dota.CLASS_NAMES),
    (vedai, vedai_row, vedai.CLASS_NAMES),
]
SAMPLES = [
    *((reader.parse, " ".join(map(str, row(1, 2, 30, 40, 3)))) for reader, row, _ in FORMATS),
    (yolo_text.parse, "3 0.5 0.25 0.1 0.2"),
    (
        voc_xml.parse,
        "<annotation><object><name>cat</name><bndbox><xmin>1</xmin><ymin>2</ymin>"
        "<xmax>30</xmax><ymax>40</ymax></bndbox></object></annotation>",
    ),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("labels") / "labels.txt"


@pytest.mark.parametrize(("reader", "make_row", "classes"), FORMATS)
@seeded
@given(
    drawn=st.lists(st.tuples(*[st.integers(0, 4000)] * 4, st.integers(0, 7)), max_size=4),
    start=st.sampled_from(["", "\ufeff", "\n "]),
    separator=st.sampled_from([" ", "\t", ",", ", ", ";", "  "]),
    end=st.sampled_from(["\n", "\r\n", "\r", " \n\n", ",\n,,,\n"]),
)
def test_the_way_of_saving_changes_nothing(
    path, reader, make_row, classes, drawn, start, separator, end
):
    boxes = [[x - 9, y - 9, x + w / 4, y + h / 4, label] for x, y, w, h, label in drawn]
    text = start + end.join(separator.join(map(str, make_row(*row))) for row in boxes)
    path.write_bytes(text.encode())
    found, problems, _ = reader.parse(path)
    assert [[*row.box, classes.index(row.class_name)] for row in found] == boxes and not problems


@pytest.mark.parametrize(("parse", "sample"), SAMPLES, ids=["nwpu", "dota", "vedai", "yolo", "voc"])
@seeded
@given(
    at=st.floats(0, 1),
    removed=st.integers(0, 3),
    added=st.binary(max_size=3) | st.sampled_from([b"-", b"e99", b" nan ", b" 7 ", b"\n", b"."]),
)
def test_damage_gives_a_sound_box_or_a_message(path, parse, sample, at, removed, added):
    cut = int(at * len(sample))
    path.write_bytes(sample[:cut].encode() + added + sample[cut + removed :].encode())
    found, problems, _ = read_labels(path, parse)
    assert found or problems
    assert all(problem.file == str(path) for problem in problems)
    boxes = np.array([row.box for row in found]).reshape(-1, 4)
    assert np.isfinite(boxes).all() and (boxes[:, 2:] >= boxes[:, :2]).all()


@seeded
@given(
    drawn=st.lists(st.tuples(st.integers(0, 9), *[st.integers(0, 64)] * 4), max_size=4),
    bad=st.sampled_from(["1 2", "x 0 0 0 0", "0 30 40 5 5", "0 0,5 0,5 0,1 0,1"]),
    at=st.integers(0, 4),
    separator=st.sampled_from([" ", "\t", ",", ", ", ";"]),
)
def test_a_bad_yolo_row_shifts_no_other(path, drawn, bad, at, separator):
    lines = [separator.join([str(n), *(str(v / 64) for v in box)]) for n, *box in drawn]
    path.write_text("\n".join([*lines[:at], bad, *lines[at:]]))
    found, (problem,), _ = yolo_text.parse(path)
    assert problem.line == min(at, len(drawn)) + 1
    assert [(int(row.class_name), *(128 * v for v in row.box)) for row in found] == [
        (n, 2 * x - w, 2 * y - h, 2 * x + w, 2 * y + h) for n, x, y, w, h in drawn
    ]


@pytest.mark.parametrize(("parse", "sample"), SAMPLES, ids=["nwpu", "dota", "vedai", "yolo", "voc"])
def test_too_many_objects_are_refused(path, parse, sample, monkeypatch):
    monkeypatch.setattr(rows, "MOST_OBJECTS", 2)
    path.write_text("\n".join([sample] * 3))
    found, (problem,), _ = read_labels(path, parse)
    assert not found and "3 objects in one image, and the most is 2" in problem.message
