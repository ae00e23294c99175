import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from numpy.testing import assert_allclose

from rsjax.runtime.hoisting import hoist
from rsjax.threads import in_threads
from tests.inference.support import BrightBox, image_with, model_of


def test_hoisting_moves_all_work_on_the_weights_and_no_other():
    def function(weights, x):
        gain = jnp.exp(weights["gain"]) + jnp.arange(3.0)
        return {"y": jnp.sin(x * gain) + jnp.ones((2, 3)), "gain": gain, "x": x, "one": 1.0}

    weights, x = {"gain": np.float32([1, 2, 3]), "unused": np.zeros(9, "f")}, np.ones((2, 3), "f")
    prepare, finish = hoist(function, weights, x)
    prepared = prepare(weights)
    jax.tree.map(assert_allclose, finish(prepared, 2 * x), function(weights, 2 * x))
    assert [array.shape for array in prepared] == [(1, 3), (3,)]
    remaining = str(jax.make_jaxpr(finish)(prepared, x))
    assert "sin" in remaining and "exp" not in remaining


class Dimmer(nn.Module):
    @nn.compact
    def __call__(self, images, *, train):
        Dimmed.traces.append(images.shape)
        return images * jnp.sqrt(self.param("gain", nn.initializers.ones, ()))


class Dimmed(BrightBox):
    network, traces = Dimmer(), []


def test_threads_and_models_share_one_trace_and_keep_their_own_weights():
    image, blank = image_with((8, 8, 20, 20), (64, 64)), model_of(detector=Dimmed)
    gains = np.float32([1, 0.81, 0.64])
    models = [dataclasses.replace(blank, variables={"params": {"gain": gain}}) for gain in gains]
    scores = in_threads(lambda model: model.predict(image).scores[0], models * 2)
    assert_allclose([*scores], [1, 0.9, 0.8] * 2, rtol=1e-6)
    assert len(Dimmed.traces) == 1
