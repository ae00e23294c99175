"""The decoded training images, in arrays of one shape."""

import math
import shutil
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int, UInt8

from rsjax.config import DataConfig
from rsjax.data.scenes import Scene, in_threads
from rsjax.data.views import objects_by_view, view_side, views
from rsjax.errors import UserError
from rsjax.files import cache_dir
from rsjax.progress import progress


class Pool(NamedTuple):
    """Views of the training images, each in the top-left corner of its square."""

    pixels: UInt8[ArrayLike, "*n side side bands"]
    sizes: Int[ArrayLike, "*n 2"]
    boxes: Float[ArrayLike, "*n slots 4"]
    labels: Int[ArrayLike, "*n slots"]
    valid: Bool[ArrayLike, "*n slots"]


def build_pool(
    scenes: Sequence[Scene], config: DataConfig, bands: Sequence[str], memory: int
) -> Pool:
    """Pixels of more than `memory` bytes go to a temporary file, to be streamed from there."""
    windows, contents, rows = [], [], []
    for scene in scenes:
        start = len(windows)
        tiles = views(scene.size, config)
        for view, objects in zip(tiles, objects_by_view(scene.objects, tiles), strict=True):
            if config.keep_empty or len(objects.boxes):
                windows.append(view)
                contents.append(objects)
        rows.append(range(start, len(windows)))
    most = max((len(objects.boxes) for objects in contents), default=0)
    if most == 0:
        raise UserError("The train split has no labelled object. Check data.root and its labels.")

    count, slots, side = len(windows), most + -most % 8, view_side(config, config.oversample)
    pixels = _allocate((count, side, side, len(bands)), memory)
    boxes, labels = np.zeros((count, slots, 4), np.float32), np.zeros((count, slots), np.int32)
    for row, (view, objects) in enumerate(zip(windows, contents, strict=True)):
        boxes[row, : len(objects.boxes)] = view.from_image(objects.boxes, config.oversample)
        labels[row, : len(objects.boxes)] = objects.labels

    def decode(index: int) -> None:
        image = scenes[index].read(bands)
        for row in rows[index]:
            cut = windows[row].cut(image, config.oversample)
            pixels[row, : cut.shape[0], : cut.shape[1]] = cut

    decoded = in_threads(decode, range(len(scenes)))
    list(progress("Decoding train images", decoded, total=len(scenes)))
    sizes = np.array([view.size(config.oversample) for view in windows], np.int32)
    valid = np.arange(slots) < np.array([len(objects.boxes) for objects in contents])[:, None]
    return Pool(pixels, sizes, boxes, labels, valid)


def is_streamed(pool: Pool) -> bool:
    return isinstance(pool.pixels, np.memmap)


def _allocate(shape: tuple[int, ...], memory: int) -> np.ndarray:
    size = math.prod(shape)
    if size <= memory:
        # On a CPU, JAX shares a buffer that starts on a 64-byte boundary, and copies any other.
        spare = np.zeros(size + 64, np.uint8)
        return spare[-spare.ctypes.data % 64 :][:size].reshape(shape)
    folder = cache_dir()
    folder.mkdir(parents=True, exist_ok=True)
    if (free := shutil.disk_usage(folder).free) < size:
        raise UserError(
            f"The decoded training images need {size / 2**30:.1f} GiB in {folder}, which has "
            f"{free / 2**30:.1f} GiB free. Set RSJAX_CACHE to a folder on a larger disk."
        )
    with tempfile.TemporaryFile(dir=folder) as file:  # The mapping outlives the handle.
        return np.memmap(file, np.uint8, "w+", shape=shape)
