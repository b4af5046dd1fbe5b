"""Turns a Varying range into reads and guards, so that each call works it out on the host."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tracer.core.errors import user_source
from tracer.core.modes import ModeScope
from tracer.core.ranges.intervals import Derived, Range, Varying, proves, sure
from tracer.jit.guards.builder import Guards
from tracer.jit.guards.conditions import IsTrue
from tracer.jit.guards.sources import Constant, Field, Source, call_of


@dataclass(eq=False)
class InputRange(Varying):
    """The range `measure(value)` of an outside value, which each call finds at `source`.

    For the range of a tensor's own elements, `data` is what its stand-in held on entry.
    """

    measure: Callable[[Any], Range | None]
    source: Source
    value: Any
    path: str
    data: object = None


class RangeGuards:
    """Unless `guarded`, the Program runs with no guards, and only what is sure can be used."""

    def __init__(self, guards: Guards, guarded: bool) -> None:
        self._guards, self._guarded = guards, guarded
        self._values: dict[Varying, Range | None] = {}
        self._sources: dict[tuple[Varying, bool], Source] = {}

    def proves(self, bounds: Any, low: float, high: float, allow: int | None = None) -> bool:
        """Whether `bounds` lies in [low, high]. The trace then serves only calls that agree."""
        if proves(sure(bounds), low, high, allow):
            return True
        if not self._guarded or not isinstance(bounds, Varying):
            return False
        proven = proves(self.current(bounds), low, high, allow)
        limits = map(Constant, (low, high, allow))
        self._guards.require(IsTrue(call_of(proves, self.source(bounds), *limits), proven))
        subject = f"the range of a tensor at {user_source()}"
        self._guards.note(subject, f"{'within' if proven else 'perhaps beyond'} [{low}, {high}]")
        return proven

    def current(self, bounds: Any) -> Range | None:
        """The range on the call that is being traced."""
        if not self._guarded or not isinstance(bounds, Varying):
            return sure(bounds)
        if bounds not in self._values:
            if isinstance(bounds, Derived):
                self._values[bounds] = bounds.function(*map(self.current, bounds.operands))
            else:
                assert isinstance(bounds, InputRange)
                with ModeScope("recorder", None):
                    self._values[bounds] = bounds.measure(bounds.value)
        return self._values[bounds]

    def source(self, bounds: Any, measure: bool = True) -> Source:
        """How a call finds the range. Without `measure`, it scans no tensor that lacks one."""
        if not self._guarded or not isinstance(bounds, Varying):
            return Constant(sure(bounds))
        if (bounds, measure) not in self._sources:
            found: Source
            if isinstance(bounds, Derived):
                found = call_of(
                    bounds.function, *[self.source(x, measure) for x in bounds.operands]
                )
            else:
                assert isinstance(bounds, InputRange)
                found = call_of(bounds.measure, bounds.source, raises=(RuntimeError,))  # if deleted
                if not measure and bounds.data is not None:
                    found = Field(bounds.source, "_bounds")
            self._sources[bounds, measure] = self._guards.read(found)
        return self._sources[bounds, measure]
