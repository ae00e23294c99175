"""Colour augmentation of one image's RGB planes, in about [0, 1], from uniform draws."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

Rgb = Float[Array, "3 h w"]
Draws = Float[Array, " 9"]

_HSV_GAINS = np.array([0.015, 0.7, 0.4], np.float32)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# Principal components of ImageNet's colours, as columns, times their eigenvalues.
_LIGHTING = np.array(
    [
        (-0.56089297, 0.71832671, 0.41158938),
        (-0.5832747, 0.00994535, -0.81221408),
        (-0.58752847, -0.69563484, 0.41340352),
    ],
    np.float32,
) * np.array([0.2141788, 0.01817699, 0.00341571], np.float32)


def hsv(rgb: Rgb, draws: Draws, strength: float) -> Rgb:
    """SuperYOLO's: multiplies hue, saturation and value by random gains."""
    hue_gain, saturation_gain, value_gain = 1 + strength * (2 * draws[:3] - 1) * _HSV_GAINS
    beyond = rgb - rgb.clip(0, 1)  # Deep pixels pass the range of HSV, and keep that part.
    red, green, blue = rgb.clip(0, 1)
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = (value - jnp.minimum(jnp.minimum(red, green), blue)).clip(1e-12)
    from_red = green - blue + 6 * chroma * (green < blue)
    from_other = jnp.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = jnp.where(value == red, from_red, from_other) / chroma  # In sixths of a turn.
    saturation = (saturation_gain * chroma / value.clip(1e-12)).clip(max=1)
    turned = hue * hue_gain + np.array([5, 3, 1], np.float32)[:, None, None]
    sector = turned - 6 * jnp.floor(turned / 6)
    faded = jnp.minimum(sector, 4 - sector).clip(0, 1)
    return (value * value_gain).clip(max=1) * (1 - saturation * faded) + beyond


def jitter(rgb: Rgb, draws: Draws, strength: float) -> Rgb:
    """CornerNet's: brightness, contrast and saturation in a random order, then lighting."""
    gains, order = 1 + strength * 0.4 * (2 * draws[:3] - 1), draws[3:6]
    grey = sum(plane * share for plane, share in zip(rgb, _LUMA, strict=True))
    # Each blends towards black, the mean or grey, and those that follow it scale its share.
    shares = (1 - gains) * jnp.where(order > order[:, None], gains, 1).prod(-1)
    lighting = (_LIGHTING * strength * 0.1 * ndtri(draws[6:])).sum(-1)[:, None, None]
    return gains.prod() * rgb + shares[1] * jnp.mean(grey) + shares[2] * grey + lighting
