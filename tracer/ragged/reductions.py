"""Reductions of a Ragged.

Over features they work row by row. Over the first axis they take the live rows and give a Tensor.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.checks import check
from tracer.core.dispatch import cast, op
from tracer.core.dtypes import DType, is_floating
from tracer.core.errors import located
from tracer.core.registry import OpDef, RaggedRule
from tracer.ragged import layout
from tracer.ragged.rowwise import axes_of, dispatcher_of, on_rows
from tracer_ops.exact import quotient

Scalar: TypeAlias = float | np.ndarray
Identity: TypeAlias = Callable[[DType], Scalar]  # the element that leaves a reduction unchanged


def deviation(variance: jax.Array) -> jax.Array:
    """The square root, with gradient 0 at 0, as the `std` of a constant has in torch."""
    return jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance)))


def integer_mean(total: jax.Array, count: jax.Array, dtype: DType) -> jax.Array:
    """Rounded towards 0. With nothing to count it is the least integer, which stands for NaN."""
    found = jax.lax.div(total, jnp.maximum(count, 1).astype(total.dtype)).astype(dtype)
    return jnp.where(count == 0, lowest(dtype), found)


@op("ragged_moment", amp="full")
def _moment(
    rows: jax.Array,
    offsets: jax.Array,
    *,
    kind: str,
    axis: tuple[int, ...],
    keepdim: bool,
    correction: float,
) -> jax.Array:
    """The mean, variance or standard deviation of the live rows."""
    is_live = layout.live(rows, offsets)
    count = offsets[-1] * math.prod(rows.shape[each] for each in axis if each)
    if not is_floating(rows.dtype) and kind != "mean":
        raise TypeError("it needs floats")
    if rows.dtype.kind in "iu":
        total = jnp.where(is_live, rows, 0).sum(axis, int, keepdims=keepdim)
        return integer_mean(total, count, rows.dtype)
    wide = jnp.where(is_live, rows, 0).astype(jnp.promote_types(rows.dtype, np.float32))
    if kind == "mean":
        result = quotient(wide.sum(axis, keepdims=keepdim), count)
    else:
        centred = jnp.where(is_live, wide - quotient(wide.sum(axis, keepdims=True), count), 0)
        squares = jnp.square(centred).sum(axis, keepdims=keepdim)
        result = quotient(squares, jnp.maximum(count - correction, 0))
    result = deviation(result) if kind == "std" else result
    return result.astype(rows.dtype) if is_floating(rows.dtype) else result


def moment(kind: Literal["mean", "var", "std"]) -> RaggedRule:
    """The rule of a reduction that divides by the number of live elements."""

    def rule(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
        (x,) = operands
        if 0 not in (axis := axes_of(x, attrs["axis"])):
            return on_rows(op, operands, attrs)
        rows = cast(x._rows, dtype=attrs["dtype"]) if attrs.get("dtype") else x._rows
        options = {"keepdim": attrs["keepdim"], "correction": attrs.get("correction", 0.0)}
        return _moment(rows, x._levels[-1], kind=kind, axis=axis, **options)

    return rule


def padded_with(identity: Identity, needs_rows: bool = False) -> RaggedRule:
    """The rule of a reduction that is not changed by spare rows of `identity(dtype)`.

    With `needs_rows`, a Ragged that has no rows is an error.
    """

    def rule(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
        (x,) = operands
        if 0 not in axes_of(x, attrs["axis"]):
            return on_rows(op, operands, attrs)
        offsets = x._levels[-1]
        if needs_rows:
            empty = ValueError(located(f"A Ragged with no rows has no {op.name}."))
            check(~layout.ends_at(offsets, 0), empty)
        return dispatcher_of(op)(layout.mask(x._rows, offsets, identity(x.dtype)), **attrs)

    return rule


def zero(dtype: DType) -> Scalar:
    return False


def one(dtype: DType) -> Scalar:
    return True


def lowest(dtype: DType) -> Scalar:
    if is_floating(dtype):
        return -math.inf
    return False if dtype.kind == "b" else np.array(np.iinfo(dtype).min, dtype)


def highest(dtype: DType) -> Scalar:
    if is_floating(dtype):
        return math.inf
    return True if dtype.kind == "b" else np.array(np.iinfo(dtype).max, dtype)
