"""MKD-Net's released layout and loss in eager PyTorch: the baseline that the benchmark times.

Modules have the release's names, so its state dict loads. Targets are drawn once, outside the
timed step, as a data loader would draw them.
"""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WIDTHS = (256, 256, 384, 384, 512)
EPSILON = 1e-4
BOXES_PER_IMAGE = 20


def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)


def projection(inputs: int = 256, outputs: int = 256, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class ConvRelu(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, norm: bool = True):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=not norm)
        self.bn = nn.BatchNorm2d(outputs) if norm else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.bn(self.conv(x)).relu_()


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int):
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        self.skip = projection(inputs, outputs, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())) + self.skip(x)).relu_()


class Fire(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1):
        super().__init__()
        half = outputs // 2
        self.conv1, self.bn1 = conv(inputs, half), nn.BatchNorm2d(half)
        self.conv_1x1 = conv(half, half, 1, stride)
        self.conv_3x3 = conv(half, half, 3, stride, groups=half)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        z = self.bn1(self.conv1(x))
        y = self.bn2(torch.cat([self.conv_1x1(z), self.conv_3x3(z)], 1))
        return (x + y if x.shape == y.shape else y).relu_()


class Hourglass(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        levels = list(itertools.pairwise(WIDTHS))
        self.up1s = nn.ModuleList(nn.Sequential(Fire(a, a), Fire(a, a)) for a, _ in levels)
        self.low1s = nn.ModuleList(nn.Sequential(Fire(a, b, 2), Fire(b, b)) for a, b in levels)
        self.low2s = nn.ModuleDict({"3": nn.Sequential(*(Fire(512, 512) for _ in range(4)))})
        self.low3s = nn.ModuleList(nn.Sequential(Fire(b, b), Fire(b, a)) for a, b in levels)
        self.up2s = nn.ModuleList(nn.ConvTranspose2d(a, a, 4, 2, 1) for a, _ in levels)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        skips = []
        for skip, down in zip(self.up1s, self.low1s, strict=True):
            skips.append(skip(x))
            x = down(x)
        maps = [self.low2s["3"](x)]
        for level in reversed(range(4)):
            maps.append(skips[level] + self.up2s[level](self.low3s[level](maps[-1])))
        return maps[-1], maps[-2]


class Backbone(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pre = nn.Sequential(
            ConvRelu(3, 128, 7, 2), Residual(128, 256, 2), Residual(256, 256, 2)
        )
        self.hgs = nn.ModuleList(Hourglass() for _ in range(2))
        self.cnvs = nn.ModuleList(ConvRelu(256, 256, 3) for _ in range(2))
        self.cnv_d2s = nn.ModuleList(ConvRelu(256, 256, 3) for _ in range(2))
        self.inters = nn.ModuleList([Residual(256, 256, 1)])
        self.inters_, self.cnvs_ = nn.ModuleList([projection()]), nn.ModuleList([projection()])

    def forward(self, images: Tensor) -> list[Tensor]:
        x, fine, coarse = self.pre(images), [], []
        for stack in range(2):
            top, inner = self.hgs[stack](x)
            fine.append(self.cnvs[stack](top))
            coarse.append(self.cnv_d2s[stack](inner))
            if stack == 0:
                x = self.inters[0]((self.inters_[0](x) + self.cnvs_[0](fine[0])).relu_())
        return fine + coarse


class CornerBlock(nn.Module):
    def __init__(self, reverse: bool):
        super().__init__()
        self.reverse = reverse
        self.p1_conv1, self.p2_conv1 = ConvRelu(256, 128, 3), ConvRelu(256, 128, 3)
        self.p_conv1, self.p_bn1 = conv(128, 256, 3), nn.BatchNorm2d(256)
        self.conv1, self.bn1 = conv(256, 256), nn.BatchNorm2d(256)
        self.conv2 = ConvRelu(256, 256, 3)

    def pool(self, x: Tensor, axis: int) -> Tensor:
        return x.flip(axis).cummax(axis)[0].flip(axis) if self.reverse else x.cummax(axis)[0]

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.pool(self.p1_conv1(x), 2) + self.pool(self.p2_conv1(x), 3)
        return self.conv2((self.p_bn1(self.p_conv1(pooled)) + self.bn1(self.conv1(x))).relu_())


class Attention(nn.Module):
    def __init__(self, classes: int):
        super().__init__()
        layers = [(256, 256, 1), (256, 512, 3), (512, 256, 1), (256, 512, 3), (512, 256, 1)]
        self.cn1 = nn.Sequential(*(ConvRelu(*layer) for layer in layers))
        self.fc1 = nn.Linear(256, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc1(self.cn1(x).mean((2, 3)))


class MkdNet(nn.Module):
    def __init__(self, classes: int):
        super().__init__()
        self.hg, self.pred_cls_op = Backbone(), Attention(classes)
        for corner in ("tl", "br"):
            self.add_module(
                f"{corner}_modules", nn.ModuleList(CornerBlock(corner == "tl") for _ in range(4))
            )
            for name, outputs in (("heats", classes), ("tags", 1), ("offs", 2)):
                heads = (
                    nn.Sequential(ConvRelu(256, 256, 1, norm=False), nn.Conv2d(256, outputs, 1))
                    for _ in range(4)
                )
                self.add_module(f"{corner}_{name}", nn.ModuleList(heads))
            for index in range(4):
                nn.init.constant_(self.get_parameter(f"{corner}_heats.{index}.1.bias"), -2.19)

    def corner(self, corner: str, index: int, x: Tensor) -> list[Tensor]:
        x = self.get_submodule(f"{corner}_modules.{index}")(x)
        return [self.get_submodule(f"{corner}_{n}.{index}")(x) for n in ("heats", "tags", "offs")]

    def forward(self, images: Tensor) -> tuple[list[list[list[Tensor]]], Tensor]:
        """Heat, tag and offset for each corner of each head set, and the category logits."""
        maps = self.hg(images)
        sets = [[self.corner(c, i, x) for c in ("tl", "br")] for i, x in enumerate(maps)]
        return sets, self.pred_cls_op(maps[1])


def draw_targets(
    boxes: Tensor, labels: Tensor, size: int, cells: int, classes: int
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """For each corner, its heatmaps, flat cells and offsets."""
    boxes = boxes * (cells / size)
    sides = (boxes[..., 2:] - boxes[..., :2]).ceil()
    total, area = sides.sum(-1), sides.prod(-1)
    # Of the three ways to lose IoU, shrinking a box always allows the least.
    radius = ((total - (total**2 - 2.8 * area).sqrt()) / 4).floor()[..., None, None]
    targets = []
    for points in (boxes[..., :2], boxes[..., 2:]):
        cell = points.long()
        distance = torch.arange(cells) - cell[..., None]
        profile = (-18 * (distance / (2 * radius + 1)) ** 2).exp() * (distance.abs() <= radius)
        bumps = profile[:, :, 1, :, None] * profile[:, :, 0, None, :]
        heat = torch.zeros(len(boxes), classes, cells, cells)
        heat.scatter_reduce_(1, labels[..., None, None].expand_as(bumps), bumps, "amax")
        targets.append((heat, cell[..., 1] * cells + cell[..., 0], points - cell))
    return targets


def at_cells(x: Tensor, cells: Tensor) -> Tensor:
    return x.flatten(2).gather(2, cells[:, None].expand(-1, x.shape[1], -1)).transpose(1, 2)


def head_set_loss(
    corners: list[list[Tensor]], targets: list[tuple[Tensor, ...]], gate: Tensor, weight: float
) -> Tensor:
    loss, tags = gate.new_zeros(()), []
    for (heat, tag, offset), (wanted, cells, offsets) in zip(corners, targets, strict=True):
        p, hit = (gate[..., None, None] * heat).sigmoid().clamp(EPSILON, 1 - EPSILON), wanted == 1
        focal = torch.where(hit, (1 - p) ** 2 * p.log(), (1 - wanted) ** 4 * p**2 * (1 - p).log())
        error = F.smooth_l1_loss(at_cells(offset, cells), offsets, reduction="sum")
        loss = loss - weight * focal.sum() / hit.sum() + error / (cells.numel() + EPSILON)
        tags.append(at_cells(tag, cells))
    count, mean = tags[0].shape[1], (tags[0] + tags[1]) / 2
    pull = ((tags[0] - tags[1]) ** 2 / 2).sum() / (count + EPSILON)
    closeness = (1 - (mean - mean.transpose(1, 2)).abs()).relu() - 1 / (count + EPSILON)
    return loss + 0.1 * (pull + closeness.sum() / (count * (count - 1) + EPSILON))


def category_loss(gate: Tensor, present: Tensor) -> Tensor:
    right = torch.where(present, gate, 1 - gate)
    return -(torch.where(present, 0.9, 0.1) * (1 - right) ** 2 * (right + 1e-10).log()).mean()


def train_step_timer(batch: int, size: int, num_classes: int) -> Callable[[], None]:
    """A function that takes one Adam step on fixed random images and boxes."""
    torch.manual_seed(0)
    model = MkdNet(num_classes)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    images = torch.randn(batch, 3, size, size)
    starts = torch.rand(batch, BOXES_PER_IMAGE, 2) * 0.75 * size
    boxes = torch.cat([starts, starts + (0.02 + 0.2 * torch.rand_like(starts)) * size], -1)
    labels = torch.randint(num_classes, (batch, BOXES_PER_IMAGE))
    present = F.one_hot(labels, num_classes).any(1)
    fine, coarse = (
        draw_targets(boxes, labels, size, math.ceil(size / stride), num_classes)
        for stride in (8, 16)
    )
    levels = [(fine, 1.0)] * 2 + [(coarse, 0.8)] * 2

    def step() -> None:
        optimizer.zero_grad()
        sets, category = model(images)
        gate = category.sigmoid()
        loss = 5 * category_loss(gate, present)
        for corners, (targets, weight) in zip(sets, levels, strict=True):
            loss = loss + head_set_loss(corners, targets, gate, weight)
        (loss / len(sets)).backward()
        optimizer.step()

    return step
