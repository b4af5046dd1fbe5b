"""The free sizes of one trace.

Library code sees a free size as one of JAX's symbolic dimensions, as it does in `jit.save`. The
user's code sees a number's stand-in, whose `size` is that dimension: a branch on it is a guard, and
whatever needs its value fixes the size and starts the trace again.

JAX calls two dimensions unequal if they may differ, and takes each to be at least 1. Library code
that treats 0 or 1 specially would be misled, so a trace serves only calls on which every free axis
has at least 2 entries.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax

from tracer.core.ranges import Varying, of_number
from tracer.ir.block import Op
from tracer.ir.sizes import evaluate_size, names_in
from tracer.jit.errors import Retry
from tracer.jit.guards.conditions import Between, IsTrue
from tracer.jit.guards.sources import Source
from tracer.jit.kinds import is_free_size
from tracer.jit.symbolic.numbers import HostNumber, Number, NumberInputs, on_host
from tracer.jit.symbolic.range_guards import InputRange
from tracer.jit.symbolic.size_profile import Place, SizeProfile
from tracer.padding.extents import Dim

_ON_HOST = {"max": functools.partial(on_host, max), "min": functools.partial(on_host, min)}


@functools.lru_cache(maxsize=256)
def _scope(constraints: tuple[str, ...]) -> Any:
    """Shared, so that equal traces have equal types, and find the same Kernels and executables."""
    return jax.export.SymbolicScope(constraints)


class FreeSizes:
    """`variables` are the sizes that each call works out on the host, by name."""

    def __init__(self, numbers: NumberInputs, profile: SizeProfile) -> None:
        self._numbers, self._guards, self.profile = numbers, numbers.guards, profile
        self.variables: dict[str, HostNumber] = {}
        self.looseness = 0  # how many of the inputs' sizes may differ between calls
        self._dims: dict[str, Dim] = {}  # by the name of a group of places
        self._limits = [(a, b) for kind, a, b in profile.assumptions if kind == "at least"]
        self.scope = _scope(tuple([f"{high} >= {low}" for high, low in self._limits]))
        profile.groups = {}

    def symbol(self, name: str) -> Dim:
        return jax.export.symbolic_shape(name, scope=self.scope)[0]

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
        found: Any = HostNumber(self._numbers, source, size + extra, str(self.place_of(name)))
        if name not in self._dims:
            self._dims[name] = self._define(name, found - extra if extra else found)
            self.looseness += 1
        dim = self._dims[name] + extra
        expected = self._on_host(str(dim))
        if getattr(expected, "source", None) != source:
            self._require(found == expected, names_in(f"{name} {dim}"))
        return dim

    def _define(self, name: str, number: Any) -> Dim:
        own = [(kind, x) for kind, subject, x in self.profile.assumptions if subject == name]
        factor = math.prod(x for kind, x in own if kind == "multiple")
        for text in (x for kind, x in own if kind == "equal" and self.is_on_host(x)):
            return evaluate_size(text, {x: y.size for x, y in self.variables.items()}) * factor
        variable = self.variables[name] = number // factor if factor > 1 else number
        variable.size = self.symbol(name)
        self._require(variable >= 1, [name])
        return variable.size * factor

    def place_of(self, name: str) -> Place:
        return self.profile.groups[name][0]

    def largest(self) -> tuple[int, ...]:
        """The most that each variable has been on the calls that were traced."""
        histories = [self.profile.seen[self.place_of(name)] for name in self.variables]
        return tuple(
            max(history.values()) * number.value // history[self.profile.call]
            for history, number in zip(histories, self.variables.values())
        )

    def is_on_host(self, dim: Dim) -> bool:
        return self.variables.keys() >= set(names_in(str(dim)))

    def number(self, dim: Dim) -> Any:
        """A stand-in for a size that `is_on_host`."""
        return self._on_host(str(dim))

    def _on_host(self, text: str) -> Any:
        return evaluate_size(text, self.variables, _ON_HOST)

    def range(self, dim: Dim) -> Varying | None:
        if not self.is_on_host(dim):
            return None
        number = self.number(dim)
        return InputRange(of_number, number.source, number.value, number.path)

    def _require(self, holds: Any, names: Iterable[str]) -> None:
        """Guard a condition. If this call breaks it, trace it again with these sizes fixed."""
        if not getattr(holds, "value", holds):
            self.profile.fix(names, None)
            raise Retry
        if type(holds) is HostNumber:
            self._guards.require(IsTrue(holds.source))

    def finish(self, ops: Iterable[Op], inputs: Iterable[Dim]) -> None:
        """Guard what the trace took for granted."""
        for high, low in self._limits:
            if self.is_on_host(f"{high} {low}"):
                holds = self._on_host(high) >= self._on_host(low)
                self._require(holds, names_in(f"{high} {low}"))
        dims = [*inputs, *[dim for op in ops for value in op.outputs for dim in value.shape]]
        for dim in dict.fromkeys(filter(is_free_size, dims)):
            if self.is_on_host(dim):
                number = self.number(dim)
                self._require(number.value >= 2, names_in(str(dim)))
                self._guards.require(Between(number.source, 1, 2**31))


def with_sizes(item: Any, change: Callable[[Any], Any]) -> Any:
    """`item` with `change` applied to each free size, or its stand-in, in its containers."""
    kind = type(item)
    if kind is list or kind is tuple:
        parts = [with_sizes(part, change) for part in item]
        return item if all(a is b for a, b in zip(parts, item)) else kind(parts)
    if kind is dict:
        return dict(zip(item, with_sizes(list(item.values()), change)))
    if kind is slice:
        return slice(*with_sizes((item.start, item.stop, item.step), change))
    is_size = item.size is not None if issubclass(kind, Number) else is_free_size(item)
    return change(item) if is_size else item


def dim_of(size: Any) -> Dim:
    return size.size if issubclass(type(size), Number) else size
