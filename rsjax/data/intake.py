"""From stored pixels to what a network reads: its bands, its scale, and padding for no data.

Training, scoring and prediction all take their pixels through here.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Shaped

from rsjax.data.bands import indices
from rsjax.data.pictures import Picture
from rsjax.data.records import Header, Raster, Window
from rsjax.errors import UserError
from rsjax.structs import PIXEL_SCALE

Pixels = Shaped[np.ndarray, "h w bands"]
"""In 8-bit levels: uint8 as stored, and any other type as float32 that may pass 0 and 255."""

_MEAN, _DEVIATION = 0.45, 0.2  # Of a scaled band: about those of 8-bit aerial photographs.
_SAME_RESOLUTION, _MOST_ZOOM = 0.02, 32


class Scaling(NamedTuple):
    """A network is given (value - offset) * gain, for each band."""

    dtype: str
    offset: tuple[float, ...]
    gain: tuple[float, ...]

    @classmethod
    def eight_bit(cls, bands: int) -> Self:
        return cls("uint8", (0.0,) * bands, (PIXEL_SCALE,) * bands)


class Opened(NamedTuple):
    size: tuple[int, int]
    zoom: float
    """What brings it to the network's ground resolution."""
    read: Callable[[Window], Pixels]

    def crop(self, window: Window) -> "Opened":
        pixels = self.read(window)
        size = pixels.shape[1], pixels.shape[0]
        return Opened(size, self.zoom, lambda part: pixels[part[1] : part[3], part[0] : part[2]])


@dataclasses.dataclass(frozen=True)
class Intake:
    choice: tuple[int | str, ...]
    bands: tuple[str, ...]
    scaling: Scaling
    fill: int
    ground_resolution: float | None

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.scaling.dtype == "uint8" else np.float32)

    def zoom(self, picture: Picture) -> float:
        own = picture.header.ground_resolution
        zoom = own / self.ground_resolution if own and self.ground_resolution else 1
        if not 1 / _MOST_ZOOM <= zoom <= _MOST_ZOOM:
            raise UserError(
                f"{picture.name} has pixels of {own:.3g} m, over {_MOST_ZOOM} times off the "
                f"{self.ground_resolution:.3g} m that the network works at. Check its CRS."
            )
        return 1 if abs(zoom - 1) < _SAME_RESOLUTION else zoom

    def open(self, picture: Picture) -> Opened:
        header, rows, read = picture.header, self._indices(picture), picture.open()
        if _kind(header.dtype) != _kind(self.scaling.dtype):
            raise UserError(
                f"{picture.name} has {header.dtype} pixels, but the model was trained on "
                f"{self.scaling.dtype}. Give it imagery of the same kind."
            )
        return Opened(
            header.size, self.zoom(picture), lambda w: self._scaled(*_chosen(read(w), header, rows))
        )

    def fitted_to(self, samples: Iterable[tuple[Picture, list[Window]]], dtype: str) -> Self:
        """With each band scaled by its mean and deviation over these windows, where it has data."""
        moments = []
        for picture, windows in samples:
            read, rows = picture.open(), self._indices(picture)
            for window in windows:
                pixels, missing = _chosen(read(window), picture.header, rows)
                mask = False if missing is None else missing
                values = np.ma.array(pixels, np.float64, mask=mask).reshape(-1, len(rows))
                moments.append([values.count(0), values.mean(0).filled(0), values.var(0).filled(0)])
        counts, means, variances = np.swapaxes(moments, 0, 1)
        if not (has_data := counts.sum(0) > 0).all():
            raise UserError(
                f"The training images have no data in the band {self.bands[has_data.argmin()]}."
            )
        mean = np.average(means, 0, counts)
        deviation = np.sqrt(np.average(variances + (means - mean) ** 2, 0, counts))
        gain = _DEVIATION / np.where(deviation > 0, deviation, 1)
        scaling = Scaling(dtype, tuple((mean - _MEAN / gain).tolist()), tuple(gain.tolist()))
        return dataclasses.replace(self, scaling=scaling)

    def _indices(self, picture: Picture) -> list[int]:
        try:
            return indices(picture.header.bands, self.choice, self.bands)
        except UserError as error:
            raise UserError(f"{picture.name}: {error}") from None

    def _scaled(self, pixels: np.ndarray, missing: np.ndarray | None) -> Pixels:
        if self.dtype != np.uint8:
            wide = np.result_type(pixels.dtype, np.float32)
            offset, gain = (np.array(values, wide) for values in self.scaling[1:])
            known = pixels if missing is None else np.where(missing, offset, pixels)
            pixels = ((known - offset) * (gain / PIXEL_SCALE)).astype(np.float32, copy=False)
        return pixels if missing is None else np.where(missing, self.dtype.type(self.fill), pixels)


def _kind(dtype: str) -> tuple[bool, bool]:
    """Bytes, deeper whole numbers and floats seldom share a range of values."""
    return dtype == "uint8", np.dtype(dtype).kind == "f"


def _chosen(
    raster: Raster, header: Header, rows: list[int]
) -> tuple[np.ndarray, Bool[np.ndarray, "h w bands"] | None]:
    """The chosen bands, and where they have no data. One band at the nodata value is still data."""
    pixels = raster.pixels if rows == [*range(len(header.bands))] else raster.pixels[..., rows]
    masks = [] if raster.valid is None else [~raster.valid[..., None]]
    origins = np.array([header.origins[row] if header.origins else 0 for row in rows])
    for origin in set(origins):
        marks = {i: header.nodata[rows[i]] for i in np.flatnonzero(origins == origin)}
        if None not in marks.values():
            empty = np.logical_and.reduce([pixels[..., i] == mark for i, mark in marks.items()])
            masks.append(empty[..., None] & (origins == origin))
    if pixels.dtype.kind == "f":
        masks.append(~np.isfinite(pixels))
    if not masks:
        return pixels, None
    return pixels, np.logical_or.reduce([np.broadcast_to(mask, pixels.shape) for mask in masks])
