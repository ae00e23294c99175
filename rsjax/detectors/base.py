"""What the trainer, the evaluator and the predictor know about a detector."""

import abc
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

import jax
import numpy as np
from flax import linen as nn
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, Float

from rsjax.config import DetectorConfig, Protocol, Recipe
from rsjax.structs import Batch, Detections

Options = TypeVar("Options", bound=DetectorConfig)
Outputs = TypeVar("Outputs")  # A pytree that only its family reads.

Variables = dict[str, Any]
"""The collections `params` and `batch_stats`."""

TRAIN_ONLY = "train_only"
"""The top-level subtree of variables that a saved model leaves out."""


@dataclasses.dataclass(frozen=True)
class Task:
    """What a detector learns from the data before it is built."""

    class_names: tuple[str, ...]
    bands: tuple[str, ...]
    """The role of each band that the data offers, such as `red` or `ir`."""
    image_size: int
    oversample: int = 1


@dataclasses.dataclass(frozen=True)
class Detector(abc.ABC, Generic[Options, Outputs]):
    """A network, its loss and its decoding. Frozen, so that `jax.jit` can take one as static.

    In training the network and the loss see one group of images at a time, so a detector is
    written as if that group were the whole batch.
    """

    options: Options
    task: Task

    options_type: ClassVar[type[DetectorConfig]] = DetectorConfig
    """Declares the `detector.*` keys."""
    fill: ClassVar[int] = 0
    """The 8-bit value that pads an image."""
    norm_momentum: ClassVar[float] = 0.9
    """The share of a running statistic that the network's BatchNorm keeps at each call."""
    sums_groups: ClassVar[bool] = False
    """Whether a step's loss is the sum of its groups' losses, or their mean."""
    protocols: ClassVar[tuple[Protocol, ...]] = ()
    """Protocols to score under, besides `coco` and the data set's."""
    release_extras: ClassVar[tuple[str, ...]] = ()
    """Patterns for what the authors' state dict holds and inference never reads."""

    @classmethod
    def defaults(cls, recipe: Recipe) -> dict[str, Any]:
        """Nested config values of a recipe, laid over those in `rsjax.config`."""
        return {}

    @property
    @abc.abstractmethod
    def network(self) -> nn.Module:
        """Maps `(images, *, train)` to `Outputs`, computing in the images' dtype.

        Raises `UserError` if the options do not suit the task.
        """

    @abc.abstractmethod
    def loss(self, outputs: Outputs, batch: Batch) -> Mapping[str, Float[Array, ""]]:
        """One group's named float32 terms. The trainer minimises their sum, weighted by `gains`."""

    @property
    @abc.abstractmethod
    def gains(self) -> Mapping[str, float]:
        """The default weight of each loss term."""

    @abc.abstractmethod
    def decode(self, outputs: Outputs, input_size: tuple[int, int], limit: int) -> Detections:
        """The best candidates of each image, about `limit` of them, in the input's pixels."""

    @property
    def bands(self) -> tuple[str, ...]:
        """Those of the task's bands that the network reads, in its order."""
        return self.task.bands

    def fitted_to(self, sizes: Float[np.ndarray, "n 2"]) -> Self:
        """With its options suited to boxes of these widths and heights, in the input's pixels."""
        return self

    def for_prediction(self) -> Self:
        """The variant that decodes for people, where it differs from the one that is scored."""
        return self

    def legal_size(self, side: int) -> int:
        """The smallest side, from `side` up, that the network accepts."""
        return side

    def candidates_for(self, detections: int) -> int:
        """A `limit` for `decode` that is generous for this many detections."""
        return 4 * detections

    def is_hidden_kernel(self, path: tuple[str, ...]) -> bool:
        """Whether Muon may update this convolution kernel: not in the first or an output layer."""
        return True

    def norm_updates(self, path: tuple[str, ...]) -> int:
        """How often one call of the network updates the running statistic at this path."""
        return 1

    def as_released(self, state_dict: Mapping[str, np.ndarray]) -> Self:
        """With any options that the authors' state dict stores as tensors."""
        return self

    def release_key(self, module: tuple[str, ...]) -> str:
        """The name, in the authors' PyTorch state dict, of the module at this path."""
        return ".".join(module)

    def figures(
        self, variables: Variables, image: Float[Array, "h w bands"]
    ) -> Mapping[str, Float[Array, "..."]]:
        """What a report shows of the network's insides, by title: maps, or a score a class."""
        return {}

    def restore(
        self, variables: Variables, images: Float[Array, "b h w bands"]
    ) -> Float[Array, "b 2*h 2*w bands"] | None:
        """The images as the `train_only` branch rebuilds them, if it does."""
        return None

    def input_shape(self, images: int = 1, dtype: str = "float32") -> jax.ShapeDtypeStruct:
        side = self.task.image_size
        return jax.ShapeDtypeStruct((images, side, side, len(self.bands)), dtype)

    def initialise(self, seed: int) -> Variables:
        """Fresh variables, made without running the network."""
        traced, shapes = _traced_init(self)
        needed, _ = dce_jaxpr(traced.jaxpr, used_outputs=True, instantiate=True)
        blank = np.zeros(self.input_shape().shape, np.float32)
        leaves = jax.core.eval_jaxpr(needed, traced.consts, jax.random.key(seed), blank)
        return {"batch_stats": {}} | jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    def variable_shapes(self) -> Variables:
        return {"batch_stats": {}} | _traced_init(self)[1]


@functools.lru_cache(maxsize=8)
def _traced_init(detector: Detector) -> tuple[Any, Variables]:
    init = functools.partial(detector.network.init, train=True)
    key = jax.eval_shape(jax.random.key, 0)
    return jax.make_jaxpr(init, return_shape=True)(key, detector.input_shape())


def without_train_only(variables: Variables) -> Variables:
    return {
        collection: {name: tree for name, tree in modules.items() if name != TRAIN_ONLY}
        for collection, modules in variables.items()
    }
