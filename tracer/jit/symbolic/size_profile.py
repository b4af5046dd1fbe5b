"""What earlier traces of a function have seen of its sizes, and so which ones go free."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tracer.ir.block import Source as Line
from tracer.ir.sizes import names_in

HISTORY = 8  # traces; a size that was the same in so many is fixed again


class Place(NamedTuple):
    """An axis of the tensor at `path`, or with no axis, the number there."""

    path: str
    axis: int | None = None

    def __str__(self) -> str:
        return self.path if self.axis is None else f"axis {self.axis} of {self.path}"


class Obstacle(NamedTuple):
    """Why a size cannot be free, and where."""

    reason: str
    line: Line | None


History: TypeAlias = dict[int, int]  # a size by the number of the traced call


@dataclass
class SizeProfile:
    dynamic: bool | None = False  # as `to_static` was given it
    declared: set[Place] = field(default_factory=set)  # None in an InputSpec
    call: int = 0
    seen: dict[Place, History] = field(default_factory=dict)
    numbers: set[str] = field(default_factory=set)  # the paths of changing ints that are sizes
    fixed: dict[Place, Obstacle] = field(default_factory=dict)
    ragged_rows: dict[str, int] = field(default_factory=dict)  # the most of each Ragged
    # These last for the attempts to capture one call.
    arguments: frozenset[str] = frozenset()
    batch: int | None = None  # the number of sequences, if it is to be free from the first call
    fixed_now: dict[Place, Obstacle | None] = field(default_factory=dict)
    frees: bool = False  # whether sizes that the host knows may be free
    counts: bool = False  # whether sizes that values decide may
    spare: frozenset[str] = frozenset()  # variables for the room that a Ragged happens to have
    names: dict[Place, str] = field(default_factory=dict)  # of the variables
    groups: dict[str, list[Place]] = field(default_factory=dict)  # the places of each variable

    def start_call(self) -> None:
        self.call += 1
        self.fixed_now = {}
        self.frees, self.counts = self.dynamic is not False, True

    def forget_call(self) -> None:
        """A call that raises says nothing about which sizes go together."""
        for history in self.seen.values():
            history.pop(self.call, None)

    def observe(self, place: Place, size: int) -> None:
        history = self.seen.setdefault(place, {})
        history[self.call] = size
        if len(history) > HISTORY:
            del history[min(history)]

    def has_changed(self, place: Place) -> bool:
        return len(set(self.seen.get(place, {}).values())) > 1

    def may_be_free(self, place: Place) -> bool:
        return self.frees and place not in self.fixed and place not in self.fixed_now

    def is_asked_free(self, place: Place) -> bool:
        is_argument = not self.arguments.isdisjoint(names_in(place.path)[:1])
        is_batch = place.axis == 0 and self.seen[place][self.call] == self.batch
        return place in self.declared or (is_argument and (is_batch or bool(self.dynamic)))

    def go_together(self, one: Place, other: Place) -> bool:
        """Whether two sizes have been equal on every traced call that had both."""
        theirs = self.seen[other]
        return all(theirs.get(call, size) == size for call, size in self.seen[one].items())

    def fix(self, names: Iterable[str], obstacle: Obstacle | None) -> None:
        """Give these variables their values, for this call."""
        for name in names:
            self.fixed_now.update(dict.fromkeys(self.groups.get(name, ()), obstacle))

    def remember_obstacles(self) -> None:
        """Later calls would meet the same ones. A size that has not changed may have shared its
        variable by chance, so it gets another try."""
        for place, obstacle in self.fixed_now.items():
            if obstacle is not None and self.has_changed(place):
                self.fixed[place] = obstacle
