"""Score any detector's output against COCO annotations.

Rows are matched by `file_name` and `category_name` where they have them, as those of
`rsjax predict` do, and otherwise by `image_id` and `category_id`.

example:
  rsjax score --truth instances.json --detections found.json --protocol coco
"""

import argparse
import json
from pathlib import Path

# Spelled out, because importing the protocols would slow `--help`.
PROTOCOL_NAMES = ("coco", "coco_uncapped", "superyolo", "voc07", "voc12", "dota")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--truth", type=Path, required=True, metavar="COCO.json", help="COCO annotations")
    add("--detections", type=Path, required=True, metavar="RESULTS.json", help="COCO result rows")
    add("--protocol", choices=PROTOCOL_NAMES, default="coco", help="default: %(default)s")
    add("--json", action="store_true", help="print JSON in place of a table")


def run(args: argparse.Namespace) -> None:
    from rsjax.metrics import PROTOCOLS
    from rsjax.metrics.coco_files import read_pools
    from rsjax.metrics.table import format_scores

    entry = PROTOCOLS[args.protocol](*read_pools(args.truth, args.detections))
    print(json.dumps(entry, indent=2) if args.json else format_scores({args.protocol: entry}))
