"""Calls a function with JAX's x64 switch on, inside JAX code that may have it off.

A `with` block is not enough. JAX differentiates, batches and lowers a jaxpr after the block has
ended, and its rules trace with the switch as it is then. So the jaxpr goes into one primitive,
whose every rule switches x64 on and then leaves the work to JAX.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive, jaxpr_as_fun
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir

from tracer.core import x64

_enclosed = Primitive("with_x64")
_enclosed.multiple_results = True
# From JAX 0.12 on, a primitive with a jaxpr is otherwise asked to expand what that holds.
vars(_enclosed)["is_high"] = lambda *types, **parameters: False


@x64.scoped
def call(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, for pytrees of arrays."""
    traced, result = jax.make_jaxpr(function, return_shape=True)(*args)
    # What the function closed over may be tracers, so those become operands too.
    inner = traced.jaxpr
    jaxpr = inner.replace(constvars=[], invars=[*inner.constvars, *inner.invars])
    outputs = _enclosed.bind(*traced.consts, *jax.tree.leaves(args), jaxpr=jaxpr)
    return jax.tree.unflatten(jax.tree.structure(result), outputs)


@x64.scoped
def _evaluate(*args: Any, jaxpr: Jaxpr) -> Any:
    return jaxpr_as_fun(ClosedJaxpr(jaxpr, []))(*args)


def _partial(jaxpr: Jaxpr, args: Sequence[Any], free: Sequence[bool]) -> Callable[..., Any]:
    """The jaxpr as a function of the operands that are marked `free`."""

    def function(*chosen: Any) -> Any:
        rest = iter(chosen)
        return _evaluate(*[next(rest) if on else x for x, on in zip(args, free)], jaxpr=jaxpr)

    return function


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Jaxpr) -> Any:
    varies = [not isinstance(x, ad.Zero) for x in tangents]
    types: list[Any] = [x.aval.to_tangent_aval() for x in jaxpr.outvars]
    inexact = [type.dtype != jax.dtypes.float0 for type in types]

    def forward(*args: Any) -> Any:
        function = _partial(jaxpr, args, varies)

        def split(*chosen: Any) -> Any:
            outputs = function(*chosen)
            return list(itertools.compress(outputs, inexact)), outputs

        _, linear, outputs = jax.linearize(split, *itertools.compress(args, varies), has_aux=True)
        return outputs, linear

    outputs, linear = call(forward, *primals)
    found = iter(call(lambda f, *xs: f(*xs), linear, *itertools.compress(tangents, varies)))
    return outputs, [next(found) if on else ad.Zero(type) for on, type in zip(inexact, types)]


@x64.scoped
def _transpose(cotangents: Sequence[Any], *args: Any, jaxpr: Jaxpr) -> list[Any]:
    linear = list(map(ad.is_undefined_primal, args))
    types = [x.aval for x in itertools.compress(args, linear)]

    def backward(known: Sequence[Any], cotangents: list[Any]) -> Any:
        return jax.linear_transpose(_partial(jaxpr, known, linear), *types)(cotangents)

    known = [None if on else x for x, on in zip(args, linear)]
    found = iter(call(backward, known, list(map(ad.instantiate_zeros, cotangents))))
    return [next(found) if on else None for on in linear]


def _batch(args: Sequence[Any], axes: Sequence[int | None], *, jaxpr: Jaxpr) -> Any:
    outputs = call(jax.vmap(_partial(jaxpr, args, [True] * len(args)), tuple(axes)), *args)
    return outputs, [0] * len(outputs)


@x64.scoped
def _lower(context: Any, *args: Any, jaxpr: Jaxpr) -> Any:
    # An export's free sizes have the width of the switch too.
    int64 = ir.RankedTensorType.get((), ir.IntegerType.get_signless(64))
    sizes = [stablehlo.convert(int64, size) for size in context.dim_var_values]
    return mlir.lower_fun(_evaluate)(context.replace(dim_var_values=sizes), *args, jaxpr=jaxpr)


_enclosed.def_impl(_evaluate)
_enclosed.def_effectful_abstract_eval(
    lambda *_, jaxpr: ([x.aval for x in jaxpr.outvars], jaxpr.effects)
)
ad.primitive_jvps[_enclosed] = _jvp
ad.primitive_transposes[_enclosed] = _transpose
batching.primitive_batchers[_enclosed] = _batch
mlir.register_lowering(_enclosed, _lower)
