"""A run's compiled step, joined to its data, schedule and devices."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from rsjax.config import Config
from rsjax.data.augment import Augmenter
from rsjax.data.pool import Pool, is_streamed
from rsjax.detectors.base import Detector, Variables
from rsjax.errors import UserError, suggest
from rsjax.runtime.devices import compute_dtype
from rsjax.training.feed import choose_spread, step_draws, to_devices
from rsjax.training.optimizer import Optimizer
from rsjax.training.schedule import Rates, Schedule
from rsjax.training.state import TrainState, empty_tally, start_state
from rsjax.training.step import Pass, Sums, jitted_step, no_sums


def loss_gains(config: Config, detector: Detector) -> dict[str, float]:
    for name in config.gains:
        if name not in detector.gains:
            known = [f"gains.{term}" for term in detector.gains]
            raise UserError(f"This loss has no term {name}. {suggest(f'gains.{name}', known)}")
    return {**detector.gains, **config.gains}


class Trainer:
    def __init__(self, config: Config, detector: Detector, pool: Pool) -> None:
        self.config, self.detector, self.pool = config, detector, pool
        self.schedule = Schedule.plan(config.train, config.optimizer, len(np.asarray(pool.sizes)))
        self._gains = loss_gains(config, detector)
        self._optimizer = Optimizer(config.optimizer.name, config.optimizer.nesterov)
        data, dtype = config.data, compute_dtype(config.train.precision)
        self.augment = Augmenter(
            config.augment, data.image_size, data.oversample, detector.bands, detector.fill, dtype
        )
        self.spread = choose_spread(detector, config.train, dtype)
        self.draws = step_draws(pool, config, self.schedule, self.spread.width)
        self._resident = None if is_streamed(pool) else jax.device_put(pool, self.spread.replicated)
        self._no_sums = jax.jit(no_sums, out_shardings=self.spread.replicated)

    def start(self, variables: Variables) -> TrainState:
        state = start_state(self.detector, self._optimizer, variables)
        return jax.device_put(state, self.spread.replicated)

    @functools.cached_property
    def state_shapes(self) -> TrainState:
        variables, sharding = self.detector.variable_shapes(), self.spread.replicated
        shapes = start_state.eval_shape(self.detector, self._optimizer, variables)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes
        )

    def lowered(self) -> jax.stages.Lowered:
        state = self.state_shapes
        pending = self._no_sums.eval_shape(state) if self.spread.passes > 1 else None
        work = to_devices(self.draws[0][0], self.pool, self.spread.mesh)
        static = self.detector, self.augment, self._optimizer
        step = jitted_step(self.spread.replicated)
        return step.lower(*static, state, pending, self._resident, work, self.rates(0))

    @functools.cached_property
    def compiled(self) -> jax.stages.Compiled:
        return self.lowered().compile()

    def rates(self, step: int) -> Rates:
        return jax.tree.map(np.float32, self.schedule.rates(step, self._gains))

    def images_before(self, step: int) -> int:
        return self.schedule.first_group(step) * self.config.train.group_size

    def step(
        self,
        state: TrainState,
        index: int,
        passes: Sequence[Pass],
        on_images: Callable[[int], object] = lambda count: None,
    ) -> TrainState:
        """Update number `index`, from 0, on `draws[index]`. It uses `state` up, and does not wait."""
        rates = self.rates(index)
        pending: Sums | None = self._no_sums(state) if self.spread.passes > 1 else None
        for work in passes:
            placed = to_devices(work, self.pool, self.spread.mesh)
            state, pending = self.compiled(state, pending, self._resident, placed, rates)
            on_images(min(int(work.remaining), self.spread.width) * self.config.train.group_size)
        return state

    def with_empty_tally(self, state: TrainState) -> TrainState:
        tally = jax.device_put(empty_tally(self.detector), self.spread.replicated)
        return state._replace(tally=tally)
