"""Write a data set as TFDS ArrayRecord shards, checked and split.

Train from them with --config.data.name=tfds --config.data.root=DIR.

example:
  rsjax prepare --config custom --config.data.root=my_images --output shards
"""

import argparse

from rsjax.commands.shared import add_config
from rsjax.progress import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--output", required=True, help="a folder, or a URL such as gs://bucket/x")


def run(args: argparse.Namespace) -> None:
    from rsjax.configure import load_config
    from rsjax.data.load import load_data, require_sound
    from rsjax.data.prepared import as_dataset
    from rsjax.data.shards import write_shards

    config = load_config(args.config, args.overrides).data
    data = load_data(config)
    require_sound(data)
    log.info(f"The shards are in {write_shards(as_dataset(data, config), args.output)}.")
