"""Compiles a `Program` for this host's devices, and runs it on a model's weights."""

import dataclasses
import functools
import threading
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jax.stages import Compiled, Traced

from rsjax.detectors.base import Variables
from rsjax.inference.detect import Program
from rsjax.runtime.compiling import compile_program
from rsjax.runtime.devices import GROUPS, make_mesh
from rsjax.runtime.hoisting import hoist
from rsjax.structs import Detections

_MOST_PREPARED = 3  # Each is up to twice the size of the weights.
_COMPILING = threading.Lock()  # Threads that need one program wait for it, not compile it again.


class Inputs(NamedTuple):
    """A program's arguments, after the variables."""

    canvases: tuple[np.ndarray, ...]
    places: np.ndarray
    min_score: np.float32


class _Shapes(NamedTuple):
    """A tree's, in a form that can be hashed."""

    structure: Any
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]

    @classmethod
    def of(cls, tree: Any) -> "_Shapes":
        leaves, structure = jax.tree.flatten(tree)
        return cls(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))

    def tree(self) -> Any:
        return self.structure.unflatten([jax.ShapeDtypeStruct(*leaf) for leaf in self.leaves])


@dataclasses.dataclass(frozen=True, eq=False)
class Runner:
    variables: Variables
    _prepared: dict[Any, list[jax.Array]] = dataclasses.field(default_factory=dict, init=False)

    def __call__(self, program: Program, inputs: Inputs) -> Detections:
        """Returns before an accelerator has finished. Threads may call it at once."""
        key = program, _Shapes.of(inputs)
        with _COMPILING:
            prepare, finish = _compile(*key, self._shapes)
            prepared = self._prepared.pop(key, None) or prepare(self._on_devices)
            self._prepared[key] = prepared
            if len(self._prepared) > _MOST_PREPARED:
                del self._prepared[next(iter(self._prepared))]
        return finish(prepared, inputs)

    @functools.cached_property
    def _on_devices(self) -> Variables:
        return jax.device_put(self.variables, NamedSharding(make_mesh(), P()))

    @functools.cached_property
    def _shapes(self) -> _Shapes:
        return _Shapes.of(self._on_devices)


def trace(program: Program, mesh: Any, variables: Any, inputs: Inputs) -> tuple[Traced, Traced]:
    """The part that reads only the variables, and the rest. Each argument may hold only shapes."""
    own = jax.eval_shape(lambda x: _share(x, mesh.size), inputs)
    prepare, finish = hoist(lambda v, x: program(v, *x), variables, own)
    # Under shard_map each device sorts its own images; under plain jit, top_k would gather all.
    split = P(), Inputs(P(GROUPS), P(GROUPS), P())  # type: ignore[arg-type]
    detect = jax.shard_map(finish, mesh=mesh, in_specs=split, out_specs=P(GROUPS), check_vma=False)
    placed = jax.tree.map(functools.partial(NamedSharding, mesh), split)
    first = jax.jit(prepare, in_shardings=placed[:1], out_shardings=placed[0]).trace(variables)
    return first, jax.jit(detect, in_shardings=placed).trace(first.out_info, inputs)


def _share(inputs: Inputs, devices: int) -> Inputs:
    return jax.tree.map(lambda x: x[::devices] if x.ndim else x, inputs)


@functools.lru_cache(maxsize=64)
def _compile(program: Program, inputs: _Shapes, variables: _Shapes) -> tuple[Compiled, Compiled]:
    first, second = trace(program, make_mesh(), variables.tree(), inputs.tree())
    return first.lower().compile(), compile_program(second.lower())
