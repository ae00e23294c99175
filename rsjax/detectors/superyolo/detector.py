"""SuperYOLO as a `Detector`."""

import dataclasses
import re
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rsjax.config import Recipe
from rsjax.detectors.base import Detector
from rsjax.detectors.superyolo.anchors import fit_anchors
from rsjax.detectors.superyolo.decode import decode
from rsjax.detectors.superyolo.loss import detection_loss, restoration_loss
from rsjax.detectors.superyolo.network import Network, Outputs
from rsjax.detectors.superyolo.options import RECIPES, SuperYoloOptions
from rsjax.errors import UserError
from rsjax.layers.csp import MOMENTUM
from rsjax.structs import IR, RGB, Batch, Detections

_SIDE_MULTIPLE = 32

# Applied in order to a dotted module path.
_RELEASE_NAMES = (
    (r"^(backbone|neck)\.layer", "model"),
    (r"rgb\.mask", "mask_map_r"),
    (r"ir\.mask", "mask_map_i"),
    (r"rgb\.project", "bottleneck2"),
    (r"ir\.project", "bottleneck1"),
    (r"^train_only\.encoder", "model_up.sr_decoder"),
    (r"^train_only(\.deconv)?", "model_up"),
    (r"(?<=\d)_", "."),
    (r"(?<!up_sr)(?<!up_edsr)_(?=\d)", "."),
)


@dataclasses.dataclass(frozen=True)
class SuperYolo(Detector[SuperYoloOptions, Outputs]):
    options_type = SuperYoloOptions
    fill = 114
    norm_momentum = MOMENTUM
    sums_groups = True
    protocols = ("superyolo",)

    @classmethod
    def defaults(cls, recipe: Recipe) -> dict[str, Any]:
        return RECIPES[recipe]

    @property
    def mode(self) -> str:
        if self.options.mode != "auto":
            return self.options.mode
        return "mf" if set(self.first_group) < set(self.task.bands) else "concat"

    @property
    def first_group(self) -> tuple[str, ...]:
        """One of the two groups of bands that MF fuses and the SR loss weighs alike."""
        return self.options.first_group or RGB

    @property
    def bands(self) -> tuple[str, ...]:
        offered, first = self.task.bands, self.first_group
        second = tuple(band for band in offered if band not in first)
        needed = {"rgb": RGB, "ir": IR, "mf": first + (second or IR), "concat": offered}[self.mode]
        if missing := [b for b in (*needed, *self.options.first_group) if b not in offered]:
            raise UserError(
                f"detector.mode={self.mode} needs the band {missing[0]}, but the data has only "
                f"{', '.join(offered)}. Change the mode, or detector.first_group."
            )
        return needed

    @property
    def anchors(self) -> np.ndarray:
        anchors = np.array(self.options.anchors[: self.options.heads], np.float32)
        return anchors * self.options.anchor_scale

    @property
    def network(self) -> Network:
        options = self.options
        if options.sr_decoder != "none" and self.task.oversample != 2:
            raise UserError(
                f"detector.sr_decoder={options.sr_decoder} rebuilds images of twice the input's "
                "size. Set --config.data.oversample=2, or --config.detector.sr_decoder=none."
            )
        if len(options.anchors) < options.heads:
            raise UserError(f"detector.anchors needs one row for each of {options.heads} heads.")
        if options.fusion is not None and self.mode != "mf":
            raise UserError(f"detector.fusion replaces MF, but the mode is {self.mode}, not mf.")
        resolved = options.model_copy(update={"mode": self.mode, "first_group": self.first_group})
        return Network(resolved, len(self.task.class_names))

    def loss(self, outputs: Outputs, batch: Batch) -> dict[str, Array]:
        terms = detection_loss(outputs.levels, self.anchors, batch)
        if outputs.restored is not None and batch.hires is not None:
            target = jnp.tile(batch.hires, 3) if self.mode == "ir" else batch.hires
            squared = self.options.sr_loss == "l2"
            first = len(self.first_group)
            terms["sr"] = restoration_loss(outputs.restored, target, first, squared=squared)
        return terms

    @property
    def gains(self) -> dict[str, float]:
        per_level = 3 / self.options.heads
        augmented_side = self.task.image_size * self.task.oversample
        gains = {
            "box": 0.05 * per_level,
            "obj": (augmented_side / 640) ** 2 * per_level,
            "cls": 0.5 * len(self.task.class_names) / 80 * per_level,
        }
        return gains if self.options.sr_decoder == "none" else gains | {"sr": 0.1}

    def decode(self, outputs: Outputs, input_size: tuple[int, int], limit: int) -> Detections:
        return decode(outputs.levels, self.anchors, limit, self.options.best_class_only)

    def fitted_to(self, sizes: np.ndarray) -> Self:
        levels = fit_anchors(sizes, 3 * self.options.heads).reshape(-1, 3, 2).tolist()
        anchors = tuple(tuple(map(tuple, level)) for level in levels)
        options = self.options.model_copy(update={"anchors": anchors, "anchor_scale": 1.0})
        return dataclasses.replace(self, options=options)

    def for_prediction(self) -> Self:
        options = self.options.model_copy(update={"best_class_only": True})
        return dataclasses.replace(self, options=options)

    def legal_size(self, side: int) -> int:
        return side + -side % _SIDE_MULTIPLE

    def candidates_for(self, detections: int) -> int:
        return 16 * detections  # Three cells and three anchors learn each object.

    def is_hidden_kernel(self, path: tuple[str, ...]) -> bool:
        return not {"layer_0", "head", "tail_1", "up_conv_last", "upsample"} & set(path)

    def release_key(self, module: tuple[str, ...]) -> str:
        detect = 18 if self.options.heads == 1 else 24
        key = re.sub("^head", f"model.{detect}", ".".join(module))
        for pattern, replacement in _RELEASE_NAMES:
            key = re.sub(pattern, replacement, key)
        return key
