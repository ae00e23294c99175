"""What the two PyTorch releases call this family's modules."""

import re

from rsjax.detectors.mkdnet.options import MkdNetOptions

_STAGES = {"skip": "up1", "down": "low1", "back": "low3", "enlarge": "up2"}
_CORNERS = {"top_left": "tl", "bottom_right": "br"}
_HEADS = {"pool": "modules", "heat": "heats", "tag": "tags", "offset": "offs"}

# Applied in order to a dotted module path: first the blocks' places, then their insides.
_RENAMES = (
    (r"^stem\.entry", "hg.pre.0"),
    (r"^stem\.residual0", "hg.pre.1"),
    (r"^stem\.residual1", "hg.pre.2"),
    (r"^hourglass(\d)", r"hg.hgs.\1"),
    (r"^fine(\d)", r"hg.cnvs.\1"),
    (r"^coarse(\d)", r"hg.cnv_d2s.\1"),
    (r"^bridge(\d)\.residual", r"hg.inters.\1"),
    (r"^bridge(\d)\.inputs", r"hg.inters_.\1.projection"),
    (r"^bridge(\d)\.features", r"hg.cnvs_.\1.projection"),
    (r"^attention\.convs\.layer", "pred_cls_op.cn1."),
    (r"^attention\.output", "pred_cls_op.fc1"),
    (r"^(hg\..*)shortcut", r"\1skip.projection"),
    (r"projection\.conv", "0"),
    (r"projection\.norm", "1"),
    (r"(hgs\.[\w.]*\d)\.norm", r"\1.bn2"),
    (r"norm$", "bn"),
    (r"(?:first|squeeze|shortcut)\.(conv|bn)", r"\g<1>1"),
    (r"second\.(conv|bn)", r"\g<1>2"),
    (r"mix\.(conv|bn)", r"p_\g<1>1"),
    ("pointwise", "conv_1x1"),
    ("depthwise", "conv_3x3"),
    ("vertical", "p1_conv1"),
    ("horizontal", "p2_conv1"),
    ("refine", "conv2"),
    ("hidden", "0.conv"),
    ("output", "1"),
)


def _hourglass_part(name: str, options: MkdNetOptions) -> str:
    """CornerNet-Squeeze nests the levels of an hourglass; MKD-Net lists them."""
    nested = not (options.multi_scale or options.attention)
    stage, _, fire = name.partition("_")
    if stage == "core":
        part, level = "low2", options.depth - 1
    else:
        part, level = _STAGES[stage[:-1]], int(stage[-1])
    place = "low2." * level + part if nested else f"{part}s.{level}"
    return f"{place}.{fire}" if fire else place


def release_key(module: tuple[str, ...], options: MkdNetOptions) -> str:
    """The paper's fusion blocks were never released, and keep names like their own."""
    parts = list(module)
    if module[0].startswith("hourglass"):
        parts[1] = _hourglass_part(module[1], options)
    elif heads := re.fullmatch(r"(fine|coarse)_heads(\d)", module[0]):
        index = int(heads[2]) + (options.stacks if heads[1] == "coarse" else 0)
        parts[:3] = [f"{_CORNERS[module[1]]}_{_HEADS[module[2]]}.{index}"]
    key = ".".join(parts)
    for ours, theirs in _RENAMES:
        key = re.sub(ours, theirs, key)
    return key
