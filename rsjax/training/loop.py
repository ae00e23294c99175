"""The loop around the step: resuming, logging, checkpoints and validation."""

import contextlib
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
from tqdm import tqdm

from rsjax.detectors.base import Variables
from rsjax.errors import UserError
from rsjax.progress import log, progress
from rsjax.runtime import checkpoints
from rsjax.runtime.writers import open_writer
from rsjax.training.state import HEALTHY, WEIGHTS, TrainState
from rsjax.training.trainer import Trainer

Validate = Callable[[Variables], Mapping[str, float]]

_STEADY_SECONDS = 5  # A first step this long is a fair sample; a shorter one is mostly start-up.


def fit(
    trainer: Trainer, folder: Path, initial: Callable[[], Variables], validate: Validate | None
) -> Variables:
    """Trains from the folder's last checkpoint, or else from `initial()`. Returns the EMA."""
    train, steps = trainer.config.train, trainer.schedule.steps
    with contextlib.ExitStack() as stack:
        manager = stack.enter_context(checkpoints.open_checkpoints(folder / "checkpoints"))
        first = manager.latest_step() or 0
        if first:
            state = checkpoints.restore(manager, trainer.state_shapes)
            log.info(f"Continuing from step {first} of {steps}.")
        else:
            state = trainer.start(initial())
        if first == steps:
            return state.ema

        _compile(trainer)
        writer = stack.enter_context(contextlib.closing(open_writer(folder, first)))
        feed = stack.enter_context(trainer.feed(first))
        done, total = trainer.images_before(first), trainer.images_before(steps)
        bar = stack.enter_context(progress("Training images", initial=done, total=total))
        logged_at, logged_images, estimated = time.perf_counter(), bar.n, False

        for step in range(first + 1, steps + 1):
            started = time.perf_counter()
            state = trainer.step(state, step - 1, feed, bar.update)
            last = step == steps
            if not estimated:  # Nothing else waits for the device between logs.
                jax.block_until_ready(state)
                seconds = time.perf_counter() - started
                if estimated := last or step > first + 1 or seconds > _STEADY_SECONDS:
                    _estimate(trainer, step, seconds)

            scores = validate and train.eval_every and step % train.eval_every == 0 and not last
            logs = last or scores or step % train.log_every == 0
            saves = last or step % train.checkpoint_every == 0
            if logs or saves:
                _require_finite(state, manager.latest_step())
            if logs:
                speed = (bar.n - logged_images) / (time.perf_counter() - logged_at)
                row = _losses(state) | {
                    "learning_rate": float(trainer.rates(step - 1).learning_rate),
                    "images_per_second": speed,
                }
                bar.set_postfix_str(f"step {step}, loss {row['loss']:.4g}", refresh=False)
                if validate and scores:
                    row |= _announced(step, validate(state.ema))
                writer.write_scalars(step, row)
                state = trainer.with_empty_tally(state)
                logged_at, logged_images = time.perf_counter(), bar.n
            if saves:
                checkpoints.save(manager, step, state)
        return state.ema


def _compile(trainer: Trainer) -> None:
    devices, spread = jax.local_devices(), trainer.spread
    log.info(
        f"Compiling the train step for {len(devices)} × {devices[0].device_kind}, "
        f"{spread.width * trainer.config.train.group_size} images a pass"
        + (", streamed from disk." if trainer.streamed else ".")
    )
    _ = trainer.compiled


def _estimate(trainer: Trainer, step: int, seconds: float) -> None:
    before, now, end = map(trainer.images_before, (step - 1, step, trainer.schedule.steps))
    speed = (now - before) / seconds
    log.info(
        f"Step {step} of {trainer.schedule.steps}: {speed:.3g} images a second, so about "
        f"{tqdm.format_interval((end - now) / speed)} to go."
    )


def _losses(state: TrainState) -> dict[str, float]:
    terms = {name: float(mean.compute()) for name, mean in jax.device_get(state.tally).items()}
    return {"loss": sum(terms.values()), **terms}


def _announced(step: int, scores: Mapping[str, float]) -> Mapping[str, float]:
    log.info(f"Step {step}: " + ", ".join(f"{name} {value:.3f}" for name, value in scores.items()))
    return scores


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
