"""A whole detector of a user's own, plugged in from a config file. It compiles in a second."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from rsjax.config import DetectorConfig
from rsjax.detectors.base import Detector
from rsjax.layers.norm import BatchNorm
from rsjax.ops.boxes import from_centres
from rsjax.structs import Detections

STRIDE = 8


class ToyOptions(DetectorConfig):
    features: int = 8


class ToyNetwork(nn.Module):
    features: int
    classes: int

    @nn.compact
    def __call__(self, images, *, train):
        x = nn.Conv(self.features, (STRIDE, STRIDE), STRIDE, use_bias=False)(images)
        return nn.Dense(self.classes)(nn.relu(BatchNorm(0.9, 1e-3)(x, train=train)))


class Toy(Detector):
    """Marks the cells that hold an object's centre, and gives each a box of fixed size."""

    options_type = ToyOptions

    @property
    def network(self):
        return ToyNetwork(self.options.features, len(self.task.class_names))

    @property
    def gains(self):
        return {"centres": 1.0}

    def loss(self, outputs, batch):
        cells = ((batch.boxes[..., :2] + batch.boxes[..., 2:]) / 2 // STRIDE).astype(int)
        images = jnp.arange(len(cells))[:, None]
        at = images, cells[..., 1], cells[..., 0], batch.labels
        target = jnp.zeros_like(outputs).at[at].max(batch.valid.astype(outputs.dtype))
        return {"centres": (jax.nn.softplus(outputs) - target * outputs).mean()}

    def decode(self, outputs, input_size, limit):
        flat = nn.sigmoid(outputs).reshape(len(outputs), -1)
        scores, places = jax.lax.top_k(flat, min(limit, flat.shape[1]))
        row, column, labels = jnp.unravel_index(places, outputs.shape[1:])
        boxes = from_centres((jnp.stack([column, row], -1) + 0.5) * STRIDE, jnp.full(2, 16.0))
        return Detections(boxes, scores, labels, scores > 0, jnp.zeros(len(outputs)))


def get_config():
    scenes = {"size": 64, "train_images": 12, "test_images": 5}
    return {
        "data": {"name": "synthetic", "image_size": 64, "synthetic": scenes},
        "detector": {"name": Toy},
        "train": {"steps": 8, "batch_size": 4, "group_size": 2, "log_every": 2, "eval_every": 4},
        "optimizer": {"name": "sgd", "learning_rate": 0.5},
    }
