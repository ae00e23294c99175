"""Train a detector, score it, and write the model and a report.

The same command continues an interrupted run.

example:
  rsjax train --config superyolo_nwpu:fast --config.data.root=data/nwpu
"""

import argparse
from pathlib import Path

from rsjax.commands.shared import add_config, start_jax
from rsjax.progress import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--workdir", type=Path, help="default: runs/<config>-<hash of its values>")
    parser.add_argument(
        "--accept-edits",
        action="store_true",
        help="continue a run although its detector's code has changed",
    )


def run(args: argparse.Namespace) -> None:
    start_jax()
    from rsjax.configure import load_config, locate
    from rsjax.evaluate import format_results
    from rsjax.experiment.identity import default_workdir
    from rsjax.experiment.run import run as run_experiment

    config = load_config(args.config, args.overrides)
    folder = (args.workdir or default_workdir(locate(args.config)[0].stem, config)).expanduser()
    print(format_results(run_experiment(config, folder, accept_edits=args.accept_edits)))
    log.info(f"The model is in {folder / 'model'}, and the report is {folder / 'report.html'}.")
