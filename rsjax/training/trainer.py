"""A run's compiled step, joined to its data, schedule and devices."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import grain
import jax
import numpy as np

from rsjax.config import Config
from rsjax.data.augment import Augmenter
from rsjax.data.pool import Pool, Store
from rsjax.detectors.base import Detector, Variables
from rsjax.errors import UserError, suggest
from rsjax.runtime import hosts
from rsjax.runtime.compiling import compile_program
from rsjax.runtime.devices import compute_dtype
from rsjax.threads import in_threads
from rsjax.training.feed import step_draws, to_devices
from rsjax.training.optimizer import Optimizer
from rsjax.training.schedule import Rates, Schedule
from rsjax.training.spread import choose_spread, resident_limit
from rsjax.training.state import Readings, TrainState, renewed, start_state
from rsjax.training.step import Pass, Sums, jitted_step, no_sums


def loss_gains(config: Config, detector: Detector) -> dict[str, float]:
    for name in config.gains:
        if name not in detector.gains:
            known = [f"gains.{term}" for term in detector.gains]
            raise UserError(f"This loss has no term {name}. {suggest(f'gains.{name}', known)}")
    return {**detector.gains, **config.gains}


def augmenter(config: Config, detector: Detector, dtype: str) -> Augmenter:
    data, bands = config.data, detector.bands
    return Augmenter(config.augment, data.image_size, data.oversample, bands, detector.fill, dtype)


class Trainer:
    def __init__(
        self, config: Config, detector: Detector, store: Store, *, stream: bool = False
    ) -> None:
        self.config, self.detector, self.store = config, detector, store
        self.schedule = Schedule.plan(config.train, config.optimizer, len(store.items))
        self._gains = loss_gains(config, detector)
        self._optimizer = Optimizer(config.optimizer.name, config.optimizer.nesterov)
        dtype = compute_dtype(config.train.precision)
        self._augment = augmenter(config, detector, dtype)
        self.spread = choose_spread(detector, config.train, dtype)
        self.draws = step_draws(store, config, self.schedule, self.spread)
        self.streamed = stream or store.nbytes > resident_limit()
        self._renewed = jax.jit(renewed, out_shardings=self.spread.replicated)

    def start(self, variables: Variables) -> TrainState:
        return self.place(start_state(self.detector, self._optimizer, variables))

    def place(self, state: TrainState) -> TrainState:
        return hosts.place(state, self.spread.state_sharding(state))

    @functools.cached_property
    def state_shapes(self) -> TrainState:
        variables = self.detector.variable_shapes()
        return self._placed_shapes(
            start_state.eval_shape(self.detector, self._optimizer, variables)
        )

    def arguments(self) -> tuple[Any, ...]:
        """Of the first call to `train_step`, with shapes in place of the state."""
        state, spread = self.state_shapes, self.spread
        pending = self._placed_shapes(jax.eval_shape(no_sums, state)) if spread.passes > 1 else None
        whole = spread.replicated if spread.shard_state else None
        static = self.detector, self._augment, self._optimizer, whole
        return *static, state, pending, self._pool, self._place(self.draws[0][0]), self.rates(0)

    def lowered(self) -> jax.stages.Lowered:
        arguments = self.arguments()
        return jitted_step(self.spread.state_sharding(arguments[4:6])).lower(*arguments)

    @functools.cached_property
    def compiled(self) -> jax.stages.Compiled:
        return compile_program(self.lowered())

    def rates(self, step: int) -> Rates:
        return jax.tree.map(np.float32, self.schedule.rates(step, self._gains))

    def images_before(self, step: int) -> int:
        return self.schedule.first_group(step) * self.config.train.group_size

    @contextlib.contextmanager
    def feed(self, first: int) -> Iterator[Iterator[Pass]]:
        """The passes of every step from this one on, each on the devices before it is needed."""
        steps = iter(self.draws[first:].to_iter_dataset(grain.ReadOptions(1, 2)))
        passes = in_threads(self._place, itertools.chain.from_iterable(steps), most=4)
        with contextlib.closing(steps), contextlib.closing(passes):
            yield passes

    def step(
        self,
        state: TrainState,
        index: int,
        feed: Iterator[Pass],
        on_images: Callable[[int], object] = lambda count: None,
    ) -> TrainState:
        """Update number `index`, from 0. It uses `state` up, and does not wait for the device."""
        rates, width = self.rates(index), self.spread.width
        pending: Sums | None = self._no_sums(state) if self.spread.passes > 1 else None
        for remaining in range(len(self.schedule.groups(index)), 0, -width):
            state, pending = self.compiled(state, pending, self._pool, next(feed), rates)
            on_images(min(remaining, width) * self.config.train.group_size)
        return state

    def take_readings(self, state: TrainState) -> tuple[TrainState, Readings]:
        """Empties the tally, and does not wait for the device."""
        readings = Readings(state.tally, state.first_fault)
        return state._replace(**self._renewed(readings)._asdict()), readings

    @functools.cached_property
    def _pool(self) -> Pool | None:
        """Decoded at first use, which a finished run never makes."""
        if self.streamed:
            return None
        return hosts.place(self.store.everything(), self.spread.replicated)

    @functools.cached_property
    def _no_sums(self) -> Callable[[TrainState], Sums]:
        shapes = jax.eval_shape(no_sums, self.state_shapes)
        return jax.jit(no_sums, out_shardings=self.spread.state_sharding(shapes))

    def _placed_shapes(self, shapes: Any) -> Any:
        return jax.tree.map(
            lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            shapes,
            self.spread.state_sharding(shapes),
        )

    def _place(self, work: Pass) -> Pass:
        return to_devices(work, self.store if self.streamed else None, self.spread)
