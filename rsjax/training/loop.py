"""The loop around the step: resuming, logging, checkpoints, validation and stopping.

Every host runs it, and takes the same branches at the same steps.
"""

import concurrent.futures
import contextlib
import time
from collections.abc import Callable, Mapping

import jax
from tqdm import tqdm

from rsjax.detectors.base import Variables
from rsjax.errors import Stopped
from rsjax.progress import log, progress
from rsjax.runtime import hosts
from rsjax.runtime.journal import Journal
from rsjax.runtime.stopping import Ballot, stop_requests
from rsjax.training.logbook import Logbook, require_finite
from rsjax.training.state import TrainState
from rsjax.training.trainer import Trainer

Validate = Callable[[Variables], Mapping[str, float]]

_STEADY_SECONDS = 5  # A first step this long is a fair sample; a shorter one is mostly start-up.
_MINUTES_AT_RISK = 1.0  # Of unsaved work, in a validation that may outlast a SIGTERM's notice.


def fit(
    trainer: Trainer, journal: Journal, initial: Callable[[], Variables], validate: Validate | None
) -> Variables:
    """Trains from the last checkpoint, or else from `initial()`. Returns the EMA, in NumPy."""
    train, steps = trainer.config.train, trainer.schedule.steps
    saved = journal.restore(trainer.state_shapes)
    first, logged = journal.saved_step, journal.has_row(journal.saved_step)
    if saved:
        log.info(f"Continuing from step {first} of {steps}.")
        if first == steps and logged:
            return saved.ema
    with concurrent.futures.ThreadPoolExecutor(1) as beside:  # Both mostly wait for the compiler.
        fresh = beside.submit(dict if saved else initial)
        if first < steps:
            _compile(trainer)
    state = trainer.place(saved) if saved else trainer.start(fresh.result())
    del saved, fresh
    journal.begin()

    def scores_at(step: int) -> bool:
        return bool(validate and train.eval_every and step % train.eval_every == 0 and step < steps)

    def logs_at(step: int) -> bool:
        return step == steps or step % train.log_every == 0 or scores_at(step)

    def log_step(step: int, state: TrainState) -> TrainState:
        state = logbook.note(step, state)
        if validate and scores_at(step):
            logbook.write(lambda: validate(hosts.to_numpy(state.ema)))
        return state

    with contextlib.ExitStack() as stack:
        asked, ballot = stack.enter_context(stop_requests()), Ballot(trainer.spread.mesh)
        feed = stack.enter_context(trainer.feed(first))
        done, total = trainer.images_before(first), trainer.images_before(steps)
        bar = stack.enter_context(progress("Training images", initial=done, total=total))
        logbook, estimated = Logbook(trainer, journal, bar), False
        # A step is saved before it is logged, so its row may be there or still be owed.
        if logged:
            state, _ = trainer.take_readings(state)
        elif first and logs_at(first):
            state = log_step(first, state)

        for step in range(first + 1, steps + 1):
            started = time.perf_counter()
            state = trainer.step(state, step - 1, feed, bar.update)
            if not estimated:
                jax.block_until_ready(state)
                seconds = time.perf_counter() - started
                if estimated := step == steps or step > first + 1 or seconds > _STEADY_SECONDS:
                    _estimate(trainer, step, seconds)
            logbook.write()

            # A vote names the first unsaved step, so one that a save has overtaken does not count.
            unsaved, minutes = journal.saved_step + 1, journal.unsaved_minutes
            stops, overdue = ballot.cast(
                asked.is_set() or journal.failed, unsaved * (minutes >= train.checkpoint_minutes)
            )
            due = step == steps or step % train.checkpoint_every == 0 or overdue == unsaved
            at_risk = scores_at(step) and max(hosts.gather(minutes)) >= _MINUTES_AT_RISK
            if stops or due or at_risk:
                _save(journal, step, state)
            if logs_at(step) and not (stops and scores_at(step)):
                state = log_step(step, state)
            if stops:
                break

        logbook.write()
        journal.wait()
        if any(hosts.gather(asked.is_set())):
            raise Stopped(
                f"Stopped, and saved step {journal.saved_step} of {steps}. "
                "The same command continues."
            )
    return hosts.to_numpy(state.ema)


def _save(journal: Journal, step: int, state: TrainState) -> None:
    copy = hosts.to_numpy(state)
    require_finite(copy.first_fault, journal.saved_step)
    journal.save(step, copy)


def _compile(trainer: Trainer) -> None:
    devices, spread = jax.devices(), trainer.spread
    machines = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    log.info(
        f"Compiling the train step for {len(devices)} × {devices[0].device_kind}{machines}, "
        f"{spread.width * trainer.config.train.group_size} images a pass"
        + (", streamed from disk." if trainer.streamed else ".")
    )
    with hosts.together():
        _ = trainer.compiled


def _estimate(trainer: Trainer, step: int, seconds: float) -> None:
    before, now, end = map(trainer.images_before, (step - 1, step, trainer.schedule.steps))
    speed = (now - before) / seconds
    log.info(
        f"Step {step} of {trainer.schedule.steps}: {speed:,.1f} images a second, so about "
        f"{tqdm.format_interval((end - now) / speed)} to go."
    )
