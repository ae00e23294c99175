"""Which anchors of which cells answer for each object."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rsjax.ops.boxes import sides

_MOST_MISFIT = 4
_SHIFTS = np.array([(0, 0), (-0.5, 0), (0, -0.5), (0.5, 0), (0, 0.5)], np.float32)


class Entries(NamedTuple):
    """Each object tries its own cell and four neighbours, with each anchor. Units are cells."""

    cells: Int[Array, "5 1 slots 2"]
    """Column and row."""
    centres: Float[Array, "5 1 slots 2"]
    """From the corner of that cell."""
    sizes: Float[Array, "slots 2"]
    valid: Bool[Array, "5 3 slots"]


def assign(
    boxes: Float[Array, "slots 4"],
    valid: Bool[Array, " slots"],
    anchors: Float[np.ndarray, "3 2"],
    grid: tuple[int, int],
) -> Entries:
    """One image's entries on a grid of this width and height. Boxes and anchors are in cells."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    sizes = jnp.where(valid[:, None], sides(boxes), 1)  # Padding must not divide by zero.
    ratios = sizes / anchors[:, None]
    fits = valid & (jnp.maximum(ratios, 1 / ratios).max(-1) < _MOST_MISFIT)

    def in_first_half(distance: Array) -> Array:
        return ((distance % 1 < 0.5) & (distance > 1)).T

    extent = np.array(grid)
    near = jnp.concatenate([valid[None], in_first_half(centres), in_first_half(extent - centres)])
    cells = jnp.floor(centres + _SHIFTS[:, None, None]).astype(jnp.int32).clip(0, extent - 1)
    return Entries(cells, centres - cells, sizes, near[:, None] & fits)
