"""One module per layout, each with `read(config) -> Dataset`.

Those of published sets also have `CLASS_NAMES` and `BANDS`.
"""

import importlib
from types import ModuleType

from rsjax.config import DataConfig
from rsjax.data.records import Dataset
from rsjax.errors import UserError, suggest

READERS = (
    "auto",
    "vedai",
    "nwpu",
    "dota",
    "dior",
    "voc",
    "coco",
    "yolo",
    "geo",
    "tfds",
    "synthetic",
)


def reader(name: str) -> ModuleType:
    if name not in READERS:
        raise UserError(
            f"data.name={name} is not one of {', '.join(READERS)}. {suggest(name, READERS)}"
        )
    # On demand, since some readers need libraries that are optional or slow to load.
    return importlib.import_module(f"{__name__}.{name}")


def read_dataset(config: DataConfig) -> Dataset:
    given = [key for key in ("areas", "layer", "class_field") if getattr(config, key) is not None]
    if given and config.name not in ("geo", "auto"):
        raise UserError(
            f"data.{given[0]} is for GeoTIFF scenes with vector labels, and this set is read as "
            f"{config.name}."
        )
    return reader(config.name).read(config)
