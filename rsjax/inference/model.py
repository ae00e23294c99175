"""A trained detector, ready to predict."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rsjax.config import Config
from rsjax.data.intake import Intake
from rsjax.detectors.base import Detector, Variables
from rsjax.errors import UserError
from rsjax.inference.engine import Engine
from rsjax.inference.inputs import ImageLike, open_input
from rsjax.inference.running import Runner
from rsjax.inference.tiling import Tiling, TrainingSizes
from rsjax.runtime.devices import compute_dtype
from rsjax.structs import Caps, Found
from rsjax.threads import in_threads

DEFAULT_THRESHOLD = 0.25


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    config: Config
    detector: Detector
    intake: Intake
    variables: Variables = dataclasses.field(repr=False)
    step: int
    max_detections: int
    """In one view; sized from the training data."""
    training_images: Mapping[str, Sequence[str]] = dataclasses.field(repr=False)
    """So that a score on one of them can say so; see `Scene.is_in`."""
    sizes: TrainingSizes | None = None
    best_threshold: float | None = None
    """The one with the best F1 on the validation split, if there was one."""
    keep_resize: bool = False
    """Whether `data.resize=fit` holds for an image of any size."""

    @property
    def threshold(self) -> float:
        """The lowest score that `predict` keeps, unless it is given another."""
        return DEFAULT_THRESHOLD if self.best_threshold is None else self.best_threshold

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.detector.task.class_names

    @property
    def bands(self) -> tuple[str, ...]:
        return self.detector.bands

    def predict(
        self, image: ImageLike, ir: ImageLike | None = None, *, threshold: float | None = None
    ) -> Found:
        """Detections in a file, or an (H, W, bands) array in the order of `bands`."""
        return next(self.predicting(threshold).run([open_input(self.intake, image, ir)])).found

    def predict_many(
        self,
        images: Iterable[ImageLike | tuple[ImageLike, ImageLike | None]],
        *,
        threshold: float | None = None,
    ) -> Iterator[Found]:
        """`predict` for each image or pair in turn, read ahead and run in batches."""
        if isinstance(images, str | os.PathLike):
            raise UserError(
                "predict_many takes a list of images, such as sorted(folder.iterdir())."
            )
        engine = self.predicting(threshold)
        pairs = (item if isinstance(item, tuple) else (item, None) for item in images)
        results = engine.run(in_threads(lambda pair: open_input(self.intake, *pair), pairs))
        return (result.found for result in results)

    def scoring(self) -> Engine:
        """Runs at the config's settings, with fixed caps."""
        config, most = self.config, self.config.eval.max_detections or self.max_detections
        return Engine(
            self.detector,
            self._runner,
            Tiling(config.data),
            config.eval,
            config.suppress,
            Caps(self.detector.candidates_for(most), most),
            compute_dtype("float32" if config.train.precision == "float32" else "auto"),
            config.suppress.min_score,
        )

    def predicting(self, threshold: float | None = None) -> Engine:
        """Gives one box for each object, and all that score above the threshold."""
        threshold = self.threshold if threshold is None else threshold
        if not isinstance(threshold, numbers.Real) or not 0 <= threshold <= 1:
            raise UserError(f"The threshold is a score from 0 to 1, not {threshold!r}.")
        suppress, resolution = self.config.suppress, self.intake.ground_resolution
        tiling = Tiling.for_prediction(
            self.config.data, self.sizes, resolution, keep_resize=self.keep_resize
        )
        return dataclasses.replace(
            self.scoring(),
            detector=self.detector.for_prediction(),
            suppress=suppress.model_copy(update={"threshold": suppress.predict_threshold}),
            tiling=tiling,
            min_score=threshold,
            strict=True,
            raise_caps=True,
            skip_blank=True,
            batch_on_cpu=True,
            explain=True,
        )

    @functools.cached_property
    def _runner(self) -> Runner:
        return Runner(self.variables)
