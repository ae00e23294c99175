"""The authors' PyTorch state dicts as Flax variables."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from flax import traverse_util

from rsjax.errors import UserError

_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
# A transposed convolution keeps (k, k, out, in), so one permutation serves every kernel.
_TO_FLAX = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}

ReleaseKey = Callable[[tuple[str, ...]], str]


def _key(path: tuple[str, ...], release_key: ReleaseKey) -> str:
    return f"{release_key(path[1:-1])}.{_LEAVES[path[-1]]}"


def from_state_dict(
    state_dict: Mapping[str, np.ndarray], like: Mapping[str, Any], release_key: ReleaseKey
) -> dict[str, Any]:
    """Variables with the tree and shapes of `like`. Tensors that it does not need are skipped."""

    def fetch(path: tuple[str, ...], wanted: Any) -> np.ndarray:
        key = _key(path, release_key)
        if key not in state_dict:
            raise UserError(f"The weights have no {key}: they belong to another model.")
        value = state_dict[key].transpose(_TO_FLAX[state_dict[key].ndim])
        if value.shape != wanted.shape:
            raise UserError(f"{key} has the shape {value.shape}; this model needs {wanted.shape}.")
        return value

    flat = traverse_util.flatten_dict(like)
    return traverse_util.unflatten_dict({path: fetch(path, leaf) for path, leaf in flat.items()})


def to_state_dict(variables: Mapping[str, Any], release_key: ReleaseKey) -> dict[str, np.ndarray]:
    """The inverse of `from_state_dict`."""
    return {
        _key(path, release_key): np.asarray(value).transpose(np.argsort(_TO_FLAX[value.ndim]))
        for path, value in traverse_util.flatten_dict(variables).items()
    }
