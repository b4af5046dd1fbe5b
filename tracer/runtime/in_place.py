"""Ops outside a whole step that read or overwrite a large table without copying it.

The table is kept in a Store, as a whole step keeps it. An op would normally be lent its array,
which the next step must then copy. A lookup only borrows it: it runs at once, and keeps nothing.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tracer.core.autograd.watching import open_logs
from tracer.core.modes import modes
from tracer.core.registry import OPS, Kernel
from tracer.core.tensor import Tensor, wrap
from tracer.ir.block import Block, Op, Value
from tracer.ir.cache import BoundedCache
from tracer.ir.types import number_type
from tracer.runtime.executable import MAX_EXECUTABLES, executables_for
from tracer.runtime.state import LARGE, Slot, StatefulCall

_calls: BoundedCache[Kernel, StatefulCall] = BoundedCache(MAX_EXECUTABLES)


def is_worth_keeping_in_place(table: Tensor) -> bool:
    """Whether copying `table` costs more than running an op now, and nothing logs the op."""
    is_whole = modes.recorder is not None and modes.recorder.whole
    return not is_whole and not open_logs and table._type.size >= LARGE


@contextlib.contextmanager
def _undeferred() -> Iterator[None]:
    recorder = modes.recorder
    try:
        modes.recorder = None
        yield
    finally:
        modes.recorder = recorder


def can_borrow(table: object) -> bool:
    is_stored = isinstance(table, Tensor) and type(table._data) is Slot
    return is_stored and is_worth_keeping_in_place(table)  # type: ignore[arg-type]


def borrowing(table: Tensor, look_up: Callable[[Tensor], Tensor]) -> Tensor:
    """`look_up(table)`, which is one op whose gradient does not depend on the table's numbers."""
    borrowed = wrap(table._peek(), table._type)
    borrowed._stop = table._stop
    with _undeferred():
        rows = look_up(borrowed)
    if rows._edge is not None:
        node: Any = rows._edge[0]
        position = [parent is borrowed for parent in node.parents].index(True)
        node.parents[position] = table._edge or table
        node.data[position] = np.broadcast_to(np.zeros((), table.dtype), table.shape)
    return rows


def overwrite(
    targets: Sequence[Tensor], name: str, operands: Sequence[Any], attrs: Mapping[str, Any]
) -> bool:
    """Run an op whose results replace `targets`, which are operands, reusing their memory.

    False, with nothing done, if an operand is not a plain number or a tensor that has its values.
    """
    given = [x for x in operands if x is not None]
    if not all(map(_is_concrete, given)):
        return False
    signature = [
        x if x is None else x._type if isinstance(x, Tensor) else type(x) for x in operands
    ]
    kernel = OPS[name].kernel(signature, attrs)
    positions = {id(x): i for i, x in enumerate(given)}
    state = [positions[id(x)] for x in targets]
    others = sorted(set(range(len(given))) - set(state))
    call = _calls.get(kernel, lambda: _stateful(kernel, state, others))
    inputs = [x._fetch() if isinstance(x, Tensor) else x for x in map(given.__getitem__, others)]
    call(tuple(targets), [x._data for x in targets], inputs, [])
    for tensor in targets:
        tensor._bounds = None
    return True


def _is_concrete(x: object) -> bool:
    if isinstance(x, Tensor):
        return x._view is None and not isinstance(x._data, jax.core.Tracer)
    return type(x) in (bool, int, float)


def _stateful(kernel: Kernel, state: list[int], others: list[int]) -> StatefulCall:
    types = [number_type(t) if isinstance(t, type) else t for t in kernel.signature]
    operands = tuple(None if t is None else Value(t) for t in types)
    given = [x for x in operands if x is not None]
    results = tuple(map(Value, kernel.outputs))
    inputs = [given[i] for i in itertools.chain(state, others)]
    block = Block(inputs, [Op(kernel.op.name, operands, results, kernel.attrs)], results)
    return StatefulCall(executables_for(block), len(state))
