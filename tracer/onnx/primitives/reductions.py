"""Reductions, and their running forms.

ONNX Runtime reduces integers in float64, and passes over NaN in a maximum. These rules do neither.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from tracer.onnx.nodes import PRIMITIVES, common, is_float, merged, node, nodes, rule, sizes
from tracer.onnx.primitives.elementwise import is_nan
from tracer.onnx.primitives.indexing import take
from tracer.onnx.primitives.layout import cut
from tracer.sizes.step import identity

Combine = Callable[..., Sequence[Array]]  # of some arrays, and as many more


def _reduced(op: str, x: Array, axes: Sequence[int]) -> Array:
    shape = [n for axis, n in enumerate(x.shape) if axis not in axes]
    return node(op, shape, x, sizes(axes), keepdims=0) if axes else x


def _as_rows(x: Array, axes: Sequence[int]) -> Array:
    """`x` with `axes` merged into its last."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    length = math.prod(x.shape[axis] for axis in axes)
    return merged(x.transpose(*kept, *axes), *[x.shape[axis] for axis in kept], length)


def _running(combine: Combine, xs: Sequence[Array], axis: int) -> list[Array]:
    """Hillis and Steele's scan: each turn of the loop doubles how far back an entry has seen."""
    size = xs[0].shape[axis]

    def turn(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        reach, xs = state
        places = lax.iota(np.int64, size) - reach
        joined = combine(*[take(x, jnp.maximum(places, 0), axis) for x in xs], *xs)
        has_more = lax.broadcast_in_dim(places >= 0, xs[0].shape, (axis,))
        return 2 * reach, [lax.select(has_more, *pair) for pair in zip(joined, xs)]

    start = jnp.ones((), np.int64), list(xs)
    return lax.while_loop(lambda state: state[0] < jnp.asarray(size), turn, start)[1]


def _folded(
    combine: Combine, xs: Sequence[Array], firsts: Sequence[Any], axes: Sequence[int]
) -> list[Array]:
    rows = [_as_rows(x, axes) for x in xs]
    last, size = rows[0].ndim - 1, rows[0].shape[-1]
    widths = [(0, 0, 0)] * last + [(1, 0, 0)]
    totals = _running(combine, [lax.pad(*pair, widths) for pair in zip(rows, firsts)], last)
    return [cut(x, last, size, 1).squeeze(last) for x in totals]


def _fold(name: str, function: Any, x: Array, *, axes: Sequence[int], **_: Any) -> Array:
    return _folded(lambda a, b: [function(a, b)], [x], [identity(name, x.dtype)], axes)[0]


def elementwise(jaxpr: Any, consts: Sequence[Any]) -> Combine:
    """A jaxpr of scalars, for arrays."""
    closed = jaxpr if hasattr(jaxpr, "consts") else ClosedJaxpr(jaxpr, consts)
    mapped = jnp.vectorize(lambda *xs: tuple(jaxpr_as_fun(closed)(*xs)))
    return lambda *xs: list(mapped(*xs))


@rule(PRIMITIVES, "reduce")
def _reduce(*operands: Array, jaxpr: Any, dimensions: Sequence[int], **_: Any) -> list[Array]:
    half = len(operands) // 2
    return _folded(elementwise(jaxpr, ()), operands[:half], operands[half:], dimensions)


@rule(PRIMITIVES, "reduce_sum")
def _sum(x: Array, *, axes: Sequence[int], **_: Any) -> Array:
    if is_float(x):
        return _reduced("ReduceSum", common(x), axes)
    rows = _as_rows(x.astype(np.int64), axes)
    ones = merged(jnp.ones([x.shape[axis] for axis in axes], np.int64), rows.shape[-1], 1)
    return node("MatMul", (*rows.shape[:-1], 1), rows, ones).squeeze(-1)


@rule(PRIMITIVES, "reduce_prod")
def _prod(x: Array, *, axes: Sequence[int]) -> Array:
    if is_float(x):
        return _reduced("ReduceProd", common(x), axes)
    return _fold("prod", lax.mul, x, axes=axes)


def _extreme(name: str, x: Array, *, axes: Sequence[int], **_: Any) -> Array:
    if x.dtype == np.uint64:
        return _fold(name, getattr(lax, name), x, axes=axes)
    found = _reduced(f"Reduce{name.title()}", common(x), axes)
    if x.dtype == bool:  # with no entries it is the least or the largest integer
        return found > 0
    return jnp.where(is_nan(x).any(tuple(axes)), np.nan, found) if is_float(x) else found


def _logical(name: str, extreme: str, x: Array, **params: Any) -> Array:
    if x.dtype == bool:
        return _extreme(extreme, x, **params)
    return _fold(name, getattr(lax, f"bitwise_{name}"), x, **params)


def _position(op: str, x: Array, *, axes: Sequence[int], **_: Any) -> Array:
    (axis,) = axes

    def find(op: str, x: Array) -> Array:
        shape = x.shape[:axis] + x.shape[axis + 1 :]
        return nodes(op, [(shape, np.int64)], common(x), axis=axis, keepdims=0)[0]

    if not is_float(x):
        return find(op, x)
    return jnp.where(is_nan(x).any(axis), find("ArgMax", is_nan(x)), find(op, x))


@rule(PRIMITIVES, "cumsum")
def _cumsum(x: Array, *, axis: int, reverse: bool) -> Array:
    wide = x.astype(np.int64) if x.dtype == np.uint64 else common(x)
    return node("CumSum", x.shape, wide, np.int64(axis), reverse=int(reverse))


def _cumulative(function: Any, x: Array, *, axis: int, reverse: bool) -> Array:
    flipped = (axis,) * reverse
    (found,) = _running(lambda a, b: [function(a, b)], [jnp.flip(x, flipped)], axis)
    return jnp.flip(found, flipped)


PRIMITIVES.update(
    reduce_max=functools.partial(_extreme, "max"),
    reduce_min=functools.partial(_extreme, "min"),
    reduce_or=functools.partial(_logical, "or", "max"),
    reduce_and=functools.partial(_logical, "and", "min"),
    reduce_xor=functools.partial(_fold, "xor", lax.bitwise_xor),
    argmax=functools.partial(_position, "ArgMax"),
    argmin=functools.partial(_position, "ArgMin"),
    cumprod=functools.partial(_cumulative, lax.mul),
    cummax=functools.partial(_cumulative, lax.max),
    cummin=functools.partial(_cumulative, lax.min),
    cumlogsumexp=functools.partial(_cumulative, jnp.logaddexp),
)
