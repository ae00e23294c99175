import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rsjax.detectors.superyolo.decode import best_candidates
from rsjax.ops.boxes import from_centres
from rsjax.ops.nms import greedy_nms
from tests.detectors.superyolo.reference import read

pytestmark = pytest.mark.golden


@functools.partial(jax.jit, static_argnums=1)
def suppress(rows, variant):
    display = variant == "display"
    boxes, scores = from_centres(rows[:, :2], rows[:, 2:4]), rows[:, 4:5] * rows[:, 5:]
    return greedy_nms(
        best_candidates(boxes, scores, 30_000, best_class_only=display),
        threshold=0.45 if display else 0.6,
        min_score=0.25 if display else 0.001,
        merge=variant == "merge",
        limit=300,
    )


@pytest.mark.parametrize("variant", ["plain", "merge", "display"])
@pytest.mark.parametrize("case", ["clusters", "single", "isolated", "capped", "crowded", "empty"])
def test_nms(golden, case, variant):
    arrays = read(golden, "nms")
    rows, want = arrays[f"{case}_pred"], arrays[f"{case}_{variant}"].reshape(-1, 6)
    kept = jax.device_get(suppress(np.pad(rows, ((0, -len(rows) % 1024), (0, 0))), variant))
    assert_array_equal(kept.labels[kept.valid], want[:, 5])
    assert_allclose(kept.boxes[kept.valid], want[:, :4], atol=1e-2, rtol=0)
    assert_allclose(kept.scores[kept.valid], want[:, 4], atol=1e-6, rtol=0)
