import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rsjax.ops.corner_pool import corner_pool

BEYOND = {
    "top": lambda x, i, j: x[:, i:, j],
    "bottom": lambda x, i, j: x[:, : i + 1, j],
    "left": lambda x, i, j: x[:, i, j:],
    "right": lambda x, i, j: x[:, i, : j + 1],
}


@pytest.mark.parametrize("shape", [(2, 2, 5, 4, 3), (1, 1, 1, 1, 2)])
@pytest.mark.parametrize("side", BEYOND)
def test_fused_equals_plain_and_the_definition_under_vmap(side, shape):
    x, cotangent = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)

    def pool(x, fused):
        y, pull_back = jax.vjp(jax.vmap(lambda x: corner_pool(x, side, fused=fused)), x)
        return y, *pull_back(cotangent)

    fused, plain = jax.device_get(jax.jit(lambda x: (pool(x, True), pool(x, False)))(x))
    np.testing.assert_allclose(fused, plain, atol=1e-6)
    for i, j in np.ndindex(shape[2:4]):
        np.testing.assert_array_equal(fused[0][0, :, i, j], BEYOND[side](x[0], i, j).max(1))


def test_gradient_keeps_bfloat16():
    x = jnp.arange(4, 0, -1, jnp.bfloat16).reshape(1, 4, 1, 1)
    gradient = jax.jit(jax.grad(lambda x: corner_pool(x, "bottom").sum()))(x)
    assert gradient.dtype == jnp.bfloat16
    assert gradient.ravel().tolist() == [4, 0, 0, 0]
