"""Count a data set, list its problems, and draw samples of it.

Training runs the same checks first. The exit status is 2 if any problem is an error.

example:
  rsjax check --config custom --config.data.root=my_images
"""

import argparse
import json
from pathlib import Path

from rsjax.commands.shared import add_config, add_json, start_jax
from rsjax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "--workdir", type=Path, default="runs/check", help="for the pictures (default: runs/check)"
    )
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    start_jax()
    from rsjax.configure import load_config
    from rsjax.experiment.check import check, format_check

    report = check(load_config(args.config, args.overrides), args.workdir)
    print(json.dumps(report, indent=2) if args.json else format_check(report))
    if errors := sum(problem["severity"] == "error" for problem in report["problems"]):
        raise UserError(f"The data has {errors} error{'s' * (errors > 1)}, so it would not train.")
