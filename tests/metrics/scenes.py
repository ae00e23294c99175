"""Random scenes, and pycocotools' verdict on them."""

import copy

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rsjax.structs import Found, Objects

CLASSES = ("a", "b", "c", "absent")
COCO_FIGURES = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")


def objects(boxes, labels=None, difficult=None):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    zeros = [0] * len(boxes)
    return Objects(boxes, np.array(labels or zeros, np.int32), np.array(difficult or zeros, bool))


def found(boxes, labels=None):
    boxes, labels, *_ = objects(boxes, labels)
    return Found(boxes, np.linspace(0.9, 0.1, len(boxes), dtype=np.float32), labels)


def random_scenes(seed, *, images=6, most=25, side=200, unit=4, difficult=0.0):
    """Corners lie on a grid and scores repeat, so that IoUs of exactly 0.5 and ties are common."""
    rng = np.random.default_rng(seed)
    truths, detections = [], []
    for count in rng.permutation(np.linspace(0, most, images + 1, dtype=int))[:images]:
        corners = rng.integers(0, side // unit, (count + 3, 2))
        sizes = rng.integers(2, 9, (count + 3, 2)) * rng.choice([1, 1, 4], (count + 3, 1))
        boxes = np.hstack([corners, corners + sizes]).astype(np.float32) * unit
        labels = rng.integers(0, 3, count + 3)
        truths.append(Objects(boxes[:count], labels[:count], rng.random(count) < difficult))
        near = rng.integers(0, count + 3, 2 * count + 1)
        moved = boxes[near] + unit * rng.choice([-1, 0, 0, 0, 1], (len(near), 4))
        guessed = np.where(rng.random(len(near)) < 0.1, rng.integers(0, 4, len(near)), labels[near])
        scores = np.sort(rng.integers(1, 30, len(near)))[::-1] / 30
        detections.append(Found(moved.astype(np.float32), scores.astype(np.float32), guessed))
    return truths, detections


def as_coco(truths, detections):
    def rows(per_image):
        for image, item in enumerate(per_image, start=1):
            for (x1, y1, x2, y2), label in zip(item.boxes.tolist(), item.labels, strict=True):
                box = [x1, y1, x2 - x1, y2 - y1]
                yield {"image_id": image, "category_id": int(label) + 1, "bbox": box}

    truth = {
        "images": [{"id": n + 1, "file_name": f"{n}.png"} for n in range(len(truths))],
        "categories": [{"id": n + 1, "name": name} for n, name in enumerate(CLASSES)],
        "annotations": [
            row | {"id": n + 1, "area": row["bbox"][2] * row["bbox"][3], "iscrowd": 0}
            for n, row in enumerate(rows(truths))
        ],
    }
    scores = [score for image in detections for score in image.scores.tolist()]
    return truth, [row | {"score": s} for row, s in zip(rows(detections), scores, strict=True)]


def pycocotools_figures(truth, results, cap=100):
    index = COCO()
    index.dataset = copy.deepcopy(truth)
    index.createIndex()
    evaluation = COCOeval(index, index.loadRes(copy.deepcopy(results)), "bbox")
    evaluation.params.maxDets = [cap]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0]
    parts = [precision[rows, ..., 0] for rows in (slice(None), 0, 5)]
    parts += [precision[..., size] for size in (1, 2, 3)]
    means = [part[part >= 0].mean() if (part >= 0).any() else None for part in parts]
    return dict(zip(COCO_FIGURES, means, strict=True))


def coco_figures(entry):
    return {key: entry[key] for key in COCO_FIGURES}
