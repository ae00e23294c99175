from pathlib import Path

import jax
import numpy as np

from rsjax.configure import load_config
from rsjax.data.load import load_data
from rsjax.experiment.setup import set_up
from rsjax.training.trainer import Trainer

TOY = Path(__file__).parent.parent / "toy.py"
TINY = {
    "data.image_size": 64,
    "data.synthetic.size": 64,
    "data.synthetic.train_images": 8,
    "data.synthetic.test_images": 3,
    "detector.width": 0.125,
}


def make_setup(name, overrides):
    config = load_config(name, overrides)
    return set_up(config, load_data(config.data))


def make_trainer(name, overrides, stream=False):
    config, detector, _, store = make_setup(name, overrides)
    return Trainer(config, detector, store, stream=stream)


def after_steps(trainer, steps):
    state = trainer.start(trainer.detector.initialise(0))
    with trainer.feed(0) as feed:
        for index in range(steps):
            state = trainer.step(state, index, feed)
    return jax.device_get(state)


def assert_close(got, want, tolerance=1e-5):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, tolerance, tolerance), got, want)
