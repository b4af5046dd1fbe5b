"""The deferred tier: Python runs as usual, and its ops wait until a value is needed.

A graph compiles for its exact sizes. So a function whose sizes keep changing runs op by op instead,
where ops share executables between sizes, until they have stopped changing.
"""

from __future__ import annotations

import collections
import itertools
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tracer.core.autograd.node import Parent
from tracer.core.eager.free_kernels import Sharing
from tracer.core.eager.padded import exact
from tracer.core.errors import user_source
from tracer.core.modes import modes
from tracer.core.recorder import Lazy, Recorder
from tracer.core.registry import Kernel
from tracer.ir.block import Op, Source, Value
from tracer.ir.cache import BoundedCache
from tracer.ir.locks import Lock
from tracer.ir.passes import remove_dead_code
from tracer.runtime.executable import MAX_EXECUTABLES, executables_for
from tracer.runtime.numbers import lift_changing

MAX_PENDING = 20_000  # ops; a longer one is cut here, so that a loop without end holds no memory
PATIENCE = 5  # calls that compiled a graph for sizes which keep changing
CALM_CALLS = 16  # in a row with no op at a capacity, after which a function is deferred again


# What graphs of one structure run as, by their numbers: (executable, kept inputs, packed).
_ByNumbers = BoundedCache[str, tuple[Any, list[int], tuple[Any, ...]]]
_compiled: BoundedCache[Hashable, _ByNumbers] = BoundedCache(MAX_EXECUTABLES)


class PendingGraph:
    """The ops recorded since Python last needed a value.

    A step is a kernel followed by its operands, each a position among the graph's values (an
    input's is negative), a number's class, or None. That is also the key of its executable.
    """

    def __init__(self, recorder: Deferred) -> None:
        self.recorder = weakref.ref(recorder)
        self.steps: list[tuple[Any, ...]] = []
        self.inputs: list[Any] = []
        self.positions: dict[int, int] = {}
        self.numbers: list[Any] = []
        self.results: list[weakref.ref[Lazy]] = []
        self.lock = Lock()

    def compute(self, lazy: Lazy) -> Any:
        recorder = self.recorder()
        if recorder is not None and recorder.pending is self:
            recorder.on_break(user_source())
            recorder.pending = PendingGraph(recorder)
        self.run()
        return lazy.array

    def run(self) -> None:
        """Compute what is still referred to. If interrupted, it can simply be run again."""
        with self.lock:
            self._run()  # not inline: in Python 3.13, Ctrl-C in a loop can skip the release

    def _run(self) -> None:
        live = [x for x in (ref() for ref in self.results) if x is not None and x.array is None]
        if live:
            wanted = tuple([lazy.value for lazy in live])
            by_numbers = _compiled.get((tuple(self.steps), wanted), self._note_new)
            found = by_numbers.get(repr(self.numbers), lambda: self._compile(wanted))
            executable, kept, packed = found
            arrays = executable(*exact([self.inputs[i] for i in kept]), *packed)
            collections.deque(map(setattr, live, itertools.repeat("array"), arrays), 0)
        self.steps, self.inputs, self.results = [], [], []

    def _note_new(self) -> _ByNumbers:
        if (recorder := self.recorder()) is not None:
            recorder.met_new_sizes |= any(step[0].at_capacity for step in self.steps)
        return BoundedCache(8)

    def _compile(self, wanted: tuple[Any, ...]) -> tuple[Any, list[int], tuple[Any, ...]]:
        inputs: dict[int, Value] = {}
        values: list[Value] = []
        ops = []
        numbers = iter(self.numbers)
        for kernel, *places in self.steps:
            operands = []
            for place, kind in zip(places, kernel.signature):
                if type(place) is not int:
                    operands.append(None if place is None else next(numbers))
                else:
                    operands.append(
                        values[place] if place >= 0 else inputs.setdefault(~place, Value(kind))
                    )
            outputs = tuple(map(Value, kernel.outputs))
            values += outputs
            ops.append(Op(kernel.op.name, tuple(operands), outputs, kernel.attrs))
        block, kept = remove_dead_code(list(inputs.values()), ops, [values[i] for i in wanted])
        block, packed = lift_changing(block)
        return executables_for(block).plain, kept, () if packed is None else (packed,)


class Deferred(Recorder):
    """Records one PendingGraph after another. `on_break` hears where Python forced one to run."""

    def __init__(self, on_break: Callable[[Source | None], None]) -> None:
        self.on_break = on_break
        self.met_new_sizes = False
        self.pending = PendingGraph(self)

    def record(
        self, kernel: Kernel, operands: list[Any], parents: list[Parent] | None
    ) -> list[Any]:
        pending = self.pending
        step: list[Any] = [kernel]
        numbers = []
        for item in operands:
            kind = type(item)
            if kind is Lazy and item.owner is pending:
                step.append(item.value)
            elif item is None:
                step.append(None)
            elif kind is float or kind is int or kind is bool:
                step.append(kind)
                numbers.append(item)
            else:
                item = item.fetch() if kind is Lazy else item
                place = pending.positions.get(id(item))
                if place is None:
                    place = ~len(pending.inputs)
                    pending.inputs.append(item)
                    pending.positions[id(item)] = place
                step.append(place)
        start = len(pending.results)
        outputs = [Lazy(i, pending) for i in range(start, start + len(kernel.outputs))]
        references = list(map(weakref.ref, outputs))
        # No call between these three, so Ctrl-C cannot leave them out of step.
        pending.steps += (tuple(step),)
        pending.numbers += numbers
        pending.results += references
        if len(pending.steps) >= MAX_PENDING:
            self.pending = PendingGraph(self)
            pending.run()
        return outputs


@dataclass
class _Steadiness:
    """How the sizes of one function have behaved."""

    misses: int = 0
    calm: int = 0


_steadiness: weakref.WeakKeyDictionary[object, _Steadiness] = weakref.WeakKeyDictionary()


def _steadiness_of(function: Callable[..., object]) -> _Steadiness:
    plain = getattr(function, "__func__", function)
    try:
        return _steadiness.get(plain) or _steadiness.setdefault(plain, _Steadiness())
    except TypeError:  # it has no hash, or takes no weak reference
        return _Steadiness()


def run_deferred(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    on_break: Callable[[Source | None], None],
) -> object:
    """`function(*args, **kwargs)`, with its ops run in as few XLA calls as it allows."""
    __tracebackhide__ = True
    sizes = _steadiness_of(function)
    if sizes.misses >= PATIENCE:
        before = Sharing.calls
        result = function(*args, **kwargs)
        sizes.calm = sizes.calm + 1 if Sharing.calls == before else 0
        if sizes.calm >= CALM_CALLS:
            sizes.misses = sizes.calm = 0
        return result
    recorder = Deferred(on_break)
    try:
        modes.recorder = recorder
        return function(*args, **kwargs)
    finally:
        modes.recorder = None
        recorder.pending.run()
        sizes.misses += recorder.met_new_sizes
