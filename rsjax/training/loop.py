"""The loop around the step: resuming, logging, checkpoints and validation."""

import contextlib
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import grain
import jax
import numpy as np
from tqdm import tqdm

from rsjax.config import Config
from rsjax.data.augment import Augmenter
from rsjax.data.pool import Pool, is_streamed
from rsjax.detectors.base import Detector, Variables
from rsjax.errors import UserError, suggest
from rsjax.progress import log, progress
from rsjax.runtime import checkpoints
from rsjax.runtime.devices import compute_dtype
from rsjax.runtime.writers import open_writer
from rsjax.training.feed import choose_passes, plans
from rsjax.training.optimizer import Optimizer
from rsjax.training.schedule import Schedule
from rsjax.training.state import HEALTHY, WEIGHTS, TrainState, empty_tally, start_state
from rsjax.training.step import jitted_step

Validate = Callable[[Variables], Mapping[str, float]]


def loss_gains(config: Config, detector: Detector) -> dict[str, float]:
    for name in config.gains:
        if name not in detector.gains:
            known = [f"gains.{term}" for term in detector.gains]
            raise UserError(f"This loss has no term {name}. {suggest(f'gains.{name}', known)}")
    return {**detector.gains, **config.gains}


class Trainer:
    """A run's compiled step and the data that it reads."""

    def __init__(self, config: Config, detector: Detector, pool: Pool) -> None:
        self.config, self.detector = config, detector
        self.gains = loss_gains(config, detector)
        self.schedule = Schedule.plan(config.train, config.optimizer, len(np.asarray(pool.sizes)))
        self.optimizer = Optimizer(config.optimizer.name, config.optimizer.nesterov)
        dtype = compute_dtype(config.train.precision)
        self.passes = choose_passes(detector, config.train, dtype)
        self.plans = plans(pool, config, self.schedule, self.passes)
        self.pool = None if is_streamed(pool) else jax.device_put(pool, self.passes.replicated)
        data = config.data
        self.augment = Augmenter(
            config.augment, data.image_size, data.oversample, detector.bands, detector.fill, dtype
        )

    def start(self, variables: Variables) -> TrainState:
        state = start_state(self.detector, self.optimizer, variables)
        return jax.device_put(state, self.passes.replicated)

    def state_shapes(self) -> TrainState:
        shapes = start_state.eval_shape(
            self.detector, self.optimizer, self.detector.variable_shapes()
        )
        sharding = self.passes.replicated
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes
        )

    def compile(self) -> jax.stages.Compiled:
        """Call it with `state` and `arguments(...)`."""
        static = (self.detector, self.augment, self.optimizer)
        step = jitted_step(self.passes.replicated)
        return step.lower(*static, self.state_shapes(), *self.arguments(0, self.plans[0])).compile()

    def arguments(self, step: int, plan: object) -> tuple[object, ...]:
        rates = jax.tree.map(np.float32, self.schedule.rates(step, self.gains))
        return self.pool, plan, np.int32(len(self.schedule.groups(step))), rates


def fit(
    trainer: Trainer, folder: Path, initial: Callable[[], Variables], validate: Validate | None
) -> Variables:
    """Trains from the folder's last checkpoint, or else from `initial()`. Returns the EMA."""
    train, schedule = trainer.config.train, trainer.schedule
    with contextlib.ExitStack() as stack:
        manager = stack.enter_context(checkpoints.open_checkpoints(folder / "checkpoints"))
        first = manager.latest_step() or 0
        if first:
            state = checkpoints.restore(manager, trainer.state_shapes())
            log.info(f"Continuing from step {first} of {schedule.steps}.")
        else:
            state = trainer.start(initial())
        if first == schedule.steps:
            return state.ema

        log.info(f"Compiling the train step for {_devices()}.")
        run_step = trainer.compile()
        writer = stack.enter_context(contextlib.closing(open_writer(folder, first)))
        prefetched = iter(trainer.plans[first:].to_iter_dataset(grain.ReadOptions(1, 2)))
        stack.callback(prefetched.close)
        bar = stack.enter_context(progress("Training", total=_images(trainer, schedule.steps)))
        bar.n = bar.last_print_n = bar.initial = _images(trainer, first)
        logged_at, logged_images = time.perf_counter(), bar.n

        for step, plan in enumerate(prefetched, start=first + 1):
            started = time.perf_counter()
            state = run_step(state, *trainer.arguments(step - 1, plan))
            if step <= first + 2:  # Nothing else waits for the device between logs.
                jax.block_until_ready(state)
            if step == min(first + 2, schedule.steps):
                _announce(trainer, step, time.perf_counter() - started)
            bar.update(_images(trainer, step) - bar.n)

            last = step == schedule.steps
            logs, saves = (last or step % n == 0 for n in (train.log_every, train.checkpoint_every))
            scores = validate and train.eval_every and step % train.eval_every == 0 and not last
            if logs or saves or scores:
                _require_finite(state, manager.latest_step())
            if logs or scores:
                row = {name: float(mean.compute()) for name, mean in state.tally.items()}
                speed = (bar.n - logged_images) / (time.perf_counter() - logged_at)
                rate = float(schedule.rates(step - 1, {}).learning_rate)  # type: ignore[arg-type]
                row = {"loss": sum(row.values()), **row}
                row |= {"learning_rate": rate, "images_per_second": speed}
                bar.set_postfix_str(f"step {step}, loss {row['loss']:.4g}", refresh=False)
                if validate and scores:
                    measured = validate(state.ema)
                    log.info(
                        f"Step {step}: " + ", ".join(f"{k} {v:.3f}" for k, v in measured.items())
                    )
                    row |= measured
                writer.write_scalars(step, row)
                tally = jax.device_put(empty_tally(trainer.detector), trainer.passes.replicated)
                state = state._replace(tally=tally)
                logged_at, logged_images = time.perf_counter(), bar.n
            if saves:
                checkpoints.save(manager, step, state)
        return state.ema


def _images(trainer: Trainer, steps: int) -> int:
    return trainer.schedule.first_group(steps) * trainer.config.train.group_size


def _devices() -> str:
    count, kind = jax.local_device_count(), jax.local_devices()[0].device_kind
    return f"{count} {kind} device{'s' * (count > 1)}"


def _announce(trainer: Trainer, step: int, seconds: float) -> None:
    steps = trainer.schedule.steps
    speed = (_images(trainer, step) - _images(trainer, step - 1)) / seconds
    left = tqdm.format_interval((_images(trainer, steps) - _images(trainer, step)) / speed)
    log.info(f"Step {step} of {steps}: {speed:.3g} images a second, so about {left} to go.")


def _require_finite(state: TrainState, saved_step: int | None) -> None:
    faults = jax.device_get(state.first_fault)
    step = min(faults.values())
    if step == HEALTHY:
        return
    terms = [name for name, first in faults.items() if first == step and name != WEIGHTS]
    what = f"The loss ({', '.join(terms)})" if terms else "The gradient, and so the weights,"
    kept = f"The checkpoint of step {saved_step} is untouched." if saved_step else ""
    raise UserError(
        f"{what} stopped being finite at step {step}. Try a lower optimizer.learning_rate, or "
        f"train.precision=float32. {kept}"
    )
