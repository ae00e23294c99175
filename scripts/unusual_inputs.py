"""Training and prediction speed on sizes, batches, bands and crowds that nothing was tuned to.

Each case changes `custom:cpu`, on generated GeoTIFFs. A crowded case predicts as scoring does, down
to a score of 0.001, so that its untrained network gives suppression thousands of boxes.
"""

import argparse
import itertools
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import rasterio

from rsjax.commands.shared import start_jax
from rsjax.configure import load_config
from rsjax.data.load import load_data
from rsjax.experiment.setup import set_up
from rsjax.inference.inputs import open_input
from rsjax.inference.model import Model
from rsjax.training.trainer import Trainer

IMAGES = 16


class Case(NamedTuple):
    detector: str
    side: int
    batch: int = 8
    bands: int = 3
    objects: int = 12


CASES = (
    Case("superyolo", 256),
    Case("superyolo", 352, batch=3),
    Case("superyolo", 256, bands=1),
    Case("superyolo", 256, bands=16),
    Case("superyolo", 256, objects=1000),
    Case("mkdnet", 255),
    Case("mkdnet", 383, batch=3, bands=16),
    Case("mkdnet", 255, objects=1000),
)


def write_set(case: Case, root: Path) -> list[Path]:
    rng, paths = np.random.default_rng(0), [root / "images" / f"{i}.tif" for i in range(IMAGES)]
    for folder in ("images", "labels"):
        (root / folder).mkdir()
    dtype, shape = "uint16" if case.bands > 4 else "uint8", (case.bands, case.side, case.side)
    for index, path in enumerate(paths):
        place = {"crs": "EPSG:32612", "transform": rasterio.Affine(1, 0, 1e3 * index, 0, -1, 9)}
        with rasterio.open(path, "w", "GTiff", *shape[::-1], dtype=dtype, **place) as file:
            file.write(rng.integers(0, 255, shape, dtype))
        boxes = rng.uniform((0.1, 0.1, 0.02, 0.02), (0.9, 0.9, 0.06, 0.06), (case.objects, 4))
        rows = np.column_stack([rng.integers(4, size=case.objects), boxes])
        np.savetxt(root / "labels" / f"{index}.txt", rows, "%g")
    return paths


def median_seconds(call: Callable[[], Any]) -> float:
    def once() -> float:
        start = time.perf_counter()
        jax.block_until_ready(call())
        return time.perf_counter() - start

    return float(np.median([once() for _ in range(7)][2:]))


def measure(case: Case, root: Path) -> dict[str, float]:
    """In milliseconds for each image."""
    paths = write_set(case, root)
    keys = {"detector.name": case.detector, "data.root": root, "data.holdout": 0}
    keys |= {"data.image_size": case.side, "train.batch_size": case.batch}
    config = load_config("custom:cpu", keys | {"train.group_size": case.batch})
    config, detector, intake, store = set_up(config, load_data(config.data))
    trainer, indices = Trainer(config, detector, store), itertools.count()
    state = trainer.start(detector.initialise(0))

    def step() -> Any:
        nonlocal state
        state = trainer.step(state, next(indices), feed)
        return state

    with trainer.feed(0) as feed:
        training = median_seconds(step)
    model = Model(config, detector, intake, state.ema, 0, max(300, 2 * case.objects), {})
    engine = model.scoring() if case.objects > 300 else model.predicting(0.9)
    one, many = (
        median_seconds(lambda some=some: [*engine.run(open_input(intake, path) for path in some)])
        for some in (paths[:1], paths)
    )
    seconds = {"train": training / case.batch, "predict_one": one, "predict_many": many / IMAGES}
    return {f"{name}_ms": round(1000 * value, 1) for name, value in seconds.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=int, help="their numbers, from 0; by default all")
    chosen = parser.parse_args().cases or range(len(CASES))
    start_jax()
    for case in (CASES[number] for number in chosen):
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(case._asdict() | measure(case, Path(folder))), flush=True)
