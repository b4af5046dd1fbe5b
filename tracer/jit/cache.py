"""The traces of one function, and what a call does when the most recent one does not fit."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

from tracer.core.errors import user_source
from tracer.core.modes import modes, settings
from tracer.core.tensor import Tensor
from tracer.ir.block import Source
from tracer.ir.locks import Lock
from tracer.ir.types import TensorType
from tracer.jit.capture import Capture, Function, capture
from tracer.jit.codegen import DEFER, MISS, Entry, compile_guards, compile_plan
from tracer.jit.errors import Unsupported, capture_error
from tracer.jit.frontend.state import Args, Kwargs
from tracer.jit.generalising import capture_freely
from tracer.jit.guards.builder import Fact
from tracer.jit.guards.sources import Constant
from tracer.jit.history import History, difference
from tracer.jit.launch import choose_launch
from tracer.jit.symbolic.profile import Profile
from tracer.jit.symbolic.row_capacities import shared_batch
from tracer.jit.symbolic.size_profile import SizeProfile
from tracer.runtime.deferred import run_deferred
from tracer.runtime.free import Listener
from tracer.runtime.program import Program
from tracer.sizes.capacities import Choice

MAX_ENTRIES = 64  # traces kept for each function; the least recently used goes first
WARN_AFTER = 12  # traces
WARN_OF_SIZES_AFTER = 3  # traces for a changing size that cannot be free
PATIENCE = 16  # traces that gave nothing new, after which only one miss in RETRY_EVERY is traced
RETRY_EVERY = 64


class _Cached(NamedTuple):
    call: Entry
    facts: dict[str, Fact]
    program: Program | None
    looseness: int = 0  # how many of its inputs' sizes may differ between calls


def _missed(function: object, args: Args, kwargs: Kwargs) -> object:
    return MISS


class Cache:
    """The traces of one function. Bound methods share that of the function in their class."""

    __slots__ = ("__dict__", "recent")

    def __init__(self, name: str, full_graph: bool, donate: bool, dynamic: bool | None) -> None:
        self.name, self.full_graph, self.donate = name, full_graph, donate
        self.recent: Entry = _missed
        self.entries: list[_Cached] = []
        self.profile = Profile(sizes=SizeProfile(dynamic))
        self.history = History()
        self.lock = Lock()
        self.traces = self.wasted = self.skipped = self.forced = 0
        self.last_traced: list[TensorType] | None = None  # the arguments' types, for `jit.save`

    def call(self, function: Function, args: Args, kwargs: Kwargs, result: object) -> object:
        """The rest of a call for which the most recent trace gave MISS or DEFER."""
        __tracebackhide__ = True
        if modes.recorder is not None or not settings.to_static or settings.check_numerics:
            return function(*args, **kwargs)
        if result is MISS:
            result = self._search(function, args, kwargs)
        elif self.entries[0].program is not None:
            self._note_rerun()
        if result is not MISS and result is not DEFER:
            return result
        return run_deferred(function, args, kwargs, self._note_break)

    def _note_break(self, source: Source | None) -> None:
        self.history.add("break", "Python needed the value of a tensor", source)

    def _note_rerun(self) -> None:
        self.history.add("rerun", "a check on a tensor's value failed", user_source())

    def _search(self, function: Function, args: Args, kwargs: Kwargs) -> object:
        __tracebackhide__ = True
        entries = self.entries
        for whole in (True, False):  # guards that end in DEFER are partial, so they go last
            for entry in entries:
                if (entry.program is not None) is whole:
                    if (result := entry.call(function, args, kwargs)) is not MISS:
                        self._promote(entry)
                        if whole and result is DEFER:
                            self._note_rerun()
                        return result
        with self.lock:
            if self.entries is not entries:  # another thread has traced meanwhile
                found = None
            else:
                found = self._trace(function, args, kwargs)
        if found is None:
            return self._search(function, args, kwargs)
        result = found(function, args, kwargs)
        if result is MISS and found is not _missed:
            self.history.add("defer", "what the function reads changed while it was traced", None)
        elif result is DEFER and any(x.call is found and x.program for x in self.entries):
            self._note_rerun()
        return result

    def _promote(self, entry: _Cached) -> None:
        """Put it first among those as loose, so that a short last batch never slows the others."""
        entries = [entry, *[other for other in self.entries if other is not entry]]
        if entry.program is not None or all(other.program is None for other in entries):
            entries.sort(key=lambda x: (x.program is None, x.looseness))
            if len(entries) > MAX_ENTRIES:
                entries.remove(min(reversed(entries), key=lambda x: (x is entry, x.looseness)))
            self.entries, self.recent = entries, entries[0].call
        elif not any(other is entry for other in self.entries):
            self.entries = [*self.entries[: MAX_ENTRIES - 1], entry]

    def _trace(self, function: Function, args: Args, kwargs: Kwargs) -> Entry:
        if self.wasted >= PATIENCE and not self.full_graph:
            self.skipped += 1
            if self.skipped % RETRY_EVERY:
                self.history.add("defer", "what the function reads keeps changing", None)
                return _missed
        self.profile.sizes.batch = shared_batch([*args, *kwargs.values()])
        found = capture_freely(
            lambda: capture(function, args, kwargs, self.profile, self.full_graph),
            self.profile.sizes,
        )
        if found.error is not None:
            return self._raising(found)
        types = [x._type for x in args if isinstance(x, Tensor)]
        self.last_traced = types if not kwargs and len(types) == len(args) else None
        program = None if found.plan is None else found.plan.program
        self._note_trace(found, program)
        if found.problem is not None and self.full_graph:
            raise capture_error(self.name, found.problem, can_defer=True)
        if found.plan is None:
            call = self._deferring(found)
        else:
            sizes = found.trace.graph.sizes
            places = [str(sizes.place_of(name)) for name in sizes.variables]
            could_be_first = self.traces == 2 and not any(x.looseness for x in self.entries)
            listener = _SizeNotes(self.history, places, found.first_line, could_be_first)
            launch = choose_launch(found.plan, self.donate, listener)
            call = compile_plan(self.name, found.guards, found.plan, launch)
        self._promote(_Cached(call, found.guards.facts, program, found.trace.graph.sizes.looseness))
        found.trace.close()
        return call

    def _deferring(self, found: Capture) -> Entry:
        return compile_guards(self.name, found.guards, Constant(DEFER))

    def _raising(self, found: Capture) -> Entry:
        """The function raises for these arguments. Let it do so itself, from its own line."""

        def run(function: Any, args: Args, kwargs: Kwargs) -> object:
            __tracebackhide__ = True
            result = run_deferred(function, args, kwargs, self._note_break)
            problem = Unsupported(f"tracing it raised {found.error!r}, though running it did not")
            self.history.add("defer", problem.reason, problem.source)
            if self.full_graph:
                raise capture_error(self.name, problem, can_defer=True) from found.error
            self._promote(_Cached(self._deferring(found), found.guards.facts, None))
            return result

        return run

    def _note_trace(self, found: Capture, program: Program | None) -> None:
        facts = found.guards.facts
        cause, source = "the first call", found.first_line
        if self.entries:
            cause, source = difference([entry.facts for entry in self.entries], facts)
        self.history.add("recompile" if self.entries else "trace", cause, source)
        if found.problem is not None:
            self.history.add("defer", found.problem.reason, found.problem.source)
        self._note_fixed_sizes(found)
        self.traces += 1
        self.wasted += any(entry.program == program for entry in self.entries)
        if self.traces == WARN_AFTER:
            warnings.warn(
                f"{self.name} has been traced {WARN_AFTER} times and keeps recompiling; this time "
                f"{cause}{f' at {source}' if source else ''}. Its explain() lists every cause.",
                stacklevel=6,
            )

    def _note_fixed_sizes(self, found: Capture) -> None:
        sizes = self.profile.sizes
        fixed = {
            place: obstacle
            for place, obstacle in sizes.fixed.items()
            if sizes.call in sizes.seen.get(place, ()) and sizes.has_changed(place)
        }
        for place, (reason, line) in fixed.items():
            self.history.add("fixed", f"each size of {place} is compiled, since {reason}", line)
        self.forced += bool(fixed)
        if fixed and self.forced == WARN_OF_SIZES_AFTER:
            place, (reason, line) = next(iter(fixed.items()))
            warnings.warn(
                f"{self.name} is compiled again for each size of {place}, since {reason}"
                f"{f' at {line}' if line else ''}. Pad that size to a few values, or write that "
                "line with ops on the whole tensor. Its explain() lists every cause.",
                stacklevel=7,
            )


@dataclass
class _SizeNotes(Listener):
    """Tells `explain()` what becomes of a trace's free sizes."""

    history: History
    places: list[str]
    line: Source | None
    could_be_first: bool  # whether only an exact trace came before

    def compiles_again(self, choice: Choice) -> None:
        limit = "exactly" if choice.is_exact else "up to"
        sizes = [f"{place} {limit} {size}" for place, size in zip(self.places, choice.capacities)]
        self.history.add("recompile", f"for {', '.join(sizes)}", self.line)

    def keeps_changing(self) -> None:
        if self.could_be_first:
            self.history.advice = "Sizes keep changing: dynamic=True would save the first compile."
