"""One module per layout, each with `read(config) -> Dataset`.

Those of published sets also have `CLASS_NAMES` and `BANDS`.
"""

import importlib
from types import ModuleType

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
