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
    parser.add_argument("--split", default="test", choices=("train", "validation", "test"))
    parser.add_argument("--workdir", type=Path, help="a folder to write results.json in")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    start_jax()
    from rsjax.data.readers import reader
    from rsjax.evaluate import check_compatible, evaluate, format_results, scored_split
    from rsjax.experiment.identity import read_record
    from rsjax.inference.folder import find_model, load_model

    if args.workdir and read_record(args.workdir):
        raise UserError(f"{args.workdir} has a run's own results.json. Pick another --workdir.")
    # A model holds no path, but the run around it knows where its data was.
    record = read_record(find_model(args.model).absolute().parent)
    saved = record["config"] if record else {"data.name": None}
    same_set = record and args.overrides.get("data.name", saved["data.name"]) == saved["data.name"]
    paths = {key: saved[key] for key in ("data.root", "data.exclude") if same_set}
    model = load_model(args.model, args.config, paths | args.overrides)

    data = model.config.data
    dataset = reader(data.name).read(data)
    check_compatible(model, dataset)
    split = scored_split(dataset, args.split, data)
    if not split.scenes:
        raise UserError(f"The {args.split} split has no images to score. Check data.root.")
    results = evaluate(model, dataset, split)
    print(json.dumps(results, indent=2) if args.json else format_results(results))
    if args.workdir:
        write_json(args.workdir / "results.json", results)
