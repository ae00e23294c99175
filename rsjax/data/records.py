"""The one form that every reader turns its layout into."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from rsjax.config import Protocol
from rsjax.structs import Objects


@dataclasses.dataclass(frozen=True)
class Generated:
    """Pixels that are computed and not stored."""

    key: str
    """Differs between any two images that differ."""
    size: tuple[int, int]
    """Width and height."""
    draw: Callable[[], UInt8[np.ndarray, "h w bands"]]


@dataclasses.dataclass(frozen=True)
class Record:
    """One image and its objects, as labelled: a reader checks the syntax and clips nothing."""

    name: str
    pixels: tuple[Path, ...] | Generated
    """The RGB file, then the IR file if the set has that band."""
    objects: Objects
    label_file: Path | None = None


@dataclasses.dataclass(frozen=True)
class Dataset:
    class_names: tuple[str, ...]
    bands: tuple[str, ...]
    splits: Mapping[str, tuple[Record, ...]]
    """`train`, and `validation` and `test` where the set has them. A record's image file need
    not exist: missing images are dealt with after reading, in one place."""
    protocols: tuple[Protocol, ...] = ()
    """The protocols that this set is usually scored under, besides `coco`."""
