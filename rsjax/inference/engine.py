"""Runs a stream of images of any size through one compiled shape, in batches."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from rsjax.config import EvalConfig, SuppressConfig
from rsjax.data.intake import Opened
from rsjax.data.views import View
from rsjax.detectors.base import Detector
from rsjax.errors import UserError
from rsjax.inference.detect import Program
from rsjax.inference.merge import merge_views
from rsjax.inference.poses import poses
from rsjax.inference.reading import Tile, batches, lay_out, read_tiles
from rsjax.inference.running import Inputs, Runner
from rsjax.inference.tiling import Tiling
from rsjax.ops.boxes import area, sides
from rsjax.progress import log
from rsjax.structs import Caps, Detections, Found
from rsjax.threads import in_threads

MOST_DETECTIONS = 20_000
"""In one view, however often its caps are raised."""
_ON_CPU, _ON_ACCELERATOR = (512**2, 16), (16 * 512**2, 64)  # The most pixels and tiles a device.
_NOTHING = Found(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int32))


class Result(NamedTuple):
    """One image's detections, whole and by view, all in the image's pixels."""

    found: Found
    views: list[View]
    by_view: list[Found]
    cut: float
    """No box that a cap removed scores more than this."""


class _Answer(NamedTuple):
    image: int
    view: View | UserError
    found: Found = _NOTHING
    cut: float = 0.0


@dataclasses.dataclass(frozen=True)
class Engine:
    detector: Detector
    runner: Runner
    tiling: Tiling
    eval: EvalConfig
    suppress: SuppressConfig
    caps: Caps
    dtype: str
    min_score: float
    strict: bool = False
    """Whether boxes that overlap by over `suppress.threshold` go, even after soft-NMS."""
    raise_caps: bool = False
    """Whether to redo a view with larger caps when one cuts a box above `min_score`."""
    skip_blank: bool = False
    """Whether a view that is all nodata is spared the network."""
    batch_on_cpu: bool = False
    """Faster for small views, but a score's last bits then depend on how many there are."""
    explain: bool = False
    """Whether to log how images are cut."""

    def run(self, images: Iterable[Opened]) -> Iterator[Result]:
        for outcome in self.attempt(images):
            if isinstance(outcome, UserError):
                raise outcome
            yield outcome

    def attempt(self, images: Iterable[Opened | UserError]) -> Iterator[Result | UserError]:
        """One outcome for each image. An error, given or met in reading, takes its place."""
        blank = self.detector.fill if self.skip_blank else None
        tiles = read_tiles(self._with_views(images), self.eval.scales, blank)
        for _, answers in itertools.groupby(self._answers(tiles), lambda answer: answer.image):
            yield self._result(answers)

    @property
    def program(self) -> Program:
        return Program(
            self.detector, self.suppress, self.caps, self.dtype, poses(self.eval), self.strict
        )

    @property
    def canvas_sides(self) -> list[int]:
        """One for each scale."""
        view_sides = (round(self.tiling.side * scale) for scale in self.eval.scales)
        return [self.detector.legal_size(side + 2 * self.eval.margin) for side in view_sides]

    @property
    def batch_size(self) -> int:
        """Tiles in one call, over all local devices."""
        on_cpu = jax.default_backend() == "cpu"
        if on_cpu and not self.batch_on_cpu:
            return jax.local_device_count()
        most_pixels, most_tiles = _ON_CPU if on_cpu else _ON_ACCELERATOR
        pixels = len(poses(self.eval)) * max(self.canvas_sides) ** 2
        return jax.local_device_count() * min(max(1, most_pixels // pixels), most_tiles)

    def stage(self, tiles: Sequence[Tile], size: int) -> Inputs:
        laid = [
            lay_out([tile.cuts[scale] for tile in tiles], size, side, self.detector.fill)
            for scale, side in enumerate(self.canvas_sides)
        ]
        canvases, places = zip(*laid, strict=True)
        return Inputs(canvases, np.stack(places, 1), np.float32(self.min_score))

    def _with_views(
        self, images: Iterable[Opened | UserError]
    ) -> Iterator[tuple[Opened | UserError, list[View]]]:
        said: set[str] = set()
        for image in images:
            if isinstance(image, UserError):
                yield image, []
                continue
            views = self.tiling.views(image)
            for topic, note in self.tiling.notes(image, views).items() if self.explain else ():
                if topic not in said:
                    said.add(topic)
                    (log.info if topic == "tiles" else log.warning)(note)
            yield image, views

    def _answers(self, tiles: Iterable[Tile]) -> Iterator[_Answer]:
        """A few batches run at once, so that no core or accelerator waits for another's turn."""
        devices, size = jax.local_device_count(), self.batch_size

        def answer(numbered: tuple[int, list[Tile]]) -> list[_Answer]:
            index, batch = numbered
            filled = [tile for tile in batch if tile.cuts]
            alone = index == 0 and len(filled) <= devices  # One image should not wait for 16.
            arrived = self._detect(filled, devices if alone else size)
            return [_Answer(t.image, t.view, *(next(arrived) if t.cuts else ())) for t in batch]

        answers = in_threads(answer, enumerate(batches(tiles, size)), most=4)
        return itertools.chain.from_iterable(answers)

    def _detect(self, tiles: list[Tile], size: int) -> Iterator[tuple[Found, float]]:
        inputs = self.stage(tiles, size)
        detections = jax.device_get(self.runner(self.program, inputs))
        views = [tile.view for tile in tiles if isinstance(tile.view, View)]
        arrived = _in_images(detections, inputs.places[:, 0], views)
        for tile, (found, cut) in zip(tiles, arrived, strict=True):
            capped = self.raise_caps and cut > self.min_score
            yield (capped and self._with_larger_caps(tile)) or (found, cut)

    def _with_larger_caps(self, tile: Tile) -> tuple[Found, float] | None:
        if 4 * self.caps.detections > MOST_DETECTIONS:
            log.warning(
                "One view has too many boxes above the threshold, so its weakest are left out. "
                "Raise the threshold."
            )
            return None
        larger = dataclasses.replace(self, caps=Caps(*(4 * cap for cap in self.caps)))
        return next(larger._detect([tile], jax.local_device_count()))

    def _result(self, answers: Iterable[_Answer]) -> Result | UserError:
        views, by_view, cut = [], [], 0.0
        for answer in answers:
            if isinstance(answer.view, UserError):
                return answer.view
            views.append(answer.view)
            by_view.append(answer.found)
            cut = max(cut, answer.cut)
        return Result(merge_views(views, by_view, self.suppress.threshold), views, by_view, cut)


def _in_images(
    detections: Detections, places: np.ndarray, views: Sequence[View]
) -> Iterator[tuple[Found, float]]:
    """A whole batch at once, since an accelerator leaves the host little time for each tile."""
    rows, slots = np.nonzero(np.asarray(detections.valid)[: len(views)])
    windows, places = np.array([view.window for view in views], np.float32)[rows], places[rows]
    boxes, scores, labels = (np.asarray(field)[rows, slots] for field in detections[:3])
    low, high = np.tile(windows[:, :2], 2), np.tile(windows[:, 2:], 2)
    stretch = np.tile(sides(places) / sides(windows), 2)
    boxes = ((boxes - np.tile(places[:, :2], 2)) / stretch + low).clip(low, high)
    inside = area(boxes) > 0
    found = Found(boxes, scores, labels).select(inside)
    ends = np.searchsorted(rows[inside], np.arange(len(views) + 1)).tolist()
    for (start, end), cut in zip(itertools.pairwise(ends), detections.cut.tolist(), strict=False):
        yield Found(*(field[start:end] for field in found)), cut
