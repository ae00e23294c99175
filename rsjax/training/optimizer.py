"""The optimisers, built inside the step from traced rates, so that a new rate compiles nothing."""

import collections
import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util

from rsjax.detectors.base import Detector
from rsjax.training.schedule import Rates

Params = Any


@dataclasses.dataclass(frozen=True)
class Optimizer:
    name: str
    nesterov: bool

    def __call__(self, detector: Detector, rates: Rates) -> optax.GradientTransformation:
        decay = optax.add_decayed_weights(
            rates.weight_decay, mask=lambda params: jax.tree.map(lambda p: p.ndim > 1, params)
        )
        if self.name == "sgd":
            direction = optax.chain(decay, optax.trace(rates.momentum, self.nesterov))
        elif self.name == "adam":
            direction = optax.chain(optax.scale_by_adam(rates.momentum), decay)
        else:
            direction = optax.chain(_muon_and_adam(detector, rates), decay)
        return optax.chain(direction, optax.scale(-rates.learning_rate))


def _muon_and_adam(detector: Detector, rates: Rates) -> optax.GradientTransformation:
    def rule(path: Any, value: jax.Array) -> str:
        return "muon" if value.ndim == 4 and detector.is_hidden_kernel(path) else "adam"

    rules = {"muon": _stacked_muon(rates), "adam": optax.scale_by_adam(rates.momentum, 0.99)}
    return optax.partition(rules, lambda params: traverse_util.path_aware_map(rule, params))


def _stacked_muon(rates: Rates) -> optax.GradientTransformation:
    """Orthogonalises kernels of one shape together, in a few large products and not many small."""
    matrices = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)
    muon = optax.contrib.scale_by_muon(
        beta=rates.momentum, weight_dimension_numbers=lambda stacks: [matrices] * len(stacks)
    )

    def by_shape(kernels: list[jax.Array]) -> list[list[int]]:
        alike = collections.defaultdict(list)
        for index, kernel in enumerate(kernels):
            alike[kernel.shape].append(index)
        return list(alike.values())

    def stack(params: Params) -> list[jax.Array]:
        kernels = jax.tree.leaves(params)
        stacks = (jnp.stack([kernels[i] for i in indices]) for indices in by_shape(kernels))
        return [x.reshape(len(x), -1, x.shape[-1]) for x in stacks]

    def update(grads: Params, state: optax.OptState, _: Params = None) -> tuple[Params, Any]:
        stacks, state = muon.update(stack(grads), state)
        kernels, tree = jax.tree.flatten(grads)
        for indices, updates in zip(by_shape(kernels), stacks, strict=True):
            adam_sized = 0.2 * math.sqrt(max(updates.shape[1:])) * updates
            for index, matrix in zip(indices, adam_sized, strict=True):
                kernels[index] = matrix.reshape(kernels[index].shape)
        return jax.tree.unflatten(tree, kernels), state

    return optax.GradientTransformation(lambda params: muon.init(stack(params)), update)
