import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rsjax.config import OptimizerConfig, TrainConfig
from rsjax.training.schedule import Schedule


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(1, 3000), st.integers(1, 9), st.integers(1, 8), st.integers(1, 12), st.booleans()
)
def test_steps_take_consecutive_groups_until_the_epochs_end(images, epochs, size, groups, ramp):
    train = TrainConfig(epochs=epochs, batch_size=size * groups, group_size=size)
    schedule = Schedule.plan(train, OptimizerConfig(warmup="ramp" if ramp else "short"), images)
    steps = [schedule.groups(step) for step in range(schedule.steps)]
    assert [group for step in steps for group in step] == list(range(steps[-1].stop))
    assert all(1 <= len(step) <= groups for step in steps)
    assert steps[-1].start * size < epochs * images <= steps[-1].stop * size


def rates(steps, **options):
    schedule = Schedule.plan(
        TrainConfig(steps=steps), OptimizerConfig(learning_rate=1, **options), 50
    )
    return [schedule.rates(step, {}) for step in range(steps)]


def test_short_warmup_then_cosine():
    rate = [r.learning_rate for r in rates(3000)]
    assert rate.index(max(rate)) == 199
    assert (rate[0], rate[1500], rate[-1]) == pytest.approx((1 / 200, 0.505, 0.01), abs=1e-5)


def test_drops():
    got = [r.learning_rate for r in rates(4, schedule="steps", drops=(0.5, 0.75), warmup="none")]
    assert got == pytest.approx([1, 1, 0.1, 0.01])


def test_a_single_step_learns_and_is_not_averaged_away():
    ((rate, _, _, ema_decay, _),) = rates(1)
    assert (rate, ema_decay) == (1, 0)
