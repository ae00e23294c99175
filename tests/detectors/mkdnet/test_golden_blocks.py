import functools
import json

import jax
import numpy as np
import pytest

from rsjax.inference.release import from_state_dict
from rsjax.layers.corner import CornerBlock
from rsjax.layers.fire import Fire
from rsjax.layers.hourglass import Enlarge
from rsjax.layers.residual import ConvNorm, Residual
from rsjax.ops.corner_pool import corner_pool
from rsjax.ops.soft_nms import soft_nms
from rsjax.structs import Detections
from tests.detectors.mkdnet.reference import both_forms, build, detection_rows, fill, run_once

pytestmark = pytest.mark.golden

FIRE = ("hourglass0", "skip0_0")
RESIDUAL = ("stem", "residual0")
CORNER = ("fine_heads0", "top_left", "pool")
# Each block from its output width and form, and a place in the network that has its keys.
BLOCKS = {
    "fire_skip": (lambda width, fused: Fire(width, 1, fused), FIRE),
    "fire_widen": (lambda width, fused: Fire(width, 1, fused), FIRE),
    "fire_stride2": (lambda width, fused: Fire(width, 2, fused), FIRE),
    "fire_stride2_same": (lambda width, fused: Fire(width, 2, fused), FIRE),
    "cbr7_stride2": (lambda width, _: ConvNorm(width, 7, 2), ("stem", "entry")),
    "res_identity": (lambda width, _: Residual(width), RESIDUAL),
    "res_stride2": (lambda width, _: Residual(width, 2), RESIDUAL),
    "up2": (lambda _, fused: Enlarge(fused), ("hourglass0", "enlarge0")),
    "corner_tl": (lambda _, fused: CornerBlock(("top", "left"), fused=fused), CORNER),
    "corner_br": (lambda _, fused: CornerBlock(("bottom", "right"), fused=fused), CORNER),
}


@both_forms
@pytest.mark.parametrize("name", BLOCKS)
def test_block(golden, name, fused):
    values = np.load(golden / "mkdnet" / "blocks.npz")
    manifest = json.loads((golden / "mkdnet" / "manifest_blocks.json").read_text())
    weights = {key: fill(key, shape, manifest["seed"]) for key, shape in manifest["blocks"][name]}
    make, place = BLOCKS[name]
    block, x, key = make(values[f"{name}/eval"].shape[-1], fused), values["x"], build().release_key
    modes = {
        mode: {} if name == "up2" else {"train": mode == "train"} for mode in ("eval", "train")
    }
    shapes = jax.eval_shape(functools.partial(block.init, **modes["eval"]), jax.random.key(0), x)
    variables = from_state_dict(
        weights, shapes, lambda module: name + key(place + module).removeprefix(key(place))
    )

    def run(variables, x):
        return {m: block.apply(variables, x, **modes[m], mutable="batch_stats") for m in modes}

    results = run_once(run)(variables, x)
    for mode, (y, _) in results.items():
        np.testing.assert_allclose(y, values[f"{name}/{mode}"], atol=5e-5, rtol=1e-5)
    if name == "fire_widen":
        for statistic, got in results["train"][1]["batch_stats"]["norm"].items():
            want = values[f"{name}/bn2.running_{statistic}"]
            np.testing.assert_allclose(got, want, atol=5e-5, rtol=1e-5)


@both_forms
@pytest.mark.parametrize("side", ["top", "bottom", "left", "right"])
def test_corner_pool(golden, side, fused):
    values = np.load(golden / "mkdnet" / "corner_pool.npz")

    @run_once
    def pool(x, cotangent):
        y, pull_back = jax.vjp(lambda x: corner_pool(x, side, fused=fused), x)
        return y, *pull_back(cotangent)

    for case in ("distinct", "ties"):
        y, gradient = pool(values[f"{case}/x"], values[f"{case}/cotangent"])
        want = values[f"{case}/{side}_grad"]
        if case == "ties" and not (fused and jax.default_backend() == "cpu"):
            axis = 1 if side in ("top", "bottom") else 2
            gradient, want = (np.sum(np.float64(g), axis) for g in (gradient, want))
        np.testing.assert_allclose(y, values[f"{case}/{side}"], atol=1e-6, rtol=0)
        np.testing.assert_allclose(gradient, want, atol=1e-6, rtol=0)


@pytest.mark.parametrize("variant", ["gaussian", "linear", "hard", "gaussian_merge"])
def test_soft_nms(golden, variant):
    values = np.load(golden / "mkdnet" / "soft_nms.npz")
    inputs = {c: values[f"{c}/input"] for c in ("sparse", "crowded", "single", "empty")}
    slots = max(map(len, inputs.values()))
    method, _, merge = variant.partition("_")
    settings = {"threshold": 0.5, "min_score": 0.001, "merge": bool(merge), "limit": slots}
    suppress = run_once(functools.partial(soft_nms, method=method, **settings))
    for case, rows in inputs.items():
        valid = np.arange(slots) < len(rows)
        rows = np.pad(rows, ((0, slots - len(rows)), (0, 0))).astype(np.float32)
        labels = np.zeros(slots, np.int32)
        found = suppress(Detections(rows[:, :4], rows[:, 4], labels, valid, 0.0, rows[:, 5:]))
        got, want = detection_rows(found), values[f"{case}/{variant}"]
        np.testing.assert_allclose(got[:, :4], want[:, :4], atol=1e-3, rtol=0)
        np.testing.assert_allclose(got[:, 4], want[:, 4], atol=1e-5, rtol=0)
