import numpy as np
import pytest

from rsjax.metrics import parts, score
from rsjax.metrics.pooled import pool_found, pool_truths
from tests.metrics.scenes import (
    CLASSES,
    as_coco,
    coco_figures,
    found,
    objects,
    pycocotools_figures,
    random_scenes,
)


@pytest.mark.parametrize("part_size", [4, parts.BOXES_PER_PART])
@pytest.mark.parametrize("seed", range(4))
def test_equals_pycocotools_however_images_are_split(seed, part_size, monkeypatch):
    monkeypatch.setattr(parts, "BOXES_PER_PART", part_size)
    scenes = random_scenes(seed, side=60)
    expected = pycocotools_figures(*as_coco(*scenes))
    assert coco_figures(score("coco", *scenes, CLASSES)) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("protocol", "cap"), [("coco", 100), ("coco_uncapped", 10**6)])
def test_a_dense_image_equals_pycocotools(protocol, cap):
    scenes = random_scenes(1, images=2, most=400, side=400)
    expected = pycocotools_figures(*as_coco(*scenes), cap)
    assert coco_figures(score(protocol, *scenes, CLASSES)) == pytest.approx(expected, abs=1e-12)


def test_counts_the_images_that_the_cap_cut():
    box = [0, 0, 9, 9]
    at_cap, over = (found([box] * 2 * count, [0, 1] * count) for count in (100, 101))
    entry = score("coco", [objects([box])] * 3, [at_cap, over, at_cap], CLASSES)
    assert entry["capped_images"] == 1


def test_a_difficult_object_is_no_crowd():
    truth = objects([[0, 0, 100, 100], [200, 0, 210, 10]], difficult=[1, 0])
    inside_then_hit = found([[10, 10, 20, 20], [200, 0, 210, 10]])
    assert score("coco", [truth], [inside_then_hit], CLASSES)["ap"] == pytest.approx(0.5)


def test_a_whole_scene_is_scored_in_small_parts():
    corners = np.mgrid[:100, :100].reshape(2, -1).T * 12
    boxes = np.hstack([corners, corners + 10])
    pools = pool_truths([objects(boxes)]), pool_found([found(np.tile(boxes, (3, 1)))])
    truth, detections = parts.split_dense_images(*pools)
    assert np.bincount(truth.images) @ np.bincount(detections.images) < 10_000 * 30_000 / 100
