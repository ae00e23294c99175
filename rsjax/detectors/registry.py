"""The only place that names a family."""

from typing import Any

from rsjax.config import DetectorConfig
from rsjax.detectors.base import Detector, Task
from rsjax.detectors.mkdnet import MkdNet
from rsjax.detectors.superyolo import SuperYolo
from rsjax.errors import UserError, suggest

FAMILIES: dict[str, type[Detector]] = {"superyolo": SuperYolo, "mkdnet": MkdNet}


def family(name: Any) -> type[Detector]:
    """The class that `detector.name` stands for."""
    if isinstance(name, type) and issubclass(name, Detector):
        return name
    if str(name) not in FAMILIES:
        raise UserError(
            f"detector.name={name} is neither a Detector subclass nor one of "
            f"{', '.join(FAMILIES)}. {suggest(str(name), FAMILIES)}"
        )
    return FAMILIES[name]


def build_detector(options: DetectorConfig, task: Task) -> Detector:
    """Raises `UserError` if the options do not suit the task."""
    detector = family(options.name)(options, task)
    side = task.image_size
    if (legal := detector.legal_size(side)) != side:
        smaller = [n for n in range(16, side) if detector.legal_size(n) == n][-1:]
        nearest = " and ".join(map(str, [*smaller, legal]))
        raise UserError(
            f"data.image_size={side} does not suit this detector's strides. "
            f"The nearest that do: {nearest}."
        )
    _ = detector.bands, detector.network  # Each checks what it needs.
    return detector
