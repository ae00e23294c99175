"""The one form that every reader turns its layout into."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Shaped

from rsjax.config import Protocol
from rsjax.errors import Problem
from rsjax.structs import Objects

MOST_BANDS = 16
"""That a network reads. A file may hold more, if `data.bands` chooses among them."""
MOST_OBJECTS = 1_000_000
"""In one image."""

Window = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""


class Header(NamedTuple):
    """What an image is, short of its pixels."""

    size: tuple[int, int]
    """Width and height."""
    dtype: str
    bands: tuple[str, ...]
    """Distinct roles, in stored order: `red`, `green`, `blue`, `ir`, `grey`, or `band_5`."""
    nodata: tuple[float | None, ...]
    """For each band, the finite value that marks no data. NaN always does."""
    ground_resolution: float | None = None
    """Metres on the ground per pixel."""
    footprint: tuple[tuple[float, float], ...] | None = None
    """Longitude and latitude of the corners (0, 0), (w, 0), (w, h) and (0, h)."""
    origins: tuple[int, ...] = ()
    """For each band, which file of a pair it comes from. Each file has its own no data."""


class Raster(NamedTuple):
    pixels: Shaped[np.ndarray, "h w bands"]
    """As stored: not scaled, and with its nodata values in place."""
    valid: Bool[np.ndarray, "h w"] | None = None
    """From a true alpha band or a mask band."""


@dataclasses.dataclass(frozen=True)
class Computed:
    """An image that is generated, or read from something other than an image file."""

    key: str
    """Differs between any two images that differ, and is equal for identical ones."""
    header: Header
    read: Callable[[], Raster]


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    """One image and its objects, as labelled: a reader checks the syntax and clips nothing."""

    name: str
    pixels: tuple[Path, ...] | Computed
    """The image file, then that of a second modality if there is one. They need not exist."""
    objects: Objects
    label_file: Path | None = None
    problems: tuple[Problem, ...] = ()
    """Rows that could not be read, and the like. They count if the record's split is used."""
    normalised: bool = False
    """Whether coordinates are fractions of the image's sides."""
    stated_size: tuple[int, int] | None = None
    """The width and height that the label file takes the image to have."""
    source: str | None = None
    """Shared by copies of one photograph, which must stay in one split."""
    area: Any = None
    """A shapely geometry, in pixels, outside which labelling is not complete."""


@dataclasses.dataclass(frozen=True)
class Dataset:
    class_names: tuple[str, ...]
    bands: tuple[str, ...] | None
    """None where the files decide."""
    splits: Mapping[str, tuple[Record, ...]]
    """Of `train`, `validation` and `test`. A set with only `train` is split after reading."""
    protocols: tuple[Protocol, ...] = ()
    """The protocols that this set is usually scored under, besides `coco`."""
    published: bool = False
    """A benchmark, whose split is kept even where it leaks."""
    problems: tuple[Problem, ...] = ()
    """Those that belong to no one record."""
