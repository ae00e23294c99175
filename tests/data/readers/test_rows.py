"""Properties that every label parser has."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rsjax.data.readers import dota, nwpu, vedai, voc, voc_xml
from rsjax.data.readers.rows import Classes
from rsjax.errors import UserError

seeded = settings(max_examples=60, derandomize=True, database=None, deadline=None)


def nwpu_row(x1, y1, x2, y2, label):
    return [x1, y1, x2, y2, label + 1]


def dota_row(x1, y1, x2, y2, label):
    return [x1, y1, x2, y1, x2, y2, x1, y2, dota.CLASS_NAMES[label].upper(), 0]


def vedai_row(x1, y1, x2, y2, label):
    centre = [(x1 + x2) / 2, (y1 + y2) / 2]
    return [*centre, 0.5, list(vedai.CLASSES)[label], 1, 0, x1, x2, x2, x1, y1, y1, y2, y2]


FORMATS = [(nwpu, nwpu_row), (dota, dota_row), (vedai, vedai_row)]
SAMPLES = [
    *((reader.read_objects, " ".join(map(str, row(1, 2, 30, 40, 3)))) for reader, row in FORMATS),
    (
        partial(voc_xml.read_objects, classes=Classes(voc.CLASS_NAMES)),
        "<annotation><object><name>cat</name><bndbox><xmin>1</xmin><ymin>2</ymin>"
        "<xmax>30</xmax><ymax>40</ymax></bndbox></object></annotation>",
    ),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("labels") / "labels.txt"


@pytest.mark.parametrize(("reader", "make_row"), FORMATS)
@seeded
@given(
    drawn=st.lists(st.tuples(*[st.integers(0, 4000)] * 4, st.integers(0, 7)), max_size=4),
    start=st.sampled_from(["", "\ufeff", "\n "]),
    separator=st.sampled_from([" ", "\t", ",", ", ", ";", "  "]),
    end=st.sampled_from(["\n", "\r\n", "\r", " \n\n", ",\n,,,\n"]),
)
def test_the_way_of_saving_changes_nothing(path, reader, make_row, drawn, start, separator, end):
    rows = [[x - 9, y - 9, x + w / 4, y + h / 4, label] for x, y, w, h, label in drawn]
    text = start + end.join(separator.join(map(str, make_row(*row))) for row in rows)
    path.write_bytes(text.encode())
    objects = reader.read_objects(path)
    assert np.column_stack([objects.boxes, objects.labels]).tolist() == rows


@pytest.mark.parametrize(("parse", "sample"), SAMPLES, ids=["nwpu", "dota", "vedai", "voc"])
@seeded
@given(
    at=st.floats(0, 1),
    removed=st.integers(0, 3),
    added=st.binary(max_size=3) | st.sampled_from([b"-", b"e99", b" nan ", b" 7 ", b"\n", b"."]),
)
def test_damage_gives_a_sound_box_or_a_message(path, parse, sample, at, removed, added):
    cut = int(at * len(sample))
    path.write_bytes(sample[:cut].encode() + added + sample[cut + removed :].encode())
    try:
        boxes = parse(path).boxes
    except UserError as error:
        assert str(path) in str(error)
    else:
        assert np.isfinite(boxes).all() and (boxes[:, 2:] >= boxes[:, :2]).all()
