import numpy as np
import pytest

from rsjax.metrics import matching, score
from tests.metrics.scenes import CLASSES, found, objects, random_scenes


def inclusive_iou(a, b):
    width = max(0, min(a[2], b[2]) - max(a[0], b[0]) + 1)
    height = max(0, min(a[3], b[3]) - max(a[1], b[1]) + 1)
    areas = sum((box[2] - box[0] + 1) * (box[3] - box[1] + 1) for box in (a, b))
    return width * height / (areas - width * height)


def plain_curve(protocol, truths, detections, label):
    """(recall, precision) after each detection, one detection and one object at a time."""
    total = sum(((truth.labels == label) & ~truth.difficult).sum() for truth in truths)
    ranked = [
        (confidence, image, box)
        for image, item in enumerate(detections)
        for box, confidence, guess in zip(item.boxes.tolist(), *item[1:], strict=True)
        if guess == label
    ]
    taken, wrong, curve = set(), 0, []
    for _, image, box in sorted(ranked, key=lambda row: -row[0]):
        best, best_row = 0, None
        for row, other in enumerate(truths[image].boxes.tolist()):
            if truths[image].labels[row] == label and inclusive_iou(box, other) > best:
                best, best_row = inclusive_iou(box, other), row
        if best < 0.5 or (best == 0.5 and protocol == "dota"):
            wrong += 1
        elif truths[image].difficult[best_row]:
            continue
        elif (image, best_row) in taken:
            wrong += 1
        else:
            taken.add((image, best_row))
        curve.append((len(taken) / total, len(taken) / (len(taken) + wrong)))
    return curve


def plain_ap(protocol, curve):
    def best_from(level):
        return max((precision for recall, precision in curve if recall >= level), default=0)

    if protocol != "voc12":
        return sum(best_from(tenth * 0.1) for tenth in range(11)) / 11
    levels = sorted({0, *(recall for recall, _ in curve)})
    return float(np.diff(levels) @ [best_from(level) for level in levels[1:]])


@pytest.mark.parametrize("protocol", ["voc07", "voc12", "dota"])
@pytest.mark.parametrize("seed", range(8))
def test_equals_a_plain_implementation(protocol, seed, monkeypatch):
    monkeypatch.setattr(matching, "PAIRS_AT_ONCE", 50)
    scenes = random_scenes(seed, side=12, unit=1, difficult=0.2)
    entry = score(protocol, *scenes, CLASSES)
    expected = [plain_ap(protocol, plain_curve(protocol, *scenes, label)) for label in range(3)]
    assert [entry["per_class"][name]["ap"] for name in "abc"] == pytest.approx(expected, abs=1e-12)
    assert entry["ap"] == entry["ap50"] == pytest.approx(np.mean(expected), abs=1e-12)


@pytest.mark.parametrize(("protocol", "ap"), [("voc07", 1), ("voc12", 1), ("dota", 0)])
@pytest.mark.parametrize("half", [[1, 1, 5, 10], [6, 1, 10, 10], [-9, 1, 10, 10]])
def test_an_iou_of_exactly_half(protocol, ap, half):
    assert score(protocol, [objects([[1, 1, 10, 10]])], [found([half])], CLASSES)["ap"] == ap
