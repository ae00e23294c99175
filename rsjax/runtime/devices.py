"""The devices: their precision, their memory, and how a batch is spread over them."""

import functools
import math
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import AxisType, Mesh

GROUPS, IMAGES = "groups", "images"


def compute_dtype(precision: str) -> str:
    if precision != "auto":
        return precision
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


def device_memory() -> int:
    """Bytes that one device can use. CPU devices share the machine's memory."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit") or psutil.virtual_memory().total // jax.local_device_count()


@functools.cache
def make_mesh() -> Mesh:
    """This host's devices side by side, for inference."""
    return _mesh(jax.local_devices(), (jax.local_device_count(), 1))


@functools.cache
def training_mesh(groups: int, group_size: int) -> Mesh:
    """All hosts' devices. Those that share a group are neighbours, on one host if they fit."""
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    return _mesh(devices, mesh_shape(len(devices), groups, group_size))


def mesh_shape(devices: int, groups: int, group_size: int) -> tuple[int, int]:
    """Devices take whole groups, and share one only where that leaves fewer of them idle."""
    common = math.gcd(devices, group_size)

    def images_per_device(sharing: int) -> int:
        return math.ceil(groups / (devices // sharing)) * group_size // sharing

    sharing = min((n for n in range(1, common + 1) if common % n == 0), key=images_per_device)
    return devices // sharing, sharing


def _mesh(devices: list[Any], shape: tuple[int, int]) -> Mesh:
    # `jax.make_mesh` would reorder them, and it refuses devices of several slices.
    return Mesh(np.reshape(devices, shape), (GROUPS, IMAGES), (AxisType.Auto,) * 2)
