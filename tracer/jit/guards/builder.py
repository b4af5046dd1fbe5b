"""Collects a trace's reads and guards, in the order in which a later call has to go through them.

The order matters: a guard on an object's class is what makes it safe to read its fields.
"""

from __future__ import annotations

import enum
import itertools
import weakref
from dataclasses import dataclass
from typing import NamedTuple

from tracer.core.errors import user_source
from tracer.core.storage import Opaque
from tracer.ir.block import Source as Line
from tracer.jit.guards.conditions import Guard, HasValue, Is
from tracer.jit.guards.sources import NONE, Argument, Call, Constant, Local, Source


@dataclass(frozen=True)
class Read:
    target: Local
    source: Source


@dataclass(frozen=True)
class Unpack:
    """Reads each item of a sequence. It fails as a guard does if the length is another."""

    targets: tuple[Local, ...]
    source: Source


Step = Read | Unpack | Guard


class Fact(NamedTuple):
    """Something that a trace relied on, and where, for `explain()` to compare between traces."""

    text: str
    line: Line | None


class Guards:
    """`steps` decide whether a trace applies. `facts` describe it to the user, and decide nothing.

    The user's classes are held weakly, and their other objects not at all.
    """

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.facts: dict[str, Fact] = {}
        self._locals = map(Local, itertools.count())
        self._read: dict[Source, Local] = {}
        self._unpacked: dict[Source, tuple[Local, ...]] = {}
        self._required: set[Guard] = set()

    def read(self, source: Source) -> Source:
        """A source for the same value that costs nothing to use again."""
        if isinstance(source, Argument | Local | Constant):
            return source
        found = self._read.get(source)
        if found is None:
            found = self._read[source] = next(self._locals)
            self.steps.append(Read(found, source))
        return found

    def unpack(self, source: Source, count: int) -> tuple[Local, ...]:
        """A source for each item of a sequence, whose length is now guarded."""
        if source not in self._unpacked:
            self._unpacked[source] = tuple(itertools.islice(self._locals, count))
            self.steps.append(Unpack(self._unpacked[source], source))
        return self._unpacked[source]

    def weak(self, item: object) -> Source:
        """A source for `item` that does not keep it alive. Once it is gone, the guards fail."""
        source = self.read(Call(Constant(weakref.ref(item))))
        self.require(Is(source, NONE, expected=False))
        return source

    def require(self, guard: Guard) -> None:
        if guard not in self._required:
            self._required.add(guard)
            self.steps.append(guard)

    def require_same(self, source: Source, other: Source) -> None:
        if source != other:
            self.require(Is(source, other))

    def require_value(self, source: Source, atom: object) -> None:
        if atom is None or type(atom) is bool or isinstance(atom, enum.Enum | Opaque):
            self.require_same(source, Constant(atom))
        else:
            self.require(HasValue(self.read(source), Constant(atom)))

    def note(self, path: str, text: str) -> None:
        if path not in self.facts:
            self.facts[path] = Fact(text, user_source())
