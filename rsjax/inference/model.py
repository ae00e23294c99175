"""A trained detector, ready to predict."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from rsjax.config import Config
from rsjax.data.images import Pixels, read_image, require_same_size
from rsjax.data.scenes import in_threads
from rsjax.detectors.base import Detector, Variables
from rsjax.errors import UserError
from rsjax.inference.engine import Engine
from rsjax.runtime.devices import compute_dtype, make_mesh
from rsjax.structs import IR, RGB, Caps, Found

DEFAULT_THRESHOLD = 0.25

ImageLike = np.ndarray | str | os.PathLike[str]


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    config: Config
    detector: Detector
    variables: Variables = dataclasses.field(repr=False)
    step: int
    max_detections: int
    """In one view; sized from the training data."""
    training_images: frozenset[str] = dataclasses.field(repr=False)
    """Digests, so that a score on one of them can say so."""

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.detector.task.class_names

    @property
    def bands(self) -> tuple[str, ...]:
        return self.detector.bands

    def predict(
        self, image: ImageLike, ir: ImageLike | None = None, *, threshold: float = DEFAULT_THRESHOLD
    ) -> Found:
        """Detections in an 8-bit (H, W, bands) array or file, RGB then IR, or in an RGB and IR pair."""
        return next(self.engine(threshold).run([self.pixels(image, ir)])).found

    def predict_many(
        self,
        images: Iterable[ImageLike | tuple[ImageLike, ImageLike | None]],
        *,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> Iterator[Found]:
        """`predict` for each image or pair in turn, read ahead and run in batches."""
        engine = self.engine(threshold)
        pairs = (item if isinstance(item, tuple) else (item, None) for item in images)
        results = engine.run(in_threads(lambda pair: self.pixels(*pair), pairs))
        return (result.found for result in results)

    def engine(self, threshold: float | None = None) -> Engine:
        """For prediction above a threshold or, with none, for scoring."""
        config, detector, suppress = self.config, self.detector, self.config.suppress
        if threshold is not None:
            if not 0 <= threshold <= 1:
                raise UserError(f"The threshold is a score from 0 to 1, not {threshold}.")
            detector = detector.for_prediction()
            suppress = suppress.model_copy(update={"threshold": suppress.predict_threshold})
        most = config.eval.max_detections or self.max_detections
        return Engine(
            detector,
            self._on_devices,
            config.data,
            config.eval.margin,
            suppress,
            Caps(detector.candidates_for(most), most),
            compute_dtype("float32" if config.train.precision == "float32" else "auto"),
            min_score=suppress.min_score if threshold is None else threshold,
            raise_caps=threshold is not None,
        )

    def pixels(self, image: ImageLike, ir: ImageLike | None = None) -> Pixels:
        """The bands that the network reads, from what a user passes."""
        main = _as_pixels(image)
        stored = main.shape[2]
        if ir is None and stored == len(self.bands):
            return main
        planes = dict(zip(RGB + IR, np.moveaxis(main, -1, 0), strict=False))
        if stored == 1:
            planes = dict.fromkeys(RGB, main[..., 0])
        if ir is not None:
            second = _as_pixels(ir)
            names = _name(image, "the image"), _name(ir, "the IR image")
            require_same_size(names[0], main.shape[1::-1], names[1], second.shape[1::-1])
            if IR[0] not in self.bands:
                raise UserError("This model was trained without IR. Leave the IR image out.")
            if not _is_grey(second):
                raise UserError(
                    f"{names[1]} is in colour, but IR is one band. Are the two swapped?"
                )
            planes[IR[0]] = second[..., 0]
        elif self.bands == IR and _is_grey(main):
            return main[..., :1]
        if stored not in (1, 3, 4) or any(band not in planes for band in self.bands):
            hint = " Pass the IR image too (--ir)." if stored == 3 else ""
            raise UserError(
                f"The model reads the bands {', '.join(self.bands)}, but "
                f"{_name(image, f'the array of shape {main.shape}')} has {stored}.{hint}"
            )
        return np.dstack([planes[band] for band in self.bands])

    @functools.cached_property
    def _on_devices(self) -> Variables:
        return jax.device_put(self.variables, NamedSharding(make_mesh(), PartitionSpec()))


def _name(image: ImageLike, otherwise: str) -> str:
    return str(image) if isinstance(image, str | os.PathLike) else otherwise


def _is_grey(pixels: Pixels) -> bool:
    return bool((pixels == pixels[..., :1]).all())


def _as_pixels(image: ImageLike) -> Pixels:
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image))
    array = np.asarray(image)
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or array.size == 0:
        raise UserError(
            f"An image is a uint8 array of shape (height, width, bands), not {array.dtype} of "
            f"shape {array.shape}."
        )
    return np.atleast_3d(array)
