"""The order in which eager mode would walk each set.

That order follows from the members' hashes and from all that has happened to the set, so a copy
need not share it. A set of plain values that the trace builds by Python's own steps does. An
outside one has its order guarded, until it is changed. Walking any other ends the trace.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TypeVar

from tracer.jit.errors import Unsupported
from tracer.jit.kinds import is_atom

T = TypeVar("T")


class SetOrders:
    def __init__(self) -> None:
        # By id, for the sets whose own order is not the real one: that, or None if it is not known.
        self._orders: dict[int, tuple[object, list[object] | None]] = {}

    def note(self, members: object, order: list[object] | None) -> None:
        self._orders[id(members)] = members, order

    def will_change(self, members: object) -> None:
        if id(members) in self._orders:
            self.note(members, None)

    def derived(self, made: T, *operands: object) -> T:
        """Return `made`, which C code has computed from `operands`."""
        if isinstance(made, set | frozenset) and any(id(x) in self._orders for x in operands):
            self.note(made, None)
        return made

    def is_own(self, members: Collection[object]) -> bool:
        """Whether C code that walks `members` sees the real order."""
        return len(members) < 2 or (
            id(members) not in self._orders and all(map(_is_value, members))
        )

    def walked(self, members: Collection[object]) -> Iterable[object]:
        if self.is_own(members):
            return members
        order = self._orders.get(id(members), (None, None))[1]
        if order is None:
            raise Unsupported("the order of a set is needed", "Sort it, or use a list.")
        return self._while_unchanged(members, order)

    def _while_unchanged(self, members: object, order: list[object]) -> Iterable[object]:
        for item in order:
            yield item
            if self._orders[id(members)][1] is None:
                raise Unsupported("a set is changed while it is walked")


def _is_value(item: object) -> bool:
    """Whether it has the same hash in every call."""
    return is_atom(item) or (type(item) in (tuple, frozenset) and all(map(_is_value, item)))  # type: ignore[call-overload]
