"""One optimiser update, over any number of groups, passes and devices."""

import functools
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from clu import metrics
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int

from rsjax.data.augment import Augmenter
from rsjax.data.draws import Draw
from rsjax.data.pool import Pool
from rsjax.detectors.base import Detector, Variables
from rsjax.structs import Batch
from rsjax.training.optimizer import Optimizer
from rsjax.training.schedule import Rates
from rsjax.training.state import HEALTHY, WEIGHTS, TrainState


class Plan(NamedTuple):
    """A step's samples. Every array starts with the axes (passes, groups, images)."""

    sources: Int[ArrayLike, "passes groups images sources"] | Pool
    """Rows of the pool on the device or, when streaming, those rows themselves."""
    draws: Draw


class Sums(NamedTuple):
    """Totals over groups, which add up across passes."""

    gradients: Any
    terms: dict[str, Array]
    statistics: Any
    """How far each group alone would move the running statistics."""


def group_loss(
    detector: Detector, variables: Variables, batch: Batch, gains: Mapping[str, ArrayLike]
) -> tuple[dict[str, Array], Any]:
    """One group's weighted terms, and the running statistics after it."""
    outputs, updated = detector.network.apply(
        variables, batch.images, train=True, mutable=["batch_stats"]
    )
    terms = {name: gains[name] * term for name, term in detector.loss(outputs, batch).items()}
    return terms, updated.get("batch_stats", {})


def pass_sums(
    detector: Detector,
    variables: Variables,
    groups: Batch,
    real: Bool[Array, " groups"],
    gains: Mapping[str, ArrayLike],
) -> Sums:
    """One forward and backward pass. Groups that only pad it add nothing."""

    def total(params: Any) -> tuple[Array, Any]:
        def one(batch: Batch) -> Any:
            terms, after = group_loss(detector, variables | {"params": params}, batch, gains)
            return terms, jax.tree.map(operator.sub, after, variables["batch_stats"])

        if len(real) == 1:  # XLA's CPU kernels are a quarter slower with the extra axis.
            each = jax.tree.map(lambda x: x[None], one(jax.tree.map(lambda x: x[0], groups)))
        else:
            each = jax.vmap(one)(groups)
        terms, statistics = jax.tree.map(lambda x: jnp.sum(x.T, -1, where=real).T, each)
        return sum(terms.values()), (terms, statistics)

    gradients, (terms, statistics) = jax.grad(total, has_aux=True)(variables["params"])
    return Sums(gradients, terms, statistics)


def apply_sums(
    detector: Detector,
    optimizer: Optimizer,
    state: TrainState,
    sums: Sums,
    groups: Int[Array, ""],
    rates: Rates,
) -> TrainState:
    """The update from the totals of this many groups."""
    params, statistics = state.variables["params"], state.variables["batch_stats"]
    gradients = optax.tree.scale(1.0 if detector.sums_groups else 1 / groups, sums.gradients)
    updates, optimizer_state = optimizer(detector, rates).update(gradients, state.optimizer, params)
    # One update by the groups' mean, that forgets as much as one update for each would.
    momentum = detector.norm_momentum
    stretch = (1 - momentum**groups) / (1 - momentum) / groups
    variables = {
        "params": optax.apply_updates(params, updates),
        "batch_stats": optax.tree.add_scale(statistics, stretch, sums.statistics),
    }
    step = state.step + 1
    watched = sums.terms | {WEIGHTS: optax.tree.sum(variables)}
    return TrainState(
        step,
        variables,
        optax.incremental_update(state.ema, variables, rates.ema_decay),
        optimizer_state,
        {k: v.merge(metrics.Average(sums.terms[k], groups)) for k, v in state.tally.items()},
        {
            name: jnp.minimum(first, jnp.where(jnp.isfinite(watched[name]), HEALTHY, step))
            for name, first in state.first_fault.items()
        },
    )


def train_step(
    detector: Detector,
    augment: Augmenter,
    optimizer: Optimizer,
    state: TrainState,
    pool: Pool | None,
    plan: Plan,
    groups: Int[Array, ""],
    rates: Rates,
) -> TrainState:
    """Only the first `groups` groups of the plan count; passes beyond them are not run."""
    passes, per_pass = plan.draws.zoom.shape[:2]

    def run_pass(index: ArrayLike) -> Sums:
        sources, draws = jax.tree.map(lambda x: x[index], plan)
        if pool is not None:
            sources = jax.tree.map(lambda x, rows=sources: x[rows], pool)
        real = index * per_pass + jnp.arange(per_pass) < groups
        batch = jax.vmap(augment)(sources, draws)
        return pass_sums(detector, state.variables, batch, real, rates.gains)

    if passes == 1:
        sums = run_pass(0)
    else:
        run_pass = jax.jit(run_pass)  # Traced once, for its shapes and for the loop.
        sums = lax.fori_loop(
            0,
            -(-groups // per_pass),
            lambda index, so_far: optax.tree.add(so_far, run_pass(index)),
            optax.tree.zeros_like(jax.eval_shape(run_pass, groups)),
        )
    return apply_sums(detector, optimizer, state, sums, groups, rates)


@functools.cache
def jitted_step(replicated: jax.sharding.Sharding) -> Any:
    """Shared by all runs of a process, so that one that differs only in numbers traces nothing."""
    return jax.jit(train_step, static_argnums=(0, 1, 2), donate_argnums=3, out_shardings=replicated)
