"""COCO's box AP, computed by faster-coco-eval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from rsjax.metrics.entries import Entry, make_entry, mean_or_none
from rsjax.metrics.matching import positions_in_runs
from rsjax.metrics.parts import split_dense_images
from rsjax.metrics.pooled import Pool

CAP = 100
SIZES = ("small", "medium", "large")
_AT_50, _AT_75 = 0, 5


def score_capped(truth: Pool, found: Pool, class_names: Sequence[str]) -> Entry:
    """The standard score, which sees only the best 100 detections of each image and class."""
    found = found.select(np.lexsort((-found.scores, found.groups)))
    kept = positions_in_runs(np.unique(found.groups, return_counts=True)[1]) < CAP
    entry = score(truth, found.select(kept), class_names)
    return {**entry, "capped_images": len(np.unique(found.images[~kept]))}


def score(truth: Pool, found: Pool, class_names: Sequence[str]) -> Entry:
    precision = _precision(truth, found, len(class_names))
    overall = precision[..., 0]
    by_label = {
        label: {"ap": overall[..., label].mean(), "ap50": overall[_AT_50, :, label].mean()}
        for label in range(len(class_names))
        if overall[0, 0, label] >= 0
    }
    extras = {"ap75": _mean_over_classes(overall[_AT_75, None])}
    for index, size in enumerate(SIZES, start=1):
        extras[f"ap_{size}"] = _mean_over_classes(precision[..., index])
    return {**make_entry(by_label, class_names), **extras}


def _mean_over_classes(precision: Float[np.ndarray, "ious recalls classes"]) -> float | None:
    return mean_or_none(ap for ap in precision.mean(axis=(0, 1)) if ap >= 0)


def _precision(
    truth: Pool, found: Pool, classes: int
) -> Float[np.ndarray, "ious recalls classes sizes"]:
    """-1 where there is no truth. The first size range holds every object."""
    from faster_coco_eval import COCOeval_faster

    if truth.difficult.all():
        return np.full((10, 101, classes, 1 + len(SIZES)), -1.0)
    # Ranks in place of scores, so that splitting an image cannot reorder equal ones.
    found = found.best_first()._replace(scores=np.linspace(1, 0, len(found.scores)))
    truth, found = split_dense_images(truth, found)
    # The library overwrites `ignore`, but it ignores an object whose area is in no size range,
    # and with the plain IoU, not a crowd's.
    truth = truth._replace(areas=np.where(truth.difficult, -1.0, truth.areas))
    images = np.union1d(truth.images, found.images).tolist()
    indexes = (_index(pool, images, classes) for pool in (truth, found))
    evaluation = COCOeval_faster(*indexes, "bbox", print_function=lambda *_: None)
    evaluation.params.maxDets = [max(1, len(found.scores))]
    evaluation.evaluate()
    evaluation.accumulate()
    return np.asarray(evaluation.eval["precision"])[..., 0]


def _index(pool: Pool, images: list[int], classes: int) -> Any:
    from faster_coco_eval import COCO

    columns = {
        "id": np.arange(1, len(pool.images) + 1),  # The library takes id 0 for no match.
        "image_id": pool.images,
        "category_id": pool.labels,
        "bbox": pool.xywh,
        "area": pool.areas,
        "score": pool.scores,
        "iscrowd": pool.crowd.astype(int),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return COCO(
        {
            "images": [{"id": image} for image in images],
            "categories": [{"id": label} for label in range(classes)],
            "annotations": [dict(zip(columns, row, strict=True)) for row in rows],
        }
    )
