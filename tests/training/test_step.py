import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from rsjax.detectors.base import Task
from rsjax.structs import RGB, Batch
from rsjax.training import spread
from rsjax.training.optimizer import Optimizer
from rsjax.training.schedule import Rates
from rsjax.training.spread import activation_bytes
from rsjax.training.state import start_state
from rsjax.training.step import apply_sums, group_loss, pass_sums
from tests.toy import Toy, ToyOptions
from tests.training.support import TINY, TOY, after_steps, assert_close, make_setup, make_trainer

SGD = {"optimizer.name": "sgd", "optimizer.warmup": "none", "optimizer.learning_rate": 0.01}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (TOY, {}),
        ("demo", TINY),
        pytest.param("demo_mkdnet", TINY | {"detector.depth": 2}, marks=pytest.mark.slow),
    ],
    ids=["toy", "superyolo", "mkdnet"],
)
def test_pass_size_changes_no_result(name, settings, monkeypatch):
    """Three groups: one at a time, and two at a time with the last pass padded."""
    if name == "demo_mkdnet":  # Winograd's rounding can tip a ReLU or a pool, and gradients jump.
        monkeypatch.setattr("rsjax.ops.conv._LEAST_CELLS", 1024)
    settings = settings | SGD | {"train.batch_size": 6, "train.group_size": 2}
    one, two = (make_trainer(name, settings | {"train.pass_size": size}) for size in (2, 4))
    assert (one.spread.passes, two.spread.passes, two.spread.width) == (3, 2, 2)
    want = after_steps(one, 1)
    assert_close(after_steps(two, 1).variables, want.variables)
    assert not np.allclose(
        *(jax.tree.leaves(v)[-1] for v in (want.variables, one.detector.initialise(0)))
    )


def test_one_pass_equals_several_through_the_ramp():
    settings = {"optimizer.warmup": "ramp", "train.batch_size": 600, "train.group_size": 2}
    whole, parts = (make_trainer(TOY, settings | {"train.pass_size": n}) for n in (600, 4))
    assert [len(whole.schedule.groups(step)) for step in range(6)] == [1, 1, 2, 2, 3, 4]
    assert whole.spread.passes == 1
    assert_close(after_steps(parts, 6), after_steps(whole, 6))


@pytest.mark.parametrize("cache_gb", [0, 1e-4, 1], ids=["no cache", "half cached", "cached"])
def test_streaming_changes_no_result(cache_gb):
    tiled = {"data.resize": "tile", "data.synthetic.size": 100, "data.synthetic.train_images": 3}
    streamed = make_trainer(TOY, tiled | {"data.cache_gb": cache_gb}, stream=True)
    assert_close(after_steps(streamed, 4), after_steps(make_trainer(TOY, tiled), 4), tolerance=0)


def test_rates_gains_and_seed_are_not_part_of_the_program():
    def program(settings):
        text = make_trainer("demo", TINY | settings).lowered().as_text()
        return hash(text)

    other = {"seed": 3, "gains.obj": 0.5, "optimizer.learning_rate": 1.0, "train.steps": 77}
    assert program(other | {"optimizer.weight_decay": 0.0, "optimizer.momentum": 0.5}) == program(
        {}
    )


@pytest.mark.parametrize("sums_groups", [False, True])
def test_update_follows_the_definition(sums_groups):
    family = type("Family", (Toy,), {"sums_groups": sums_groups})
    detector = family(ToyOptions(name=family), Task(("a",), RGB, 16))
    rng, gains, variables = np.random.default_rng(0), {"centres": 2.0}, detector.initialise(0)
    boxes = np.broadcast_to(np.float32([2, 2, 9, 9]), (3, 2, 1, 4))
    images = rng.random((3, 2, 16, 16, 3), np.float32)
    groups = Batch(images, boxes, np.zeros((3, 2, 1), int), np.ones((3, 2, 1), bool))
    optimizer = Optimizer("sgd", nesterov=False)

    @jax.jit
    def update(variables):
        sums = pass_sums(detector, variables, groups, np.ones(3, bool), gains)
        state = start_state(detector, optimizer, variables)
        return apply_sums(detector, optimizer, state, sums, Rates(0.1, 0.0, 0.0, 0.25, gains))

    def loss(params):
        each = [jax.tree.map(lambda x, i=i: x[i], groups) for i in range(3)]
        terms = [group_loss(detector, variables | {"params": params}, g, gains)[0] for g in each]
        return sum(term["centres"] for term in terms) / (1 if sums_groups else 3)

    state, params = update(variables), variables["params"]
    stepped = jax.tree.map(lambda p, g: p - 0.1 * g, params, jax.jit(jax.grad(loss))(params))
    assert_close(state.variables["params"], stepped)
    assert_close(
        state.ema["params"], jax.tree.map(lambda a, b: 0.25 * a + 0.75 * b, params, stepped)
    )
    cells = images.reshape(3, 2, 2, 8, 2, 8, 3)
    features = np.einsum("gbhiwjc,ijco->gbhwo", cells, params["Conv_0"]["kernel"]).reshape(3, 8, -1)
    kept = 0.9**3
    want = {
        "mean": (1 - kept) * features.mean(1).mean(0),
        "var": kept + (1 - kept) * features.var(1, ddof=1).mean(0),
    }
    assert_close(state.variables["batch_stats"]["BatchNorm_0"], want)


