"""Library functions that a trace does in a way of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import Any

import numpy as np

from tracer.autograd import PyLayerContext
from tracer.core.autograd import tape
from tracer.core.autograd.recomputation import recomputed
from tracer.core.dispatch import copy_of, filled, parent_of
from tracer.core.modes import ModeScope, modes
from tracer.core.tensor import Tensor, wrap
from tracer.core.views import root_of
from tracer.ir.block import Value
from tracer.jit.errors import Unsupported
from tracer.jit.frontend import calls, containers, iterators, reports
from tracer.jit.frontend.state import Trace
from tracer.jit.symbolic.blocks import close
from tracer.jit.symbolic.loops import Stack
from tracer.jit.symbolic.numbers import Number, number_of
from tracer.runtime.control import custom_gradient
from tracer.tensor.creation import to_tensor
from tracer.tensor.manipulation import concat, stack


def _to_tensor(trace: Trace, *args: object, **kwargs: object) -> object:
    """An outside NumPy array becomes an input, so that new contents need no new trace."""
    if args and type(args[0]) is np.ndarray and trace.tracker.tracks(args[0]):
        dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
        args = (trace.tracker.converted(args[0], containers.plain(trace, dtype)), *args[1:])
    return calls.run_traceable(trace, to_tensor, list(args), kwargs)


def _joining(function: Callable[..., Any]) -> Callable[..., object]:
    """`stack` or `concat`. The rows that a scan put in a list are already stacked."""

    def join(trace: Trace, *args: Any, **kwargs: Any) -> Any:
        axis = args[1] if len(args) > 1 else kwargs.get("axis", 0)
        simple = args and type(args[0]) in (list, tuple) and type(axis) is int
        if not simple or kwargs.keys() - {"axis"}:
            return calls.run_traceable(trace, function, list(args), kwargs)
        runs = _stacks(trace, args[0]) if trace.graph.has_stacks else None
        if runs is None and trace.graph.rows:
            runs = _runs(trace, containers.view(trace, args[0]))
        if runs is None:
            return calls.run_traceable(trace, function, list(args), kwargs)
        rank = runs[0].ndim - (function is concat)
        if not -rank <= axis < rank:
            return calls.run_traceable(trace, function, list(args), kwargs)
        axis %= rank
        stacked = concat(runs).moveaxis(0, axis)
        return stacked if function is stack else stacked.flatten(axis, axis + 1)

    return join


def _stacks(trace: Trace, items: Sequence[Any]) -> list[Tensor] | None:
    """Tensors that concatenate to `stack(items)`, if a loop of a free length filled the list."""
    is_own = not trace.tracker.tracks(items) and id(items) not in trace.speculation.append_only
    if not is_own or Stack not in map(type, items):
        return None
    trace.speculation.require_current(items)
    if not all(type(x) is Stack or isinstance(x, Tensor) for x in items):
        return None
    runs = [x.rows if type(x) is Stack else stack([x]) for x in items]
    is_even = all(x.shape[1:] == runs[0].shape[1:] and x.dtype == runs[0].dtype for x in runs)
    return runs if is_even else None


def _runs(trace: Trace, items: Sequence[Any]) -> list[Tensor] | None:
    """Tensors that concatenate to `stack(items)`, if a whole scan output is among the items."""
    if not all(isinstance(x, Tensor) and x._type is items[0]._type for x in items):
        return None
    pieces: list[Tensor | list[Tensor]] = []
    position = 0
    while position < len(items):
        column = _column_from(trace, items, position)
        pieces.append([items[position]] if column is None else column)
        position += len(pieces[-1])
    if all(type(piece) is list for piece in pieces):
        return None
    return [stack(piece) if isinstance(piece, list) else piece for piece in pieces]


def _column_from(trace: Trace, items: Sequence[Tensor], start: int) -> Tensor | None:
    """The scan output whose rows, all of them and in order, come next in `items`."""
    column, first = trace.graph.rows.get(items[start]._data.value, (None, 0))
    if column is None or first != 0 or start + len(column) > len(items):
        return None
    for row, item in enumerate(items[start : start + len(column)]):
        source, position = trace.graph.rows.get(item._data.value, (None, 0))
        if source is not column or position != row or item._stop != column._stop:
            return None
    return column


def _with_backward(trace: Trace, given: object, made: object, function: object) -> list[Tensor]:
    """A custom gradient: its function is traced now, into a Block."""
    inputs, outputs = iterators.listed(trace, given), iterators.listed(trace, made)
    results = [copy_of(output) for output in outputs]
    if not modes.grad or all(parent_of(x) is None for x in inputs):
        return trace.fresh(results)
    floats = [i for i, x in enumerate(outputs) if x._type.inexact]
    region = trace.speculation.new_region()
    region.takes_counts = False
    seeds = {i: Value(outputs[i]._type) for i in floats}
    with (
        _watching_reads(trace),
        trace.speculation.inside(region),
        ModeScope("grad", False),
        ModeScope("amp", None),
    ):
        cotangents = [
            wrap(region.define(seeds[i]), x._type) if i in seeds else filled(x._type, 0)
            for i, x in enumerate(outputs)
        ]
        try:
            found = containers.plain(
                trace, calls.call(trace, function, cotangents, {}), tensors=True
            )
            gradients = tape.checked_gradients(found, [x._type for x in inputs], False)
        except Exception as error:
            raise Unsupported(f"a custom backward raises {error!r}") from None
        flowing = [i for i, x in enumerate(gradients) if x is not None and not inputs[i]._stop]
        values = [trace.graph.snapshot(gradients[i]).value for i in flowing]
    own = [id(vars(item)) for item in _context_of(function)]
    if region.undo().keys() - own or not flowing:
        raise Unsupported("a custom backward changes outside state, or gives no gradient")
    (block,), captured = close(list(seeds.values()), [(region, values)])
    kept = [wrap(trace.speculation.root.define(value), value.type) for value in captured]
    operands = [*[results[i] for i in floats], *[inputs[i] for i in flowing], *kept]
    joined = custom_gradient(*operands, backward=block, outputs=len(floats), inputs=len(flowing))
    for i, tensor in zip(floats, joined):
        results[i] = tensor
    return trace.fresh(results)


@contextlib.contextmanager
def _watching_reads(trace: Trace) -> Iterator[None]:
    """A custom backward is traced ahead of its time, so what it reads must not change meanwhile."""
    overlay, outer, reads = trace.overlay, trace.reads, list[object]()
    counts = {variable: variable.reads for variable in overlay.variables.values()}
    trace.reads = reads
    try:
        yield
    finally:
        trace.reads = outer
    variables = [x for x in overlay.variables.values() if x.reads > counts.get(x, 0)]
    values = [x for x in variables if _is_data(x.value if x.is_changed else x.first)]
    if not trace.guarded or not (values or reads):
        return
    if not all(isinstance(item, Tensor) for item in reads):
        raise Unsupported("a custom backward reads an outside container", "Put a copy on `ctx`.")
    overlay.watched.update(values)
    trace.watched.update({(root := root_of(x)): root._data for x in reads if isinstance(x, Tensor)})
    trace.has_early_backward = True


def _is_data(item: object) -> bool:
    """Whether this is something that a program may change, rather than code or a dtype."""
    return isinstance(item, Number | Tensor | int | float | str | tuple | np.generic | Enum | None)


def _context_of(function: object) -> list[PyLayerContext]:
    """The objects that exist only to serve a custom backward, which it is free to write to."""
    owner = getattr(function, "__self__", None)
    return (
        [item for item in vars(owner).values() if isinstance(item, PyLayerContext)] if owner else []
    )


def _recomputed(trace: Trace, function: object) -> object:
    """The tape sees to a backward pass in this trace. For one outside, the ops are marked."""
    ops = trace.speculation.regions[-1].ops
    start = len(ops)
    result = recomputed(lambda: calls.call(trace, function, [], {}))
    for op in ops[start:]:
        op.segments = (start, *op.segments)
    return result


def _read(method: Callable[..., object], kind: type | None) -> Callable[..., object]:
    """`item()`, or `kind(tensor)`. Unless the tensor is a constant, it is read after the call."""

    def read(trace: Trace, tensor: Tensor, *position: object) -> object:
        try:
            return calls.run_traceable(trace, method, [tensor, *position], {})
        except Unsupported:
            if (
                position
                or tensor.dtype.kind == "c"
                or not (trace.guarded or tensor.dtype.kind in "bi")
            ):
                raise
        number = trace.readback.item(tensor) if trace.guarded else number_of(tensor)
        return number if kind in (None, number.kind) else calls.call(trace, kind, [number], {})

    return read


HANDLERS: dict[int, Callable[..., Any]] = {
    **{id(function): handler for function, handler in reports.HANDLERS.items()},
    id(Tensor.item): _read(Tensor.item, None),
    id(Tensor.__float__): _read(Tensor.__float__, float),
    id(Tensor.__int__): _read(Tensor.__int__, int),
    id(to_tensor): _to_tensor,
    id(stack): _joining(stack),
    id(concat): _joining(concat),
    id(recomputed): _recomputed,
    id(tape.with_backward): _with_backward,
}
