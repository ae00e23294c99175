import jax
import numpy as np
import pytest

from rsjax.ops.depthwise import depthwise3x3


@pytest.mark.parametrize("size", [(5, 6), (1, 2)])
@pytest.mark.parametrize("stride", [1, 2])
def test_fused_equals_plain_under_vmap(stride, size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 3, *size, 4)).astype(np.float32)
    kernel = rng.normal(size=(3, 3, 1, 4)).astype(np.float32)

    def convolve(x, kernel, fused):
        over_groups = jax.vmap(lambda x, k: depthwise3x3(x, k, stride, fused=fused), (0, None))
        y, pull_back = jax.vjp(over_groups, x, kernel)
        return y, *pull_back(jax.numpy.cos(y))

    fused, plain = jax.jit(lambda *a: (convolve(*a, True), convolve(*a, False)))(x, kernel)
    assert fused[0].shape[2:4] == tuple(-(-side // stride) for side in size)
    for got, want in zip(fused, plain, strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5, rtol=1e-5)
