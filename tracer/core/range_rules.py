"""The range of each op's result, from those of its operands. An op names its rule as `bounds=`.

A rule takes the Kernel and a Range for each operand. An operand of which nothing is known has the
range of its dtype. Python's integers do not overflow, so neither does a rule.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from tracer.core.ranges import ANYTHING, INT32, Range, RangeRule, union
from tracer.core.registry import Kernel

_growing = functools.partial(RangeRule, grows=True)


def _shape(kernel: Kernel, operand: int = 0) -> tuple[int, ...]:
    return getattr(kernel.signature[operand], "shape", ())


def _corners(function: Callable[[int, int], int], x: Range, y: Range) -> Range:
    """For a function that is monotonic in each operand while the other is held."""
    values = [function(a, b) for a in x[:2] for b in y[:2]]
    return min(values), max(values)


def _magnitude(x: Range) -> int:
    most: int = max(-x[0], x[1])
    return most


# Results that are copies of elements


def among(*operands: int, zero: bool = False) -> RangeRule:
    """Each element of the result is one of these operands' (by default any operand's), or 0."""

    def covering(kernel: Kernel, *ranges: Range) -> Range:
        chosen = [ranges[i] for i in operands] if operands else list(ranges)
        return union(chosen + [(0, 0)] * zero)

    return RangeRule(covering, floats=True, copies=operands)


# For operands that are rows and their offsets in turn.
rows_joined = RangeRule(lambda kernel, *ranges: union([*ranges[::2], (0, 0)]))
unit = RangeRule(lambda kernel, *ranges: (0, 1), floats=True)
uniform = RangeRule(lambda kernel, seed, low, high: union([low, high])[:2], floats=True)


def _clip(kernel: Kernel, x: Range, low: Range | None, high: Range | None) -> Range:
    x = x if low is None else (max(x[0], low[0]), max(x[1], low[1]))
    return x if high is None else (min(x[0], high[0]), min(x[1], high[1]))


clip = RangeRule(_clip, floats=True)


# Arithmetic


def _add(kernel: Kernel, *terms: Range) -> Range:
    return sum([x[0] for x in terms]), sum([x[1] for x in terms])


def _absolute(kernel: Kernel, x: Range) -> Range:
    return max(x[0], -x[1], 0), _magnitude(x)


def _scale(kernel: Kernel, x: Range, factor: Range, bias: Range) -> Range:
    if kernel.attrs["act"] is not None:
        return ANYTHING
    if kernel.attrs["bias_after"]:
        return _add(kernel, _corners(operator.mul, x, factor), bias)
    return _corners(operator.mul, _add(kernel, x, bias), factor)


def _quotient(kernel: Kernel, x: Range, y: Range) -> Range:
    """Rounded down or towards zero."""
    if y[0] > 0 or y[1] < 0:
        low, high = _corners(operator.floordiv, x, y)
        return low, high + (high < 0)
    return (0, x[1]) if x[0] >= 0 and y[0] >= 0 else (-_magnitude(x), _magnitude(x))


def _remainder(kernel: Kernel, x: Range, y: Range) -> Range:
    if x[0] >= 0 and x[1] < y[0]:
        return x
    return min(y[0] + 1, 0), max(y[1] - 1, 0)


def _power(kernel: Kernel, x: Range, y: Range) -> Range:
    most = max(_magnitude(x), 1) ** min(max(y[1], 0), 64)  # a larger one fits no dtype either
    return 0 if x[0] >= 0 else -most, most


add = _growing(_add)
subtract = _growing(lambda kernel, x, y: (x[0] - y[1], x[1] - y[0]))
multiply = _growing(lambda kernel, x, y: _corners(operator.mul, x, y))
negative = _growing(lambda kernel, x: (-x[1], -x[0]))
absolute = _growing(_absolute)
square = _growing(lambda kernel, x: tuple([end * end for end in _absolute(kernel, x)]))
sign = RangeRule(lambda kernel, x: tuple([(end > 0) - (end < 0) for end in x[:2]]))
scale = _growing(_scale)
power = _growing(_power)
quotient = _growing(_quotient)
remainder = RangeRule(_remainder)
maximum = RangeRule(lambda kernel, x, y: _corners(max, x, y))
minimum = RangeRule(lambda kernel, x, y: _corners(min, x, y))


# Bits


def _bitwise(kernel: Kernel, x: Range, y: Range) -> Range:
    bits = max(max(~r[0], r[1], 0).bit_length() for r in (x, y))
    return 0 if x[0] >= 0 and y[0] >= 0 else -(1 << bits), (1 << bits) - 1


def _bitwise_and(kernel: Kernel, x: Range, y: Range) -> Range:
    masks = [r[1] for r in (x, y) if r[0] >= 0]
    return (0, min(masks)) if masks else _bitwise(kernel, x, y)


def _shift(function: Callable[[int, int], int], kernel: Kernel, x: Range, y: Range) -> Range:
    # XLA takes a negative count for a large one, which shifts everything out.
    counts = (0, 64) if y[0] < 0 else (min(y[0], 64), min(y[1], 64))
    return _corners(function, x, counts)


bitwise = RangeRule(_bitwise)
bitwise_and = RangeRule(_bitwise_and)
bitwise_not = RangeRule(lambda kernel, x: (~x[1], ~x[0]))
left_shift = _growing(functools.partial(_shift, operator.lshift))
right_shift = RangeRule(functools.partial(_shift, operator.rshift))


# Along axes


def _count(kernel: Kernel) -> Any:
    """How many elements the attribute `axis` takes together."""
    shape, axis = _shape(kernel), kernel.attrs["axis"]
    if axis is None or not shape:
        return math.prod(shape)
    return math.prod(shape[each] for each in (axis if isinstance(axis, tuple) else (axis,)))


def _counted(
    function: Callable[..., Range], count: Callable[[Kernel], Any] = _count, **traits: Any
) -> RangeRule:
    """The rule `function(count, *ranges)`. A free count is between the two `counts`."""

    def rule(kernel: Kernel, *ranges: Range, counts: Range = (0, INT32[1])) -> Range:
        found = count(kernel)
        counts = (found,) if type(found) is int else counts
        return union([function(each, *ranges) for each in counts])[:2]

    return RangeRule(rule, count=count, **traits)


def _product(count: int, x: Range) -> Range:
    most = max(_magnitude(x), 1) ** min(count, 64)
    return 0 if x[0] >= 0 else -most, most


def _sum_of_products(count: int, x: Range, y: Range) -> Range:
    return _corners(operator.mul, _corners(operator.mul, x, y), (0, count))


def _scattered_sum(count: int, x: Range, index: Range, y: Range, factor: Range = (1, 1)) -> Range:
    low, high = _sum_of_products(count, y, factor)
    return min(x[0], 0) + low, max(x[1], 0) + high


total = _counted(lambda count, x: (count * x[0], count * x[1]), grows=True)
running_total = _counted(lambda count, x: _corners(operator.mul, x, (1, count)), grows=True)
# The mean of integers is found from their sum, which has to fit too.
mean = _counted(lambda count, x, *offsets: _corners(operator.mul, x, (0, count)), grows=True)
product = _counted(_product, grows=True)
position = _counted(lambda count, x: (0, max(count - 1, 0)))
sum_of_products = _counted(_sum_of_products, lambda k: max((1, *_shape(k)[-2:])), grows=True)
scattered_sum = _counted(_scattered_sum, lambda k: math.prod(_shape(k, 1)), grows=True)


def _scatter(kernel: Kernel, x: Range, index: Range, y: Range) -> Range:
    reduce = kernel.attrs.get("reduce", "assign" if kernel.attrs.get("overwrite") else "add")
    if reduce in ("assign", "amax", "amin"):
        return union([x, y])
    return scattered_sum.function(kernel, x, index, y) if reduce in ("add", "mean") else ANYTHING


scatter = _growing(_scatter)


def _pooled(kernel: Kernel, x: Range, *places: Range) -> Range:
    """Rows that are reduced in groups, of which an empty one gives 0."""
    if kernel.attrs.get("mode", kernel.attrs.get("reduce")) in ("max", "min", "first", "last"):
        return union([x, (0, 0)])
    rows = _shape(kernel, 1 if len(places) > 1 else 0)[0]  # one for each edge, if there are edges
    return _corners(operator.mul, x, (0, rows if type(rows) is int else INT32[1]))


def _contraction(count: int, *factors: Range) -> Range:
    return functools.reduce(functools.partial(_corners, operator.mul), factors, (0, count))


pooled = _growing(_pooled)
contraction = _counted(
    _contraction,
    lambda k: math.prod(math.prod(_shape(k, i)) for i in range(len(k.signature))),
    grows=True,
)
insertion_point = _counted(lambda count, *ranges: (0, count), lambda k: _shape(k)[-1])
permutation = _counted(lambda count, seed: (0, max(count - 1, 0)), lambda k: k.attrs["n"])
random_integer = RangeRule(lambda kernel, seed, low, high: (low[0], max(high[1] - 1, low[1])))


def _arange(count: int, start: Range, step: Range) -> Range:
    low, high = _corners(operator.mul, step, (0, max(count - 1, 0)))
    return start[0] + low, start[1] + high


arange = _counted(_arange, lambda kernel: kernel.attrs["count"], grows=True)
