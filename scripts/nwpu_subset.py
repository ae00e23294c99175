"""Copies 20 training images of NWPU VHR-10, two of each class, to see whether a model learns.

python scripts/nwpu_subset.py NWPU_FOLDER OUTPUT_FOLDER
"""

import argparse
import shutil
from pathlib import Path

import numpy as np

from rsjax.config import DataConfig
from rsjax.data.readers import nwpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    records = nwpu.read(DataConfig(root=args.source)).splits["train"]
    for label in range(len(nwpu.CLASS_NAMES)):
        mostly = [r for r in records if np.bincount(r.objects.labels).argmax() == label]
        for record in mostly[:2]:
            for file in (*record.pixels, record.label_file):
                folder = args.output / file.parent.name
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, folder / file.name)


if __name__ == "__main__":
    main()
