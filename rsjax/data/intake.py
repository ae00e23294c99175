"""From stored pixels to what a network reads: its bands, its scale, and padding for no data.

Training, scoring and prediction all take their pixels through here.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Shaped

from rsjax.data.band_roles import sample_windows
from rsjax.data.bands import indices
from rsjax.data.pictures import Picture, Reader
from rsjax.data.records import Header, Raster, Window
from rsjax.errors import UserError
from rsjax.structs import PIXEL_SCALE

Pixels = Shaped[np.ndarray, "h w bands"]
"""In 8-bit levels: uint8 as stored, and any other type as float32 that may pass 0 and 255."""

_MEAN, _DEVIATION = 0.45, 0.2  # Of a scaled band: about those of 8-bit aerial photographs.
_SAME_RESOLUTION, _MOST_ZOOM = 0.02, 32
# Cloud and water stay within these of the training images. Another unit or bit depth does not.
_MOST_RATIO, _MOST_DEVIATIONS = 10, 30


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
        header, rows, read = picture.header, self.check(picture), picture.open()
        return Opened(
            header.size, self.zoom(picture), lambda w: self._scaled(*_chosen(read(w), header, rows))
        )

    def open_masked(self, picture: Picture) -> Reader:
        """Reads the pixels that `open` does, and says where any band has data."""
        header, rows, read = picture.header, self.check(picture), picture.open()

        def masked(window: Window) -> Raster:
            pixels, missing = _chosen(read(window), header, rows)
            valid = None if missing is None else np.logical_or.reduce(~missing, -1)
            return Raster(self._scaled(pixels, missing), valid)

        return masked

    def check(self, picture: Picture) -> list[int]:
        """Refuses what the header shows to be unfit. Gives the stored index of each band."""
        rows, dtype = self._indices(picture), picture.header.dtype
        if _kind(dtype) != _kind(self.scaling.dtype):
            raise UserError(
                f"{picture.name} has {dtype} pixels, but the model was trained on "
                f"{self.scaling.dtype}. Give it imagery of the same kind, or convert this with "
                f"{self._conversion}."
            )
        self.zoom(picture)
        return rows

    def check_range(self, picture: Picture) -> None:
        """Refuses values that vary, and are in every band in another unit than in training."""
        if self.dtype == np.uint8:
            return
        read, rows = picture.open(), self._indices(picture)
        windows = sample_windows(picture.header.size, 3, 128)
        values = np.ma.concatenate([_known(read(w), picture.header, rows) for w in windows])
        mean, deviation = self._trained_on
        bands = (band.compressed() for band in values.T)  # The first usually settles it.
        if all(map(_in_another_unit, bands, mean, deviation)) and values.ptp(0).any():
            usual = np.ma.median(values, 0)
            raise UserError(
                f"{picture.name} has values of about {usual.mean():.4g}, from {values.min():.4g} "
                f"to {values.max():.4g}, but the model was trained on {mean.mean():.4g} ± "
                f"{deviation.mean():.4g}. Rescale it with {self._conversion}, or if such values "
                "mean no data, say so with gdal_translate -a_nodata."
            )

    @property
    def _trained_on(self) -> tuple[np.ndarray, np.ndarray]:
        """Each band's mean and deviation, as stored."""
        offset, gain = map(np.array, self.scaling[1:])
        return offset + _MEAN / gain, _DEVIATION / gain

    @property
    def _conversion(self) -> str:
        if self.dtype == np.uint8:
            return "gdal_translate -ot Byte -scale LOW HIGH 0 255"
        mean, deviation = (values.mean() for values in self._trained_on)
        low, high = mean - 2 * deviation, mean + 2 * deviation
        kind = self.scaling.dtype.replace("uint", "UInt").replace("int", "Int").replace("f", "F")
        return f"gdal_translate -ot {kind} -scale LOW HIGH {low:.4g} {high:.4g}"

    def fitted_to(self, samples: Iterable[tuple[Picture, list[Window]]], dtype: str) -> Self:
        """With each band scaled by its mean and deviation over these windows, where it has data."""
        moments = []
        for picture, windows in samples:
            read, rows = picture.open(), self._indices(picture)
            for window in windows:
                values = _known(read(window), picture.header, rows)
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


def _in_another_unit(values: np.ndarray, mean: float, deviation: float) -> bool:
    if not len(values):
        return False
    usual = np.median(values)
    high = abs(usual) > _MOST_RATIO * np.hypot(mean, deviation)
    low = max(_MOST_RATIO * abs(values).max(), deviation) < abs(mean)
    return bool(high or low or abs(usual - mean) > _MOST_DEVIATIONS * deviation)


def _kind(dtype: str) -> tuple[bool, bool]:
    """Bytes, deeper whole numbers and floats seldom share a range of values."""
    return dtype == "uint8", np.dtype(dtype).kind == "f"


def _known(raster: Raster, header: Header, rows: list[int]) -> np.ma.MaskedArray:
    """A row for each pixel, masked where there is no data."""
    pixels, missing = _chosen(raster, header, rows)
    mask = False if missing is None else missing
    return np.ma.array(pixels, np.float64, mask=mask).reshape(-1, len(rows))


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
            if (empty := _at_marks(pixels, marks)) is not None:
                masks.append(empty[..., None] & (origins == origin))
    if pixels.dtype.kind == "f" and not (finite := np.isfinite(pixels)).all():
        masks.append(~finite)
    if not masks:
        return pixels, None
    return pixels, np.logical_or.reduce([np.broadcast_to(mask, pixels.shape) for mask in masks])


def _at_marks(pixels: np.ndarray, marks: dict[Any, Any]) -> Bool[np.ndarray, "h w"] | None:
    """Where each of these bands is at its mark. Most windows have no such pixel, and end early."""
    empty = np.ones(pixels.shape[:2], bool)
    for band, mark in marks.items():
        # Against a float, NumPy would convert every whole number first.
        empty &= pixels[..., band] == (int(mark) if abs(mark) < 2**31 and mark % 1 == 0 else mark)
        if not empty.any():
            return None
    return empty
