"""Outputs: how a call builds a Python value once its Program has run.

An Output is an expression. An object whose identity matters is made once, by a Construction, and
is referred to as `Made` from then on, so that sharing and cycles come out as they went in.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from tracer.jit.guards.sources import Constant, Source

# Of a tensor's graph: it has none, a backward pass has freed it, or gradients can flow through it.
GraphState = Literal["none", "spent", "live"]


@dataclass(frozen=True)
class Scalar:
    """The Program's output at `position`, as a Python number. Reading it waits for the device."""

    position: int


@dataclass(frozen=True)
class Array:
    """The Program's output at `position`, as it is."""

    position: int


@dataclass(frozen=True)
class Made:
    index: int


@dataclass(frozen=True)
class TupleOf:
    items: tuple[Output, ...]


@dataclass(frozen=True)
class DictOf:
    pairs: tuple[tuple[Output, Output], ...]


@dataclass(frozen=True)
class Chosen:
    """`options[index]`: a tensor branch has decided which value it is."""

    options: tuple[Output, ...]
    index: Scalar


@dataclass(frozen=True)
class Apply:
    """`function(*args)`."""

    function: Output
    args: tuple[Output, ...]


Output: TypeAlias = Source | Scalar | Array | Made | TupleOf | DictOf | Chosen | Apply


def apply(function: Callable[..., object], *args: Output) -> Apply:
    return Apply(Constant(function), args)


@dataclass(frozen=True)
class TapePlace:
    """Where a tensor is on the tape, given that its data is the Program's output at `position`.

    `stop` is its `stop_gradient` if it has no graph. With `tracked`, it has one only if that holds.
    """

    position: int
    graph: GraphState
    stop: bool = False
    tracked: Scalar | None = None


@dataclass(frozen=True)
class Make:
    target: Made
    value: Output


@dataclass(frozen=True)
class MakeTensor:
    target: Made
    cls: type
    type: Output
    place: TapePlace
    bounds: Source


@dataclass(frozen=True)
class Reuse:
    """Use `other` in place of `target` if `same` holds: a tensor branch passed it on as it was."""

    target: Made
    same: Output
    other: Output


@dataclass(frozen=True)
class Require:
    """Stop and run the Python instead if the call has `reached` a `value` that is FAILED."""

    value: Output
    reached: Output


Construction = Make | MakeTensor | Reuse | Require
