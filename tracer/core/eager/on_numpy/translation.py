"""Turns a jaxpr into a graph of NumPy calls, by one rule for each primitive.

A rule takes an `Equation`, the operands as Values, and the primitive's parameters. It gives what
XLA gives, out of range and for NaN too, or raises `NoRule`. Whatever depends only on shapes it
works out at once, and it says what each call costs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np
from jax.extend.core import Literal

from tracer.core.dtypes import DType
from tracer.core.eager.on_numpy.values import Graph, Value, constant, dense
from tracer.ir.types import Shape

# The value of a free size, in a jaxpr that has some.
SizeOf: TypeAlias = Callable[[Any], int] | None
F = TypeVar("F", bound=Callable[..., Any])

# A rule names the kinds of operand that it takes by NumPy's letters, and these two more. Only XLA
# computes in half precision, since it does not round after each primitive as NumPy would.
HALF, KEY = "h", "k"
REAL, NUMBERS, ANY = "biuf", "biufc", "biufch"
_KINDS: dict[Any, str] = {
    **{np.dtype(code): np.dtype(code).kind for code in "?bBhHiIlLqQfdFD"},
    np.dtype(np.float16): HALF,
    np.dtype(jax.numpy.bfloat16): HALF,
}
_WORD = np.dtype(np.uint32)


class NoRule(Exception):
    """Only XLA can run this primitive."""


class Equation(NamedTuple):
    """One use of a primitive. `shape` and `dtype` are those of the first of its `results`."""

    shape: Shape
    dtype: DType
    results: Sequence[tuple[Shape, DType]]
    size_of: SizeOf


class _Rule(NamedTuple):
    function: Callable[..., Any]
    kinds: str
    broadcasts: bool


RULES: dict[str, _Rule] = {}


def rule(names: str, kinds: str = REAL, broadcasts: bool = False) -> Callable[[F], F]:
    """Add a rule for some primitives. With `broadcasts`, it takes an operand that awaits one."""

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(names.split(), _Rule(function, kinds, broadcasts)))
        return function

    return register


def _kind(dtype: Any) -> str:
    return _KINDS.get(dtype) or (KEY if dtype.name == "key<fry>" else "?")


def type_of(variable: Any, size_of: SizeOf) -> tuple[Shape, DType]:
    """The shape and dtype in NumPy, where a random key is its two words, on one more axis."""
    aval = variable.aval
    shape = aval.shape if size_of is None else _resolved(aval.shape, size_of)
    if aval.dtype in _KINDS:
        return shape, aval.dtype
    if _kind(aval.dtype) != KEY:
        raise NoRule(aval.dtype.name)
    return (*shape, 2), _WORD


def _resolved(item: Any, size_of: Callable[[Any], int]) -> Any:
    if type(item) is tuple or type(item) is list:
        return tuple([x if type(x) is int else _resolved(x, size_of) for x in item])
    return size_of(item) if jax.export.is_symbolic_dim(item) else item


def evaluate(closed: Any, operands: Sequence[Value], size_of: SizeOf) -> list[Value]:
    """The results of a jaxpr, each of which may await a broadcast."""
    jaxpr = closed.jaxpr
    if any(isinstance(x, jax.core.Tracer) or x.dtype not in _KINDS for x in closed.consts):
        raise NoRule("a constant that is no array")
    known = dict(zip(jaxpr.invars, operands, strict=True))
    for variable, array in zip(jaxpr.constvars, closed.consts):  # a copy, as a user may hold it
        known[variable] = constant(np.array(array, variable.aval.dtype, order="C"))

    def read(x: Any) -> Value:
        if type(x) is Literal:
            return constant(np.asarray(x.val).astype(type_of(x, None)[1]))
        return known[x]

    for eqn in _needed(jaxpr):
        name, params = eqn.primitive.name, eqn.params
        found = RULES.get(name)
        if found is None or any(_kind(x.aval.dtype) not in found.kinds for x in eqn.invars):
            raise NoRule(name)
        values = list(map(read, eqn.invars))
        if not found.broadcasts:
            values = [dense(x, type_of(of, size_of)[0]) for x, of in zip(values, eqn.invars)]
        if size_of is not None:
            params = {key: _resolved(item, size_of) for key, item in params.items()}
        types = [type_of(x, size_of) for x in eqn.outvars]
        results = found.function(Equation(*types[0], types, size_of), *values, **params)
        known.update(zip(eqn.outvars, [results] if type(results) is Value else results))
    return list(map(read, jaxpr.outvars))


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that the results depend on. A gradient leaves much of its forward pass."""
    live, kept = {x for x in jaxpr.outvars if type(x) is not Literal}, []
    for eqn in reversed(jaxpr.eqns):
        if not live.isdisjoint(eqn.outvars):
            kept.append(eqn)
            live.update([x for x in eqn.invars if type(x) is not Literal])
    return kept[::-1]


def results_of(closed: Any, operands: Sequence[Value], size_of: SizeOf) -> list[Value]:
    """`evaluate`, with each result in its full shape."""
    results = zip(evaluate(closed, operands, size_of), closed.jaxpr.outvars)
    return [dense(x, type_of(variable, size_of)[0]) for x, variable in results]


def graph_of(closed: Any, size_of: SizeOf) -> Graph:
    """A jaxpr on its own, such as the body of a loop."""
    inputs = [Value(*type_of(x, size_of)) for x in closed.jaxpr.invars]
    return Graph(inputs, results_of(closed, inputs, size_of))