def test_muon_orthogonalises_hidden_kernels_only():
    detector = make_trainer("demo", TINY).detector
    rng = np.random.default_rng(0)

    def kernel():
        return {"kernel": rng.normal(size=(3, 3, 8, 4)).astype(np.float32)}

    grads = {"layer_0": kernel(), "layer_1": kernel(), "layer_2": kernel()}
    transform = Optimizer("muon", True)(detector, Rates(1.0, 0.9, 0.0, 0.0, {}))
    updates, _ = jax.jit(transform.update)(grads, transform.init(grads), grads)

    assert_close(updates["layer_0"]["kernel"], -np.sign(grads["layer_0"]["kernel"]), 1e-3)
    for name in ("layer_1", "layer_2"):
        u, _, vt = np.linalg.svd(grads[name]["kernel"].reshape(72, 4), full_matrices=False)
        in_its_basis = -u.T @ updates[name]["kernel"].reshape(72, 4) @ vt.T / (0.2 * 72**0.5)
        assert np.abs(in_its_basis - np.eye(4)).max() < 0.35  # Five iterations come this near.


def test_memory_estimate_covers_what_xla_needs():
    trainer = make_trainer("demo", TINY | SGD | {"train.batch_size": 2})
    needed = trainer.compiled.memory_analysis().temp_size_in_bytes
    assert needed < activation_bytes(trainer.detector, 2, "float32") < 10 * needed


def test_an_accelerator_gets_the_widest_pass_that_fits(monkeypatch):
    setup = make_setup(TOY, {"train.batch_size": 14, "train.group_size": 2})
    three_groups = 3.5 * activation_bytes(setup.detector, 2, "bfloat16") / spread.ACTIVATION_SHARE
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(spread, "device_memory", lambda: three_groups)
    chosen = spread.choose_spread(setup.detector, setup.config.train, "bfloat16")
    assert (chosen.passes, chosen.width) == (3, 3)


@pytest.mark.slow
def test_a_bfloat16_step_has_the_float32_loss_and_keeps_float32_state():
    settings = (
        TINY | SGD | {"data.oversample": 2, "detector.sr_decoder": "edsr", "train.batch_size": 2}
    )
    half, full = (
        make_trainer("demo", settings | {"train.precision": p}) for p in ("bfloat16", "float32")
    )
    assert "bf16" in half.lowered().as_text()
    got, want = after_steps(half, 1), after_steps(full, 1)
    assert_close(got.tally, want.tally, tolerance=0.02)
    assert all(
        x.dtype == np.float32 and np.isfinite(x).all() for x in jax.tree.leaves(got.variables)
    )


ON_DEVICES = """
import sys, jax, numpy as np
from tests.training.support import *
trainer = make_trainer("demo", TINY | {settings})
assert "all-gather" not in trainer.compiled.as_text()
np.savez(sys.argv[1], *jax.tree.leaves(after_steps(trainer, 1).variables))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("batch", "group"), [(6, 2), (4, 4)], ids=["padded", "shared group"])
def test_four_devices_give_the_same_step_and_gather_nothing(tmp_path, batch, group):
    settings = SGD | {"train.batch_size": batch, "train.group_size": group}
    command = [sys.executable, "-c", ON_DEVICES.format(settings=settings), tmp_path / "after.npz"]
    subprocess.run(command, check=True, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"})
    want = after_steps(make_trainer("demo", TINY | settings), 1).variables
    assert_close(list(np.load(tmp_path / "after.npz").values()), jax.tree.leaves(want))
