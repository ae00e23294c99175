"""What every protocol's result has in common."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Entry = dict[str, Any]


def mean_or_none(values: Iterable[float]) -> float | None:
    listed = list(values)
    return float(sum(listed) / len(listed)) if listed else None


def make_entry(
    by_label: Mapping[int, Mapping[str, float]],
    class_names: Sequence[str],
    figures: Sequence[str] = ("ap", "ap50"),
) -> Entry:
    """`by_label` holds the classes that have truth; the others score None and leave the means."""
    means = {key: mean_or_none(row[key] for row in by_label.values()) for key in figures}
    per_class = {
        name: {key: float(by_label[label][key]) if label in by_label else None for key in figures}
        for label, name in enumerate(class_names)
    }
    return {**means, "per_class": per_class}
