import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from numpy.testing import assert_allclose

from rsjax.config import DataConfig
from rsjax.configure import resolve
from rsjax.data.intake import Intake, Scaling
from rsjax.data.views import views
from rsjax.detectors.base import Detector, Task
from rsjax.errors import UserError
from rsjax.inference.inputs import open_input
from rsjax.inference.merge import merge_views
from rsjax.inference.model import Model
from rsjax.ops.boxes import area
from rsjax.structs import IR, RGB, Detections, Found


class Identity(nn.Module):
    def __call__(self, images, *, train):
        return images


class BrightBox(Detector):
    """Finds the extent of the bright pixels of each band, as that band's class."""

    network, gains, loss = Identity(), {}, None

    def decode(self, outputs, input_size, limit):
        def extent(bright):
            return bright.argmax(1), bright.shape[1] - bright[:, ::-1].argmax(1)

        (left, right), (top, bottom) = (extent((outputs > 0.5).any(axis)) for axis in (1, 2))
        boxes = jnp.stack([left, top, right, bottom], -1).astype(jnp.float32)
        scores = outputs.max((1, 2))
        labels = jnp.broadcast_to(jnp.arange(scores.shape[1]), scores.shape)
        return Detections(boxes, scores, labels, scores > 0.5, jnp.zeros(len(boxes)))


def model_of(bands=RGB, most=10, **settings):
    overrides = {key.replace("__", "."): value for key, value in settings.items()}
    config = resolve({"detector.name": BrightBox, "data.image_size": 64}, overrides)
    intake = Intake((), bands, Scaling.eight_bit(len(bands)), 0, None)
    return Model(
        config, BrightBox(config.detector, Task(bands, bands, 64)), intake, {}, 0, most, {}
    )


def image_with(box, size, bands=3):
    image = np.zeros((*size[::-1], bands), np.uint8)
    image[box[1] : box[3], box[0] : box[2], 0] = 255
    return image


@pytest.mark.parametrize("margin", [0, 16])
@pytest.mark.parametrize("size", [(256, 120), (100, 256), (64, 64)])
def test_boxes_come_back_in_the_images_pixels(size, margin):
    found = model_of(eval__margin=margin).predict(image_with((16, 24, 48, 40), size))
    assert_allclose(found.boxes, [(16, 24, 48, 40)], atol=1e-3)


@pytest.mark.parametrize("box", [(58, 10, 70, 20), (44, 60, 56, 70), (190, 140, 200, 150)])
def test_an_object_on_a_seam_is_found_once_and_whole(box):
    found = model_of(data__resize="tile").predict(image_with(box, (200, 150)))
    assert_allclose(found.boxes, [box])


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_many_images_keep_their_order(monkeypatch, backend):
    """As on a GPU, they go in batches of 16 with the last one padded."""
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    boxes = [(i, 2 * i, 30 + i, 50) for i in range(21)]
    found = model_of().predict_many(image_with(box, (64, 64)) for box in boxes)
    assert [tuple(f.boxes[0]) for f in found] == boxes


def test_predict_raises_a_cap_that_cuts_and_scoring_reports_it():
    model, image = model_of(most=1), np.full((64, 64, 3), (255, 204, 153), np.uint8)
    assert_allclose(model.predict(image).scores, [1, 0.8, 0.6], atol=1e-6)
    (scored,) = model.scoring().run([open_input(model.intake, image)])
    assert (len(scored.found.scores), scored.cut) == (1, pytest.approx(0.8))


def test_ir_is_a_fourth_band_or_a_second_image():
    model, image = model_of(RGB + IR), image_with((8, 8, 20, 20), (64, 64), 4)[..., ::-1]
    assert model.predict(image).labels.tolist() == [3]
    assert model.predict(image[..., :3], image[..., 3]).labels.tolist() == [3]
    assert model_of(IR).predict(image).labels.tolist() == [0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([np.zeros((8, 8, 3), "u1")], "IR image too"),
        ([np.zeros((4, 8, 8), "u1")], r"shape \(4, 8, 8\)"),
        ([np.zeros((8, 8, 4))], "float64"),
        ([np.zeros((8, 8, 3), "u1"), np.zeros((4, 8), "u1")], "8×4"),
        ([np.zeros((8, 8), "u1"), image_with((0, 0, 4, 4), (8, 8))], "swapped"),
    ],
)
def test_wrong_images_are_refused(arguments, cause):
    with pytest.raises(UserError, match=cause):
        model_of(RGB + IR).predict(*arguments)


@pytest.mark.parametrize("seed", range(10))
def test_merging_perfect_tiles_gives_back_the_scene(seed):
    """Neighbours one pixel apart, of any size that the overlap covers."""
    rng = np.random.default_rng(seed)
    side = rng.integers(4, 20)
    corners = np.stack(np.meshgrid(*[np.arange(0, 300 - side, side + 1)] * 2), -1).reshape(-1, 2)
    truth = np.hstack([corners, corners + side]).astype(np.float32)
    windows = views((300, 300), DataConfig(resize="tile", tile_size=96, tile_overlap=24))
    seen = [truth.clip(view.box[[0, 1, 0, 1]], view.box[[2, 3, 2, 3]]) for view in windows]
    seen = [boxes[area(boxes) > 0] for boxes in seen]
    found = [Found(boxes, rng.random(len(boxes)), np.zeros(len(boxes), int)) for boxes in seen]
    merged = merge_views(windows, found, 24, 0.5)
    assert sorted(merged.boxes.tolist()) == sorted(truth.tolist())
