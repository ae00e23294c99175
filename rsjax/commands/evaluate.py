"""Score a model on its own data set or, with overrides, on another.

example:
  rsjax evaluate --model runs/vedai --config.eval.margin=16 --config.suppress.merge=True
"""

import argparse
import json
from pathlib import Path

from rsjax.commands.shared import add_json, add_model, start_jax
from rsjax.errors import UserError
from rsjax.files import write_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--split",
        choices=("train", "validation", "test", "all"),
        help="default: test, else validation",
    )
    parser.add_argument("--workdir", type=Path, help="a folder to write results.json in")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    start_jax()
    from rsjax.data.load import SPLITS, Split, load_data, require_sound
    from rsjax.evaluate import evaluate, format_results
    from rsjax.experiment.identity import read_record
    from rsjax.inference.folder import PLACE_KEYS, find_model, load_model

    if args.workdir and read_record(args.workdir):
        raise UserError(f"{args.workdir} has a run's own results.json. Pick another --workdir.")
    # A model holds no path, but the run around it knows where its data was.
    record = read_record(find_model(args.model).absolute().parent)
    elsewhere = any(key in args.overrides for key in ("data.name", "data.root", "data.images"))
    places = {} if record is None or elsewhere else {k: record["config"][k] for k in PLACE_KEYS}
    whole = {"data.holdout": 0} if args.split == "all" else {}
    model = load_model(args.model, args.config, places | whole | args.overrides)

    needed = {None: SPLITS[1:], "all": SPLITS}.get(args.split, (args.split,))
    data = load_data(model.config.data, needed)
    require_sound(data)
    if args.split == "all":
        parts = data.splits.values()
        split = Split(
            "all",
            tuple(scene for part in parts for scene in part.scenes),
            tuple(absent for part in parts for absent in part.missing),
            sum(part.excluded for part in parts),
        )
    else:
        split = data.splits[args.split] if args.split else data.scored
    if not split.scenes:
        raise UserError(f"The {split.name} split has no images to score. Pick another --split.")
    results = evaluate(model, data, split)
    print(json.dumps(results, indent=2) if args.json else format_results(results))
    if args.workdir:
        write_json(args.workdir / "results.json", results)
