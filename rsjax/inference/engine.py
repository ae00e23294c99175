"""Runs a stream of images of any size through one compiled shape, in batches."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from rsjax.config import DataConfig, SuppressConfig
from rsjax.data.intake import Opened, Pixels
from rsjax.data.views import View, tile_and_overlap, view_side, views
from rsjax.detectors.base import Detector, Variables
from rsjax.inference.detect import detect
from rsjax.inference.merge import merge_views
from rsjax.ops.boxes import area
from rsjax.progress import log
from rsjax.runtime.devices import make_mesh
from rsjax.structs import Caps, Detections, Found

MOST_DETECTIONS = 20_000
"""In one view, however often its caps are raised."""


class Result(NamedTuple):
    """One image's detections, whole and by view, all in the image's pixels."""

    found: Found
    views: list[View]
    by_view: list[Found]
    cut: float
    """No box that a cap removed scores more than this."""


class _Job(NamedTuple):
    view: View
    canvas: Pixels
    corner: np.ndarray
    """Where the view starts on the canvas, as (x, y, x, y)."""
    zoom: float
    ends_image: bool


@dataclasses.dataclass(frozen=True)
class Engine:
    detector: Detector
    variables: Variables
    """Already on the devices."""
    data: DataConfig
    margin: int
    suppress: SuppressConfig
    caps: Caps
    dtype: str
    min_score: float
    raise_caps: bool
    """Whether to redo a view with larger caps when one cuts a box above `min_score`."""

    def run(self, images: Iterable[Opened]) -> Iterator[Result]:
        done: list[tuple[View, Found, float]] = []
        for job, detections in self._detections(job for x in images for job in self._jobs(x)):
            done.append((job.view, _in_image(detections, job), float(detections.cut)))
            if job.ends_image:
                windows, by_view, cuts = map(list, zip(*done, strict=True))
                overlap = tile_and_overlap(self.data, job.zoom)[1]
                found = merge_views(windows, by_view, overlap, self.suppress.threshold)
                yield Result(found, windows, by_view, max(cuts))
                done = []

    def _jobs(self, image: Opened) -> Iterator[_Job]:
        side = self.detector.legal_size(view_side(self.data) + 2 * self.margin)
        windows = views(image.size, self.data, image.zoom)
        for view in windows:
            cut = view.cut(image)
            height, width, bands = cut.shape
            left, top = side // 2 - width // 2, side // 2 - height // 2
            canvas = np.full((side, side, bands), self.detector.fill, cut.dtype)
            canvas[top : top + height, left : left + width] = cut
            corner = np.array([left, top] * 2, np.float32)
            yield _Job(view, canvas, corner, image.zoom, view is windows[-1])

    def _detections(self, jobs: Iterator[_Job]) -> Iterator[tuple[_Job, Detections]]:
        """The host prepares each batch while the device works on the one before."""
        devices = jax.local_device_count()
        size = devices * (1 if jax.default_backend() == "cpu" else 16)
        running: collections.deque[tuple[list[_Job], Detections]] = collections.deque()
        for batch in iter(lambda: list(itertools.islice(jobs, size)), []):
            alone = not running and len(batch) <= devices  # One image should not wait for 16.
            running.append((batch, self._launch(batch, devices if alone else size, self.caps)))
            if len(running) > 1:
                yield from self._collect(*running.popleft())
        if running:
            yield from self._collect(*running.popleft())

    def _launch(self, batch: list[_Job], size: int, caps: Caps) -> Detections:
        canvases = np.stack([batch[i % len(batch)].canvas for i in range(size)])
        return detect(
            self.variables,
            canvases,
            np.float32(self.min_score),
            detector=self.detector,
            config=self.suppress,
            caps=caps,
            dtype=self.dtype,
            mesh=make_mesh(),
        )

    def _collect(self, batch: list[_Job], pending: Detections) -> Iterator[tuple[_Job, Detections]]:
        arrived = jax.device_get(pending)
        for index, job in enumerate(batch):
            detections, caps = _row(arrived, index), self.caps
            while self.raise_caps and detections.cut > self.min_score:
                if 4 * caps.detections > MOST_DETECTIONS:
                    log.warning(
                        f"One view has too many boxes above the threshold, so some that score up "
                        f"to {detections.cut:.3f} are left out. Raise the threshold."
                    )
                    break
                caps = Caps(4 * caps.candidates, 4 * caps.detections)
                detections = _row(
                    jax.device_get(self._launch([job], jax.local_device_count(), caps)), 0
                )
            yield job, detections


def _row(detections: Detections, index: int) -> Detections:
    return jax.tree.map(functools.partial(np.take, indices=index, axis=0), detections)


def _in_image(detections: Detections, job: _Job) -> Found:
    limits = job.view.box
    boxes = job.view.to_image(np.asarray(detections.boxes) - job.corner)
    boxes = boxes.clip(limits[[0, 1, 0, 1]], limits[[2, 3, 2, 3]])
    found = Found(boxes, np.asarray(detections.scores), np.asarray(detections.labels))
    return found.select(np.asarray(detections.valid) & (area(boxes) > 0))
