"""Times rsjax beside a peer, on the same machine and in one run.

    python scripts/benchmark.py [JOB ...] [--json FILE]

Times are seconds, the median of warm repeats; a ratio above 1 means that rsjax is faster. Train
steps include the data pipeline. The PyTorch peer needs `pip install ".[bench]"` and runs on a CPU.
"""

import argparse
import contextlib
import itertools
import json
import statistics
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rsjax.configure import load_config
from rsjax.data.load import load_data
from rsjax.detectors.base import without_train_only
from rsjax.experiment.setup import Setup, set_up
from rsjax.inference.inputs import open_input
from rsjax.inference.model import Model
from rsjax.runtime.process import cache_compilations, keep_freed_memory
from rsjax.training.trainer import Trainer

keep_freed_memory()
cache_compilations()

Row = dict[str, Any]
ON_CPU = jax.default_backend() == "cpu"
STEPS = 1 if ON_CPU else 20  # Between waits for the device.


def timed(*jobs: Callable[[], object], repeats: int = 3) -> list[list[float]]:
    """Two turns each, in case the machine's speed drifts. A turn's first call is not counted:
    it compiles, or wins back memory and caches from the other job.
    """
    times: list[list[float]] = [[] for _ in jobs]
    for job, seconds in 2 * list(zip(jobs, times, strict=True)):
        job()
        seconds += timeit.repeat(job, number=1, repeat=repeats)
    return times


def row(job: str, peer: str | None, images: int, ours: list[float], theirs: list[float]) -> Row:
    mine, other = statistics.median(ours), statistics.median(theirs) if theirs else None
    return {
        "job": job,
        "peer": peer,
        "ours": mine,
        "theirs": other,
        "ratio": other and other / mine,
        "ours_range": [min(ours), max(ours)],
        "theirs_range": [min(theirs), max(theirs)] if theirs else None,
        "images_per_second": images / mine,
    }


def on_scenes(name: str, side: int, overrides: Row) -> Setup:
    scenes = {"data.name": "synthetic", "data.synthetic.size": side, "data.synthetic.objects": 26}
    scenes |= {"data.synthetic.train_images": 32, "optimizer.warmup": "none"}
    config = load_config(name, scenes | overrides)
    return set_up(config, load_data(config.data))


@contextlib.contextmanager
def training(setup: Setup, *, stream: bool = False) -> Iterator[tuple[Callable[[], None], Trainer]]:
    """A function that takes `STEPS` steps."""
    trainer = Trainer(setup.config, setup.detector, setup.store, stream=stream)
    state, indices = trainer.start(setup.detector.initialise(0)), itertools.count()
    with trainer.feed(0) as feed:

        def steps() -> None:
            nonlocal state
            for index in itertools.islice(indices, STEPS):
                state = trainer.step(state, index, feed)
            jax.block_until_ready(state)

        yield steps, trainer


def temporaries(trainer: Trainer) -> float:
    return trainer.compiled.memory_analysis().temp_size_in_bytes / 2**30


def superyolo_train() -> Row:
    """MF, one head and EDSR, from 1024 px pairs: the fused form against the plain one."""
    batch = 2 if ON_CPU else 16
    fast, slow = (
        on_scenes("superyolo", 1024, {"train.batch_size": batch, "detector.fused": fused})
        for fused in (True, False)
    )
    with training(fast) as (fused, fused_trainer), training(slow) as (plain, plain_trainer):
        result = row("superyolo_train", "plain form", batch * STEPS, *timed(fused, plain))
        return result | {
            "ours_gib": temporaries(fused_trainer),
            "theirs_gib": temporaries(plain_trainer),
        }


def mkdnet_train() -> Row:
    """The full MKD-Net at 511 px. PyTorch is given ready batches and targets."""
    batch = 2 if ON_CPU else 12
    settings = {"train.batch_size": batch, "data.tile_size": 600}
    with training(on_scenes("mkdnet", 600, settings)) as (ours, trainer):
        if not ON_CPU:
            return row("mkdnet_train", None, batch * STEPS, *timed(ours), [])
        from torch_mkdnet import train_step_timer

        theirs = train_step_timer(batch, 511, len(trainer.detector.task.class_names))
        result = row("mkdnet_train", "eager PyTorch", batch, *timed(ours, theirs))
        return result | {"ours_gib": temporaries(trainer)}


def streaming() -> Row:
    """The three-head model's step with its images streamed from disk, against resident ones."""
    setup = on_scenes(f"superyolo_nwpu:{'cpu' if ON_CPU else 'fast'}", 1024, {"train.steps": 999})
    setup.store.fetch(np.arange(len(setup.store.items)))  # As after the first epoch.
    with training(setup, stream=True) as (streamed, _), training(setup) as (resident, _):
        images = setup.config.train.batch_size * STEPS
        return row("streaming", "resident data", images, *timed(streamed, resident, repeats=8))


def predict_one(name: str, side: int) -> Row:
    """One array to detections. Weights are untrained, so suppression runs to its cap of 100."""
    config, detector, intake, _ = on_scenes(name, side, {"data.resize": "fit"})
    variables = without_train_only(detector.initialise(0))
    engine = Model(config, detector, intake, variables, 0, 100, {}).scoring()
    image = np.random.default_rng(0).integers(256, size=(side, side, len(intake.bands)), dtype="u1")
    seconds = timed(lambda: list(engine.run([open_input(intake, image)])), repeats=10)
    return row(f"{config.detector.name}_predict", None, 1, *seconds, [])


JOBS: dict[str, Callable[[], Row]] = {
    "superyolo_train": superyolo_train,
    "mkdnet_train": mkdnet_train,
    "superyolo_predict": lambda: predict_one("superyolo", 512),
    "mkdnet_predict": lambda: predict_one("mkdnet", 511),
    "streaming": streaming,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; default: all"
    )
    parser.add_argument("--json", type=Path, metavar="FILE")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"there is no job {unknown.pop()}")
    rows = []
    for name in args.jobs or JOBS:
        rows.append(JOBS[name]() | {"device": jax.local_devices()[0].device_kind})
        print(json.dumps(rows[-1]), flush=True)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=2) + "\n")


if __name__ == "__main__":
    main()
