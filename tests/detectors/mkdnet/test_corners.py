"""Targets, losses and decoding, on outputs made to order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rsjax.detectors.mkdnet.attention import corner_probabilities
from rsjax.detectors.mkdnet.heads import Corners, FullMap, HeadSet
from rsjax.detectors.mkdnet.loss import category_loss
from rsjax.detectors.mkdnet.network import Outputs
from rsjax.detectors.mkdnet.targets import clip_boxes, level_targets
from rsjax.structs import Batch
from tests.detectors.mkdnet.reference import (
    assert_same_rows,
    build,
    detection_rows,
    random_batch,
    run_once,
    weighted_total,
)


def grid_batch(count, classes=3):
    """One 511 px image whose small objects have corner cells of their own."""
    index = np.arange(count)
    starts = np.stack([index % 25, index // 25], -1) * 20.0 + 1.5
    boxes = np.concatenate([starts, starts + np.array([13, 11])], -1).astype(np.float32)
    images = np.zeros((1, 511, 511, 3), np.float32)
    return Batch(images, boxes[None], index[None] % classes, np.ones((1, count), bool))


def draw(batch):
    return jax.device_get(run_once(lambda b: level_targets(clip_boxes(b), (64, 64, 3)))(batch))


def perfect_outputs(targets):
    def corners(wanted):
        tags, offsets = np.zeros((64 * 64, 1), np.float32), np.zeros((64 * 64, 2), np.float32)
        tags[wanted.cells[0], 0] = 2 * np.arange(wanted.cells.shape[1])
        offsets[wanted.cells[0]] = wanted.offsets[0]
        maps = (FullMap(x.reshape(1, 64, 64, -1)) for x in (tags, offsets))
        return Corners(np.where(wanted.heat == 1, 8.0, -8.0).astype(np.float32), *maps)

    return Outputs((HeadSet(corners(targets.top_left), corners(targets.bottom_right)),), (), None)


def random_outputs(size, cells=8):
    rng = np.random.default_rng(0)

    def corners(side):
        heat, tag, offset = (rng.normal(size=(size, side, side, c)).astype("f") for c in (3, 1, 2))
        return Corners(heat, FullMap(0.3 * tag), FullMap(0.3 * offset))

    fine, coarse = ((HeadSet(corners(side), corners(side)),) for side in (cells, cells // 2))
    return Outputs(fine, coarse, rng.normal(size=(size, 3)).astype("f"))


def decode_first(detector, outputs, side, limit):
    found = run_once(detector.decode, static_argnums=(1, 2))(outputs, (side, side), limit)
    return jax.tree.map(lambda x: x[0], jax.device_get(found))


def test_600_objects_all_train_and_decode():
    detector, batch = build(multi_scale=False, attention=False), grid_batch(600)
    targets = draw(batch)
    assert (targets.top_left.heat == 1).sum() == (targets.bottom_right.heat == 1).sum() == 600
    outputs = perfect_outputs(targets)
    assert max(run_once(detector.loss)(outputs, batch).values()) < 1e-3

    blank = jax.tree.map(np.zeros_like, outputs)
    gradient = run_once(jax.grad(lambda x, b: detector.loss(x, b)["offset"]))(blank, batch)
    assert np.asarray(gradient.fine[0].top_left.offset.values).any(-1).sum() == 600

    found = decode_first(detector, outputs, 511, detector.candidates_for(600))
    truth = np.column_stack([batch.boxes[0], batch.labels[0]])
    assert_same_rows(detection_rows(found)[:, [0, 1, 2, 3, 7]], truth, 1e-3)
    assert found.cut < 0.01
    assert decode_first(detector, outputs, 511, 400).cut > 0.99


def test_unused_slots_may_hold_anything():
    detector, outputs, batch = build(), random_outputs(2), random_batch(2, 63, slots=5)
    batch.valid[0, 2:] = batch.valid[1] = False
    spoilt = batch._replace(
        boxes=np.where(batch.valid[..., None], batch.boxes, np.float32("nan")),
        labels=np.where(batch.valid, batch.labels, -7),
    )
    step = run_once(jax.value_and_grad(lambda x, b: weighted_total(detector, detector.loss(x, b))))
    clean = step(outputs, batch)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(clean))
    jax.tree.map(np.testing.assert_array_equal, step(outputs, spoilt), clean)


def test_weightings_and_the_group_factor():
    outputs, batch = random_outputs(3), random_batch(3, 63, slots=4)
    outputs = outputs._replace(fine=outputs.fine * 2, coarse=())
    release, paper = build(rescale_tags=False), build(weighting="paper")
    ours, theirs = run_once(lambda *x: (release.loss(*x), paper.loss(*x)))(outputs, batch)
    ratios = {n: theirs[n] * paper.gains[n] / (ours[n] * release.gains[n]) for n in ours}
    wanted = {"heat": 2 * 0.8, "offset": 2, "category": 2, "pull": 2 * 4, "push": 2 * 4}
    assert ratios == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize(
    ("gate", "wanted"),
    [
        ("logit_sigmoid", [0.5, 0.731059]),
        ("prob_softmax", [0, 0.880797]),
        ("prob_sigmoid", [0, 0.440399]),
    ],
)
def test_gates_on_a_closed_and_an_undecided_class(gate, wanted):
    probability = corner_probabilities(jnp.full((1, 1, 1, 2), 2.0), jnp.array([[-30.0, 0]]), gate)
    np.testing.assert_allclose(probability.ravel(), wanted, atol=1e-6)


def test_softmax_category_loss_takes_presence_unnormalised():
    loss = category_loss(jnp.zeros((1, 4)), jnp.array([[True, True, False, False]]), "prob_softmax")
    assert loss == pytest.approx(2 * np.log(4) / 4)


def test_cut_bounds_the_weaker_corner_of_every_lost_box():
    detector, outputs = build(tag_threshold=2), random_outputs(1)
    everything, capped = (decode_first(detector, outputs, 63, limit) for limit in (4000, 60))
    assert everything.cut == 0
    rows, kept = detection_rows(everything), detection_rows(capped)
    lost = rows[~(abs(rows[:, None] - kept) < 1e-5).all(-1).any(1)]
    assert len(lost) == len(rows) - len(kept) > 0
    assert lost[:, 5:7].min(1).max() <= capped.cut < 1
    np.testing.assert_allclose(rows[:, 4], rows[:, 5:7].mean(1), rtol=1e-6)


@pytest.mark.parametrize(("for_prediction", "sure_boxes"), [(False, 3), (True, 2)])
def test_prediction_does_not_join_two_objects_whose_tags_agree(for_prediction, sure_boxes):
    def corners(*cells):
        heat = np.full((1, 8, 8, 1), -9, np.float32)
        heat[0, cells, cells] = 3
        return Corners(heat, FullMap(jnp.zeros((1, 8, 8, 1))), FullMap(jnp.zeros((1, 8, 8, 2))))

    outputs = Outputs((HeadSet(corners(0, 4), corners(2, 6)),), (), None)
    detector = build().for_prediction() if for_prediction else build()
    rows = detection_rows(decode_first(detector, outputs, 64, 400))
    assert (rows[:, 4] > 0.5).sum() == sure_boxes
    assert rows[:2, :4].tolist() == [[0, 0, 16, 16], [32, 32, 48, 48]] or not for_prediction
