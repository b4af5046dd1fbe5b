"""The one capacity policy. Each new capacity is a compile, and spare room is work.

Capacities are rungs of one ladder, with up to four to each doubling. A size first gets a far rung,
so that its growth soon ends, and a closer one once the spare room has cost about as much as the
compile. That depends on counts and not on time, so a script runs at the same capacities each time.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

Sizes: TypeAlias = tuple[int, ...]

FIRST_WINDOW, LONGEST_WINDOW = 64, 8192  # calls
EXACT_SHARE = 1 / 3  # of a window's calls
WORTH_COMPILING = 0.2  # of a window's work
WORTH_RECOMPILING_OPS = 1 << 32  # elements computed to no purpose
_SMALL, _CHEAP = 16, 1 << 20  # a capacity, and the work up to which no smaller one is used


class Choice(NamedTuple):
    capacities: Sizes
    is_exact: bool = False  # they are the very sizes, so nothing needs a mask


def rounded_up(size: int, rungs: int = 4) -> int:
    """The next rung, with so many to each doubling: for 4, one of 8, 10, 12, 14, 16, 20, ..."""
    step = max((1 << (size - 1).bit_length()) // (2 * rungs), 1)
    return -(-size // step) * step


def with_room(size: int) -> int:
    """The first capacity of a Program's size."""
    power = rounded_up(size, 1)
    return power if size <= 256 else min(power, rounded_up(size * 3 // 2))


def capacity_for(rows: int, row_size: int = 1) -> int:
    """That of a Ragged's rows, which is chosen when it is built. Large ones get closer rungs."""
    if rows <= 512 and row_size <= 1024:
        return 512
    return rounded_up(max(rows, 8), 1 if rows <= 1 << 14 else 2 if rows <= 1 << 18 else 4)


class Capacities:
    """Those of one Program. `work` estimates a call's cost, and `largest` are the sizes so far.

    After a window of calls, a tighter choice is added if it would have saved much of their work,
    and sizes that were most of them get an exact one. Each window is twice as long as the last.
    """

    def __init__(self, work: Callable[[Sizes], int], largest: Sizes) -> None:
        self._work, self._largest = work, largest
        self._padded: dict[Sizes, int] = {}  # with the work of each
        self._exact: set[Sizes] = set()
        self._chosen: dict[Sizes, Choice] = {}
        self._calls: list[Sizes] = []
        self._window = FIRST_WINDOW

    def choose(self, sizes: Sizes) -> Choice:
        self._calls.append(sizes)
        if len(self._calls) >= self._window:
            self._review()
        found = self._chosen.get(sizes)
        if found is None:
            is_exact = sizes in self._exact
            capacities = sizes if is_exact else self._tightest(sizes) or self._grow(sizes)
            found = self._chosen[sizes] = Choice(capacities, is_exact)
            self._largest = tuple(map(max, self._largest, sizes))
        return found

    def _tightest(self, sizes: Sizes) -> Sizes | None:
        fitting = [each for each in list(self._padded) if _fits(sizes, each)]
        return min(fitting, key=self._padded.__getitem__, default=None)

    def _grow(self, sizes: Sizes) -> Sizes:
        """Room for these sizes and for the largest ones, unless that is far more work."""
        own = tuple(map(with_room, sizes))
        shared = tuple(map(with_room, map(max, self._largest, sizes)))
        roomy = tuple([max(each, _SMALL) for each in shared])
        work = self._work(own)
        if self._work(roomy) <= max(_CHEAP, 1.25 * self._work(shared)):
            shared = roomy
        found = shared if self._work(shared) <= max(_CHEAP, 16 * work) else own
        self._padded[found] = self._work(found)
        return found

    def _review(self) -> None:
        calls, self._calls = collections.Counter(self._calls), []
        total, self._window = calls.total(), min(2 * self._window, LONGEST_WINDOW)
        self._exact.update(x for x, count in calls.items() if count >= EXACT_SHARE * total)
        spent: collections.Counter[Sizes] = collections.Counter()  # by the tightest rung that fits
        counts: collections.Counter[Sizes] = collections.Counter()
        for sizes, count in calls.items():
            if sizes not in self._exact and (used := self._tightest(sizes)) is not None:
                rung = tuple(map(rounded_up, sizes))
                spent[rung] += count * self._padded[used]
                counts[rung] += count

        def saving(candidate: Sizes) -> int:
            work = self._work(candidate)
            return sum(max(spent[x] - counts[x] * work, 0) for x in spent if _fits(x, candidate))

        best = max([rung for rung, _ in counts.most_common(16)], key=saving, default=None)
        if best is not None and saving(best) >= max(WORTH_COMPILING * spent.total(), _CHEAP * 16):
            self._padded[best] = self._work(best)
        self._chosen = {}


def _fits(sizes: Sizes, capacities: Sizes) -> bool:
    return all(map(operator.le, sizes, capacities))


def _candidates(size: int) -> list[int]:
    """The rungs that an eager size may ever get. The first is one of 32, 128, 512 and so on."""
    first = max(1 << ((size - 1).bit_length() | 1), 32)
    return [first, *[rounded_up(size, rungs) for rungs in (1, 2, 4)]]


class Ladder:
    """The rungs that eager ops use. They share them, so each takes another's result with no copy.

    A new one costs a compile for every op of a model, and changes `version`.
    """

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
        if self._wasted[rung] > WORTH_RECOMPILING_OPS:
            self.add(rung)
