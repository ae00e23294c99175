from pathlib import Path

import jax
import numpy as np

from rsjax.configure import load_config
from rsjax.data.pool import build_pool
from rsjax.data.readers import reader
from rsjax.data.scenes import load_split
from rsjax.experiment.run import detector_for
from rsjax.training.trainer import Trainer

TOY = Path(__file__).parent.parent / "toy.py"
TINY = {
    "data.image_size": 64,
    "data.synthetic.size": 64,
    "data.synthetic.train_images": 8,
    "data.synthetic.test_images": 3,
    "detector.width": 0.125,
}


def make_trainer(name, overrides, memory=2**30):
    config = load_config(name, overrides)
    dataset = reader(config.data.name).read(config.data)
    detector = detector_for(config, dataset)
    scenes = load_split(dataset, "train", config.data).scenes
    return Trainer(config, detector, build_pool(scenes, config.data, detector.bands, memory))


def after_steps(trainer, steps):
    state = trainer.start(trainer.detector.initialise(0))
    for index in range(steps):
        state = trainer.step(state, index, trainer.draws[index])
    return jax.device_get(state)


def assert_close(got, want, tolerance=1e-5):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, tolerance, tolerance), got, want)
