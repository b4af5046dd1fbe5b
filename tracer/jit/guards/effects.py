"""Effects: the changes that a call makes outside the function, as a log to replay in order.

They run last, when the Program has passed its checks and the results are built, so a call that
falls back to Python has had none. Their operands were read or made before the first of them runs:
an effect never sees what an earlier one wrote.
"""

from __future__ import annotations

from dataclasses import dataclass

from tracer.jit.guards.outputs import Apply, Made, Output, TapePlace
from tracer.jit.guards.sources import Attribute, Field, Item, RawAttribute, Source

Place = Field | Attribute | RawAttribute | Item  # the sources that can be assigned to


@dataclass(frozen=True)
class Assign:
    place: Place
    value: Output


@dataclass(frozen=True)
class Delete:
    place: Place


@dataclass(frozen=True)
class AssignOrDelete:
    """A tensor branch has decided whether `value` is UNBOUND. If so, delete what `existed`."""

    place: Place
    value: Made
    existed: bool


@dataclass(frozen=True)
class Invoke:
    """A call that is made for what it does, such as a list's `extend`. Its result is dropped."""

    call: Apply


@dataclass(frozen=True)
class Emit:
    """A call such as `print`, made if the function `reached` it.

    If it raises, later ones are skipped, and the error waits for the other effects.
    """

    call: Apply
    reached: Output


@dataclass(frozen=True)
class MoveOnTape:
    """An in-place op has given an outside tensor a new place on the tape."""

    tensor: Source
    place: TapePlace


Effect = Assign | Delete | AssignOrDelete | Invoke | Emit | MoveOnTape
