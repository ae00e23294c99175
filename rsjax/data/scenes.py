"""What every data set goes through after its reader: checks, clipping and decoding."""

import collections
import concurrent.futures
import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from rsjax.config import DataConfig
from rsjax.data.images import Pixels, image_size, read_image, require_same_size
from rsjax.data.records import Dataset, Generated, Record
from rsjax.errors import UserError
from rsjax.ops.boxes import area
from rsjax.progress import log, progress
from rsjax.structs import IR, RGB, Objects

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class Scene:
    """A record whose image is there, with its objects clipped to it."""

    record: Record
    bands: tuple[str, ...]
    size: tuple[int, int]
    objects: Objects
    digest: str
    """Of the first file's content, so that a renamed copy is still recognised."""
    full_digest: bytes
    """Of all its files and its objects."""

    def read(self, bands: Sequence[str]) -> Pixels:
        source = self.record.pixels
        if isinstance(source, Generated):
            pixels = source.draw()
        else:
            files = zip(source, (RGB, IR), strict=False)
            pixels = np.dstack([read_image(path, len(roles)) for path, roles in files])
        if tuple(bands) == self.bands:
            return pixels
        return pixels[..., [self.bands.index(band) for band in bands]]


@dataclasses.dataclass(frozen=True)
class Split:
    name: str
    scenes: tuple[Scene, ...]
    missing: int = 0
    """Listed images that are not there."""
    excluded: int = 0

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(s.full_digest for s in self.scenes)).hexdigest()[:16]


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, a few items ahead. Decoders release the interpreter; memory stays bounded."""
    workers = min(os.cpu_count() or 1, 16)
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        pending: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def load_split(dataset: Dataset, name: str, config: DataConfig) -> Split:
    """Checks a split's files, short of decoding them. A split that the set lacks is empty."""
    records = dataset.splits.get(name, ())
    absent = [_absent_file(record) for record in records]
    missing = [path for path in absent if path]
    if missing:
        count = f"{len(missing)} of the {len(records)} images of the {name} split are missing"
        if not config.allow_missing:
            raise UserError(
                f"{count}, such as {missing[0]}. Restore them, or go on without them with "
                "--config.data.allow_missing=True."
            )
        log.warning(f"{count}: the result is partial.")
    present = [record for record, path in zip(records, absent, strict=True) if not path]
    scenes = in_threads(lambda record: _scene(record, dataset.bands), present)
    label = f"Checking {name} images"
    return Split(name, tuple(progress(label, scenes, total=len(present))), len(missing))


def require_decodable(split: Split) -> None:
    """Finds a damaged image now, and not when it is scored after hours of training."""
    stored = [scene for scene in split.scenes if not isinstance(scene.record.pixels, Generated)]
    decoded = in_threads(lambda scene: scene.read(scene.bands).shape, stored)
    collections.deque(progress(f"Decoding {split.name} images", decoded, total=len(stored)), 0)


def _absent_file(record: Record) -> str | None:
    if isinstance(record.pixels, Generated):
        return None
    return next((str(path) for path in record.pixels if not path.is_file()), None)


def _scene(record: Record, bands: tuple[str, ...]) -> Scene:
    if isinstance(record.pixels, Generated):
        size, digests = record.pixels.size, [hashlib.sha256(record.pixels.key.encode()).digest()]
    else:
        size = image_size(record.pixels[0])
        for path in record.pixels[1:]:
            require_same_size(record.pixels[0], size, path, image_size(path))
        digests = [hashlib.sha256(path.read_bytes()).digest() for path in record.pixels]
    objects = _clipped(record, size)
    labels = [objects.boxes, objects.labels.astype(np.int32), objects.difficult]
    full = hashlib.sha256(b"".join([*digests, *(array.tobytes() for array in labels)]))
    return Scene(record, bands, size, objects, digests[0].hex()[:16], full.digest())


def _clipped(record: Record, size: tuple[int, int]) -> Objects:
    boxes = record.objects.boxes.clip(0, size * 2).astype(np.float32)
    visible = area(boxes) > 0
    for box in record.objects.boxes[~visible]:
        log.warning(
            f"{record.label_file or record.name}: left out the box {box.round(1).tolist()}, "
            f"which has no area inside the {size[0]}×{size[1]} image."
        )
    return record.objects._replace(boxes=boxes).select(visible)
