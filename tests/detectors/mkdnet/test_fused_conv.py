import jax
import numpy as np
import pytest
from jax import lax

from rsjax.layers.conv import Conv
from rsjax.layers.fused_conv import FusedConv, halving3x3
from rsjax.layers.winograd import winograd3x3
from tests.detectors.mkdnet.reference import run_once


@pytest.mark.parametrize(("form", "stride"), [(winograd3x3, 1), (halving3x3, 2)], ids=["1", "2"])
def test_form_equals_xla_convolution_under_vmap(form, stride):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 3, 8, 12, 5)).astype(np.float32)
    kernel = rng.normal(size=(3, 3, 5, 7)).astype(np.float32)
    cotangent = rng.normal(size=(2, 3, 8 // stride, 12 // stride, 7)).astype(np.float32)

    def plain(x, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, [stride] * 2, [(1, 1)] * 2, None, None, layout)

    def convolve(form, x, kernel):
        y, pull_back = jax.vjp(jax.vmap(form, (0, None)), x, kernel)
        return y, *pull_back(cotangent)

    results = (run_once(convolve, static_argnums=0)(f, x, kernel) for f in (form, plain))
    for got, want in zip(*results, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max(), rtol=0)


@pytest.mark.parametrize("shape", [(2, 32, 32, 128), (2, 33, 34, 128)])
@pytest.mark.parametrize("stride", [1, 2])
def test_layer_equals_conv_whichever_form_it_picks(stride, shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape).astype(np.float32)
    variables = {"params": {"kernel": rng.normal(size=(3, 3, 128, 128)).astype(np.float32)}}
    got, want = (run_once(conv(128, 3, stride).apply)(variables, x) for conv in (FusedConv, Conv))
    np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max(), rtol=0)
