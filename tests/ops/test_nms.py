import functools

import jax
import numpy as np
import pytest

from rsjax.ops.boxes import pairwise_iou
from rsjax.ops.nms import greedy_nms
from rsjax.structs import Detections


@functools.partial(jax.jit, static_argnums=1)
def suppress(found, limit):
    return greedy_nms(found, threshold=0.3, min_score=0.1, merge=False, limit=limit)


@pytest.mark.parametrize("limit", [20, 700])
@pytest.mark.parametrize("seed", range(6))
def test_equals_the_loop_over_boxes(seed, limit):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 40 * (1 + seed), (700, 2))
    boxes = np.hstack([corners, corners + rng.uniform(5, 30, (700, 2))]).astype(np.float32)
    scores = rng.random(700, np.float32).round(2)  # Many ties.
    labels, valid = rng.integers(3, size=700), rng.random(700) < 0.9
    overlaps = (pairwise_iou(boxes, boxes) > 0.3) & (labels[:, None] == labels)
    want = []
    for i in np.argsort(-scores, kind="stable"):
        if valid[i] and scores[i] > np.float32(0.1) and not overlaps[i, want].any():
            want.append(i)

    kept = suppress(Detections(boxes, scores, labels, valid, np.float32(0)), limit)

    np.testing.assert_array_equal(kept.boxes[kept.valid], boxes[want[:limit]])
    assert kept.cut == (scores[want[limit]] if len(want) > limit else 0)
