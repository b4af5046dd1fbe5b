"""Python numbers that change from call to call, passed to a Program packed in one array."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import jax
import numpy as np
from jax import lax

from tracer.core.dispatch import op
from tracer.core.storage import Host
from tracer.ir.block import Block, Op, Value
from tracer.ir.cache import BoundedCache
from tracer.ir.types import number_type, tensor_type

KINDS = {"bool": bool, "int": int, "float": float}
LARGEST = 2**53  # of the ints that a float64 holds exactly


@op("number", weak=True)
def _number(packed: jax.Array, *, position: int, kind: str) -> jax.Array:
    """One number out of the packed array."""
    item = packed[position]
    return item != 0 if kind == "bool" else lax.full_like(KINDS[kind](0), item)


def pack_numbers(numbers: Sequence[float]) -> np.ndarray:
    return np.array(numbers, np.float64)


class Packer:
    """`pack_numbers` for one caller. Numbers that stay the same are kept on the device."""

    def __init__(self) -> None:
        self._last = Host(pack_numbers(()))

    def __call__(self, numbers: Sequence[float]) -> jax.Array | np.ndarray:
        packed, last = pack_numbers(numbers), self._last
        if packed.tobytes() != last.array.tobytes():
            last = self._last = Host(packed)
        found: jax.Array | np.ndarray = last.fetch()
        return found


def with_number_input(block: Block, values: Sequence[Value]) -> Block:
    """`block`, taking a last input from which it unpacks the scalars `values`."""
    packed = Value(tensor_type((len(values),), np.float64), "Python numbers")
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
