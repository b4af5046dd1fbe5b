"""Goes through a jaxpr of symbolic sizes and applies each equation's rule. Control flow is here."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal, Primitive, jaxprs_in_params

from tracer.ir.block import Op
from tracer.ir.sizes import free_in
from tracer.sizes.extents import Dim, Extents, Shape, fit, is_free
from tracer.sizes.rules import batched, indexing, layout, reductions, windows  # noqa: F401  # they fill RULES
from tracer.sizes.step import RULES, Step, rule, shapes_of


class NoRule(Exception):
    """A primitive cannot run at a capacity. `dims` are the free sizes that it has."""

    op: Op | None = None  # of a Program, if the caller knows which

    def __init__(self, primitive: str, dims: Sequence[Dim]) -> None:
        super().__init__(f"{primitive} has no rule for the free sizes {list(dims)}")
        self.dims = dims


_declare = Primitive("free_size")
_declare.def_abstract_eval(lambda size, *, dim, capacity: size)


def declare(size: Array, dim: Dim, capacity: Dim) -> Array:
    """Say that the symbolic variable `dim` is the scalar `size`, and at most `capacity`.

    A function that runs at a capacity does this before it uses `dim`. The result is `size`.
    """
    declared: Array = _declare.bind(size, dim=dim, capacity=capacity)
    return declared


@rule("free_size")
def _define(step: Step) -> Array:
    step.extents.define(step["dim"], step.operands[0], step["capacity"])
    return step.operands[0]


def run_at_capacity(
    function: Callable[..., Any], args: Sequence[Any], shapes: Sequence[Shape]
) -> tuple[Any, list[Shape]]:
    """`function(*args)`, and the symbolic shape of each array in the result.

    `shapes` has the symbolic shape of each array in `args`. All of them are at their capacities.
    """
    leaves, tree = jax.tree.flatten(tuple(args))
    types = [jax.typeof(x).update(shape=tuple(shape)) for x, shape in zip(leaves, shapes)]
    trace = jax.make_jaxpr(function, return_shape=True)
    traced, results = trace(*jax.tree.unflatten(tree, types))
    require_rules(traced)
    outputs = _evaluate(traced, Extents(), *leaves)
    return jax.tree.unflatten(jax.tree.structure(results), outputs), shapes_of(
        _open(traced).outvars
    )


def require_rules(jaxpr: Any) -> None:
    """Raise NoRule unless all of `jaxpr` can run at a capacity."""
    for eqn in _open(jaxpr).eqns:
        if dims := list(dict.fromkeys(_free_dims(eqn))):
            found = RULES.get(eqn.primitive.name)
            if found is None or not found.covers(eqn):
                raise NoRule(eqn.primitive.name, dims)
            for inner in jaxprs_in_params(eqn.params):
                require_rules(inner)


def keeps_entries(jaxpr: Any) -> bool:
    """False if some reshape in it is right only for some values of its free sizes."""
    return all(
        (eqn.primitive.name != "reshape" or layout.keeps_its_entries(eqn))
        and all(map(keeps_entries, jaxprs_in_params(eqn.params)))
        for eqn in _open(jaxpr).eqns
    )


def _open(jaxpr: Any) -> Any:
    return getattr(jaxpr, "jaxpr", jaxpr)


def _free_dims(eqn: JaxprEqn) -> Iterator[Dim]:
    for shape in shapes_of([*eqn.invars, *eqn.outvars]):
        yield from filter(is_free, shape)
    yield from free_in(tuple(eqn.params.values()))
    for inner in jaxprs_in_params(eqn.params):
        for item in inner.eqns:
            yield from _free_dims(item)


def _apart(closed: Any, extents: Extents, *args: Array) -> list[Array]:
    return _evaluate(closed, extents.inner(), *args)


def _evaluate(closed: Any, extents: Extents, *args: Array) -> list[Array]:
    jaxpr = _open(closed)
    known = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))
    known.update(zip(jaxpr.invars, args, strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else known[variable]

    for eqn in jaxpr.eqns:
        scope = str(eqn.source_info.name_stack) or eqn.primitive.name
        with eqn.ctx.manager, jax.named_scope(scope):
            results = _apply(Step(eqn, list(map(read, eqn.invars)), extents))
        known.update(zip(eqn.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(step: Step) -> list[Array]:
    eqn = step.eqn
    if next(_free_dims(eqn), None) is not None:
        found = RULES[eqn.primitive.name].apply(step)
    elif eqn.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
        found = _call(step)  # binding these takes their Python functions
    else:
        return list(step.bind()) if eqn.primitive.multiple_results else [step.bind()]
    shapes = map(step.extents.capacities, shapes_of(eqn.outvars))
    found = found if eqn.primitive.multiple_results else [found]
    return [fit(x, shape) if shape else x for x, shape in zip(found, shapes, strict=True)]


@rule("jit", "closed_call", "custom_jvp_call", "custom_vjp_call")
def _call(step: Step) -> list[Array]:
    body = step.eqn.params.get("call_jaxpr") or step["jaxpr"]
    return _evaluate(body, step.extents, *step.operands)


@rule("remat2", "checkpoint")
def _recompute(step: Step) -> list[Array]:
    """Without the barrier, XLA would merge a repeated forward pass with the first."""
    is_repeat = step["differentiated"] and step["prevent_cse"]
    operands = lax.optimization_barrier(step.operands) if is_repeat else step.operands
    return _evaluate(step["jaxpr"], step.extents, *operands)


@rule("cond")
def _cond(step: Step) -> Any:
    index, *operands = step.operands
    sides = [functools.partial(_apart, x, step.extents, *operands) for x in step["branches"]]
    platforms = step.eqn.params.get("branches_platforms")
    if platforms is None:
        return lax.switch(index, sides)
    named = {name: side for names, side in zip(platforms, sides) for name in names or ["default"]}
    return lax.platform_dependent(**named)


@rule("while", covers=lambda eqn: shapes_of(_open(eqn.params["cond_jaxpr"]).outvars) == [()])
def _while(step: Step) -> Any:
    first, second = step["cond_nconsts"], step["cond_nconsts"] + step["body_nconsts"]
    test = functools.partial(_apart, step["cond_jaxpr"], step.extents, *step.operands[:first])
    body = functools.partial(_apart, step["body_jaxpr"], step.extents, *step.operands[first:second])
    return lax.while_loop(lambda xs: test(*xs)[0], lambda xs: body(*xs), step.operands[second:])


@rule("scan")
def _scan(step: Step) -> Any:
    """A loop of the true length, so the spare steps cost nothing."""
    operands, extents = step.operands, step.extents
    if "ft_in" in step.eqn.params:  # from JAX 0.11 on
        shared, carried, scanned = map(list, step["ft_in"].update(operands).unpack())
    else:
        first, second = step["num_consts"], step["num_consts"] + step["num_carry"]
        shared, carried, scanned = operands[:first], operands[first:second], operands[second:]
    length = extents.size(step["length"])
    types: list[Any] = [x.aval for x in step.eqn.outvars[len(carried) :]]
    stacked = [jnp.zeros(extents.capacities(x.shape), x.dtype) for x in types]

    def turn(count: Array, state: tuple[list[Array], list[Array]]) -> Any:
        at = length - 1 - count if step["reverse"] else count
        rows = [lax.dynamic_index_in_dim(x, at, keepdims=False) for x in scanned]
        results = _apart(step["jaxpr"], extents, *shared, *state[0], *rows)
        made = zip(state[1], results[len(carried) :])
        return results[: len(carried)], [lax.dynamic_update_index_in_dim(*x, at, 0) for x in made]

    if is_free(step["length"]) or length:
        carried, stacked = lax.fori_loop(np.int32(0), length, turn, (carried, stacked))
    return [*carried, *stacked]
