"""List a detector's layers, parameters and multiply-accumulates.

For a published data set it needs no data.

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
    from rsjax.data.load import load_data
    from rsjax.describe import describe, format_description
    from rsjax.experiment.setup import declared_detector, detector_for

    config = load_config(args.config, args.overrides)
    detector = None if config.data.root else declared_detector(config)
    description = describe(
        detector or detector_for(config, load_data(config.data, scoring="train"))
    )
    print(json.dumps(description, indent=2) if args.json else format_description(description))
