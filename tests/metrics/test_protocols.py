"""What every protocol promises."""

import json
from typing import get_args

import numpy as np
import pytest

from rsjax.config import Protocol
from rsjax.metrics import PROTOCOLS, score
from rsjax.metrics.table import format_scores
from tests.metrics.scenes import CLASSES, found, objects, random_scenes

BOX, OTHER_BOX = [0, 0, 10, 10], [50, 50, 60, 60]
every_protocol = pytest.mark.parametrize("protocol", get_args(Protocol))


@pytest.mark.parametrize("protocol", sorted(set(PROTOCOLS) - {"coco"}))
@pytest.mark.parametrize("count", [1, 600])
def test_the_truth_scores_one(protocol, count):
    corners = np.mgrid[:30, :20].reshape(2, -1).T[:count] * 7.3
    boxes = np.hstack([corners, corners + 10.1])
    entry = score(protocol, [objects(boxes)], [found(boxes)], CLASSES)
    assert (entry["ap"], entry["ap50"]) == pytest.approx((1, 1), abs=1e-12)


@every_protocol
def test_a_class_without_truth_leaves_the_mean(protocol):
    truth = objects([BOX] * 3, [0, 1, 2], difficult=[0, 0, 1])
    entry = score(protocol, [truth], [found([BOX] * 3, [0, 2, 3])], CLASSES)
    assert [row["ap"] for row in entry["per_class"].values()] == pytest.approx([1, 0, None, None])
    assert entry["ap"] == pytest.approx(0.5)


@every_protocol
def test_a_difficult_object_is_neither_hit_nor_miss(protocol):
    truth = objects([BOX, OTHER_BOX, [90, 0, 99, 9]], difficult=[1, 0, 1])
    assert score(protocol, [truth], [found([BOX, OTHER_BOX])], CLASSES)["ap"] == pytest.approx(1)


@every_protocol
def test_no_detections_score_zero(protocol):
    assert score(protocol, [objects([BOX])], [found([])], CLASSES)["ap"] == 0


@every_protocol
@pytest.mark.parametrize("images", [0, 2])
def test_no_truth_has_no_score(protocol, images):
    entry = score(protocol, [objects([])] * images, [found([BOX])] * images, CLASSES)
    assert entry["ap"] is None and entry["ap50"] is None


@every_protocol
def test_boxes_without_area_are_ordinary_false_positives(protocol):
    flat, elsewhere = (
        score(protocol, [objects([BOX])], [found([*wrong, BOX])], CLASSES)
        for wrong in ([[5, 5, 5, 5], [9, 9, 1, 1]], [OTHER_BOX] * 2)
    )
    assert flat == elsewhere


@every_protocol
def test_entries_are_plain_json(protocol):
    entry = score(protocol, *random_scenes(0), CLASSES)
    assert repr(json.loads(json.dumps(entry, allow_nan=False))) == repr(entry)


def test_the_table_has_a_row_for_each_class_and_mentions_the_cap():
    scene = [objects([BOX])], [found([BOX] * 101)], ("car", "boat")
    assert format_scores({name: score(name, *scene) for name in ("coco", "dota")}).split("\n") == [
        "class  coco AP  coco AP50  dota AP  dota AP50",
        "car      1.000      1.000    1.000      1.000",
        "boat         -          -        -          -",
        "mean     1.000      1.000    1.000      1.000",
        "",
        "coco: AP75 1.000, small 1.000, medium -, large -",
        "coco: its cap of 100 detections per image and class cut 1 image; "
        "coco_uncapped has no cap.",
    ]
