"""Builds detectors, batches and the reference values' weights for this folder's tests."""

import functools
import json
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rsjax.detectors.base import Task
from rsjax.detectors.mkdnet import MkdNet
from rsjax.detectors.mkdnet.heads import Corners, FullMap, HeadSet
from rsjax.detectors.mkdnet.options import MkdNetOptions
from rsjax.inference.release import from_state_dict
from rsjax.structs import RGB, Batch

BGR_MEAN = np.array([0.40789654, 0.44719302, 0.47026115])
BGR_DEVIATION = np.array([0.28863828, 0.27408164, 0.27809835])
RELEASES = {
    "squeeze": {"multi_scale": False, "attention": False, "corner_limits": "squeeze"},
    "mkdnet": {"corner_limits": "release"},
}
TINY = {"width": 1 / 32, "stacks": 1, "depth": 1, "fires": 1}

both_forms = pytest.mark.parametrize("fused", [True, False], ids=["fused", "plain"])
both_releases = pytest.mark.parametrize("release", RELEASES)

# These tests run a program once, so compiling it is most of their time.
run_once = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def build(classes=3, bands=RGB, **options):
    names = tuple(f"class{index}" for index in range(classes))
    return MkdNet(MkdNetOptions(**options), Task(names, bands, image_size=511))


def build_release(release, classes, fused=True):
    return build(classes, **RELEASES[release], fused=fused, rescale_tags=False)


@functools.cache
def variable_shapes(detector):
    side = detector.legal_size(16)
    images = jax.ShapeDtypeStruct((1, side, side, len(detector.bands)), jnp.float32)
    init = functools.partial(detector.network.init, train=False)
    return jax.eval_shape(init, jax.random.key(0), images)


def random_variables(detector):
    """Like an initialisation, without compiling one."""
    rng = np.random.default_rng(0)

    def draw(path, leaf):
        centre = path[-1].key in ("scale", "var")
        spread = np.prod(leaf.shape[:-1]) ** -0.5 if leaf.ndim > 1 else 0.2
        return (centre + rng.uniform(-spread, spread, leaf.shape)).astype(np.float32)

    return jax.tree.map_with_path(draw, variable_shapes(detector))


def fill(key, shape, seed):
    """The tensor that the reference values used for this key."""
    u = np.random.RandomState((zlib.crc32(key.encode()) + seed) % 2**32).uniform(-1, 1, shape)
    heat_out = "_heats" in key and key.endswith((".1.weight", ".1.bias"))
    if key.endswith("running_var"):
        w = 0.01 + 0.005 * u
    elif key.endswith("running_mean"):
        w = 0.02 * u
    elif key.endswith("bias"):
        w = 0.2 * u - (2.19 if heat_out else 0)
    elif len(shape) == 1:
        w = (0.6 if ".bn2." in key else 1.0) * (1 + 0.25 * u)
    else:
        no_norm = any(part in key for part in ("_heats", "_tags", "_offs", "up2"))
        gain = 3.0 if heat_out or "fc1" in key else 1.0 if no_norm else 0.1
        w = gain * np.sqrt(3 / np.prod(shape[1:])) * u
    return np.asarray(w, np.float32)


@functools.cache
def release_weights(golden, release):
    manifest = json.loads((golden / "mkdnet" / f"manifest_{release}.json").read_text())
    live = [(key, shape) for key, shape, kind in manifest["tensors"] if kind in ("param", "stat")]
    return manifest, {key: fill(key, shape, manifest["seed"]) for key, shape in live}


def load_release(golden, release, fused, overrides=None):
    manifest, weights = release_weights(golden, release)
    detector = build_release(release, manifest["num_classes"], fused)
    shapes = variable_shapes(build_release(release, manifest["num_classes"]))
    return detector, from_state_dict(weights | (overrides or {}), shapes, detector.release_key)


def reference_input(bgr):
    """The RGB images that the network normalises to the reference input, (bgr - 128) / 64."""
    return ((bgr - 128.0) / 64 * BGR_DEVIATION + BGR_MEAN)[..., ::-1].astype(np.float32)


def reference_batch(values, images):
    boxes = values["boxes"].astype(np.float32)
    valid = np.arange(boxes.shape[1]) < values["count"][:, None]
    return Batch(images, boxes, values["classes"].astype(np.int32), valid)


def head_set(values, prefix=""):
    def corners(name):
        heat, tag, offset = (values[f"{prefix}{name}_{part}"] for part in ("heat", "tag", "off"))
        return Corners(heat, FullMap(tag), FullMap(offset))

    return HeadSet(corners("tl"), corners("br"))


def random_batch(size, side, slots, bands=3, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    starts = rng.uniform(0, 0.7 * side, (size, slots, 2))
    boxes = np.concatenate([starts, starts + rng.uniform(2, 0.25 * side, starts.shape)], -1)
    return Batch(
        images=rng.random((size, side, side, bands), np.float32),
        boxes=boxes.astype(np.float32),
        labels=rng.integers(classes, size=(size, slots), dtype=np.int32),
        valid=np.ones((size, slots), bool),
    )


def weighted_total(detector, terms):
    assert terms.keys() == detector.gains.keys()
    return sum(gain * terms[name] for name, gain in detector.gains.items())


def assert_same_rows(got, want, tolerance):
    """Equal as sets, within a tolerance for each column."""
    assert got.shape == want.shape
    close = (abs(got[:, None] - want[None]) <= np.asarray(tolerance)).all(-1)
    assert close.any(0).all() and close.any(1).all()


def detection_rows(found):
    """One image's valid rows: box, score, corner scores if there are any, and class."""
    columns = [found.boxes, found.scores, found.corner_scores, found.labels]
    return np.column_stack([c for c in columns if c is not None])[np.asarray(found.valid)]
