"""Takes the work that depends only on the weights out of a function, to be done once.

In a network that is folding BatchNorm, casting, and rearranging kernels. Calls that are traced as
one operation, such as a nested `jit`, move whole or not at all.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core


def hoist(
    function: Callable[..., Any], fixed: Any, *varying: Any
) -> tuple[Callable[[Any], list[jax.Array]], Callable[..., Any]]:
    """`finish(prepare(fixed), *varying)` is `function(fixed, *varying)`, for these shapes."""
    traced, results = jax.make_jaxpr(function, return_shape=True)(fixed, *varying)
    whole, count = traced.jaxpr, len(jax.tree.leaves(fixed))
    early, late = set(whole.invars[:count]), set(whole.invars[count:])
    first, second = [], []
    for equation in whole.eqns:
        inputs = _variables(equation.invars)
        if equation.effects or late.intersection(inputs):
            late.update(equation.outvars)
            second.append(equation)
        elif early.intersection(inputs):
            early.update(equation.outvars)
            first.append(equation)
        else:  # A constant, which may be large and is cheap to make again.
            first.append(equation)
            second.append(equation)
    read = _variables([*(x for equation in second for x in equation.invars), *whole.outvars])
    handed = [x for x in dict.fromkeys(read) if x in early]

    def run(equations: list[Any], inputs: list[Any], outputs: list[Any], values: Any) -> Any:
        names = whole.debug_info.with_unknown_names()
        part = whole.replace(invars=inputs, outvars=outputs, eqns=equations, debug_info=names)
        return jax.core.eval_jaxpr(part, traced.consts, *jax.tree.leaves(values))

    def prepare(fixed: Any) -> list[jax.Array]:
        return run(first, whole.invars[:count], handed, fixed)

    def finish(*values: Any) -> Any:
        outputs = run(second, [*handed, *whole.invars[count:]], whole.outvars, values)
        return jax.tree.unflatten(jax.tree.structure(results), outputs)

    return prepare, finish


def _variables(atoms: list[Any]) -> list[core.Var]:
    return [atom for atom in atoms if isinstance(atom, core.Var)]
