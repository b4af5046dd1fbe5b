"""The range of each op's result, from those of its operands. An op names its rule as `bounds=`.

A rule takes the Kernel and a Range for each operand. An operand of which nothing is known has the
range of its dtype. Only what is used to compute indices needs one.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from tracer.core.ranges.intervals import ANYTHING, Range, RangeRule, union
from tracer.core.registry import Kernel
from tracer.ir import intervals as arithmetic
from tracer.ir.intervals import corners


def _shape(kernel: Kernel, operand: int = 0) -> tuple[int, ...]:
    return getattr(kernel.signature[operand], "shape", ())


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


def _scale(kernel: Kernel, x: Range, factor: Range, bias: Range) -> Range:
    if kernel.attrs["act"] is not None:
        return ANYTHING
    if kernel.attrs["bias_after"]:
        return arithmetic.add(corners(operator.mul, x, factor), bias)
    return corners(operator.mul, arithmetic.add(x, bias), factor)


def _of(function: Callable[..., Range]) -> RangeRule:
    return RangeRule(lambda kernel, *ranges: function(*ranges))


add = _of(arithmetic.add)
subtract = _of(arithmetic.subtract)
multiply = _of(arithmetic.multiply)
negative = _of(lambda x: (-x[1], -x[0]))
absolute = _of(arithmetic.absolute)
sign = _of(lambda x: tuple([(end > 0) - (end < 0) for end in x[:2]]))
scale = RangeRule(_scale)
quotient = _of(arithmetic.quotient)
remainder = _of(arithmetic.remainder)
maximum = RangeRule(lambda kernel, x, y: corners(max, x, y))
minimum = RangeRule(lambda kernel, x, y: corners(min, x, y))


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
    return corners(function, x, counts)


bitwise = RangeRule(_bitwise)
bitwise_and = RangeRule(_bitwise_and)
bitwise_not = RangeRule(lambda kernel, x: (~x[1], ~x[0]))
left_shift = RangeRule(functools.partial(_shift, operator.lshift))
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

    def rule(kernel: Kernel, *ranges: Range, counts: Range = (0, 2**31)) -> Range:
        found = count(kernel)
        counts = (found,) if type(found) is int else counts
        return union([function(each, *ranges) for each in counts])[:2]

    return RangeRule(rule, count=count, **traits)


total = _counted(lambda count, x: (count * x[0], count * x[1]))
running_total = _counted(lambda count, x: corners(operator.mul, x, (1, count)))
position = _counted(lambda count, x: (0, max(count - 1, 0)))


def _scatter(kernel: Kernel, x: Range, index: Range, y: Range) -> Range:
    reduce = kernel.attrs.get("reduce", "assign" if kernel.attrs.get("overwrite") else "add")
    return union([x, y]) if reduce in ("assign", "amax", "amin") else ANYTHING


scatter = RangeRule(_scatter)
insertion_point = _counted(lambda count, *ranges: (0, count), lambda k: _shape(k)[-1])
permutation = _counted(lambda count, seed: (0, max(count - 1, 0)), lambda k: k.attrs["n"])
random_integer = RangeRule(lambda kernel, seed, low, high: (low[0], max(high[1] - 1, low[1])))


def _arange(count: int, start: Range, step: Range) -> Range:
    low, high = corners(operator.mul, step, (0, max(count - 1, 0)))
    return start[0] + low, start[1] + high


arange = _counted(_arange, lambda kernel: kernel.attrs["count"])
