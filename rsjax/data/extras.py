"""Importing the libraries of an optional extra."""

import contextlib
from collections.abc import Iterator

from rsjax.errors import UserError


@contextlib.contextmanager
def needs_geo(reason: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"{reason}, and that needs {error.name}. Run: pip install rasterio pyogrio"
        ) from None
