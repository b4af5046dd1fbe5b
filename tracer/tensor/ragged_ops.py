"""What the ops that are not row-wise mean on a Ragged.

They work row by row when their attributes leave the first axis alone. A reduction over that axis
takes the live rows and gives a Tensor.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import ragged_rows
from tracer.core.checks import check
from tracer.core.dispatch import cast, op
from tracer.core.dtypes import is_floating
from tracer.core.errors import located
from tracer.core.ragged import Ragged
from tracer.core.ragged_rules import RULES, dispatcher_of, on_rows, refusal
from tracer.core.registry import OpDef

# For these, a result whose first axis is still the rows proves that no rows were mixed.
_BY_SHAPE = "dot expand flatten matmul moveaxis reshape squeeze stack tile transpose unsqueeze"
_BY_AXIS = (
    "argmax argmin argsort concat cumprod cumsum flip gather matrix_norm p_norm repeat_interleave "
    "roll sort split topk unbind"
)
_REDUCTIONS = "all any logsumexp max mean min prod std sum var"


def _axes(x: Ragged, axis: Any) -> tuple[int, ...]:
    listed = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if not all(-x.ndim <= each < x.ndim for each in listed):
        raise ValueError(located(f"axis {axis} is out of range for a Ragged of shape {x.shape}."))
    return tuple(each % x.ndim for each in listed)


def _along_features(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    if any(isinstance(x, Ragged) and 0 in _axes(x, attrs["axis"]) for x in operands):
        raise refusal(f"{op.name} along axis 0 or all axes")
    return on_rows(op, operands, attrs)


def _index(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    if attrs["steps"][:1] not in ((), (("slice", None, None, None),)):
        raise refusal("This index")
    return on_rows(op, operands, attrs)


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
    is_live = ragged_rows.live(rows, offsets)
    count = offsets[-1] * math.prod(rows.shape[each] for each in axis if each)
    if not is_floating(rows.dtype) and kind != "mean":
        raise TypeError("it needs floats")
    if rows.dtype.kind in "iu":
        total = jnp.where(is_live, rows, 0).sum(axis, int, keepdims=keepdim)
        return jax.lax.div(total, jnp.maximum(count, 1).astype(int)).astype(rows.dtype)
    wide = jnp.where(is_live, rows, 0).astype(jnp.promote_types(rows.dtype, np.float32))
    if kind == "mean":
        result = wide.sum(axis, keepdims=keepdim) / count
    else:
        centred = jnp.where(is_live, wide - wide.sum(axis, keepdims=True) / count, 0)
        result = jnp.square(centred).sum(axis, keepdims=keepdim) / jnp.maximum(
            count - correction, 0
        )
    result = jnp.sqrt(result) if kind == "std" else result
    return result.astype(rows.dtype) if is_floating(rows.dtype) else result


def _neutral(name: str, dtype: np.dtype[Any]) -> Any:
    """What a spare row must hold to change nothing."""
    if name in ("sum", "any", "prod", "all"):
        return name in ("prod", "all")
    if dtype.kind == "b":
        return name == "min"
    if is_floating(dtype):
        return math.inf if name == "min" else -math.inf
    return np.array(np.iinfo(dtype).max if name == "min" else np.iinfo(dtype).min, dtype)


def _reduce(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    (x,) = operands
    axis, name = _axes(x, attrs["axis"]), op.name
    if 0 not in axis:
        return on_rows(op, operands, attrs)
    rows, offsets = x._rows, x._levels[-1]
    if name in ("mean", "var", "std"):
        rows = cast(rows, dtype=attrs["dtype"]) if attrs.get("dtype") else rows
        options = {"keepdim": attrs["keepdim"], "correction": attrs.get("correction", 0.0)}
        return _moment(rows, offsets, kind=name, axis=axis, **options)
    if name in ("max", "min"):
        empty = ValueError(located(f"A Ragged with no rows has no {name}."))
        check(~ragged_rows.ends_at(offsets, 0), empty)
    return dispatcher_of(op)(ragged_rows.mask(rows, offsets, _neutral(name, x.dtype)), **attrs)


RULES.update(dict.fromkeys(_BY_SHAPE.split(), on_rows))
RULES.update(dict.fromkeys(_BY_AXIS.split(), _along_features))
RULES.update(dict.fromkeys(_REDUCTIONS.split(), _reduce))
RULES["getitem"] = _index
