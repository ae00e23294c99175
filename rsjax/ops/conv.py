"""Convolution, padded as PyTorch pads."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rsjax.ops.backend import backend
from rsjax.ops.direct import direct
from rsjax.ops.halving import halving
from rsjax.ops.winograd import POINTS, winograd

# Below these, rearranging the data for a CPU's own forms costs about as much as it saves.
_LEAST_CHANNELS = 32
_LEAST_CELLS = 512


def conv2d(
    x: Float[Array, "b h w c"],
    kernel: Float[Array, "k k c out"],
    stride: int = 1,
    padding: int | None = None,
) -> Float[Array, "b hh ww out"]:
    """Pads by k // 2 on all four sides by default; XLA's `SAME` does not at stride 2."""
    kernel = kernel.astype(x.dtype)
    size = kernel.shape[0]
    padding = size // 2 if padding is None else padding
    # With a strided slice before a product, XLA's GPU compiler aborts (jax 0.11.2).
    if size == 1 and padding == 0 and (stride == 1 or backend() == "cpu"):
        x = x[:, ::stride, ::stride]
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:-1], -1)
    large = x.size // x.shape[-1] >= _LEAST_CELLS
    if backend() == "cpu" and x.dtype == jnp.float32 and padding == size // 2 and large:
        if stride == 1 and size in POINTS and min(kernel.shape[2:]) >= _LEAST_CHANNELS:
            return winograd(x, kernel)
        if stride == 2 and size % 2:
            return halving(x, kernel)
    return direct(x, kernel, stride, padding)


def sums_to(first: int, second: int) -> Float[np.ndarray, "first second both"]:
    """One-hot: the tap, of two chained convolutions seen as one, that each pair of taps makes."""
    i, j, tap = np.ogrid[:first, :second, : first + second - 1]
    return (i + j == tap).astype(np.float32)
