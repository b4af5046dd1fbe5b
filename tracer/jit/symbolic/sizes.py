"""What traced Python may do with a size that is None in `jit.save`, and so has no value yet."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tracer.ir.block import Op, Value
from tracer.ir.sizes import evaluate_size, names_in
from tracer.jit.errors import Unsupported
from tracer.jit.kinds import is_free_size

_ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
}


def sizes_from(ops: Sequence[Op], wanted: Value) -> np.ndarray:
    """An object array of ints and symbolic sizes, from integer ops that read no input.

    This is how `x.reshape([shape(x)[0], -1])` gets its shape.
    """
    known: dict[Value, np.ndarray] = {}
    for op in ops:
        operands = [known[x] if type(x) is Value else x for x in op.inputs]
        result = _result(op, operands) if op.outputs[0].dtype.kind == "i" else None
        if result is None or np.shape(result) != op.outputs[0].shape:
            raise unknown_size()
        known[op.outputs[0]] = np.array(result, object)
    return known[wanted]


def _result(op: Op, operands: list[Any]) -> Any:
    match op.type, operands, op.attrs.get("steps"):
        case "dimension", _, _:
            return op.attrs["size"]
        case "constant", _, _:
            return op.attrs["value"].array
        case "full" | "cast" | "assign" | "detach", [x], _:
            return x
        case "stack", _, _:
            return np.stack(operands, op.attrs["axis"])
        case "concat", _, _:
            return np.concatenate(operands, op.attrs["axis"])
        case "getitem", [x, int(position)], ("at",):
            return x[position]
        case "getitem", [x, int(start)], (("window", size),):
            return x[start : start + size]
        case name, [a, b], _ if name in _ARITHMETIC:
            return _ARITHMETIC[name](np.array(a, object), np.array(b, object))
    return None


def extreme_size(largest: bool, items: Sequence[object]) -> object:
    """`max` or `min` of a free size and another size, itself a size. None for anything else."""
    free = list(map(is_free_size, items))
    if (
        len(items) != 2
        or not any(free)
        or not all(on or type(x) is int for x, on in zip(items, free))
    ):
        return None
    size = (jax.core.max_dim if largest else jax.core.min_dim)(*items)
    # JAX takes every size to be at least 1, so what it simplifies would be wrong for an empty axis.
    return None if any(size == item for item in items) else size


def remainder(size: Any, divisor: Any) -> Any:
    """`size % divisor`, written so that JAX sees a multiple of 4 in `n + -n % 4`."""
    if is_free_size(divisor) or not is_free_size(size % divisor):
        return size % divisor
    names = names_in(str(size))
    variables = jax.export.symbolic_shape(", ".join(names), scope=size.scope)
    plain = evaluate_size(str(size), dict(zip(names, variables)), {"floordiv": lambda a, b: 0})
    if (size - plain) % divisor == 0:  # as in `(4 - n % 4) % 4`, whose capacity would double
        size = plain
    return size - divisor * (size // divisor)


def require_fixed(item: Any) -> None:
    """Refuse a free size as a key or an item to find: it equals no int, so would never match."""
    if type(item) in (list, tuple):
        for part in item:
            require_fixed(part)
    elif is_free_size(item):
        raise Unsupported(
            "a size that is None is looked up in a container",
            "Compare it with ==, or give that size in the InputSpec.",
        )


def unknown_size() -> Unsupported:
    return Unsupported(
        "Python needs the value of a tensor that depends on a size that is None",
        "Compute with x.shape, or give that size in the InputSpec.",
    )
