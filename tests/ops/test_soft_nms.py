import functools

import jax
import numpy as np
import pytest

from rsjax.ops.boxes import inclusive, iou
from rsjax.ops.soft_nms import soft_nms
from rsjax.structs import Detections

DECAYS = {
    "gaussian": lambda overlap: np.exp(-(overlap**2) / 0.5),
    "linear": lambda overlap: np.where(overlap > 0.3, 1 - overlap, 1),
    "hard": lambda overlap: np.where(overlap > 0.3, 0, 1),
}


def crowds(images, count):
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, 30, (images, count, 2))
    boxes = np.concatenate([starts, starts + rng.uniform(10, 30, starts.shape)], -1)
    return Detections(
        boxes=boxes.astype(np.float32),
        scores=rng.random((images, count), np.float32),
        labels=rng.integers(3, size=(images, count), dtype=np.int32),
        valid=rng.random((images, count)) < np.linspace(0, 1, images)[:, None],
        cut=np.full(images, 0.01, np.float32),
    )


def suppress(candidates, min_score=0.05, **settings):
    one = functools.partial(soft_nms, **{"threshold": 0.3, "merge": False} | settings)
    run = jax.jit(jax.vmap(lambda image, floor: one(image, min_score=floor), (0, None)))
    return jax.device_get(run(candidates, min_score))


def one_class_at_a_time(boxes, scores, labels, decay):
    rows = []
    for label in set(labels):
        left, score = boxes[labels == label], scores[labels == label]
        while score.max() > 0.05:
            best = score.argmax()
            rows.append([*left[best], score[best], label])
            score = score * decay(iou(inclusive(left[best]), inclusive(left)))
            score[best] = 0
    return np.reshape(sorted(rows, key=lambda row: -row[4]), (-1, 6))


@pytest.mark.parametrize("limit", [8, 50])
@pytest.mark.parametrize("method", DECAYS)
def test_matches_a_loop_over_classes_and_reports_its_cut(method, limit):
    candidates = crowds(images=6, count=40)
    found = suppress(candidates, method=method, limit=limit)
    for image, valid in enumerate(candidates.valid):
        want = one_class_at_a_time(*(x[image, valid] for x in candidates[:3]), DECAYS[method])
        got = np.column_stack([x[image] for x in found[:3]])[found.valid[image]]
        np.testing.assert_allclose(got, want[:limit], atol=1e-5)
        assert found.cut[image] == pytest.approx(want[limit:, 4].max(initial=0.01), abs=1e-5)


def test_merging_weighs_by_score_without_corner_scores_and_ignores_padding():
    boxes = np.array([[[0, 0, 20, 20], [4, 0, 24, 20], [2, 2, 20, 20], [np.nan] * 4]], np.float32)
    scores = np.array([[0.9, 0.3, 0.5, np.nan]], np.float32)
    labels, valid = np.array([[0, 0, 1, 0]]), np.array([[True, True, True, False]])
    candidates = Detections(boxes, scores, labels, valid, np.zeros(1))
    found = suppress(candidates, method="hard", merge=True, limit=3)
    np.testing.assert_allclose(found.boxes[found.valid], [[1, 0, 21, 20], [2, 2, 20, 20]], 1e-6)


def test_no_candidates():
    found = suppress(crowds(images=1, count=0), method="gaussian", limit=4)
    assert found.valid.shape == (1, 4) and not found.valid.any()
