"""Trades time for memory: the tape forgets what a stretch of ops computed, until it is needed.

This is gradient checkpointing. The user's function runs once, with gradients on, while its ops are
logged. Its tape nodes then hand their operands to a Segment, which keeps only those that came from
outside: arguments, weights and random seeds. When a backward pass gets to one of the nodes, the
Segment runs the logged ops again and hands the operands back.

Since ops are repeated and Python is not, effects happen once, dropout draws the same cells, AMP
makes the same casts, and every weight gets its gradient however the function reached it. The ops
go through dispatch, so this works eagerly and under either recorder.

Limit: the first pass holds a segment's activations until it ends, as the backward pass does.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from tracer.core.autograd.watching import Holder, Log, Step, current_log, open_logs
from tracer.core.dispatch import OpNode, execute
from tracer.core.eager.padded import Padded, exact
from tracer.core.modes import modes
from tracer.core.recorder import Lazy, Recorder
from tracer.core.registry import Kernel, OpDef, register
from tracer.core.tensor import Tensor
from tracer.ir.types import TensorType

R = TypeVar("R")


def recomputed(function: Callable[[], R]) -> R:
    """`function()`, whose activations the backward pass will compute again."""
    log = Log()
    try:
        open_logs.append(log)
        result = function()
    finally:
        if log in open_logs:
            open_logs.remove(log)
    segment = Segment(log)
    if (outer := current_log()) is not None:
        outer.steps += log.steps
        outer.holders.append(weakref.ref(segment))
    return result


class Segment:
    """What a stretch of ops read from outside, and how to get its holders' data back from that.

    A place names a value: from 0 up a position in `data`, and from -1 down the result of a step.
    A Segment is itself a Holder, so that one around it can take its `data` away.
    """

    def __init__(self, log: Log) -> None:
        self.data: list[Any] = []
        self.segment: Segment | None = None
        self._types: dict[int, object] = {}  # of `data`, where an op's signature gives it
        self._places: dict[Hashable, int] = {}
        self._unused = itertools.count(-1, -1)
        holders = [x for ref in log.holders if (x := ref()) and _is_at_hand(x.data)]
        self._steps = [self._planned(step) for step in _needed(log.steps, holders)]
        self._holders = [(weakref.ref(x), self._taken_from(x)) for x in holders]
        self._has_calls = not all(isinstance(step.function, Kernel) for step in log.steps)
        self._places = {}

    def _place(self, item: object, type: object = None) -> int:
        place = self._places.get(_identity(item))
        if place is None:
            place = self._places[_identity(item)] = len(self.data)
            self.data.append(item)
        if place >= 0 and type is not None:
            self._types[place] = type
        return place

    def _planned(self, step: Step) -> Step:
        """`step` with places for its operands and outputs."""
        kinds = step.function.signature if isinstance(step.function, Kernel) else ()
        operands = [self._place(*pair) for pair in itertools.zip_longest(step.operands, kinds)]
        outputs = [next(self._unused) for _ in step.outputs]
        self._places.update(zip(map(_identity, step.outputs), outputs))
        return step._replace(operands=operands, outputs=outputs)

    def _taken_from(self, holder: Holder) -> list[int]:
        kinds: Sequence[object] = ()
        if isinstance(holder, OpNode):
            kinds, holder.residuals = holder.kernel.signature, None
        places = [self._place(*pair) for pair in itertools.zip_longest(holder.data, kinds)]
        holder.data, holder.segment = [], self
        return places

    def restore(self, cotangents: Sequence[Tensor]) -> None:
        """Give every holder its data back. The work waits for `cotangents`, which have arrived."""
        if self.segment is not None:
            self.segment.restore(cotangents)
        # A compiled call needs real arrays, so its segment runs at once even under a recorder.
        recorder = None if self._has_calls else modes.recorder
        known = dict(enumerate(self.data))
        if recorder is not None:
            known.update(self._fenced(recorder, cotangents))
        for function, operands, outputs, origin in self._steps:
            data = [known[place] for place in operands]
            if recorder is None and getattr(function, "at_capacity", None) is None:
                data = exact(data)
            if isinstance(function, Kernel):
                results = [x._data for x in execute(function, data, None, recorder, origin)]
            else:
                results = list(function(*data))
            known.update(zip(outputs, results))
        for reference, places in self._holders:
            if (holder := reference()) is not None and holder.segment is self:
                holder.data, holder.segment = [known[place] for place in places], None

    def _fenced(self, recorder: Recorder, cotangents: Sequence[Tensor]) -> dict[int, Any]:
        """The outside arrays, as new values that XLA cannot tell to be the old ones."""
        types = {i: t for i, t in self._types.items() if isinstance(t, TensorType) and is_fenced(t)}
        if not types:
            return {}
        signature = [*types.values(), *[x._type for x in cotangents]]
        data = [*[self.data[i] for i in types], *map(recorder.snapshot, cotangents)]
        results = execute(_FENCE.kernel(signature, {"count": len(types)}), data, None, recorder)
        return {i: result._data for i, result in zip(types, results)}


def _identity(item: object) -> Hashable:
    """Equal for two operands that are one value. The log keeps them alive, so ids are unique."""
    if type(item) is Padded:
        return id(item if item.array is None else item.array)
    if type(item) is not Lazy:
        return id(item)
    if modes.recorder is not None and modes.recorder.whole:
        return id(item.value)
    return id(item if item.array is None else item.array)


def _is_at_hand(data: Sequence[object]) -> bool:
    """False for what belongs to the inside of a tensor branch or loop, which is one op by now."""
    recorder = modes.recorder
    return recorder is None or all(recorder.can_use(x) for x in data if type(x) is Lazy)


def _needed(steps: Sequence[Step], holders: Sequence[Holder]) -> list[Step]:
    """The steps that the holders' data comes from, in order."""
    wanted = {_identity(item) for holder in holders for item in holder.data}
    kept = []
    for step in reversed(steps):
        if not wanted.isdisjoint(map(_identity, step.outputs)) and _is_at_hand(step.outputs):
            kept.append(step)
            wanted.update(map(_identity, step.operands))
    return kept[::-1]


def is_fenced(type: TensorType) -> bool:
    """Whether it is worth hiding from XLA. What integers and scalars alone give takes no room."""
    return type.inexact and bool(type.shape) and not type.weak


def fence(*arrays: jax.Array, count: int) -> tuple[jax.Array, ...]:
    """The first `count` arrays, available only once the others are.

    Without it XLA would merge the second pass with the first, or run it early, and keep the
    activations after all.
    """

    def by_barrier() -> tuple[jax.Array, ...]:
        return tuple(lax.optimization_barrier(arrays)[:count])

    def by_data() -> tuple[jax.Array, ...]:
        # XLA for the CPU drops barriers before it merges, up to JAX 0.10. So each array depends on
        # a test of the others that is false for every number, NaN included, which it cannot prove.
        firsts = [x.ravel()[:1].astype(jnp.float32).sum() for x in (arrays[0], *arrays[count:])]
        probe = functools.reduce(jnp.add, firsts)
        never = (probe > 1) & (probe * probe < 0.5)
        return tuple(jnp.where(never, 0, x) for x in arrays[:count])

    return tuple(lax.platform_dependent(cpu=by_data, default=by_barrier))


_FENCE = register(OpDef("fence", fence, differentiable=False, complex=True))
