"""What is asked or known of free sizes, as data."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from tracer.ir.intervals import Range
from tracer.ir.sizes import ON_ARRAYS, Dim, evaluate_size


class Count(NamedTuple):
    """A variable `dim` that the Program computes, and that is at most `most`."""

    dim: Dim
    most: Dim


class Fact(NamedTuple):
    """`size >= 0`, `size == 0` or `size != 0`, for the tests "ge", "eq" and "ne"."""

    size: Dim
    test: str

    def negated(self) -> Fact:
        if self.test == "ge":
            return Fact(-self.size - 1, "ge")
        return Fact(self.size, "ne" if self.test == "eq" else "eq")

    def holds(self, sizes: Mapping[str, Any]) -> Any:
        """For these values of the variables, which may be arrays."""
        return getattr(operator, self.test)(evaluate_size(self.size, sizes, ON_ARRAYS), 0)

    def within(self, span: Range) -> bool | None:
        """Whether it holds, if that is the same for every size in `span`."""
        low, high = span
        if self.test == "ge":
            return low >= 0 if low >= 0 or high < 0 else None
        if low <= 0 <= high and low != high:
            return None
        return (low == 0) is (self.test == "eq")


def compared(name: str, a: Dim, b: Dim) -> Fact:
    """`operator.<name>(a, b)`."""
    if name in ("eq", "ne"):
        return Fact(a - b, name)
    difference = a - b if name[0] == "g" else b - a
    return Fact(difference - int(name[1] == "t"), "ge")
