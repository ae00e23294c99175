"""Memory and tile rate of `predict` on a large generated four-band scene.

examples:
  python scripts/large_scene.py --model runs/demo
  python scripts/large_scene.py --config superyolo --in-memory
"""

import argparse
import functools
import itertools
import json
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import psutil

from rsjax.commands.shared import start_jax
from rsjax.config import SyntheticConfig
from rsjax.configure import load_config
from rsjax.data.intake import Intake, Scaling
from rsjax.data.readers import synthetic
from rsjax.detectors.base import Task, without_train_only
from rsjax.detectors.registry import build_detector
from rsjax.inference.engine import Engine
from rsjax.inference.folder import load_model
from rsjax.inference.inputs import open_input
from rsjax.inference.model import Model
from rsjax.inference.reading import read_tiles
from rsjax.inference.tiling import TrainingSizes
from rsjax.progress import log_to_stderr
from rsjax.runtime.compiling import compile_program
from rsjax.runtime.hoisting import hoist
from rsjax.structs import PIXEL_SCALE
from rsjax.threads import in_threads

PATCH = 1024  # The scene repeats one generated patch.


def untrained(name: str) -> Model:
    """As if trained on generated scenes of the network's size. It finds next to nothing."""
    config = load_config(name, {"data.resize": "fit"})
    side = config.data.image_size
    task = Task(synthetic.CLASS_NAMES, synthetic.BANDS, side, config.data.oversample)
    detector = build_detector(config.detector, task)
    intake = Intake((), detector.bands, Scaling.eight_bit(len(detector.bands)), detector.fill, None)
    sizes = TrainingSizes(
        smallest_image=side, typical_image=side, largest_image=side, large_object=30
    )
    variables = without_train_only(detector.initialise(0))
    return Model(config, detector, intake, variables, 0, 300, {}, sizes)


def make_scene(patch: np.ndarray, side: int, path: Path | None, compress: str) -> np.ndarray | Path:
    row = np.tile(patch, (1, -(-side // PATCH), 1))[:, :side]
    strips = ((top, row[: side - top]) for top in range(0, side, PATCH))
    if path is None:
        return np.concatenate([strip for _, strip in strips])
    from rsjax.data.rasters import rasterio

    place = {"crs": "EPSG:32612", "transform": rasterio.Affine(0.25, 0, 4e5, 0, -0.25, 4.5e6)}
    layout = {"tiled": True, "compress": compress, "bigtiff": "yes", "photometric": "rgb"}
    with rasterio.open(path, "w", "GTiff", side, side, 4, dtype="uint8", **place, **layout) as file:
        file.descriptions = synthetic.BANDS
        for top, strip in strips:
            file.write(strip.transpose(2, 0, 1), window=((top, top + len(strip)), (0, side)))
    return path


def calls_a_second(call: Callable[[], object], seconds: float = 5) -> float:
    """A few at once, as the engine runs them."""
    jax.block_until_ready(call())
    start = time.perf_counter()
    turns = itertools.takewhile(lambda _: time.perf_counter() - start < seconds, itertools.count())
    done = in_threads(lambda _: jax.block_until_ready(call()), turns, most=4)
    return sum(1 for _ in done) / (time.perf_counter() - start)


def device_rates(model: Model, engine: Engine, patch: np.ndarray) -> dict[str, float]:
    """Tiles a second for one batch that is laid out already."""
    image = open_input(model.intake, patch)
    tile = next(read_tiles([(image, engine.tiling.views(image))], engine.eval.scales, None))
    inputs = engine.stage([tile] * engine.batch_size, engine.batch_size)
    images = jax.device_put(inputs.canvases[0] * PIXEL_SCALE).astype(engine.dtype)
    apply = functools.partial(engine.detector.network.apply, train=False)
    prepare, finish = hoist(apply, model.variables, images)
    weights = jax.jit(prepare)(model.variables)
    network = compile_program(jax.jit(finish).lower(weights, images))
    calls = {
        "bare_network": lambda: network(weights, images),
        "with_decoding_and_nms": lambda: engine.runner(engine.program, inputs),
    }
    return {name: engine.batch_size * calls_a_second(call) for name, call in calls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", help="a trained model that reads RGB, IR or both")
    source.add_argument("--config", help="a config, whose network runs with untrained weights")
    parser.add_argument("--side", type=int, default=20_000)
    parser.add_argument("--compress", default="none", help="of the GeoTIFF, such as deflate")
    parser.add_argument("--in-memory", action="store_true", help="an array; needs no rasterio")
    args = parser.parse_args()
    log_to_stderr()
    start_jax()

    layout = synthetic.plan(SyntheticConfig(size=PATCH, objects=256), "test", 0)
    patch = synthetic.paint(layout, PATCH, [0])
    with tempfile.TemporaryDirectory() as folder:
        path = None if args.in_memory else Path(folder) / "scene.tif"
        scene = make_scene(patch, args.side, path, args.compress)
        model = load_model(args.model) if args.model else untrained(args.config)
        engine = model.predicting()
        model.predict(patch[: engine.tiling.side, : engine.tiling.side])
        one_tile = psutil.Process().memory_info().rss
        model.predict(patch)  # Compiles the batch.

        start = time.perf_counter()
        (result,) = engine.run([open_input(model.intake, scene)])
        seconds = time.perf_counter() - start
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Linux counts in KiB.

    rates = {"scene": len(result.views) / seconds} | device_rates(model, engine, patch)
    figures = {
        "device": f"{jax.local_device_count()} × {jax.devices()[0].device_kind}",
        "side": args.side,
        "tiles": len(result.views),
        "tile_side": engine.canvas_sides[0],
        "detections": len(result.found.scores),
        "seconds": round(seconds, 1),
        "gb_over_one_tile": round((peak - one_tile) / 1e9, 2),
        "tiles_a_second": {name: round(rate, 1) for name, rate in rates.items()},
        "share_of_bare_network": round(rates["scene"] / rates["bare_network"], 2),
    }
    print(json.dumps(figures, indent=2, ensure_ascii=False))


if __name__ == "__main__":
    main()
