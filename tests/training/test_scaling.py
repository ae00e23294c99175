"""The programs for many devices: what they lower to, and what they exchange."""

import itertools
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from rsjax.configure import SHIPPED, load_config, saved_form
from rsjax.detectors.base import without_train_only
from rsjax.inference.model import Model
from rsjax.inference.running import Inputs, trace
from rsjax.ops.backend import lowering_for
from rsjax.runtime.devices import GROUPS, IMAGES
from rsjax.training.step import jitted_step
from rsjax.training.trainer import Trainer
from scripts.exchange import collectives, compiled_step, efficiency, variable_bytes
from tests.training import test_released
from tests.training.support import ROOT, SMALLEST, TOY, after_steps, make_setup, make_trainer

WITH_SR = {"data.oversample": 2, "detector.sr_decoder": "edsr"}
FAMILIES = SMALLEST | {"demo": SMALLEST["demo"] | WITH_SR}


def on_eight_devices(function, *arguments):
    call = f"from tests.training.test_scaling import *; {function.__name__}(*{arguments!r})"
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    subprocess.run([sys.executable, "-c", call], check=True, env=env, cwd=ROOT)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_both_steps_lower_for_64_tpu_chips(name):
    pod = AbstractMesh((64, 1), (GROUPS, IMAGES), (AxisType.Auto,) * 2)
    batch = {"train.batch_size": 128, "train.group_size": 2, "train.pass_size": 128}
    config, detector, intake, store = make_setup(
        name, FAMILIES[name] | batch | {"train.precision": "bfloat16"}
    )

    def on_pod(x):
        spec = getattr(getattr(x, "sharding", None), "spec", P())
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(pod, spec))

    arguments = Trainer(config, detector, store).arguments()
    variables = without_train_only(detector.variable_shapes())
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), variables)
    engine = Model(config, detector, intake, zeros, 0, 300, {}).scoring()
    side = engine.canvas_sides[0]
    canvases = (np.zeros((64, side, side, len(detector.bands)), np.uint8),)
    inputs = Inputs(canvases, np.zeros((64, 1, 4), np.float32), np.float32(0))
    with lowering_for("tpu"):
        train = jitted_step(NamedSharding(pod, P())).trace(
            *arguments[:4], *jax.tree.map(on_pod, arguments[4:])
        )
        _, score = trace(engine.program, pod, variables, inputs)
        for traced in (train, score):
            text = traced.lower(lowering_platforms=("tpu",)).as_text()
            assert "mhlo.num_partitions = 64" in text and "stablehlo.convolution" in text
            assert "callback" not in text


def check_exchange(name, group):
    """Every image and map has a side that 11 divides, and no kernel does."""
    batch = {"train.batch_size": 16, "train.group_size": group, "optimizer.name": "sgd"}
    trainer, program = compiled_step(name, FAMILIES[name] | batch | {"data.image_size": 11 * 32})
    found = collectives(program)
    sizes = [size for _, arrays in found for size in arrays]
    assert {kind for kind, _ in found} == {"all-reduce"}
    assert all(size % 11 for size in sizes) and sum(sizes) > variable_bytes(trainer) / 2


@pytest.mark.slow
@pytest.mark.parametrize(("name", "group"), [("demo", 2), ("demo_mkdnet", 4)])
def test_the_step_exchanges_only_gradients_statistics_and_scalars(name, group):
    on_eight_devices(check_exchange, name, group)


def check_sharded_state_and_shipped_batches():
    settings = {"train.batch_size": 16, "train.shard_state": True, "optimizer.name": "adam"}
    trainer, program = compiled_step(TOY, settings)
    state = trainer.start(trainer.detector.initialise(0))
    kernels = [x for x in jax.tree.leaves(state) if x.ndim > 1]
    assert len(kernels) == 8 and all(x.addressable_data(0).size * 8 == x.size for x in kernels)
    gathered = sum(sum(arrays) for kind, arrays in collectives(program) if kind == "all-gather")
    assert 0 < gathered <= variable_bytes(trainer)

    keys = "train.batch_size", "train.group_size", "optimizer.warmup"
    names = itertools.product(sorted(SHIPPED.glob("*.py")), ("paper", "fast", "cpu"))
    shipped = (saved_form(load_config(f"{path}:{recipe}")) for path, recipe in names)
    for values in {tuple(config[key] for key in keys) for config in shipped}:
        trainer = make_trainer(TOY, dict(zip(keys, values, strict=True)))
        tally = after_steps(trainer, 2).tally["centres"]
        assert tally.count == trainer.schedule.first_group(2) and np.isfinite(tally.total)


@pytest.mark.slow
def test_state_is_sharded_and_every_shipped_batch_and_warm_up_runs_on_eight_devices():
    on_eight_devices(check_sharded_state_and_shipped_batches)


def check_released_models():
    for family in ("superyolo", "mkdnet"):
        test_released.test_a_released_model_finds_the_same(family)


@pytest.mark.slow
def test_both_detectors_find_the_same_on_eight_devices():
    on_eight_devices(check_released_models)


def test_collectives_are_read_from_a_program():
    program = """
      %all-reduce.1 = (f32[3,4]{1,0}, s32[], /*index=2*/bf16[8]{0}) all-reduce(%a, %b), channel_id=1
      %part = f32[3,4]{1,0} get-tuple-element(%all-reduce.1), index=0
      ROOT %x = u8[2,64,64]{2,1,0} all-gather(%images), dimensions={0}
      %y = pred[5]{0} collective-permute(%z)
    """
    want = [("all-reduce", [48, 4, 16]), ("all-gather", [8192]), ("collective-permute", [5])]
    assert collectives(program) == want
    assert efficiency(0.1, 10**9, 2, 1e10) == pytest.approx(0.5, rel=1e-3)


def test_the_pod_script_hands_each_word_on_unchanged(tmp_path):
    """Stand-ins run the remote command here, and print what would reach Python."""
    stand_ins = {
        "gcloud": 'last=${!#}; bash -c "${last#--command=}"',
        "python3": 'printf "%s|" "$@"',
    }
    for name, code in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{code}\n")
        (tmp_path / name).chmod(0o755)
    words = ["train", "--config.eval.scales=(1, 2)", "$HOME; 'x'"]
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    out = subprocess.check_output(
        [ROOT / "scripts/tpu_pod.sh", "a", "b", *words], env=env, text=True
    )
    assert out.split("|") == ["-m", "rsjax.main", *words, "--cluster", "tpu", ""]
