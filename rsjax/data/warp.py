"""Mosaic, zoom, shift, flips and turns as one bilinear resampling, and the same for boxes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from rsjax.config import AugmentConfig
from rsjax.data.draws import Draw
from rsjax.data.pool import Pool
from rsjax.ops.boxes import area, sides


class Taps(NamedTuple):
    """Along one axis, the two canvas pixels that each output pixel blends."""

    at: Int[Array, "2 side"]
    weights: Float[Array, "2 side"]
    """Zero beyond the canvas."""


def warp_pixels(
    sources: Pool, draw: Draw, side: int, fill: int, *, by_products: bool
) -> Float[Array, "bands side side"]:
    """Values in [0, 255], `fill` where there is no source. Both forms give the same image."""
    resample = _multiply if by_products else _gather
    return fill + resample(sources, draw, _taps(draw, 0, side), _taps(draw, 1, side), fill)


def warp_boxes(
    sources: Pool, draw: Draw, side: int, config: AugmentConfig
) -> tuple[Float[Array, "slots 4"], Bool[Array, " slots"]]:
    """The boxes of all sources, clipped, and which of them are still worth learning."""
    corners = sources.boxes.reshape(*sources.valid.shape, 2, 2) + draw.origins[:, None, None]
    corners = corners.reshape(-1, 2, 2).clip(draw.extent[:2], draw.extent[2:]) - draw.centre
    corners = corners * jnp.where(draw.flips, -draw.zoom, draw.zoom) + side / 2
    corners = jnp.where(draw.transposed, corners[..., ::-1], corners)
    whole = jnp.concatenate([corners.min(1), corners.max(1)], -1)
    boxes = whole.clip(0, side)
    short, long = sides(boxes).min(-1), sides(boxes).max(-1)
    kept = (short > config.min_side) & (area(boxes) > config.min_visible * area(whole))
    if config.max_aspect is not None:
        kept &= long < config.max_aspect * short
    return boxes, kept & sources.valid.ravel()


def _taps(draw: Draw, axis: int, side: int) -> Taps:
    step = jnp.where(draw.flips[axis], -1, 1) / draw.zoom
    position = draw.centre[axis] + (jnp.arange(side) + 0.5 - side / 2) * step - 0.5
    at = jnp.floor(position).astype(jnp.int32) + np.array([[0], [1]])
    on_canvas = (at >= draw.extent[axis]) & (at < draw.extent[axis + 2])
    return Taps(at, (1 - jnp.abs(position - at)) * on_canvas)


def _gather(sources: Pool, draw: Draw, columns: Taps, rows: Taps, fill: int) -> Array:
    """Looks up each pixel's four neighbours, reading four bands as one word."""
    count, stored, _, bands = sources.pixels.shape
    padded = jnp.pad(sources.pixels, ((0, 0), (0, 0), (0, 0), (0, -bands % 4)))
    words = lax.bitcast_convert_type(padded.reshape(count * stored**2, -1, 4), jnp.uint32).T

    def on_grid(of_x: Array, of_y: Array) -> tuple[Array, Array]:
        swap = draw.transposed
        return jnp.where(swap, of_x[:, None], of_x), jnp.where(swap, of_y, of_y[:, None])

    def neighbour(i: int, j: int) -> Array:
        x, y = on_grid(columns.at[i], rows.at[j])

        def of_source(values: Array) -> Array:
            a, b, c, d = (values[quadrant % count] for quadrant in range(4))
            return jnp.where(y < 0, jnp.where(x < 0, a, b), jnp.where(x < 0, c, d))

        column, row = x - of_source(draw.origins[:, 0]), y - of_source(draw.origins[:, 1])
        inside = (column >= 0) & (column < of_source(sources.sizes[:, 0]))
        inside &= (row >= 0) & (row < of_source(sources.sizes[:, 1]))
        at = jnp.where(inside, (of_source(jnp.arange(count)) * stored + row) * stored + column, 0)
        read = words.at[:, at].get(mode="promise_in_bounds", wrap_negative_indices=False)
        planes = (read[:, None] >> np.uint32([0, 8, 16, 24])[:, None, None]) & 255
        values = planes.reshape(-1, *at.shape)[:bands].astype(jnp.int32) - fill
        return jnp.multiply(*on_grid(columns.weights[i], rows.weights[j])) * inside * values

    return neighbour(0, 0) + neighbour(0, 1) + neighbour(1, 0) + neighbour(1, 1)


def _multiply(sources: Pool, draw: Draw, columns: Taps, rows: Taps, fill: int) -> Array:
    """The warp is separable: two matrix products for each source, and no gather."""

    def matrices(taps: Taps, axis: int) -> Float[Array, "sources side stored"]:
        local = taps.at - draw.origins[:, axis, None, None]
        weights = taps.weights * (local < sources.sizes[:, axis, None, None])
        return (jax.nn.one_hot(local, sources.pixels.shape[1]) * weights[..., None]).sum(1)

    pixels = sources.pixels.astype(jnp.float32) - fill
    image = jnp.einsum("sijc,syi,sxj->cyx", pixels, matrices(rows, 1), matrices(columns, 0))
    return jnp.where(draw.transposed, image.swapaxes(1, 2), image)
