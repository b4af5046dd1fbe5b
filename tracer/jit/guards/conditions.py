"""Guards: the conditions under which a trace stands for its function."""

from __future__ import annotations

from dataclasses import dataclass

from tracer.jit.guards.sources import USER_CODE, Constant, Errors, Source


class Guard:
    raises: Errors = ()  # as for a Source


@dataclass(frozen=True)
class Is(Guard):
    """`(source is other) == expected`."""

    source: Source
    other: Source
    expected: bool = True


@dataclass(frozen=True)
class IsAnyOf(Guard):
    source: Source
    options: tuple[Source, ...]


@dataclass(frozen=True)
class HasType(Guard):
    """The value's class is exactly `cls`."""

    source: Source
    cls: Source


@dataclass(frozen=True)
class HasValue(Guard):
    """The value is this immutable one, by `kinds.same_atom`: 1, 1.0 and True all differ."""

    source: Source
    atom: Constant


@dataclass(frozen=True)
class Equals(Guard):
    """`source == value`, for a source whose class is known."""

    source: Source
    value: Constant


@dataclass(frozen=True)
class Between(Guard):
    """`low < source < high`."""

    source: Source
    low: int
    high: int


@dataclass(frozen=True)
class IsTrue(Guard):
    """`bool(source) == expected`."""

    source: Source
    expected: bool = True


@dataclass(frozen=True)
class HasKeys(Guard):
    """A dict or set has these keys and no others, in this order."""

    source: Source
    keys: tuple[str, ...]
    raises = USER_CODE  # it may have gained a key with an `__eq__` of its own


@dataclass(frozen=True)
class LacksKey(Guard):
    source: Source
    key: str


@dataclass(frozen=True)
class Refresh(Guard):
    """Always holds, and brings the tensor up to date if it is a view."""

    source: Source


@dataclass(frozen=True)
class AreApart(Guard):
    """None of `tensors` is a view of one of `bases`."""

    tensors: tuple[Source, ...]
    bases: tuple[Source, ...]


@dataclass(frozen=True)
class AreDistinct(Guard):
    """No two are one object. Objects that are hashed by identity are quicker to tell apart."""

    sources: tuple[Source, ...]
    hashed_by_identity: bool
