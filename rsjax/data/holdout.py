"""A seeded test or validation split for a set that comes with none."""

import collections
import dataclasses
import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
import shapely

from rsjax.data.leaks import ground, in_pixels_of, overlaps
from rsjax.data.scenes import Scene
from rsjax.errors import Problem
from rsjax.ops.boxes import sides

_FEW_SCENES = 5
_LEAST_GAP = 16
_SAME_SITE = (
    0.5  # Rasters that share more of their ground, such as dates of one site, stay together.
)

Halves = tuple[list[Scene], list[Scene], list[Problem]]


def hold_out(scenes: Sequence[Scene], share: float, seed: int, name: str = "test") -> Halves:
    """Training scenes, those of the split `name`, and notes on what was done."""
    copies = [group for group in _linked(scenes, ()) if _is_labelled(group)]
    groups = _linked(scenes, overlaps(scenes, scenes, _SAME_SITE))
    sites = sum(map(_is_labelled, groups))
    # Roboflow's copies are turned and flipped, so a block of one is no block of another.
    has_copies = any(len(group) > 1 for group in copies)
    if sites >= _FEW_SCENES or (sites > 1 and has_copies):
        train, test, notes = _by_scene(groups, share, seed, name)
    else:
        train, test, notes = (
            ([*scenes], [], []) if has_copies else _by_block(scenes, share, seed, name)
        )
    if not test and sites > 1:
        train, test, notes = _by_scene(groups, share, seed, name)
    if not test:
        return (
            train,
            [],
            [_note(f"The data has no {name} split, and too little to hold any out.")],
        )
    return _without_shared_ground(train, test, notes)


def _note(message: str) -> Problem:
    return Problem("note", "", None, message)


def _rank(seed: int, scene: Scene) -> bytes:
    """By content, so that adding or renaming images moves few others between the splits."""
    return hashlib.sha256(f"{seed} {scene.digest}".encode()).digest()


def _is_labelled(group: Sequence[Scene]) -> bool:
    return any(len(scene.objects.boxes) for scene in group)


def _linked(scenes: Sequence[Scene], pairs: Iterable[tuple[int, int]]) -> list[list[Scene]]:
    """Scenes linked, directly or not, by a source's name, identical pixels or one of `pairs`."""
    leaders: dict[str, str] = {}

    def leader(key: str) -> str:
        while leaders.setdefault(key, key) != key:
            key = leaders[key]
        return key

    for scene in scenes:
        if scene.record.source is not None:
            leaders[leader(scene.digest)] = leader(f"source {scene.record.source}")
    for a, b in pairs:
        leaders[leader(scenes[a].digest)] = leader(scenes[b].digest)
    groups = collections.defaultdict(list)
    for scene in scenes:
        groups[leader(scene.digest)].append(scene)
    return list(groups.values())


def _by_scene(groups: list[list[Scene]], share: float, seed: int, name: str) -> Halves:
    train, test = [], []
    groups = sorted(groups, key=lambda group: min(_rank(seed, scene) for scene in group))
    for labelled in (True, False):
        alike = [g for g in groups if _is_labelled(g) == labelled]
        count = round(share * len(alike))
        count = min(max(count, 1), len(alike) - 1) if labelled else count
        test += [scene for group in alike[:count] for scene in group]
        train += [scene for group in alike[count:] for scene in group]
    total = len(train) + len(test)
    made = f"The data has no {name} split, so {len(test)} of {total} images are held out for one."
    return train, test, [_note(made)]


def _by_block(scenes: Sequence[Scene], share: float, seed: int, name: str) -> Halves:
    """Cuts each scene across its longer side, with a gap that no object can span."""
    made = f"The data has no {name} split and few scenes, so a block of each is held out for one."
    train, test, notes = [], [], [_note(made)]
    for scene in scenes:
        boxes, size = scene.objects.boxes, np.array(scene.picture.header.size)
        axis, forwards = int(size.argmax()), seed % 2 == 1
        if len(boxes) < _FEW_SCENES:
            train.append(scene)
            continue
        gap, sign = max(_LEAST_GAP, float(sides(boxes)[:, axis].max())), 1 if forwards else -1
        edge = _block_edge(sign * (boxes[:, axis] + boxes[:, axis + 2]) / 2, share, gap)
        low = edge if forwards else -edge - gap
        blocks = np.array([[0, 0, *size]] * 2, float)
        blocks[0, axis + 2], blocks[1, axis] = max(low, 0), min(low + gap, size[axis])
        why = "it lies in the gap between the training and test blocks"
        (before, left_out), (after, also) = (scene.within(shapely.box(*b), why) for b in blocks)
        tested, trained = (before, after) if forwards else (after, before)
        if len(trained.objects.boxes) < len(tested.objects.boxes) * min(1, (1 - share) / share):
            train.append(scene)  # Its objects are too close together to part.
            continue
        cut = f"{'xy'[axis]} {'>' if forwards else '<'} {low:.1f}"
        train.append(dataclasses.replace(trained, cut=cut))
        test.append(dataclasses.replace(tested, cut=cut, held_out=True))
        in_both = set(also)
        notes += [note for note in left_out if note in in_both]
    return train, test, notes


def _block_edge(centres: np.ndarray, share: float, gap: float) -> float:
    """Just past about this share of the objects, where the gap that follows costs the fewest."""
    edges, wanted = np.sort(centres) + 0.5, share * len(centres)
    counts = np.arange(round(0.75 * wanted), round(1.25 * wanted) + 1).clip(1, len(edges) - 1)
    before = np.searchsorted(edges - 0.5, edges[counts - 1])
    lost = np.searchsorted(edges - 0.5, edges[counts - 1] + gap) - before
    return float(edges[counts[np.lexsort([abs(before - wanted), lost])[0]] - 1])


def _without_shared_ground(train: list[Scene], test: list[Scene], notes: list[Problem]) -> Halves:
    """Rasters often overlap their neighbours. Training does not see the ground that is tested."""
    tested = collections.defaultdict(list)
    for row, column in overlaps(train, test, least=1e-6):
        tested[row].append(in_pixels_of(train[row], ground(test[column])))
    for row, shared in tested.items():
        rest = shapely.box(0, 0, *train[row].picture.header.size) - shapely.union_all(shared)
        train[row], left_out = train[row].within(rest, "a test image covers the same ground")
        notes += left_out
    return train, test, notes
