"""Changes of resolution, and moves between pixels and channels."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def upsample2x(x: Float[Array, "b h w c"]) -> Float[Array, "b 2*h 2*w c"]:
    """Nearest neighbour."""
    b, h, w, c = x.shape
    return jnp.broadcast_to(x[:, :, None, :, None], (b, h, 2, w, 2, c)).reshape(b, 2 * h, 2 * w, c)


def aligned_matrix(outputs: int, inputs: int) -> Float[np.ndarray, "outputs inputs"]:
    """Linear interpolation with aligned corners, which `jax.image.resize` does not offer."""
    at = np.linspace(0, inputs - 1, outputs)
    return np.maximum(0, 1 - np.abs(at[:, None] - np.arange(inputs))).astype(np.float32)


def resize_aligned(x: Float[Array, "b h w c"], size: tuple[int, ...]) -> Float[Array, "b y x c"]:
    rows, columns = (jnp.asarray(aligned_matrix(size[i], x.shape[i + 1]), x.dtype) for i in (0, 1))
    return jnp.einsum("bhwc,yh,xw->byxc", x, rows, columns)


def halve(x: Float[Array, "b 2*h 2*w c"], *, aligned: bool) -> Float[Array, "b h w c"]:
    """A 2×2 mean, or bilinear with aligned corners.

    Aligned output i of n samples 2i + i / (n - 1), so both blend pixels 2i and 2i + 1.
    """

    def shares(n: int) -> np.ndarray:
        second = np.linspace(0, 1, n) if aligned else np.full(n, 0.5)
        return np.stack([1 - second, second], -1).astype(x.dtype)

    # As a reduction: given four slices to add, XLA recomputes their producer for each.
    b, h, w, c = x.shape
    blocks = x.reshape(b, h // 2, 2, w // 2, 2, c)
    return (blocks * shares(h // 2)[..., None, None, None] * shares(w // 2)[..., None]).sum((2, 4))


def pixel_shuffle(x: Float[Array, "b h w 4*c"]) -> Float[Array, "b 2*h 2*w c"]:
    """PyTorch's order: channel 4c + 2i + j goes to row i and column j of channel c."""
    b, h, w, _ = x.shape
    return x.reshape(b, h, w, -1, 2, 2).transpose(0, 1, 4, 2, 5, 3).reshape(b, 2 * h, 2 * w, -1)


def to_cells(x: Float[Array, "b hh ww c"], side: int) -> Float[Array, "b h w cell"]:
    """Moves each square of pixels into the channels, ordered by row, column and channel."""
    b, h, w, c = x.shape
    x = x.reshape(b, h // side, side, w // side, side * c).transpose(0, 1, 3, 2, 4)
    return x.reshape(b, h // side, w // side, -1)


def from_cells(x: Float[Array, "b h w cell"], side: int) -> Float[Array, "b hh ww c"]:
    """The inverse of `to_cells`."""
    b, h, w, _ = x.shape
    return x.reshape(b, h, w, side, -1).transpose(0, 1, 3, 2, 4).reshape(b, h * side, w * side, -1)
