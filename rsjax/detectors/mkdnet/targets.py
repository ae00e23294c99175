"""Training targets, drawn on the device from padded boxes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from rsjax.structs import Batch

_MIN_IOU = 0.3
_BUMPS_AT_ONCE = 32


class CornerTargets(NamedTuple):
    heat: Float[Array, "b h w classes"]
    cells: Int[Array, "b slots"]
    """y * w + x; 0 in unused slots, as are the offsets."""
    offsets: Float[Array, "b slots 2"]


class LevelTargets(NamedTuple):
    top_left: CornerTargets
    bottom_right: CornerTargets
    valid: Bool[Array, "b slots"]


def clip_boxes(batch: Batch) -> Batch:
    """Clips to the last pixel, so that every corner has a cell, and masks what has no area left."""
    _, height, width, _ = batch.images.shape
    boxes = batch.boxes.clip(0, jnp.array([width - 1, height - 1] * 2))
    valid = batch.valid & (boxes[..., 2:] > boxes[..., :2]).all(-1)
    return batch._replace(
        boxes=jnp.where(valid[..., None], boxes, 0),
        labels=jnp.where(valid, batch.labels, 0),
        valid=valid,
    )


def presence(batch: Batch, classes: int) -> Bool[Array, "b classes"]:
    return (batch.valid[..., None] & (batch.labels[..., None] == jnp.arange(classes))).any(1)


def radius_table(height: int, width: int) -> Float[np.ndarray, "height+1 width+1"]:
    """For each box size in cells, how far its corners may stray and keep an IoU of 0.3.

    A table, because float32 would put some sizes on the wrong side of a whole number.
    """
    rows, columns = np.ogrid[: height + 1, : width + 1]
    total, area, t = rows + columns, rows * columns, _MIN_IOU
    shifted = (total - np.sqrt(total**2 - 4 * area * (1 - t) / (1 + t))) / 2
    shrunk = (total - np.sqrt(total**2 - 4 * area * (1 - t))) / 4
    grown = (np.sqrt(total**2 + 4 * area * (1 - t) / t) - total) / 4
    return np.minimum.reduce([shifted, shrunk, grown])


def _profile(
    centres: Int[Array, " slots"], radii: Int[Array, " slots"], length: int
) -> Float[Array, "slots length"]:
    """Each bump along one axis. A bump is the outer product of its two profiles."""
    distance, radii = jnp.arange(length) - centres[:, None], radii[:, None]
    sigma = (2 * radii + 1) / 6
    return jnp.where(abs(distance) <= radii, jnp.exp(-jnp.square(distance / sigma) / 2), 0)


def _heatmap(
    cells: Int[Array, "slots 2"],
    radii: Int[Array, " slots"],
    labels: Int[Array, " slots"],
    valid: Bool[Array, " slots"],
    shape: tuple[int, ...],
) -> Float[Array, "h w classes"]:
    """The maximum of each class's bumps, drawn a few at a time so that memory stays flat."""
    height, width, classes = shape
    down = _profile(cells[:, 1], radii, height) * valid[:, None]
    across = _profile(cells[:, 0], radii, width)

    def in_chunks(rows: Array) -> Array:
        padding = [(0, -len(rows) % _BUMPS_AT_ONCE)] + [(0, 0)] * (rows.ndim - 1)
        return jnp.pad(rows, padding).reshape(-1, _BUMPS_AT_ONCE, *rows.shape[1:])

    def draw(heat: Array, chunk: tuple[Array, ...]) -> tuple[Array, None]:
        down, across, labels = chunk
        return heat.at[labels].max(down[:, :, None] * across[:, None, :]), None

    chunks = tuple(map(in_chunks, (down, across, labels)))
    heat, _ = lax.scan(draw, jnp.zeros((classes, height, width)), chunks)
    return jnp.moveaxis(heat, 0, -1)


def level_targets(batch: Batch, shape: tuple[int, ...]) -> LevelTargets:
    """Targets for heatmaps of `shape`, (h, w, classes), from a batch that has been clipped."""
    height, width, _ = shape
    _, input_height, input_width, _ = batch.images.shape
    cells_per_pixel = jnp.array([width / input_width, height / input_height])
    starts, ends = batch.boxes[..., :2], batch.boxes[..., 2:]
    sides = jnp.ceil((ends - starts) * cells_per_pixel).astype(jnp.int32)
    radii = jnp.asarray(radius_table(height, width).astype(np.int32))[sides[..., 1], sides[..., 0]]

    def corner(points: Float[Array, "b slots 2"]) -> CornerTargets:
        position = points * cells_per_pixel
        cells = jnp.floor(position).astype(jnp.int32)
        draw = jax.vmap(functools.partial(_heatmap, shape=shape))
        heat = draw(cells, radii, batch.labels, batch.valid)
        return CornerTargets(heat, cells[..., 1] * width + cells[..., 0], position - cells)

    return LevelTargets(corner(starts), corner(ends), batch.valid)
