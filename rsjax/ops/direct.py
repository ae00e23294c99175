"""XLA's own convolution, in this package's layout."""

from jax import lax
from jaxtyping import Array, Float


def direct(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c out"], stride: int, padding: int
) -> Float[Array, "b hh ww out"]:
    """A kernel with fewer inputs than the map has channels is applied to each group of them."""
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )
