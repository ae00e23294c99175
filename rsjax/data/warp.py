"""Mosaic, zoom, shift, flips and rotation as one bilinear resampling, and the same for boxes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from rsjax.config import AugmentConfig
from rsjax.data.draws import Draw
from rsjax.data.pool import Pool
from rsjax.ops.backend import backend
from rsjax.ops.boxes import area, sides
from rsjax.ops.polygons import bounds_within


class Taps(NamedTuple):
    """Along one axis of the canvas, the two pixels that each output pixel blends."""

    at: Int[Array, "2 ..."]
    weights: Float[Array, "2 ..."]
    on_canvas: Bool[Array, "2 ..."]


def warp_pixels(
    sources: Pool, draw: Draw, side: int, fill: int, *, by_products: bool
) -> Float[Array, "bands side side"]:
    """In 8-bit levels, and `fill` where there is no source.

    Both forms give the same image, but products cannot rotate by anything but quarter turns.
    """
    offsets = (jnp.arange(side) + 0.5 - side / 2) / draw.zoom
    return fill + (_multiply if by_products else _gather)(sources, draw, offsets, fill)


def warp_boxes(
    sources: Pool, draw: Draw, side: int, config: AugmentConfig
) -> tuple[Float[Array, "slots 4"], Bool[Array, " slots"]]:
    """The boxes of all sources, clipped, and which of them are still worth learning."""

    def in_view(points: Float[Array, "sources slots points 2"]) -> Array:
        points = (points + draw.origins[:, None, None]).reshape(-1, *points.shape[2:])
        points = points.clip(draw.extent[:2], draw.extent[2:]) - draw.centre
        return (points[..., None, :] * draw.orientation).sum(-1) * draw.zoom + side / 2

    def around(points: Array) -> Array:
        return jnp.concatenate([points.min(1), points.max(1)], -1)

    whole = around(in_view(sources.boxes.reshape(*sources.valid.shape, 2, 2)))
    boxes = whole.clip(0, side)
    if sources.outlines is not None:
        outlines, slanted = in_view(sources.outlines), jnp.all(draw.orientation != 0)
        whole = jnp.where(slanted, around(outlines), whole)
        boxes = jnp.where(slanted, bounds_within(outlines, jnp.array([0.0, 0, side, side])), boxes)
    short, long = sides(boxes).min(-1), sides(boxes).max(-1)
    kept = (short > config.min_side) & (area(boxes) > config.min_visible * area(whole))
    if config.max_aspect is not None:
        kept &= long < config.max_aspect * short
    return boxes, kept & sources.valid.ravel()


def _taps(draw: Draw, axis: int, from_centre: Array) -> Taps:
    position = draw.centre[axis] + from_centre - 0.5
    before = jnp.floor(position).astype(jnp.int32)
    at = jnp.stack([before, before + 1])
    on_canvas = (at >= draw.extent[axis]) & (at < draw.extent[axis + 2])
    return Taps(at, 1 - jnp.abs(position - at), on_canvas)


def _gather(sources: Pool, draw: Draw, offsets: Array, fill: int) -> Array:
    """Looks up each pixel's four neighbours, each in the source of its quadrant."""
    count, stored = sources.pixels.shape[:2]
    columns, rows = (
        _taps(draw, axis, along_x * offsets + along_y * offsets[:, None])
        for axis, (along_x, along_y) in enumerate(draw.orientation.T)
    )

    def number(i: int, j: int) -> Array:
        x, y = columns.at[i], rows.at[j]

        def of_source(values: Array) -> Array:
            a, b, c, d = (values[quadrant % count] for quadrant in range(4))
            return jnp.where(y < 0, jnp.where(x < 0, a, b), jnp.where(x < 0, c, d))

        column, row = x - of_source(draw.origins[:, 0]), y - of_source(draw.origins[:, 1])
        inside = (column >= 0) & (column < of_source(sources.sizes[:, 0]))
        inside &= (row >= 0) & (row < of_source(sources.sizes[:, 1]))
        inside &= columns.on_canvas[i] & rows.on_canvas[j]
        # A mask on the weights would be worked out again for every band.
        return jnp.where(
            inside, (of_source(jnp.arange(count)) * stored + row) * stored + column + 1, 0
        )

    neighbours = [(0, 0), (0, 1), (1, 0), (1, 1)]
    pixels = _look_up(sources.pixels, fill, [number(i, j) for i, j in neighbours])
    shares = (columns.weights[i] * rows.weights[j] for i, j in neighbours)
    return functools.reduce(jnp.add, (s * (p - fill) for s, p in zip(shares, pixels, strict=True)))


def _look_up(pixels: Array, fill: int, numbers: list[Array]) -> list[Array]:
    """From maps of pixels' numbers to planes; they count from 1, and 0 is `fill`.

    Four 8-bit bands are read as one word, which is faster.
    """
    bands, as_words = pixels.shape[-1], pixels.dtype == jnp.uint8

    def packed(rows: Array) -> Array:
        shifted = [rows[:, i].astype(jnp.uint32) << 8 * (i % 4) for i in range(bands)]
        return jnp.stack([sum(shifted[i : i + 4]) for i in range(0, bands, 4)], -1)

    def unpacked(words: Array) -> Array:
        planes = (words[:, None] >> np.array([0, 8, 16, 24], np.uint32)[:, None, None]) & 255
        return planes.reshape(-1, *words.shape[1:])[:bands].astype(jnp.int32)

    def read(at: Array) -> Array:
        return table.T.at[:, at].get(mode="promise_in_bounds", wrap_negative_indices=False)

    parts = [jnp.full((1, bands), fill, pixels.dtype), pixels.reshape(-1, bands)]
    table = jnp.concatenate([*map(packed, parts)] if as_words else parts)
    # Outside a loop, XLA on a CPU works the numbers out inside the gather, one by one.
    found = lax.map(read, jnp.stack(numbers)) if backend() == "cpu" else map(read, numbers)
    return [unpacked(x) if as_words else x for x in found]


def _multiply(sources: Pool, draw: Draw, offsets: Array, fill: int) -> Array:
    """The warp is separable: two matrix products for each source, and no gather."""

    def matrices(axis: int) -> Float[Array, "sources side stored"]:
        taps = _taps(draw, axis, draw.orientation[:, axis].sum() * offsets)
        local = taps.at - draw.origins[:, axis, None, None]
        weights = taps.weights * taps.on_canvas * (local < sources.sizes[:, axis, None, None])
        return (jax.nn.one_hot(local, sources.pixels.shape[1]) * weights[..., None]).sum(1)

    pixels = sources.pixels.astype(jnp.float32) - fill
    image = jnp.einsum("sijc,syi,sxj->cyx", pixels, matrices(1), matrices(0))
    return jnp.where(draw.orientation[0, 0] == 0, image.swapaxes(1, 2), image)
