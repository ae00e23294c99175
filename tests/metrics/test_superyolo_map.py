import numpy as np
import pytest

from rsjax.metrics import score
from rsjax.structs import Found, Objects
from tests.metrics.scenes import coco_figures

pytestmark = pytest.mark.golden


@pytest.fixture(scope="module")
def reference(golden):
    return dict(np.load(golden / "superyolo" / "map.npz"))


def scored(protocol, reference):
    truths, found = [], []
    for image in range(reference["num_images"]):
        labels, rows = (reference[k][reference[k][:, 0] == image] for k in ("labels", "detections"))
        truths.append(Objects(labels[:, 2:], labels[:, 1].astype(int), np.zeros(len(labels), bool)))
        found.append(Found(rows[:, 1:5], rows[:, 5], rows[:, 6].astype(int)))
    return score(protocol, truths, found, [str(n) for n in range(len(reference["coco_ap"]))])


def test_equals_the_release(reference):
    entry = scored("superyolo", reference)
    summary = [entry[key] for key in ("precision", "recall", "ap50", "ap")]
    assert summary == pytest.approx(reference["release_summary"], abs=1e-6)
    rows = [entry["per_class"][str(int(label))] for label in reference["release_classes"]]
    expected = {
        "ap": reference["release_ap"].mean(axis=1),
        "ap50": reference["release_ap"][:, 0],
        "precision": reference["release_precision"],
        "recall": reference["release_recall"],
    }
    for key, values in expected.items():
        assert [row[key] for row in rows] == pytest.approx(values, abs=1e-6)


def test_coco_equals_the_recorded_pycocotools(reference):
    entry = scored("coco", reference)
    figures = [*coco_figures(entry).values(), *(row["ap"] for row in entry["per_class"].values())]
    expected = [*reference["coco_stats"][:6], *reference["coco_ap"].mean(axis=1)]
    assert figures == pytest.approx([None if x < 0 else x for x in expected], abs=1e-6)
