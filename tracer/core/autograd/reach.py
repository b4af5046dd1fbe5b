"""Which gradients exist behind a branch or a loop, as far as that is known before it runs.

Eagerly, a weight that only an untaken branch uses gets no gradient at all. A compiled branch has to
return an array for it, so that comes with a flag that says whether it exists. Most flags are known
while tracing, and are left out of the Program: an operand that no path reaches has no gradient,
and one that every path reaches surely has one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

Array = TypeVar("Array")
Flag = TypeVar("Flag")


class Reach(NamedTuple):
    """Bit sets of the inputs that a gradient gets to: `may` on some path, `must` on every path."""

    may: int = 0
    must: int = 0

    def either(self, other: Reach) -> Reach:
        """The reach when one of the two paths is taken."""
        return Reach(self.may | other.may, self.must & other.must)

    def through(self, inputs: Sequence[Reach]) -> Reach:
        """The reach in terms of what each input reaches in its turn."""
        may = must = 0
        for i, onward in enumerate(inputs):
            may |= onward.may if self.may >> i & 1 else 0
            must |= onward.must if self.must >> i & 1 else 0
        return Reach(may, must)

    def flagged(
        self, positions: Iterable[int], results: Iterable[tuple[Array, Flag]], surely: Flag
    ) -> list[tuple[Array, Flag] | None]:
        """The (gradient, flag) of the inputs at `positions`, less what is known in advance.

        One that cannot exist becomes None, and one that must exist gets the flag `surely`.
        """
        return [
            (gradient, surely if self.must >> i & 1 else flag) if self.may >> i & 1 else None
            for i, (gradient, flag) in zip(positions, results)
        ]


def reach_from(outputs: Sequence[Reach], is_sure: Mapping[int, bool]) -> Reach:
    """The joint reach of the outputs that have a cotangent, each of which may be sure to exist."""
    given = sum(1 << i for i in is_sure)
    return Reach(given, sum(1 << i for i, sure in is_sure.items() if sure)).through(outputs)
