import jax
import numpy as np
import pytest

from rsjax.detectors.mkdnet.loss import category_loss, head_set_terms, loss_terms
from rsjax.detectors.mkdnet.network import Outputs
from rsjax.detectors.mkdnet.targets import (
    CornerTargets,
    LevelTargets,
    clip_boxes,
    level_targets,
    presence,
    radius_table,
)
from tests.detectors.mkdnet.reference import (
    both_releases,
    build_release,
    head_set,
    reference_batch,
    run_once,
    weighted_total,
)

pytestmark = pytest.mark.golden


@pytest.mark.parametrize("level", ["fine", "coarse"])
def test_targets(golden, level):
    values = np.load(golden / "mkdnet" / "targets.npz")
    size, *shape = values[f"{level}/tl_heat"].shape

    @run_once
    def draw(batch):
        batch = clip_boxes(batch)
        return level_targets(batch, tuple(shape)), presence(batch, shape[-1])

    images = np.zeros((size, *values["input_size"], 1), np.float32)
    targets, present = jax.device_get(draw(reference_batch(values, images)))
    np.testing.assert_array_equal(present, values["presence"])
    # The releases pack their slots; here a dropped box leaves a gap.
    mask = values["mask"].astype(bool)
    np.testing.assert_array_equal(targets.valid.sum(1), mask.sum(1))
    for name, got in (("tl", targets.top_left), ("br", targets.bottom_right)):
        heat, cells, offsets = (values[f"{level}/{name}_{p}"] for p in ("heat", "ind", "off"))
        np.testing.assert_array_equal(got.heat == 1, heat == 1)
        np.testing.assert_allclose(got.heat, heat, atol=2e-5, rtol=0)
        np.testing.assert_array_equal(got.cells[targets.valid], cells[mask])
        np.testing.assert_allclose(got.offsets[targets.valid], offsets[mask], atol=2e-5, rtol=0)


def test_radius(golden):
    want = np.load(golden / "mkdnet" / "targets.npz")["radius"]
    np.testing.assert_allclose(radius_table(*want.shape)[1:, 1:], want, atol=2e-5, rtol=0)


def stored_targets(values, case, level):
    def corner(name):
        heat, cells, offsets = (
            values[f"{case}/{level}/{name}_{p}"] for p in ("heat", "ind", "off")
        )
        return CornerTargets(heat, cells.astype(np.int32), offsets)

    return LevelTargets(corner("tl"), corner("br"), values[f"{case}/mask"].astype(bool))


@both_releases
def test_losses(golden, release):
    values = np.load(golden / "mkdnet" / "losses.npz")
    detector = build_release(release, values["category_logits"].shape[-1])
    gate, gated = detector.options.gate_mode, release == "mkdnet"
    sets = tuple(head_set(values, f"set{index}/") for index in range(4 if gated else 2))
    outputs = Outputs(sets[:2], sets[2:], values["category_logits"] if gated else None)

    def total(outputs, targets, present):
        terms = loss_terms(outputs, targets, present, detector.options)
        rows = [
            head_set_terms(heads, targets[index // 2], outputs.category, gate)
            for index, heads in enumerate(outputs.fine + outputs.coarse)
        ]
        category = category_loss(outputs.category, present, gate) if gated else None
        return weighted_total(detector, terms), (rows, category)

    run = run_once(jax.value_and_grad(total, has_aux=True))
    for case in ("empty", "mixed"):
        targets = [stored_targets(values, case, level) for level in ("fine", "coarse")]
        present = values[f"{case}/presence"].astype(bool)
        (loss, (rows, category)), gradient = run(outputs, targets, present)
        got, want = np.array([np.hstack(row) for row in rows]), values[f"{case}/{release}/terms"]
        np.testing.assert_allclose(got[:, :5], want[:, :5], atol=1e-6, rtol=1e-4)
        np.testing.assert_allclose(got[:, 5], want[:, 5], atol=2e-3, rtol=1e-4)
        np.testing.assert_allclose(loss, values[f"{case}/{release}/total"], rtol=1e-4)
        if gated:
            want = values[f"{case}/mkdnet/category"]
            np.testing.assert_allclose(category, want, atol=1e-6, rtol=1e-4)
    if gated:
        got = (gradient.category, gradient.fine[1], gradient.coarse[1])
        want = [head_set(values, f"mixed/mkdnet/grad/set{index}/") for index in (1, 3)]
        want = (values["mixed/mkdnet/grad/category_logits"], *want)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6, rtol=2e-3), got, want)
