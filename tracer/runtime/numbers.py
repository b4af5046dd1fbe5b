"""Python numbers that change from call to call, passed to a Program packed in one array."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import jax
import numpy as np
from jax import lax

from tracer.core.dispatch import op
from tracer.core.registry import x64
from tracer.ir.block import Block, Op, Value
from tracer.ir.types import number_type, tensor_type
from tracer.runtime.cache import BoundedCache

KINDS = {"bool": bool, "int": int, "float": float}
_OVERFLOWS = 2.0**128 - 2.0**103  # the least that rounds to infinity in float32, with a warning


@op("number", weak=True)
def _number(packed: jax.Array, *, position: int, kind: str) -> jax.Array:
    """One number out of the packed array, which holds the bits of each float in an integer."""
    item = packed[position]
    if kind == "float":
        item = lax.bitcast_convert_type(item, number_type(float).dtype)
    return item != 0 if kind == "bool" else lax.full_like(KINDS[kind](0), item)


def pack_numbers(numbers: Sequence[float]) -> np.ndarray:
    integer, real = (np.int64, np.float64) if x64.value else (np.int32, np.float32)
    packed = np.empty(len(numbers), integer)
    floats = packed.view(real)
    for position, number in enumerate(numbers):
        if isinstance(number, float):
            floats[position] = number if abs(number) < _OVERFLOWS or x64.value else number * np.inf
        else:
            packed[position] = number
    return packed


def with_number_input(block: Block, values: Sequence[Value]) -> Block:
    """`block`, taking a last input from which it unpacks the scalars `values`."""
    packed = Value(tensor_type((len(values),), number_type(int).dtype), "Python numbers")
    kinds = {"b": "bool", "i": "int", "f": "float"}
    unpack = [
        Op("number", (packed,), (value,), {"position": i, "kind": kinds[value.dtype.kind]})
        for i, value in enumerate(values)
    ]
    inputs = [value for value in block.inputs if value not in set(values)]
    return Block([*inputs, packed], [*unpack, *block.ops], block.outputs)


def literals(block: Block) -> Iterator[float]:
    for item in block.ops:
        yield from (x for x in item.inputs if x is not None and not isinstance(x, Value))


class _History:
    def __init__(self, numbers: list[str]) -> None:
        self.first = numbers
        self.changing: frozenset[int] = frozenset()
        self.revisions = 0


_histories: BoundedCache[Hashable, _History] = BoundedCache(256)


def lift_changing(block: Block) -> tuple[Block, np.ndarray | None]:
    """Turn the literals that differ from an earlier Block of this structure into a last input.

    A number is a constant until it is seen to change, because XLA makes good use of constants.
    The second time that more of them change, all are lifted: never more than two extra compiles.
    """
    numbers = list(literals(block))
    if not numbers:
        return block, None
    texts = [repr(number) for number in numbers]
    history = _histories.get(block.structure(literals=False), lambda: _History(texts))
    changed = {i for i, (old, new) in enumerate(zip(history.first, texts)) if old != new}
    if not changed <= history.changing:
        history.revisions += 1
        history.changing = frozenset(changed if history.revisions == 1 else range(len(numbers)))
    if not history.changing:
        return block, None
    lifted = {i: Value(number_type(type(numbers[i]))) for i in sorted(history.changing)}
    counter = iter(range(len(numbers)))
    ops = [
        replace(
            item,
            inputs=tuple(
                x if x is None or type(x) is Value else lifted.get(next(counter), x)
                for x in item.inputs
            ),
        )
        for item in block.ops
    ]
    result = with_number_input(Block(block.inputs, ops, block.outputs), list(lifted.values()))
    return result, pack_numbers([numbers[i] for i in lifted])
