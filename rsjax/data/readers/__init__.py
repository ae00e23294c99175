"""One module per layout. Each has `read(config) -> Dataset`, `CLASS_NAMES` and `BANDS`."""

from types import ModuleType

from rsjax.data.readers import dota, nwpu, synthetic, vedai, voc
from rsjax.errors import UserError, suggest

READERS = {"vedai": vedai, "nwpu": nwpu, "dota": dota, "voc": voc, "synthetic": synthetic}


def reader(name: str) -> ModuleType:
    if name not in READERS:
        raise UserError(
            f"data.name={name} is not one of {', '.join(READERS)}. {suggest(name, READERS)}"
        )
    return READERS[name]
