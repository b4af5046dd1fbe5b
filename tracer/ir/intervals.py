"""Interval arithmetic, for the values of tensors, for Python's ints and for free sizes alike."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

# (low, high), both inclusive. (low, high, a, b) adds that nothing lies strictly between a and b,
# as with class ids among which -100 marks the ignored ones.
Range: TypeAlias = tuple[Any, ...]


def corners(function: Callable[[int, int], int], x: Range, y: Range) -> Range:
    """For a function that is monotonic in each operand while the other is held."""
    values = [function(a, b) for a in x[:2] for b in y[:2]]
    return min(values), max(values)


def add(*terms: Range) -> Range:
    return sum([x[0] for x in terms]), sum([x[1] for x in terms])


def subtract(x: Range, y: Range) -> Range:
    return x[0] - y[1], x[1] - y[0]


def multiply(x: Range, y: Range) -> Range:
    return corners(operator.mul, x, y)


def absolute(x: Range) -> Range:
    return max(x[0], -x[1], 0), max(-x[0], x[1])


def quotient(x: Range, y: Range) -> Range:
    """Rounded down or towards zero."""
    if y[0] > 0 or y[1] < 0:
        low, high = corners(operator.floordiv, x, y)
        return low, high + (high < 0)
    most = absolute(x)[1]
    return (0, x[1]) if x[0] >= 0 and y[0] >= 0 else (-most, most)


def remainder(x: Range, y: Range) -> Range:
    if x[0] >= 0 and x[1] < y[0]:
        return x
    return min(y[0] + 1, 0), max(y[1] - 1, 0)


# By the names that Python's `operator` has for them.
RULES: dict[str, Callable[..., Range]] = {
    "add": add,
    "sub": subtract,
    "mul": multiply,
    "floordiv": quotient,
    "mod": remainder,
    "max": lambda x, y: corners(max, x, y),
    "min": lambda x, y: corners(min, x, y),
}
