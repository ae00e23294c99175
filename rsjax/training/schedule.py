"""How many groups each step takes, and at what rates. All on the host: the step traces them."""

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple, Self

from jaxtyping import Array

from rsjax.config import OptimizerConfig, TrainConfig

Scalar = float | Array

_RAMP_EPOCHS, _LEAST_RAMP_GROUPS, _RAMP_MOMENTUM = 3, 1000, 0.8
_SHORT_WARMUP_STEPS = 200


class Rates(NamedTuple):
    learning_rate: Scalar
    momentum: Scalar
    weight_decay: Scalar
    ema_decay: Scalar
    gains: Mapping[str, Scalar]


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Time is counted in groups, since SuperYOLO's warm-up grows the step from one group."""

    config: OptimizerConfig
    steps: int
    full_groups: int
    ramp_groups: int
    ramp_starts: tuple[int, ...]
    """The first group of each step of the ramp, and of the step after it."""

    @classmethod
    def plan(cls, train: TrainConfig, config: OptimizerConfig, images: int) -> Self:
        full = train.batch_size // train.group_size
        per_epoch = math.ceil(images / train.group_size)
        ramp = max(_RAMP_EPOCHS * per_epoch, _LEAST_RAMP_GROUPS) if config.warmup == "ramp" else 0
        starts = [0]
        while starts[-1] < ramp:
            starts.append(starts[-1] + round(1 + (full - 1) * starts[-1] / ramp))
        wanted = math.ceil(train.epochs * images / train.group_size)
        in_ramp = sum(start < wanted for start in starts[:-1])
        by_epochs = in_ramp + max(0, math.ceil((wanted - starts[-1]) / full))
        steps = train.steps or max(by_epochs, train.least_steps)
        return cls(config, steps, full, ramp, tuple(starts))

    def first_group(self, step: int) -> int:
        last = min(step, len(self.ramp_starts) - 1)
        return self.ramp_starts[last] + (step - last) * self.full_groups

    def groups(self, step: int) -> range:
        return range(self.first_group(step), self.first_group(step + 1))

    def rates(self, step: int, gains: Mapping[str, float]) -> Rates:
        """For the update that follows `step` finished ones."""
        config, group = self.config, self.groups(step)[-1]
        done = self.first_group(step) / self.first_group(self.steps)
        if config.schedule == "cosine":
            rate = config.final_rate + (1 - config.final_rate) * (1 + math.cos(math.pi * done)) / 2
        else:
            rate = 0.1 ** sum(done >= drop for drop in config.drops)
        momentum = config.momentum
        if config.warmup == "ramp":
            warm = min(1, group / self.ramp_groups)
            rate, momentum = rate * warm, _RAMP_MOMENTUM + warm * (momentum - _RAMP_MOMENTUM)
        elif config.warmup == "short":
            rate *= min(1, (step + 1) / min(_SHORT_WARMUP_STEPS, max(1, self.steps // 6)))
        decay = self._ema_decay(step + 1)
        return Rates(rate * config.learning_rate, momentum, config.weight_decay, decay, dict(gains))

    def _ema_decay(self, updates: int) -> float:
        if self.config.ema == "long":
            return 0.9999 * (1 - math.exp(-updates / 2000))
        if self.config.ema == "short":
            return max(0, min(1 - 20 / self.steps, updates / (updates + 10)))
        return 0
