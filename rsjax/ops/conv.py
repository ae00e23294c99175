"""Convolution, padded as PyTorch pads."""

from jax import lax
from jaxtyping import Array, Float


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
    if size == 1 and padding == 0:
        return x[:, ::stride, ::stride] @ kernel[0, 0]
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )  # fmt: skip
