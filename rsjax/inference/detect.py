"""The compiled part of inference: canvases in 8-bit levels in, suppressed detections out."""

import functools

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Shaped

from rsjax.config import SuppressConfig
from rsjax.detectors.base import Detector, Variables
from rsjax.ops.nms import greedy_nms
from rsjax.ops.soft_nms import soft_nms
from rsjax.runtime.devices import GROUPS
from rsjax.structs import PIXEL_SCALE, Caps, Detections


def suppress(
    candidates: Detections, config: SuppressConfig, min_score: Array, limit: int
) -> Detections:
    """For one image."""
    method = greedy_nms
    if config.method != "greedy":
        method = functools.partial(soft_nms, method=config.method)
    return method(
        candidates, threshold=config.threshold, min_score=min_score, merge=config.merge, limit=limit
    )


@functools.partial(jax.jit, static_argnames=("detector", "config", "caps", "dtype", "mesh"))
def detect(
    variables: Variables,
    canvases: Shaped[Array, "b h w bands"],
    min_score: Array,
    *,
    detector: Detector,
    config: SuppressConfig,
    caps: Caps,
    dtype: str,
    mesh: Mesh,
) -> Detections:
    # Under shard_map each device sorts its own images; under plain jit, top_k would gather all.
    @jax.shard_map(mesh=mesh, in_specs=(P(), P(GROUPS), P()), out_specs=P(GROUPS), check_vma=False)
    def on_each_device(variables: Variables, canvases: Array, min_score: Array) -> Detections:
        images = (canvases.astype(jnp.float32) * PIXEL_SCALE).astype(dtype)
        outputs = detector.network.apply(variables, images, train=False)
        candidates = detector.decode(outputs, (images.shape[1], images.shape[2]), caps.candidates)
        return jax.vmap(lambda one: suppress(one, config, min_score, caps.detections))(candidates)

    return on_each_device(variables, canvases, min_score)
