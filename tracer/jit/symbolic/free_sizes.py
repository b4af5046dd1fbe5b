"""The free sizes of one trace.

Types and kernels hold a free size as one of JAX's symbolic dimensions. All other Python, the user's
and the library's, holds a number's stand-in whose `size` is that dimension.

Under `to_static` the host knows the inputs' sizes: a test of one is a guard, and whatever needs its
value fixes it and starts the trace again. Sizes that values decide, and all those of a Program that
stands alone, are known only to the Program: a test of one is a branch, in which it is then a Fact.

In a kernel, JAX calls two dimensions unequal if they may differ, and takes each to be at least 1.
So a guarded trace serves only calls on which every free axis has at least 2 entries.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tracer.core.errors import user_source
from tracer.core.modes import modes
from tracer.core.ranges.intervals import Varying, of_number
from tracer.ir import intervals
from tracer.ir.block import Op
from tracer.ir.intervals import Range
from tracer.ir.sizes import SCOPE, Dim, evaluate_size, is_free, names_in, range_of_size, variable
from tracer.jit.errors import Retry
from tracer.jit.guards.conditions import Between, IsTrue
from tracer.jit.guards.sources import Constant, Source, call_of
from tracer.jit.symbolic.facts import Fact
from tracer.jit.symbolic.number_inputs import NumberInputs
from tracer.jit.symbolic.numbers import DeviceNumber, HostNumber, Number, on_host
from tracer.jit.symbolic.range_guards import InputRange
from tracer.jit.symbolic.size_profile import Place, SizeProfile
from tracer.jit.symbolic.speculation import Speculation

LONGEST_AXIS = 2**31 - 1


class FreeSizes:
    """`variables` are the sizes that each call works out on the host, by name."""

    def __init__(
        self, numbers: NumberInputs[HostNumber], speculation: Speculation, profile: SizeProfile
    ):
        self._numbers, self._guards, self.profile = numbers, numbers.guards, profile
        self._regions = speculation.regions
        self.variables: dict[str, HostNumber] = {}
        self.looseness = 0  # how many of the inputs' sizes may differ between calls
        self.library_calls = 0  # that are running
        self.scope = SCOPE  # `to_jax` meets the sizes of the user's own export
        self.is_used = False
        self._stand_ins: dict[Dim, Any] = {}
        self._axes: set[Dim] = set()
        self._wide: dict[str, Range] = {}  # of the counts that are computed from sizes
        self._derived: dict[Source, Any] = {}
        profile.groups = {}

    @property
    def has_guards(self) -> bool:
        return self._numbers.guarded

    @contextlib.contextmanager
    def in_library(self) -> Iterator[None]:
        self.library_calls += 1
        try:
            yield
        finally:
            self.library_calls -= 1

    # The variables of the host

    def group_of(self, place: Place, size: int, varies: bool = False) -> str | None:
        """The name of the variable for a size of an input, or None if it is fixed."""
        profile = self.profile
        profile.observe(place, size)
        if size < 2 or not profile.may_be_free(place):
            return None
        varies = varies or profile.has_changed(place) or profile.is_asked_free(place)
        if varies or (len(profile.seen[place]) == 1 and profile.call > 1):
            for name, places in profile.groups.items():
                if profile.go_together(place, places[0]):
                    places.append(place)
                    return name
        if not varies:
            return None
        name = profile.names.setdefault(place, f"size{len(profile.names)}")
        profile.groups[name] = [place]
        return name

    def bind(self, name: str, source: Source, size: int, extra: int = 0) -> Dim:
        """The dimension for a size of the group `name`, guarded. `source` gives `size + extra`."""
        if extra:
            source = self._computed(operator.sub, source, Constant(extra))
        found = HostNumber(self._numbers, source, size, str(self.place_of(name)))
        if name not in self.variables:
            self.variables[name], self.is_used = found, True
            found.size, found.follows_sizes = variable(name, self.scope), True
            self._stand_ins[found.size] = found
            self.looseness += 1
            self._guards.require(Between(source, 0, 2**31))
        elif self.variables[name].source != source:
            same: Any = on_host(operator.eq, found, self.variables[name])
            self._require(same.value, [name])
            self._guards.require(IsTrue(same.source))
        return self.variables[name].size + extra

    def derived(self, number: HostNumber) -> Any:
        """A size for an int that is no sum or product of sizes, such as `int(n * 0.7)`."""
        if number.value < 0:
            return -self.derived(-number) if number < 0 else number.pin()  # type: ignore[arg-type]
        if number.source not in self._derived:
            place = Place(f"number {len(self._derived) + 1} computed at {user_source()}")
            name = self.group_of(place, number.value, varies=True)
            size = name and self.number(self.bind(name, number.source, number.value))
            self._derived[number.source] = operator.index(number.pin()) if name is None else size
        return self._derived[number.source]

    def place_of(self, name: str) -> Place:
        return self.profile.groups[name][0]

    def largest(self) -> tuple[int, ...]:
        """The most that each variable has been on the calls that were traced."""
        return tuple(max(self.profile.seen[self.place_of(x)].values()) for x in self.variables)

    @property
    def example(self) -> dict[str, int]:
        """The variables on the call that is being traced."""
        return {name: number.value for name, number in self.variables.items()}

    def is_on_host(self, dim: Dim) -> bool:
        return all(name in self.variables for name in names_in(dim))

    # Stand-ins

    def axis(self, dim: Dim) -> Any:
        """`number` for the size of an axis, which is known not to be negative."""
        if is_free(dim) and dim not in self._axes:
            self._axes.add(dim)
            if type(number := self.number(dim)) is DeviceNumber:
                number.span = self.span(dim)
        return self.number(dim)

    def number(self, dim: Dim) -> Any:
        """What Python holds for a size."""
        if not is_free(dim):
            return int(dim)
        if dim not in self._stand_ins:
            made: Number
            if self.is_on_host(dim):
                path = self.variables[names_in(dim)[0]].path
                made = HostNumber(self._numbers, None, evaluate_size(dim, self.example), path)
                made.follows_sizes = True
            else:
                made = DeviceNumber(None, span=self.span(dim))
            made.size, self.scope, self.is_used = dim, dim.scope, True
            self._stand_ins[dim] = made
        return self._stand_ins[dim]

    def variable(self, name: str) -> Any:
        return self.number(variable(name, self.scope))

    def counted(self, number: DeviceNumber) -> Any:
        """An int that the Program computes, as a size if it is sure to have a capacity."""
        graph: Any = modes.recorder
        if number.ceiling is None or not graph.counts.can_declare():
            return number
        size = graph.counted(number.tensor, self.number(number.ceiling))
        # Unlike a count of entries, it may be more than any axis is long.
        size.span = self._wide[str(size.size)] = 0, min(self.span(number.ceiling)[1], 2**63 - 1)
        return size

    def source(self, dim: Dim) -> Source:
        """How the guards compute a size that `is_on_host`."""
        functions: dict[str, Any] = {"max": max, "min": min}
        functions = {
            name: functools.partial(self._computed, functions.get(name) or getattr(operator, name))
            for name in intervals.RULES
        }
        sources = {name: number.source for name, number in self.variables.items()}
        found: Source = evaluate_size(dim, sources, {**functions, "int": Constant})
        return found

    def _computed(self, function: Callable[[int, int], int], a: Source, b: Source) -> Source:
        return self._guards.read(call_of(function, a, b, raises=(ZeroDivisionError,)))

    def span(self, dim: Dim) -> Range:
        """The least and the most that a size can be on any call."""
        ranges = {x: (int(x in self.variables), LONGEST_AXIS) for x in names_in(dim)}
        low, high = range_of_size(dim, ranges | self._wide)
        return (max(low, 0), min(high, LONGEST_AXIS)) if dim in self._axes else (low, high)

    def range(self, number: Any) -> Range | Varying | None:
        if type(number) is not HostNumber:
            return getattr(number, "span", None)
        return InputRange(of_number, number.source, number.value, number.path)

    # Facts

    def facts(self) -> Iterator[Fact]:
        """What holds wherever the Program comes to the current region."""
        return (fact for region in self._regions for fact in region.facts)

    def assume(self, fact: Fact | None, holds: bool) -> None:
        if fact is not None:
            self._regions[-1].facts.append(fact if holds else fact.negated())

    def decide(self, fact: Fact) -> bool | None:
        """Whether it holds, if that is known with no guard and no branch."""
        if not is_free(fact.size):
            return fact.within((fact.size, fact.size))
        low, high = self.span(fact.size)
        for known in self.facts():
            for sign in (1, -1):
                if type(offset := fact.size - sign * known.size) is not int:
                    continue
                if known.test == "ne":
                    if offset == 0 and fact.test != "ge":
                        return fact.test == "ne"
                    low, high = low + (low == offset), high - (high == offset)
                    continue
                low = max(low, offset) if sign == 1 or known.test == "eq" else low
                high = min(high, offset) if sign == -1 or known.test == "eq" else high
        return fact.within((low, high))

    def truth(self, fact: Fact) -> Any:
        """A bool, or its stand-in."""
        if (known := self.decide(fact)) is not None:
            return known
        if self.is_on_host(fact.size):
            return on_host(getattr(operator, fact.test), self.number(fact.size), 0)
        test = DeviceNumber(None)
        test.kind, test.fact = bool, fact
        return test

    def _require(self, holds: bool, names: Iterable[str]) -> None:
        """If this call breaks a condition, trace it again with these sizes fixed."""
        if not holds:
            self.profile.fix(names, None)
            raise Retry

    def finish(self, ops: Iterable[Op], inputs: Iterable[Dim]) -> None:
        """Guard what the kernels took for granted."""
        dims = [*inputs, *[dim for op in ops for value in op.outputs for dim in value.shape]]
        for dim in dict.fromkeys(filter(is_free, dims)):
            if self.is_on_host(dim):
                number = self.number(dim)
                self._require(number.value >= 2, names_in(dim))
                self._guards.require(Between(number.source, 1, 2**31))
