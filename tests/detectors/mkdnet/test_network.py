import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util

from rsjax.config import Config
from rsjax.detectors.mkdnet import MkdNet
from rsjax.detectors.mkdnet.network import normalise
from rsjax.errors import UserError
from rsjax.inference.release import to_state_dict
from tests.detectors.mkdnet.reference import (
    TINY,
    build,
    random_batch,
    random_variables,
    run_once,
    variable_shapes,
    weighted_total,
)

SQUEEZE = {"multi_scale": False, "attention": False}
MULTI = {"attention": False}
GATED = {"multi_scale": False}
PAPER = {"layout": "paper"}
STRIDE_4 = {"stem_stride": 4}


@pytest.mark.parametrize(
    ("classes", "options", "count"),
    [
        (15, SQUEEZE, 31_705_032),
        (15, SQUEEZE | PAPER, 31_705_032),
        (15, SQUEEZE | STRIDE_4, 30_458_312),
        (15, MULTI, 39_862_288),
        (15, MULTI | PAPER, 41_180_688),
        (15, MULTI | STRIDE_4, 38_615_568),
        (15, MULTI | STRIDE_4 | PAPER, 39_933_968),
        (15, GATED, 34_399_447),
        (15, GATED | PAPER, 34_534_871),
        (15, {}, 42_556_703),
        (15, PAPER, 44_010_527),
        (20, SQUEEZE, 31_710_172),
        (20, {}, 42_568_268),
        (80, SQUEEZE, 31_771_852),
    ],
)
def test_parameter_count(classes, options, count):
    params = variable_shapes(build(classes, **options))["params"]
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == count


def group_loss(detector, variables, batch):
    outputs, _ = detector.network.apply(variables, batch.images, train=True, mutable="batch_stats")
    return weighted_total(detector, detector.loss(outputs, batch))


def test_fused_equals_plain_over_groups():
    # Six slots are fewer than the fine level's cells and more than the coarse level's.
    groups = jax.tree.map(lambda x: x.reshape(2, 2, *x.shape[1:]), random_batch(4, 31, slots=6))
    groups.valid[0, 1] = False
    variables = random_variables(build(**TINY))

    def mean_loss(detector, params, groups):
        loss = functools.partial(group_loss, detector, variables | {"params": params})
        return jax.vmap(loss)(groups).mean()

    step = run_once(jax.value_and_grad(mean_loss, argnums=1), static_argnums=0)
    fused, plain = (
        step(build(**TINY, fused=f), variables["params"], groups) for f in (True, False)
    )
    np.testing.assert_allclose(fused[0], plain[0], rtol=1e-5)
    for got, want in zip(*map(jax.tree.leaves, (fused[1], plain[1])), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4 + 1e-4 * np.abs(want).max(), rtol=0)


@pytest.mark.parametrize("options", [PAPER | {"stacks": 2}, SQUEEZE | STRIDE_4])
def test_bfloat16_gives_float32_losses_gradients_and_boxes(options):
    detector = build(bands=("ir", "red", "depth", "green"), **TINY | options)
    batch = random_batch(1, 32, slots=2, bands=4)

    def step(variables, batch):
        batch = batch._replace(images=batch.images.astype(jnp.bfloat16))
        outputs = detector.network.apply(variables, batch.images, train=False)
        assert outputs.fine[0].top_left.tag.features.dtype == jnp.bfloat16
        found = detector.decode(outputs, (32, 32), 8)
        loss, gradient = jax.value_and_grad(group_loss, argnums=1)(detector, variables, batch)
        return loss, gradient, found.boxes, found.scores, found.cut

    results = jax.eval_shape(step, variable_shapes(detector), batch)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(results)} == {"float32"}


@pytest.mark.parametrize("layout", ["release", "paper"])
@pytest.mark.parametrize(("levels", "coarse"), [("n2", 0), ("n1+n2", 1)])
def test_inference_runs_only_decoded_heads(layout, levels, coarse):
    options = TINY | {"stacks": 2, "layout": layout}
    forward = functools.partial(build(**options, levels=levels).network.apply, train=False)
    outputs = jax.eval_shape(forward, variable_shapes(build(**options)), np.zeros((1, 31, 47, 3)))
    assert (len(outputs.fine), len(outputs.coarse)) == (1, coarse)
    assert outputs.fine[0].top_left.heat.shape == (1, 4, 6, 3)


@pytest.mark.parametrize("options", [{}, STRIDE_4, {"depth": 2}])
def test_legal_size_is_the_first_that_halves_exactly(options):
    detector = build(**options)
    stride, halvings = detector.options.stem_stride, detector.options.depth
    legal = [side for side in range(1, 800) if -(-side // stride) % 2**halvings == 0]
    for side in range(1, 700):
        assert detector.legal_size(side) == min(size for size in legal if size >= side)


def test_illegal_size_is_refused_with_its_neighbours():
    with pytest.raises(UserError, match="512 or 633"):
        build().network.init(jax.random.key(0), np.zeros((1, 511, 600, 3)), train=False)


def test_colours_are_found_by_role():
    images = np.random.default_rng(0).random((1, 2, 2, 4), np.float32)
    usual = normalise(images, ("red", "green", "blue", "ir"))
    np.testing.assert_array_equal(
        normalise(images[..., [3, 1, 2, 0]], ("ir", "green", "blue", "red")), usual
    )
    np.testing.assert_array_equal(normalise(images[..., 3:], ("ir",)), usual[..., 3:])


def test_muon_skips_first_output_and_depthwise_kernels():
    detector = build(**TINY)
    for path, leaf in traverse_util.flatten_dict(variable_shapes(detector)["params"]).items():
        if path[-1] == "kernel":
            assert detector.is_hidden_kernel(path) == (min(leaf.shape[-2:]) > 3), path


def test_unreleased_layout_has_distinct_keys():
    detector = build(**TINY | PAPER | {"stacks": 2})
    variables = random_variables(detector)
    assert len(to_state_dict(variables, detector.release_key)) == len(jax.tree.leaves(variables))


@pytest.mark.parametrize("recipe", ["paper", "fast", "cpu"])
def test_recipe_is_a_valid_config(recipe):
    values = MkdNet.defaults(recipe)
    detector = build(**values.pop("detector", {}))
    config = Config(**values, detector=detector.options)
    assert detector.legal_size(config.data.image_size) == config.data.image_size
    assert (config.train.steps is None) == (recipe != "paper")
