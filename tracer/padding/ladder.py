"""The capacities of eager ops. All ops share them, so each takes another's result with no copy.

A new rung costs a compile for every op of a model, so the ladder starts coarse: 32, 128, 512 and so
on. A size gets a closer rung once its spare entries have cost about as much as those compiles, or
at once if a single call would waste much. That depends on counts and not on time, so a script runs
at the same capacities each time.
"""

from __future__ import annotations

import collections

WORTH_COMPILING = 1 << 32  # elements computed to no purpose
_LOWEST = 32


def _candidates(size: int) -> list[int]:
    """The rungs that `size` may ever get, from the first to the closest."""
    bits = (size - 1).bit_length()
    steps = [1 << max(bits - finer, 0) for finer in (0, 2, 3)]
    return [max(1 << (bits | 1), _LOWEST), *[-(-size // step) * step for step in steps]]


class Ladder:
    """`version` changes whenever a rung is added."""

    def __init__(self) -> None:
        self.version = 0
        self._added: set[int] = set()
        self._wasted: collections.Counter[int] = collections.Counter()

    def capacity(self, size: int) -> int:
        first, *closer = _candidates(size)
        return min([first, *self._added.intersection(closer)])

    def closer(self, size: int) -> int | None:
        """The rung that `size` would get next, if there is one."""
        now = self.capacity(size)
        return next((rung for rung in _candidates(size) if rung < now), None)

    def add(self, rung: int) -> None:
        self._added.add(rung)
        self.version += 1

    def charge(self, rung: int, wasted: int) -> None:
        """Note work that a call would have saved with `rung`."""
        self._wasted[rung] += wasted
        if self._wasted[rung] > WORTH_COMPILING:
            self.add(rung)
