"""Detect objects in an image or a folder of images.

The suffix of --output picks the format: .json for COCO result rows, or .png for one image with
its boxes drawn.

example:
  rsjax predict --model runs/vedai --input scene_co.png --ir scene_ir.png --output cars.png
"""

import argparse
from pathlib import Path

from rsjax.commands.shared import add_model, start_jax
from rsjax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--input", required=True, type=Path, help="an image or a folder of them")
    parser.add_argument("--ir", type=Path, help="the matching infrared image or folder")
    parser.add_argument("--output", required=True, type=Path, help="a .json or .png file")
    parser.add_argument("--threshold", type=float, help="the lowest score kept (default: 0.25)")


def run(args: argparse.Namespace) -> None:
    start_jax()
    from rsjax.experiment.identity import read_record
    from rsjax.inference.folder import WEIGHTS, load_model
    from rsjax.inference.model import DEFAULT_THRESHOLD
    from rsjax.predict import find_inputs, predict_to_file

    if args.output.name in ("config.json", "results.json", "model.json") and (
        read_record(args.output.parent) or (args.output.parent / WEIGHTS).exists()
    ):
        raise UserError(f"{args.output} belongs to a run. Pick another --output.")
    model = load_model(args.model, args.config, args.overrides)
    inputs = find_inputs(args.input, args.ir, model.bands)
    threshold = DEFAULT_THRESHOLD if args.threshold is None else args.threshold
    predict_to_file(model, inputs, args.output, threshold)
