import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rsjax.ops.conv import conv2d
from rsjax.ops.polygons import bounds_within
from rsjax.ops.resize import from_cells, halve, resize_aligned, to_cells


@pytest.mark.parametrize("seed", range(20))
def test_bounds_within_equals_the_extent_of_sampled_points(seed):
    rng = np.random.default_rng(seed)
    angle = rng.choice([0, rng.uniform(0, np.pi)])
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    centre, half = rng.uniform(2, 8, 2), rng.uniform(2, 12, 2)
    polygon = centre + (np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)]) * half) @ axes
    points = np.stack(np.meshgrid(*[np.linspace(0, 10, 401)] * 2), -1).reshape(-1, 2)
    inside = points[(np.abs((points - centre) @ axes.T) <= half).all(-1)]
    got = bounds_within(polygon[None], np.array([0.0, 0, 10, 10]))[0]
    assert_allclose(got, [*inside.min(0), *inside.max(0)], atol=0.06)


def test_bounds_of_a_polygon_outside_the_window_are_empty():
    diamond = np.array([[(9, 14), (14, 9), (19, 14), (14, 19)]], float)
    assert_array_equal(bounds_within(diamond, np.array([0.0, 0, 10, 10])), [[0, 0, 0, 0]])


def test_halving_and_cells():
    x = np.random.default_rng(0).random((2, 8, 12, 3), np.float32)
    assert_allclose(halve(x, aligned=True), resize_aligned(x, (4, 6)), atol=1e-6)
    assert_allclose(
        halve(x, aligned=False), to_cells(x, 2).reshape(2, 4, 6, 4, 3).mean(3), atol=1e-6
    )
    assert_array_equal(from_cells(to_cells(x, 4), 4), x)


@pytest.mark.parametrize(("size", "stride", "height"), [(3, 2, 8), (3, 2, 7), (1, 2, 7), (1, 1, 8)])
def test_conv_and_its_gradients_equal_xla(size, stride, height):
    rng = np.random.default_rng(0)
    x, kernel = (
        rng.random((2, height, 6, 3), np.float32),
        rng.random((size, size, 3, 5), np.float32),
    )

    def plain(x, kernel):
        padding, layout = [(size // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layout)

    def with_gradients(conv):
        return jax.jit(jax.value_and_grad(lambda *a: (conv(*a) ** 2).mean(), (0, 1)))(x, kernel)

    got, want = with_gradients(lambda x, k: conv2d(x, k, stride)), with_gradients(plain)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5), got, want)
