"""The Python numbers that come into one trace from outside: as inputs, or pinned by a guard."""

from __future__ import annotations

from typing import Any, Generic, Protocol, TypeVar

from tracer.core.errors import user_source
from tracer.core.ranges.intervals import of_number
from tracer.core.recorder import Lazy
from tracer.core.tensor import Tensor, wrap
from tracer.ir.block import Value
from tracer.ir.sizes import Dim, names_in
from tracer.ir.types import number_type
from tracer.jit.errors import Retry, Unsupported
from tracer.jit.guards.builder import Guards
from tracer.jit.guards.conditions import Between
from tracer.jit.guards.sources import Source
from tracer.jit.symbolic.profile import Profile
from tracer.jit.symbolic.range_guards import InputRange
from tracer.jit.symbolic.size_profile import Obstacle
from tracer.jit.symbolic.speculation import Region
from tracer.runtime.numbers import LARGEST

MAX_PINS = {int: 8, float: 2}  # traces that may differ only in one number that Python needs


class OutsideNumber(Protocol):
    """What is needed here of a `numbers.HostNumber`."""

    kind: type
    value: Any
    path: str
    size: Dim | None

    @property
    def source(self) -> Source: ...


N = TypeVar("N", bound=OutsideNumber)


class NumberInputs(Generic[N]):
    """Those that the Program takes, and those pinned to a value."""

    def __init__(self, guards: Guards, root: Region, profile: Profile, must_capture: bool) -> None:
        self.guards = guards
        self.guarded = True  # False if the Program is to stand alone
        self.operands: dict[Source, tuple[N, Lazy]] = {}
        self.pinned: dict[str, str] = {}  # by path
        self.integers: set[str] = set()  # the paths of the outside ints that change
        self._root, self._profile, self._must_capture = root, profile, must_capture

    def operand(self, number: N) -> Tensor:
        if number.source not in self.operands:
            if number.kind is int:
                if abs(number.value) >= LARGEST:
                    raise Unsupported(f"{number.path} is too wide an integer for a Program")
                self.guards.require(Between(number.source, -LARGEST, LARGEST))
            value = Value(number_type(number.kind), number.path)
            self.operands[number.source] = number, self._root.define(value)
        lazy = self.operands[number.source][1]
        tensor: Tensor = wrap(lazy, lazy.value.type)
        tensor._bounds = InputRange(of_number, number.source, number.value, number.path)
        return tensor

    def will_be_size(self, number: N) -> None:
        """Trace again with the changing int that `number` comes from as a free size."""
        sizes = self._profile.sizes
        if sizes.frees and number.path in self.integers and number.path not in sizes.numbers:
            sizes.numbers.add(number.path)
            raise Retry

    def pin(self, number: N) -> None:
        """Make this trace apply only to the value that `number` has now."""
        if number.size is not None:
            obstacle = Obstacle("Python needs its value", user_source())
            self._profile.sizes.fix(names_in(number.size), obstacle)
            raise Retry
        if number.kind is not bool:
            # Each value is a trace of its own, told apart by the first thing that it pins.
            value = self.pinned.setdefault(number.path, repr(number.value))
            earlier = self._profile.pins.get(number.path, set()) - {value}
            if len(earlier) >= MAX_PINS[number.kind] and not self._must_capture:
                raise Unsupported(f"Python needs the value of {number.path}, which keeps changing")
            self.guards.note(f"the value of {number.path}", repr(number.value))
        self.guards.require_value(number.source, number.value)
