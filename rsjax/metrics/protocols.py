"""Each protocol's name and its scorer."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from rsjax.config import Protocol
from rsjax.metrics import coco, devkits, superyolo
from rsjax.metrics.entries import Entry
from rsjax.metrics.pooled import Pool, pool_found, pool_truths
from rsjax.structs import Found, Objects

PROTOCOLS: Mapping[Protocol, Callable[[Pool, Pool, Sequence[str]], Entry]] = {
    "coco": coco.score_capped,
    "coco_uncapped": coco.score,
    "superyolo": superyolo.score,
    "voc07": partial(devkits.score, ap=devkits.eleven_point_ap, half_is_enough=True),
    "voc12": partial(devkits.score, ap=devkits.area_ap, half_is_enough=True),
    "dota": partial(devkits.score, ap=devkits.eleven_point_ap, half_is_enough=False),
}


def score(
    protocol: Protocol,
    truths: Sequence[Objects],
    found: Sequence[Found],
    class_names: Sequence[str],
) -> Entry:
    """Scores images, given in the same order in `truths` and `found`.

    The result is ready for JSON: `ap`, `ap50` and `per_class` as fractions, and the protocol's
    own extras. A class with no truth scores None and leaves the mean.
    """
    if len(truths) != len(found):
        raise ValueError(f"{len(truths)} images of truth, but {len(found)} of detections")
    pools = pool_truths(truths), pool_found(found)
    if any(((pool.labels < 0) | (pool.labels >= len(class_names))).any() for pool in pools):
        raise ValueError(f"A label is outside the {len(class_names)} classes")
    return PROTOCOLS[protocol](*pools, class_names)
