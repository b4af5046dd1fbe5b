"""Ops that treat each row of a Ragged on its own.

Such an op runs on all the stored rows, spare ones included, and its result keeps the offsets. That
it does not mix rows is checked from shapes: given a number of rows that no other axis has, every
result must have that number on its first axis and nowhere else. Shapes cannot show mixing that
keeps the size, as a sort does, so an op with an axis declares `along_features` instead.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tracer.core import x64
from tracer.core.checks import check
from tracer.core.dispatch import dispatcher
from tracer.core.errors import located
from tracer.core.modes import guarded_size, modes, settings
from tracer.core.registry import OpDef, RaggedRule, Rowwise
from tracer.core.storage import Symbolic, as_dims, pinned
from tracer.core.tensor import Tensor, from_host
from tracer.ir.types import TensorType, number_type, tensor_type
from tracer.ragged import layout
from tracer.ragged.base import ROWS, RaggedBase

_PROBE = 1_000_003  # a number of rows that no other axis has
_WAYS_OUT = (
    "Use F.sequence_pool for one row per sequence, or another F.sequence_* function, or get a "
    "Tensor from .values or .to_padded()."
)

dispatcher_of = functools.cache(dispatcher)


def refusal(what: str) -> TypeError:
    return TypeError(located(f"{what} would mix the rows of a Ragged. {_WAYS_OUT}"))


def on_rows(
    op: OpDef,
    operands: Sequence[Any],
    attrs: dict[str, Any],
    kind: Rowwise = "rowwise",
    has_rows: Sequence[bool] | None = None,
) -> Any:
    """Apply an op row by row. `has_rows` marks the operands that go with the rows, if it is known.

    Otherwise those are the Raggeds, and any Tensor that fits only as one row for each sequence.
    """
    batches = [x for x in operands if isinstance(x, RaggedBase)]
    first = max(batches, key=lambda batch: len(batch._levels))
    offsets = first._levels[-1]
    operands = [from_host(x) if isinstance(x, _ARRAYS) else x for x in operands]
    if has_rows is None:
        has_rows = _row_operands(op, operands, attrs, first)
    tracked = modes.grad and op.differentiable and any(map(_needs_gradient, operands))
    needs_finite_rows = (tracked and kind != "linear") or settings.check_numerics
    prepared: list[Any] = []
    for x, is_rows in zip(operands, has_rows):
        if is_rows:
            x = rows_like(first, x, op.name)
            if needs_finite_rows and x._type.inexact:
                x = layout.fill(x, offsets)
        elif tracked and kind == "rowwise" and _needs_gradient(x):
            x = layout.gate(x, offsets)
        prepared.append(x)
    results = dispatcher_of(op)(*prepared, **attrs)

    keeps_zeros = op.keeps_bounds and isinstance(operands[0], RaggedBase)

    def wrapped(rows: Tensor) -> RaggedBase:
        return first._with_rows(rows if keeps_zeros else layout.zero_spare_integers(rows, offsets))

    return tuple(map(wrapped, results)) if type(results) is tuple else wrapped(results)


def along_features(kind: Rowwise = "rowwise") -> RaggedRule:
    """The rule of an op that is row-wise if its attribute `axis` leaves out the rows."""

    def rule(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
        if any(isinstance(x, RaggedBase) and 0 in axes_of(x, attrs["axis"]) for x in operands):
            raise refusal(f"{op.name} along axis 0 or all axes")
        return on_rows(op, operands, attrs, kind)

    return rule


def picking(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """The rule of an op that reads its first operand along `axis`. The indices may be Ragged."""
    if isinstance(operands[0], RaggedBase) and attrs["axis"] == 0:
        raise refusal(f"{op.name} along axis 0")
    return on_rows(op, operands, attrs, "linear")


def axes_of(x: RaggedBase, axis: int | tuple[int, ...] | None) -> tuple[int, ...]:
    """The axes that the attribute `axis` names, counted from the front."""
    listed = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if not all(-x.ndim <= each < x.ndim for each in listed):
        raise ValueError(located(f"axis {axis} is out of range for a Ragged of shape {x.shape}."))
    return tuple(each % x.ndim for each in listed)


_ARRAYS = (np.ndarray, jax.Array, list, tuple)


def _needs_gradient(x: object) -> bool:
    return isinstance(x, Tensor | RaggedBase) and not x.stop_gradient


def rows_like(batch: RaggedBase, x: Tensor | RaggedBase, what: str) -> Tensor:
    """Rows that line up with those of `batch`, from a Ragged or from one row per sequence."""
    capacity = batch._rows._type.shape[0]
    levels = batch._levels
    if isinstance(x, Tensor):
        rows, given = x, 0
    else:
        rows, given = x._rows, len(x._levels)
        check_same_lengths(what, levels[:given], x._levels)
    for depth in range(given, len(levels)):
        size = capacity if depth == len(levels) - 1 else levels[-1]._type.shape[0] - 1
        rows = layout.spread(rows, levels[depth], capacity=size)
    return rows if rows._type.shape[0] == capacity else layout.resize(rows, capacity=capacity)


def check_same_lengths(what: str, ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> None:
    """Raise unless two batches are divided in the same way."""
    if ours[0].shape != theirs[0].shape:
        counts = f"{ours[0].shape[0] - 1} and {theirs[0].shape[0] - 1}"
        raise ValueError(located(f"{what}: the Raggeds differ in size: {counts} sequences."))
    rule = f"{what}: the Raggeds must have the same lengths"
    for a, b in zip(ours, theirs):
        if a is b:
            continue
        left, right = layout.host_values(a), layout.host_values(b)
        if left is None or right is None:
            check(layout.same_offsets(a, b), ValueError(located(f"{rule}.")))
            continue
        shared = min(len(left), len(right))
        if (differ := left[:shared] != right[:shared]).any():
            at = differ.argmax() - 1
            found = f"{left[at + 1] - left[at]} rows in one and {right[at + 1] - right[at]}"
            raise ValueError(located(f"{rule}, but sequence {at} has {found} in the other."))


def _row_operands(
    op: OpDef, operands: list[Any], attrs: dict[str, Any], first: RaggedBase
) -> tuple[bool, ...]:
    """Which operands have rows: the Raggeds or, failing that, also per-sequence Tensors."""
    types = tuple(map(_type_of, operands))
    key = tuple(
        [
            (name, as_dims(item) if name in op.sizes else pinned(item))
            for name, item in attrs.items()
        ]
    )
    ragged = tuple([isinstance(x, RaggedBase) for x in operands])
    fault = _why_not_rowwise(op, types, ragged, key)
    if fault is None:
        return ragged
    count = first._levels[0].shape[0] - 1
    ranks = {x.ndim for x, on in zip(operands, ragged) if on}

    def is_per_sequence(shape: tuple[int, ...]) -> bool:
        return len(shape) in ranks and bool(guarded_size(shape[0]) == count)

    widened = tuple(on or bool(t and is_per_sequence(t.shape)) for t, on in zip(types, ragged))
    if widened != ragged and _why_not_rowwise(op, types, widened, key) is None:
        return widened
    shown = [f"Ragged{x.shape}" if on else str(t) for x, t, on in zip(operands, types, ragged) if t]
    if len([t for t in types if t and t.shape]) > 1:
        fault += (
            f" Beside a Ragged of {count} sequences, an operand must fit its features, or have as "
            f"many axes as it and be a Ragged or a Tensor with {count} rows, one for each "
            "sequence. unsqueeze(-1) adds an axis."
        )
    raise ValueError(located(f"{op.name} cannot take ({', '.join(shown)}): {fault}"))


def _type_of(x: Any) -> TensorType | None:
    if isinstance(x, Symbolic):
        x = x.operand()
    if x is None or isinstance(x, Tensor | RaggedBase):
        return getattr(x, "_type", None)
    if x is ROWS:
        ROWS.refuse()
    x = x.item() if isinstance(x, np.generic) else x
    if not isinstance(x, int | float):
        raise TypeError(located(f"A Ragged cannot be combined with a {type(x).__name__}."))
    return number_type(bool if isinstance(x, bool) else int if isinstance(x, int) else float)


@functools.lru_cache(maxsize=4096)
def _why_not_rowwise(
    op: OpDef,
    types: tuple[TensorType | None, ...],
    ragged: tuple[bool, ...],
    attrs: tuple[tuple[str, Any], ...],
) -> str | None:
    """Why the op does not map the rows of the `ragged` operands to rows, if it does not."""
    probed = [
        t and (tensor_type((_PROBE, *t.shape[1:]), t.dtype) if on else t).abstract()
        for t, on in zip(types, ragged)
    ]
    try:
        with x64.enabled():
            found = jax.eval_shape(op.with_attrs(dict(attrs)), *probed)
    except (TypeError, ValueError, IndexError) as error:
        return str(error).strip().replace(str(_PROBE), "rows").rstrip(".") + "."
    shapes = [x.shape for x in jax.tree.leaves(found)]
    if all(shape[:1] == (_PROBE,) and _PROBE not in shape[1:] for shape in shapes):
        return None
    return f"it would mix the rows. {_WAYS_OUT}"
