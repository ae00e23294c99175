"""Depthwise 3×3 convolution, padded by one cell on every side."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from rsjax.ops.backend import backend
from rsjax.ops.direct import direct

Map = Float[Array, "b h w c"]
Kernel = Float[Array, "3 3 1 c"]


def depthwise3x3(
    x: Map, kernel: Kernel, stride: int = 1, *, fused: bool = True
) -> Float[Array, "b hh ww c"]:
    """XLA's grouped convolution is slow on a CPU, so the fused form avoids it there only."""
    kernel = kernel.astype(x.dtype)
    if fused and backend() == "cpu":
        return _shifted(x, kernel, stride)
    return direct(x, kernel, stride, 1)


def _pad(x: Map) -> Float[Array, "b h+2 w+2 c"]:
    return jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))


@functools.partial(jax.jit, static_argnums=2)  # Traced once per shape, not once per layer.
def _nine_products(x: Map, kernel: Kernel, stride: int) -> Float[Array, "b hh ww c"]:
    batch, height, width, channels = x.shape
    padded, strides = _pad(x), (1, stride, stride, 1)
    products = (
        lax.slice(padded, (0, i, j, 0), (batch, i + height, j + width, channels), strides)
        * kernel[i, j, 0].astype(jnp.float32)
        for i in range(3)
        for j in range(3)
    )
    return functools.reduce(jnp.add, products).astype(x.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _shifted(x: Map, kernel: Kernel, stride: int) -> Float[Array, "b hh ww c"]:
    return _nine_products(x, kernel, stride)


def _forward(x: Map, kernel: Kernel, stride: int) -> tuple[Array, tuple[Map, Kernel]]:
    return _nine_products(x, kernel, stride), (x, kernel)


@functools.partial(jax.jit, static_argnums=0)
def _backward(stride: int, inputs: tuple[Map, Kernel], cotangent: Array) -> tuple[Map, Kernel]:
    """Autodiff would keep nine shifted copies of the input, and pad nine of the cotangent."""
    x, kernel = inputs
    padded = _pad(x)

    def tap_gradient(tap: Array) -> Float[Array, " c"]:
        window = lax.dynamic_slice(padded, (0, tap // 3, tap % 3, 0), x.shape)
        return (window[:, ::stride, ::stride].astype(jnp.float32) * cotangent).sum((0, 1, 2))

    kernel_gradient = lax.map(tap_gradient, jnp.arange(9)).reshape(kernel.shape)
    gaps = [(0, (side - 1) % stride, stride - 1) for side in x.shape[1:3]]
    spread = lax.pad(cotangent, jnp.zeros((), x.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])
    return _nine_products(spread, kernel[::-1, ::-1], 1), kernel_gradient.astype(kernel.dtype)


_shifted.defvjp(_forward, _backward)
