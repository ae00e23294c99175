"""List a detector's layers, parameters and multiply-accumulates.

It reads no data unless data.root is set.

example:
  rsjax describe --config superyolo --json
"""

import argparse
import json

from rsjax.commands.shared import add_config, add_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    from rsjax.configure import load_config
    from rsjax.data.readers import reader
    from rsjax.describe import describe, format_description
    from rsjax.experiment.run import detector_for

    config = load_config(args.config, args.overrides)
    dataset = reader(config.data.name).read(config.data) if config.data.root else None
    description = describe(detector_for(config, dataset))
    print(json.dumps(description, indent=2) if args.json else format_description(description))
