"""Compiles a `Program` for this host's devices, and runs it on a model's weights."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from rsjax.detectors.base import Variables
from rsjax.inference.detect import Program
from rsjax.runtime.devices import GROUPS, compiler_options, make_mesh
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

    def tree(self, devices: int = 1) -> Any:
        """What one of this many devices is given, if they share each leading axis."""
        own = (((s[0] // devices, *s[1:]) if s else s, dtype) for s, dtype in self.leaves)
        return self.structure.unflatten([jax.ShapeDtypeStruct(*leaf) for leaf in own])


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


@functools.lru_cache(maxsize=64)
def _compile(
    program: Program, inputs: _Shapes, variables: _Shapes
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    mesh = make_mesh()
    prepare, finish = hoist(lambda v, x: program(v, *x), variables.tree(), inputs.tree(mesh.size))
    # Under shard_map each device sorts its own images; under plain jit, top_k would gather all.
    split = P(), Inputs(P(GROUPS), P(GROUPS), P())  # type: ignore[arg-type]
    detect = jax.shard_map(finish, mesh=mesh, in_specs=split, out_specs=P(GROUPS), check_vma=False)
    placed = jax.tree.map(functools.partial(NamedSharding, mesh), split)
    whole = placed[0]
    first = jax.jit(prepare, in_shardings=(whole,), out_shardings=whole).trace(variables.tree())
    second = jax.jit(detect, in_shardings=placed).lower(first.out_info, inputs.tree())
    return first.lower().compile(), second.compile(compiler_options())
