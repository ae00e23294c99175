"""The SuperYOLO network. `layer_i` is layer i of the paper's YOLOv5 table."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float

from rsjax.detectors.base import TRAIN_ONLY
from rsjax.detectors.superyolo.fusion import MultimodalFusion
from rsjax.detectors.superyolo.options import SuperYoloOptions
from rsjax.detectors.superyolo.sr import SuperResolution
from rsjax.layers.conv import Conv, fan_in_uniform
from rsjax.layers.csp import C3, ConvBlock, Map, SpatialPyramid
from rsjax.ops.resize import upsample2x

STRIDES = (4, 8, 16)
ANCHORS_PER_CELL = 3

Level = Float[Array, "b h w 3 fields"]
"""Per anchor: tx, ty, tw, th, objectness, then a logit for each class."""


class Outputs(NamedTuple):
    levels: tuple[Level, ...]
    """Finest first."""
    restored: Array | None = None
    """What `SuperResolution` gives, in training."""


class Backbone(nn.Module):
    """The noFocus CSP backbone: maps at strides 4, 8 and 16."""

    options: SuperYoloOptions

    @nn.compact
    def __call__(self, images: Map, *, train: bool) -> tuple[Map, Map, Map]:
        wide, deep = self.options.channels, self.options.repeats
        x = self._stem(images, ConvBlock(wide(64), 3, 2, name="layer_1"), train)
        x = C3(wide(64), deep(1), name="layer_2")(x, train=train)
        x = ConvBlock(wide(128), 3, 2, name="layer_3")(x, train=train)
        fine = C3(wide(128), deep(3), name="layer_4")(x, train=train)
        x = ConvBlock(wide(256), 3, 2, name="layer_5")(fine, train=train)
        middle = C3(wide(256), deep(3), name="layer_6")(x, train=train)
        x = ConvBlock(wide(512), 3, 2, name="layer_7")(middle, train=train)
        coarse = SpatialPyramid(wide(512), self.options.fused, name="layer_8")(x, train=train)
        return fine, middle, coarse

    @nn.nowrap
    def _stem(self, images: Map, down: ConvBlock, train: bool) -> Map:
        options = self.options
        if options.mode != "mf":
            x = ConvBlock(options.channels(32), 3, name="layer_0")(images, train=train)
            return down(x, train=train)
        rgb, ir = jnp.split(images, [len(options.first_group)], axis=-1)
        if options.fusion is not None:
            return down(options.fusion(name="layer_0")(rgb, ir, train=train), train=train)
        fusion = MultimodalFusion(options.channels(64), options.learned_gate, name="layer_0")
        if not options.fused:
            return down(fusion(rgb, ir), train=train)
        kernel, _ = down.weights(fusion.features)
        return down.activate(fusion.then_halve(rgb, ir, kernel), train=train)


class Neck(nn.Module):
    """Top-down to stride 4; with three heads, then bottom-up again (PANet)."""

    options: SuperYoloOptions

    @nn.compact
    def __call__(self, fine: Map, middle: Map, coarse: Map, *, train: bool) -> tuple[Map, ...]:
        wide = self.options.channels

        def conv(layer: int, x: Map, channels: int, size: int = 1, stride: int = 1) -> Map:
            return ConvBlock(wide(channels), size, stride, name=f"layer_{layer}")(x, train=train)

        def join(layer: int, maps: list[Map], channels: int) -> Map:
            block = C3(wide(channels), self.options.repeats(1), False, name=f"layer_{layer}")
            return block(jnp.concatenate(maps, -1), train=train)

        coarse = conv(10, join(9, [coarse], 512), 256)
        middle = conv(14, join(13, [upsample2x(coarse), middle], 256), 128)
        fine = join(17, [upsample2x(middle), fine], 128)
        if self.options.heads == 1:
            return (fine,)
        middle = join(20, [conv(18, fine, 128, 3, 2), middle], 256)
        return fine, middle, join(23, [conv(21, middle, 256, 3, 2), coarse], 512)


class Head(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, maps: Sequence[Map]) -> tuple[Level, ...]:
        return tuple(self._level(i, x) for i, x in enumerate(maps))

    @nn.nowrap
    def _level(self, index: int, x: Map) -> Level:
        # Start from about eight objects in a 640 pixel image, and from even odds between classes.
        objectness = math.log(8 / (640 / STRIDES[index]) ** 2)
        per_class = math.log(0.6 / (self.classes - 0.99))
        prior = np.tile([0, 0, 0, 0, objectness, *[per_class] * self.classes], ANCHORS_PER_CELL)
        noise = fan_in_uniform(x.shape[-1])
        conv = Conv(
            len(prior),
            use_bias=True,
            bias_init=lambda key, shape, *_: noise(key, shape) + prior,
            name=f"m_{index}",
        )
        return conv(x).reshape(*x.shape[:3], ANCHORS_PER_CELL, -1)


class Network(nn.Module):
    options: SuperYoloOptions
    classes: int

    @nn.compact
    def __call__(self, images: Map, *, train: bool) -> Outputs:
        options = self.options
        if options.mode == "ir":
            images = jnp.tile(images, 3)
        fine, middle, coarse = Backbone(options, name="backbone")(images, train=train)
        maps = Neck(options, name="neck")(fine, middle, coarse, train=train)
        levels = Head(self.classes, name="head")(maps)
        if not train or options.sr_decoder == "none":
            return Outputs(levels)
        branch = SuperResolution(
            options.sr_decoder, images.shape[-1], options.fused, name=TRAIN_ONLY
        )
        return Outputs(levels, branch(fine, coarse))
