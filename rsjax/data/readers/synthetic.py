"""Generated RGB and IR scenes with small vehicles, for demos and tests that need no download.

Classes differ in size and in the pattern of their roof. One vehicle in five is camouflaged: it
leaves no trace in RGB and shows only in IR. Buildings, which are also warm, are not labelled.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from PIL import Image

from rsjax.config import DataConfig, SyntheticConfig
from rsjax.data.records import Computed, Dataset, Header, Raster, Record
from rsjax.errors import UserError
from rsjax.structs import IR, RGB, Objects

CLASS_NAMES = ("car", "van", "truck", "bus")
BANDS = RGB + IR

_LENGTH_AND_WIDTH = np.array([(12, 6), (15, 9), (21, 8), (26, 7)])
# Brightness from tail to nose.
_ROOFS = np.array(
    [
        (1, 1, 1, 1, 0.3, 0.3, 1, 1),
        (1, 1, 1, 1, 1, 1, 1, 0.5),
        (0.65, 0.65, 0.65, 0.65, 0.65, 0.2, 1, 1),
        (1, 0.35, 1, 0.35, 1, 0.35, 1, 1),
    ]
)
_PAINTS = np.array([(220, 50, 45), (235, 235, 240), (60, 110, 225), (240, 200, 40)])
_PLOT = 32  # Each vehicle or building has a square of this side to itself.
_CAMOUFLAGED = 0.2


class Layout(NamedTuple):
    centres: Float[np.ndarray, "n 2"]
    sizes: Float[np.ndarray, "n 2"]
    headings: Float[np.ndarray, "n 2"]
    labels: Int[np.ndarray, " n"]
    camouflaged: Bool[np.ndarray, " n"]
    buildings: Int[np.ndarray, "m 2"]

    @property
    def corners(self) -> Float[np.ndarray, "n 4 2"]:
        along = (self.headings * self.sizes[:, :1] / 2)[:, None]
        across = (self.headings[:, ::-1] * (-1, 1) * self.sizes[:, 1:] / 2)[:, None]
        signs = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])
        return self.centres[:, None] + signs[:, :1] * along + signs[:, 1:] * across


def read(config: DataConfig) -> Dataset:
    if path := config.root or config.images or config.labels:
        raise UserError(
            f"data.name=synthetic generates its scenes, and would not read {path}. To read that, "
            "add --config.data.name=auto."
        )
    settings = config.synthetic
    counts = {"train": settings.train_images, "test": settings.test_images}
    scenes = [_record(settings, split, i) for split, count in counts.items() for i in range(count)]
    if config.fold > 1:  # Another share of the same scenes is held out.
        scenes = [scenes[i] for i in np.random.default_rng(config.fold).permutation(len(scenes))]
    train = settings.train_images
    splits = {"train": tuple(scenes[:train]), "test": tuple(scenes[train:])}
    return Dataset(CLASS_NAMES, BANDS, splits, published=True)


def plan(settings: SyntheticConfig, split: str, index: int) -> Layout:
    """Where everything in one scene stands."""
    rng = np.random.default_rng([settings.seed, index, *split.encode()])
    across = settings.size // _PLOT
    plots = np.stack(np.divmod(rng.permutation(across**2), across), -1) * settings.size // across
    count = min(int(rng.integers(settings.objects // 2, settings.objects + 1)), len(plots))
    labels = rng.integers(len(CLASS_NAMES), size=count)
    sizes = _LENGTH_AND_WIDTH[labels] * rng.uniform(0.92, 1.08, (count, 1))
    angles = rng.uniform(0, 2 * np.pi, count)
    room = (_PLOT - np.hypot(*sizes.T))[:, None] / 2
    centres = plots[:count] + _PLOT / 2 + room * rng.uniform(-1, 1, (count, 2))
    headings = np.stack([np.cos(angles), np.sin(angles)], -1)
    buildings = plots[count:][: len(plots) // 8]
    return Layout(centres, sizes, headings, labels, rng.random(count) < _CAMOUFLAGED, buildings)


def paint(layout: Layout, size: int, seed: list[int]) -> UInt8[np.ndarray, "size size 4"]:
    rng = np.random.default_rng(seed)
    scene = _terrain(rng, size)
    for x, y in layout.buildings:
        width, height = rng.integers(18, _PLOT - 2, 2)
        roof = (*(rng.uniform(90, 170) + rng.normal(0, 10, 3)), rng.uniform(90, 150))
        scene[y + 1 : y + height, x + 1 : x + width] = roof
    for centre, extent, heading, label, camouflaged in zip(*layout[:5], strict=True):
        left, top = (centre - _PLOT / 2).astype(int).clip(0, size - _PLOT)
        patch = scene[top : top + _PLOT, left : left + _PLOT]
        y, x = np.mgrid[:_PLOT, :_PLOT] + 0.5 - (centre - (left, top))[::-1, None, None]
        along, across = x * heading[0] + y * heading[1], y * heading[0] - x * heading[1]
        cover = np.minimum(extent[0] / 2 - abs(along), extent[1] / 2 - abs(across)) + 0.5
        shade = np.interp(along / extent[0], np.linspace(-0.5, 0.5, 8), _ROOFS[label])
        colour = np.append(_PAINTS[label] + rng.normal(0, 15, 3), rng.uniform(200, 250))
        shown = np.array([not camouflaged] * 3 + [True])
        patch += cover.clip(0, 1)[..., None] * shown * (shade[..., None] * colour - patch)
    return (scene + 4 * rng.standard_normal(scene.shape, np.float32)).clip(0, 255).astype(np.uint8)


def _terrain(rng: np.random.Generator, size: int) -> Float[np.ndarray, "size size 4"]:
    def noise(feature_size: int) -> np.ndarray:
        coarse = Image.fromarray(rng.standard_normal((size // feature_size + 2,) * 2, np.float32))
        return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))[..., None]

    grass, soil = np.array([(70, 100, 60, 55), (135, 120, 95, 75)], np.float32)
    return grass + (soil - grass) * (0.5 + 0.5 * noise(48)).clip(0, 1) + 6 * noise(6)


def _record(settings: SyntheticConfig, split: str, index: int) -> Record:
    layout = plan(settings, split, index)
    corners = layout.corners.astype(np.float32)
    boxes = np.concatenate([corners.min(1), corners.max(1)], -1)
    objects = Objects(boxes, layout.labels, np.zeros(len(boxes), bool), corners)
    name = f"{split}_{index:05}"
    key = f"{name}, {settings.size} px, {settings.objects} objects, seed {settings.seed}"
    header = Header((settings.size, settings.size), "uint8", BANDS, (None,) * len(BANDS))
    seed = list(key.encode())
    pixels = Computed(key, header, lambda: Raster(paint(layout, settings.size, seed)))
    return Record(name, pixels, objects)
