"""The local devices: their precision, their memory, and how a batch is spread over them."""

import functools
import math

import jax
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
def make_mesh(groups: int = 1, group_size: int = 1) -> Mesh:
    """Devices take whole groups, and share one only where that leaves fewer of them idle."""
    devices = jax.local_devices()
    common = math.gcd(len(devices), group_size)

    def images_per_device(sharing: int) -> int:
        return math.ceil(groups / (len(devices) // sharing)) * group_size // sharing

    sharing = min((n for n in range(1, common + 1) if common % n == 0), key=images_per_device)
    shape = (len(devices) // sharing, sharing)
    return jax.make_mesh(shape, (GROUPS, IMAGES), (AxisType.Auto,) * 2, devices=devices)
