"""What is known of a tensor's values without reading them, and how ops pass it on.

A tensor's `_bounds` is None, a Range, or, inside a whole trace, a Varying range that each call
computes on the host from those of its inputs. A range may be loose, so it can prove a value good
but never bad. That of floats is rounded outwards to whole numbers, and says nothing about NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.core.modes import modes
from tracer.ir.intervals import Range as Range
from tracer.ir.types import TensorType

if TYPE_CHECKING:
    from tracer.core.registry import Kernel

ANYTHING: Range = (-math.inf, math.inf)
MAX_DEPTH = 64  # ops that a call goes through to find one range


class Varying:
    """A range that differs from call to call. `sure` holds on all of them, if it is not None."""

    sure: Range | None = None
    depth = 0


class Derived(Varying):
    """`function(*operands)`, of which each is a Range, None or Varying."""

    def __init__(self, function: Callable[..., Range | None], operands: Sequence[Any]) -> None:
        self.function, self.operands = function, operands
        self.sure = function(*map(sure, operands))
        self.depth = 1 + max([x.depth for x in operands if isinstance(x, Varying)])


def sure(bounds: Range | Varying | None) -> Range | None:
    """What holds whatever the inputs are."""
    return bounds.sure if isinstance(bounds, Varying) else bounds


def derive(function: Callable[..., Range | None], *operands: Any) -> Range | Varying | None:
    """`function(*operands)`, put off until each call if an operand is Varying."""
    for operand in operands:
        if operand is not None and type(operand) is not tuple:
            derived = Derived(function, operands)
            return derived if derived.depth < MAX_DEPTH else derived.sure
    return function(*operands)


def proves(bounds: Range | None, low: float, high: float, allow: int | None = None) -> bool:
    """Whether every value in `bounds` is in [low, high] or equals `allow`."""
    if bounds is None:
        return False
    if low <= bounds[0] and bounds[1] <= high:
        return True
    return all((low <= a and b <= high) or a == b == allow for a, b in _pieces(bounds))


def _pieces(bounds: Range) -> list[Range]:
    return [bounds] if len(bounds) == 2 else [(bounds[0], bounds[2]), (bounds[3], bounds[1])]


def union(ranges: Iterable[Range]) -> Range:
    """A range that covers them all, and keeps the widest gap that they leave."""
    first, *rest = sorted([piece for bounds in ranges for piece in _pieces(bounds)])
    (low, high), width, gap = first, 1, ()
    for start, stop in rest:
        if start - high > width:
            width, gap = start - high, (high, start)  # type: ignore[assignment]
        high = max(high, stop)
    return (low, high, *gap)


def between(low: Range | None, high: Range | None) -> Range | None:
    return low and high and (low[0], high[1])


def of_number(number: float) -> Range | None:
    if not isinstance(number, float | np.floating):
        return int(number), int(number)
    return (math.floor(number), math.ceil(number)) if math.isfinite(number) else None


def of_array(array: np.ndarray, marker: int | None = None) -> Range | None:
    """The exact range, with the gap beside `marker`, or beside a usual label to be ignored."""
    flat = array.ravel()
    if not flat.size or flat.dtype.kind == "c":
        return None
    # argmin and argmax cost a fifth of what min and max do on a small array. They find NaN.
    low, high = flat.item(flat.argmin()), flat.item(flat.argmax())
    if isinstance(low, float):
        return (math.floor(low), math.ceil(high)) if math.isfinite(high - low) else None
    if low != high and (low == marker or low == -100 or low == -1):
        return low, high, low, int(flat[flat != low].min())
    if low != high and (high == marker or (high == 255 and flat.itemsize > 1)):
        return low, high, int(flat[flat != high].max()), high
    return int(low), int(high)


@functools.cache
def of_dtype(dtype: np.dtype[Any]) -> Range:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (0, 1) if dtype.kind == "b" else ANYTHING


@dataclass(frozen=True)
class RangeRule:
    """`function(kernel, *ranges of the operands)` covers the exact values of the first result.

    floats: it holds for a float result too. Arithmetic leaves this off, so floats pay nothing.
    copies: the operands, or () for all, without whose ranges a float result is given none.
    count: how many elements it takes together. If that is a free size, `function` gets its range.
    """

    function: Callable[..., Range]
    floats: bool = False
    copies: tuple[int, ...] | None = None
    count: Callable[[Kernel], Any] | None = None


class Propagator:
    """Applies an op's RangeRule for one Kernel."""

    def __init__(self, kernel: Kernel, rule: RangeRule) -> None:
        self._kernel, self._rule = kernel, rule
        self._result = result = kernel.outputs[0]
        self._needs = None
        if result.inexact and rule.copies is not None:  # most floats have none, so find out soon
            floats = (i for i in rule.copies or [0] if getattr(kernel.signature[i], "inexact", 0))
            self._needs = next(floats, None)
        self._count = None if rule.count is None else rule.count(kernel)
        self.stored = functools.lru_cache(16)(self._stored)

    @classmethod
    def of(cls, kernel: Kernel) -> Propagator | None:
        rule = kernel.op.bounds
        if rule is None:
            return None
        result = kernel.outputs[0]
        if result.inexact:
            return cls(kernel, rule) if rule.floats and result.dtype.kind != "c" else None
        # An operand may wrap on its way into a narrow or unsigned dtype, which breaks any rule.
        holds = result.dtype.kind == "i" and result.dtype.itemsize >= 4
        return cls(kernel, rule) if holds else None

    def __call__(self, operands: Sequence[Any]) -> Range | Varying | None:
        if self._needs is not None and operands[self._needs]._bounds is None:
            return None
        if self._count is not None and type(self._count) is not int and modes.recorder is not None:
            count = modes.recorder.range_of_size(self._count)
            return derive(self._counting, count, *map(of_operand, operands))
        return derive(self.stored, *map(of_operand, operands))

    def _counting(self, count: Range | None, *found: Range | None) -> Range | None:
        return self.stored(*found, **({"counts": count} if count else {}))

    def _exact(self, *found: Range | None, **counts: Range) -> Range | None:
        """The result's range if nothing wrapped."""
        given = map(self._converted, found, self._kernel.signature)
        bounds = self._rule.function(self._kernel, *given, **counts)
        return bounds if all(type(end) in (int, float) for end in bounds) else None  # free sizes

    def _stored(self, *found: Range | None, **counts: Range) -> Range | None:
        bounds = self._exact(*found, **counts)
        if bounds is None:
            return None
        if not self._result.inexact:
            return bounds if proves(bounds, *of_dtype(self._result.dtype)) else None
        most = 2**24 if self._result.dtype.itemsize >= 4 else 256  # beyond it, whole numbers round
        low, high = bounds[:2]
        return low if abs(low) <= most else -math.inf, high if abs(high) <= most else math.inf

    def _converted(self, bounds: Range | None, kind: TensorType | type | None) -> Range | None:
        """An operand's range once it has the result's dtype."""
        if kind is None:
            return None
        may_be_nan = isinstance(kind, TensorType) and kind.inexact and not kind.weak
        bounds = bounds or of_dtype(np.dtype(kind.dtype if isinstance(kind, TensorType) else kind))
        if self._result.inexact:
            return bounds
        limits = of_dtype(self._result.dtype)
        return bounds if proves(bounds, *limits) and not may_be_nan else limits


def of_operand(operand: Any) -> Range | Varying | None:
    """The range of a Tensor, a Python number or None."""
    if operand is None:
        return None
    return of_number(operand) if type(operand) in (int, float, bool) else operand._bounds
