import jax
import numpy as np
import pytest
from jax import lax

from rsjax.layers.conv import fan_in_uniform
from rsjax.ops.backend import lowering_for
from rsjax.ops.conv import conv2d
from rsjax.ops.halving import halving
from rsjax.ops.winograd import winograd


def plain(x, kernel, stride):
    layout, pads = ("NHWC", "HWIO", "NHWC"), [(len(kernel) // 2,) * 2] * 2
    return lax.conv_general_dilated(x, kernel, [stride] * 2, pads, None, None, layout)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max(), rtol=0)


@pytest.mark.parametrize(
    ("form", "size", "stride"),
    [(winograd, 3, 1), (winograd, 5, 1), (halving, 3, 2), (halving, 7, 2)],
)
def test_form_equals_xla_convolution_under_vmap(form, size, stride):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 3, 8, 13, 5)).astype(np.float32)
    kernel = rng.normal(size=(size, size, 5, 7)).astype(np.float32)
    cotangent = rng.normal(size=(2, 3, 8 // stride, -(-13 // stride), 7)).astype(np.float32)

    def convolve(form, x, kernel):
        y, pull_back = jax.vjp(jax.vmap(form, (0, None)), x, kernel)
        return y, *pull_back(cotangent)

    forms = form, lambda x, kernel: plain(x, kernel, stride)
    results = (jax.jit(convolve, static_argnums=0)(f, x, kernel) for f in forms)
    for got, want in zip(*results, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("shape", [(2, 32, 32, 64), (2, 33, 34, 64)])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 1)])
def test_conv2d_equals_xla_whichever_form_it_picks(size, stride, shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape).astype(np.float32)
    kernel = rng.normal(size=(size, size, 64, 64)).astype(np.float32)
    assert_close(jax.jit(conv2d, static_argnums=2)(x, kernel, stride), plain(x, kernel, stride))


def test_a_strided_1x1_is_a_convolution_on_a_gpu_whose_compiler_aborts_on_the_product():
    rng = np.random.default_rng(0)
    x, kernel = rng.random((2, 7, 8, 3), np.float32), rng.random((1, 1, 3, 4), np.float32)
    with lowering_for("gpu"):
        lowered = jax.jit(conv2d, static_argnums=2).lower(x, kernel, 2)
    assert "dot_general" not in lowered.as_text()
    assert_close(lowered.compile()(x, kernel), conv2d(x, kernel, 2))


@pytest.mark.parametrize("shape", [(1,), (3, 3, 20, 30)])
def test_a_seed_gives_the_weights_of_a_plain_uniform_draw(shape):
    key = jax.random.key(3)
    want = jax.random.uniform(key, shape, minval=-0.25, maxval=0.25)
    np.testing.assert_array_equal(fan_in_uniform(16)(key, shape), want)
