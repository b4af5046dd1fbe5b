"""The straight-line code that reads outside state again, and checks that it is as it was."""

from __future__ import annotations

import enum
import math
import re
import weakref
from typing import Any, NamedTuple

import jax
import numpy as np

from tracer.core.dtypes import WideDType
from tracer.core.errors import user_source
from tracer.core.storage import Opaque
from tracer.ir.block import Source


class TraceOnly:
    """Marks a class whose instances mean something only inside a trace.

    Traced code may hold one, but may not look at its attributes, and it cannot outlive the call.
    """

    __slots__ = ()


def is_trace_only(item: object) -> bool:
    return issubclass(type(item), TraceOnly)  # `isinstance` would run a user's `__class__`


class Marker(TraceOnly):
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


MISS = Marker("a guard failed")
DEFER = Marker("run the Python")
UNBOUND = Marker("not set")

_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented)}
_ATOM_BASES = (np.dtype, np.number, np.bool_, WideDType, enum.Enum, re.Pattern, Opaque)


def is_atom(item: Any) -> bool:
    """Whether `item` is immutable and holds nothing else."""
    kind = type(item)
    return kind in _ATOMS or issubclass(kind, _ATOM_BASES) or jax.export.is_symbolic_dim(item)


def same_atom(a: Any, b: Any) -> bool:
    """Equal in type and value: 1, 1.0 and True differ, 0.0 and -0.0 differ, NaN equals NaN."""
    if type(a) is not type(b) or isinstance(a, enum.Enum):
        return a is b
    return (
        repr(a) == repr(b) if isinstance(a, float | complex | np.inexact | range) else bool(a == b)
    )


class Fact(NamedTuple):
    """Something that a trace relied on, for `explain()` to compare between traces."""

    text: str
    source: Source | None


class Guards:
    """Collects lines of the function that replaces the Python. It holds no user object strongly."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {"MISS": MISS, "DEFER": DEFER, "UNBOUND": UNBOUND}
        self.facts: dict[str, Fact] = {}
        self._constants: dict[int, str] = {}
        self._variables: dict[str, str] = {}
        self._conditions: set[str] = set()

    def constant(self, item: Any) -> str:
        """An expression for `item` itself."""
        if item is None or type(item) in (bool, int) or (type(item) is str and len(item) < 80):
            return f"({item!r})" if type(item) is int else repr(item)
        if id(item) not in self._constants:
            name = self._constants[id(item)] = f"k{len(self._constants)}"
            self.namespace[name] = item
        return self._constants[id(item)]

    def is_constant(self, expression: str) -> bool:
        return expression in self.namespace

    def weak(self, item: Any) -> str:
        """An expression for `item` that does not keep it alive."""
        return self.read(f"{self.constant(weakref.ref(item))}()")

    def read(self, expression: str) -> str:
        """The variable that holds `expression`, which is evaluated once."""
        if expression.isidentifier():
            return expression
        if expression not in self._variables:
            name = self._variables[expression] = f"v{len(self._variables)}"
            self.lines.append(f"{name} = {expression}")
        return self._variables[expression]

    def unpack(self, expression: str, count: int) -> list[str]:
        """Variables for the items of a sequence. Another length fails the guards."""
        keys = [f"{expression} #{i}" for i in range(count)]
        if not keys or keys[0] not in self._variables:
            for key in keys:
                self._variables[key] = f"v{len(self._variables)}"
            self.lines.append(f"[{', '.join(self._variables[key] for key in keys)}] = {expression}")
        return [self._variables[key] for key in keys]

    def require(self, condition: str) -> None:
        if condition not in self._conditions:
            self._conditions.add(condition)
            self.lines.append(f"if not ({condition}): return MISS")

    def require_value(self, expression: str, atom: Any) -> None:
        kind, expected = type(atom), self.constant(atom)
        if atom is None or kind is bool or isinstance(atom, enum.Enum | WideDType | Opaque):
            self.require(f"{expression} is {expected}")
            return
        name = self.read(expression)
        if kind in (int, str, bytes) or (kind is float and atom != 0 and not math.isnan(atom)):
            self.require(f"type({name}) is {kind.__name__} and {name} == {expected}")
        else:
            self.require(f"{name} is {expected} or {self.constant(same_atom)}({name}, {expected})")

    def note(self, path: str, text: str) -> None:
        if path not in self.facts:
            self.facts[path] = Fact(text, user_source())

    def compile(self, body: list[str]) -> Any:
        """`entry(function, args, kwargs)`: MISS if a guard fails or raises, else `body`."""
        lines = ["def entry(function, args, kwargs):", "  try:"]
        lines += [f"    {line}" for line in self.lines]
        lines += ["  except Exception:", "    return MISS"]
        lines += [f"  {line}" for line in body]
        namespace = dict(self.namespace)
        exec(compile("\n".join(lines), "<tracer guards>", "exec"), namespace)
        return namespace.pop("entry")
