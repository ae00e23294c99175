"""Anchors that suit a set of boxes."""

import numpy as np
from jaxtyping import Float

_MOST_BOXES, _ROUNDS, _LEAST_SIDE = 20_000, 30, 2


def fit_anchors(sizes: Float[np.ndarray, "n 2"], count: int) -> Float[np.ndarray, "count 2"]:
    """k-means on the logarithms of the sides, since an anchor fits by ratio. Smallest first.

    It starts from boxes that lie far apart, so that a rare size still gets an anchor.
    """
    points = np.log(sizes[:: 1 + len(sizes) // _MOST_BOXES].clip(_LEAST_SIDE), dtype=np.float64)
    points = points.clip(*np.quantile(points, [0.002, 0.998], axis=0))

    def distances(centres: np.ndarray) -> np.ndarray:
        return np.square(points[:, None] - centres).sum(-1)

    centres = np.median(points, axis=0, keepdims=True)
    while len(centres) < count:
        centres = np.vstack([centres, points[distances(centres).min(1).argmax()]])
    for _ in range(_ROUNDS):
        nearest = distances(centres).argmin(1)
        for index in np.unique(nearest):
            centres[index] = points[nearest == index].mean(0)
    return np.exp(centres[centres.sum(1).argsort()]).round(1)
