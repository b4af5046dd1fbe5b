"""Reads free sizes back out of integer tensors that were made of them, such as `shape(x)`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.ir.block import Op, Value
from tracer.jit.errors import Unsupported
from tracer.jit.symbolic.free_sizes import FreeSizes

_ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
}


def sizes_from(ops: Sequence[Op], wanted: Value, sizes: FreeSizes) -> np.ndarray:
    """An object array of ints and free sizes, from integer ops that read no input.

    This is how `x.reshape([shape(x)[0], -1])` gets its shape.
    """
    known: dict[Value, np.ndarray] = {}
    for op in ops:
        operands = [known[x] if type(x) is Value else x for x in op.inputs]
        result = _result(op, operands, sizes) if op.outputs[0].dtype.kind == "i" else None
        if result is None or np.shape(result := _held(result)) != op.outputs[0].shape:
            raise unknown_size()
        known[op.outputs[0]] = result
    return known[wanted]


def _held(item: Any) -> np.ndarray:
    """As an object array. NumPy would ask a stand-in for its value."""
    if isinstance(item, np.ndarray):
        return item.astype(object)
    held = np.empty((), object)
    held.fill(item)
    return held


def _result(op: Op, operands: list[Any], sizes: FreeSizes) -> Any:
    match op.type, operands, op.attrs.get("steps"):
        case "dimension", _, _:
            return _held(sizes.number(op.attrs["size"]))
        case "constant", _, _:
            return op.attrs["value"].array
        case "full" | "cast" | "assign" | "detach", [x], _:
            return x
        case "stack", _, _:
            return np.stack(list(map(_held, operands)), op.attrs["axis"])
        case "concat", _, _:
            return np.concatenate(operands, op.attrs["axis"])
        case "getitem", [x, int(position)], ("at",):
            return x[position]
        case "getitem", [x, int(start)], (("window", size),):
            return x[start : start + size]
        case name, [a, b], _ if name in _ARITHMETIC:
            return np.frompyfunc(_ARITHMETIC[name], 2, 1)(_held(a), _held(b))
    return None


def unknown_size() -> Unsupported:
    return Unsupported(
        "Python needs the value of a tensor that depends on a size that is not fixed",
        "Compute with x.shape, or give that size in the InputSpec.",
    )
