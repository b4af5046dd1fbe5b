"""Rules for the primitives that hold a jaxpr, and for those that compute nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.core.eager.on_numpy.translation import (
    ANY,
    KEY,
    Equation,
    NoRule,
    evaluate,
    graph_of,
    results_of,
    rule,
)
from tracer.core.eager.on_numpy.values import Value, constant, several


@rule("stop_gradient optimization_barrier copy random_unwrap", ANY + KEY, broadcasts=True)
def _identity(eqn: Equation, *xs: Value, **_: Any) -> Sequence[Value]:
    return xs


@rule("dim_as_value")
def _size(eqn: Equation, *, dim: int) -> Value:
    return constant(dim, eqn.dtype)


@rule("jit", ANY + KEY, broadcasts=True)
def _jit(eqn: Equation, *xs: Value, jaxpr: Any, **_: Any) -> Sequence[Value]:
    return evaluate(jaxpr, xs, eqn.size_of)


@rule("custom_jvp_call custom_vjp_call", ANY + KEY, broadcasts=True)
def _custom(eqn: Equation, *xs: Value, call_jaxpr: Any, **_: Any) -> Sequence[Value]:
    return evaluate(call_jaxpr, xs, eqn.size_of)


@rule("platform_index")
def _platform(eqn: Equation, *, platforms: Sequence[Any]) -> Value:
    """The branch for any platform comes before the CPU's, which may be a native kernel."""
    usable = [i for i, each in enumerate(platforms) if each is None or "cpu" in each]
    if not usable:
        raise NoRule("platform_index")
    return constant(max(usable, key=lambda i: platforms[i] is None), eqn.dtype)


@rule("cond", ANY + KEY)
def _cond(eqn: Equation, index: Value, *xs: Value, branches: Any, **_: Any) -> Sequence[Value]:
    if index.constant is not None:
        return results_of(branches[int(index.constant)], xs, eqn.size_of)
    graphs = [graph_of(branch, eqn.size_of) for branch in branches]
    functions = [graph.function() for graph in graphs]
    work, calls = max(x.work for x in graphs), max(x.calls for x in graphs) + 1
    return several(lambda i, *arrays: functions[i](*arrays), [index, *xs], eqn.results, work, calls)


@rule("scan", ANY + KEY)
def _scan(
    eqn: Equation, *xs: Value, jaxpr: Any, length: int, reverse: bool, **params: Any
) -> Sequence[Value]:
    if "ft_in" in params:  # from JAX 0.11 on
        fixed, count, _ = (len(list(x)) for x in params["ft_in"].update(xs).unpack())
    else:
        fixed, count = params["num_consts"], params["num_carry"]
    graph = graph_of(jaxpr, eqn.size_of)
    if len(graph.inputs) != len(xs) or len(graph.outputs) != len(eqn.results):
        raise NoRule("scan")
    body, stacked = graph.function(), eqn.results[count:]

    def scan(*arrays: Any) -> list[Any]:
        shared, carry, scanned = arrays[:fixed], arrays[fixed:][:count], arrays[fixed + count :]
        stacks = [np.empty(*each) for each in stacked]
        for i in range(length)[:: -1 if reverse else 1]:
            results = body(*shared, *carry, *[x[i] for x in scanned])
            carry = tuple(results[:count])
            for stack, row in zip(stacks, results[count:]):
                stack[i] = row
        return [*carry, *stacks]

    calls = graph.calls + 3 + (len(xs) - fixed - count + len(stacked)) / 2
    return several(scan, xs, eqn.results, length * graph.work, length * calls)


@rule("while", ANY + KEY)
def _while(
    eqn: Equation,
    *xs: Value,
    cond_jaxpr: Any,
    body_jaxpr: Any,
    cond_nconsts: int,
    body_nconsts: int,
) -> Sequence[Value]:
    """Nothing bounds its cost, so it runs here only where XLA cannot."""
    if cond_jaxpr.out_avals[0].shape:  # as `vmap` makes it
        raise NoRule("while")
    test, body = (graph_of(x, eqn.size_of).function() for x in (cond_jaxpr, body_jaxpr))
    fixed = cond_nconsts + body_nconsts

    def loop(*arrays: Any) -> Sequence[Any]:
        carry: Sequence[Any] = arrays[fixed:]
        while test(*arrays[:cond_nconsts], *carry)[0]:
            carry = body(*arrays[cond_nconsts:fixed], *carry)
        return carry

    return several(loop, xs, eqn.results, math.inf, 1)
