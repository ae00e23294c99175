"""Starting from a saved model, which may have other classes or bands."""

import hashlib
from typing import Any, NamedTuple

from flax.traverse_util import flatten_dict, unflatten_dict

from rsjax.detectors.base import Detector, Variables, without_train_only
from rsjax.errors import UserError
from rsjax.inference.folder import find_model, load_description, read_weights
from rsjax.progress import log


class Pretrained(NamedTuple):
    tensors: dict[str, Any]
    training_images: dict[str, list[str]]

    @property
    def digest(self) -> str:
        content = b"".join(self.tensors[key].tobytes() for key in sorted(self.tensors))
        return hashlib.sha256(content).hexdigest()[:16]

    def over(self, fresh: Variables) -> Variables:
        return fresh | unflatten_dict(flatten_dict(fresh, sep="/") | self.tensors, sep="/")


def load_pretrained(path: str | None, detector: Detector) -> Pretrained:
    """The tensors that fit this network. Those that do not are listed, and start afresh."""
    if path is None:
        return Pretrained({}, {})
    folder = find_model(path)
    stored = read_weights(folder)
    wanted = flatten_dict(without_train_only(detector.variable_shapes()), sep="/")
    fitting = {k: v for k, v in stored.items() if k in wanted and wanted[k].shape == v.shape}
    if len(fitting) < len(wanted) / 2:
        raise UserError(
            f"train.init_from={path} is another network: only {len(fitting)} of this one's "
            f"{len(wanted)} tensors fit. Use the same recipe and detector.* settings."
        )
    left = (stored.keys() | wanted.keys()) - fitting.keys()
    modules = sorted({key.split("/", 1)[1].rpartition("/")[0] for key in left})
    log.info(f"Starting from {path}." + (f" Not loaded: {', '.join(modules)}." if left else ""))
    before = load_description(folder)
    for what, old, new in (
        ("classes", before.class_names, detector.task.class_names),
        ("bands", before.bands, detector.bands),
    ):
        if old != new and len(old) == len(new):
            log.info(
                f"The weights for its {what} {', '.join(old)} start those for {', '.join(new)}."
            )
    return Pretrained(fitting, before.training_images)
