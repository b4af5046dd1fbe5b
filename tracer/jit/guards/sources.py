"""Sources: how a later call reads a value that the trace read.

Equal sources give the same value within a call, so each is read once. Reading one may fail because
the user's objects have changed, and `raises` lists those errors: they mean that the trace does not
apply. Any other error is a bug in tracer, and reaches the caller.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass

Errors = tuple[type[Exception], ...]
USER_CODE: Errors = (
    Exception,
)  # for a read that can run the user's code, which may raise anything


class Source:
    raises: Errors = ()


@dataclass(frozen=True)
class Argument(Source):
    """A parameter of the generated function."""

    name: str


@dataclass(frozen=True)
class Local(Source):
    """A value that has been read already. Building on these keeps every source shallow."""

    index: int


@dataclass(frozen=True, eq=False)
class Constant(Source):
    """An object that the generated function holds. Only literals are compared by value."""

    value: object

    @property
    def is_literal(self) -> bool:
        value = self.value
        return (
            value is None or type(value) in (bool, int) or (type(value) is str and len(value) < 80)
        )

    def _key(self) -> Hashable:
        return (type(self.value), self.value) if self.is_literal else id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Constant and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True)
class Field(Source):
    """`base.name`, which every object of the class that `base` is known to have has."""

    base: Source
    name: str


@dataclass(frozen=True)
class Attribute(Source):
    """`base.name`, which the user may have deleted, leaving it to a `__getattr__`."""

    base: Source
    name: str
    raises = USER_CODE


@dataclass(frozen=True)
class RawAttribute(Source):
    """An attribute as the built-in class `cls` reads or sets it, past any hook of a subclass."""

    base: Source
    name: str
    cls: type
    raises = USER_CODE


@dataclass(frozen=True)
class Item(Source):
    """`base[key]`."""

    base: Source
    key: Source
    raises = (LookupError,)


@dataclass(frozen=True)
class Call(Source):
    """`function(*args)`, for a function that has no effects."""

    function: Source
    args: tuple[Source, ...] = ()
    raises: Errors = ()


def call_of(function: Callable[..., object], *args: Source, raises: Errors = ()) -> Call:
    return Call(Constant(function), args, raises)


FUNCTION, ARGS, KWARGS = Argument("function"), Argument("args"), Argument("kwargs")
NONE = Constant(None)
