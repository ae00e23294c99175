"""Splitting dense images into parts that can be matched separately.

COCO's evaluators compare every detection with every object of its image and class, which takes
gigabytes for a whole scene. Boxes that no chain of overlaps joins cannot affect each other's
matches, so scoring them as separate images changes nothing.
"""

import numpy as np
from jaxtyping import Int

from rsjax.metrics.matching import find_overlaps, positions_in_runs
from rsjax.metrics.pooled import Pool

BOXES_PER_PART = 256


def split_dense_images(truth: Pool, found: Pool) -> tuple[Pool, Pool]:
    """Renumbers images, so that few have more than `BOXES_PER_PART` boxes of one class."""
    objects = len(truth.images)
    overlaps = find_overlaps(truth, found)
    images = np.concatenate([truth.images, found.images])
    groups = np.concatenate([truth.groups, found.groups])
    clusters = _clusters(overlaps.truth_rows, objects + overlaps.found_rows, len(groups))

    positions = np.empty_like(groups)
    group_sizes = np.unique(groups, return_counts=True)[1]
    positions[np.lexsort((clusters, groups))] = positions_in_runs(group_sizes)
    parts = positions[clusters] // BOXES_PER_PART

    part_counts = np.zeros(images.max(initial=0) + 1, np.int64)
    np.maximum.at(part_counts, images, parts + 1)
    first_parts = np.cumsum(part_counts) - part_counts
    # A crowd excuses any number of detections inside it, so each part needs its own copy.
    copies = np.where(truth.crowd, part_counts[truth.images], 1)
    truth_parts = np.repeat(np.where(truth.crowd, 0, parts[:objects]), copies)
    truth = truth.select(np.repeat(np.arange(objects), copies))
    return (
        truth._replace(images=first_parts[truth.images] + truth_parts + positions_in_runs(copies)),
        found._replace(images=first_parts[found.images] + parts[objects:]),
    )


def _clusters(
    one_end: Int[np.ndarray, " links"], other_end: Int[np.ndarray, " links"], nodes: int
) -> Int[np.ndarray, " nodes"]:
    """For each node, the lowest node that links lead to."""
    lowest = np.arange(nodes)
    while True:
        merged = lowest[lowest]
        np.minimum.at(merged, lowest[one_end], lowest[other_end])
        np.minimum.at(merged, lowest[other_end], lowest[one_end])
        if np.array_equal(merged, lowest):
            return lowest
        lowest = merged
