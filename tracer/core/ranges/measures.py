"""Finds the range of a tensor that has none, and asks what a range proves in any tier."""

from __future__ import annotations

from typing import Any

import jax

from tracer.core.modes import modes
from tracer.core.ranges import intervals
from tracer.core.storage import Host, Symbolic, to_host
from tracer.core.tensor import Tensor
from tracer.ir.sizes import is_free


def inside(
    bounds: intervals.Range | intervals.Varying | None,
    low: Any,
    high: Any,
    allow: int | None = None,
) -> intervals.Range | intervals.Varying | None:
    """For limits that are free sizes: the range (0, 0) on calls where `bounds` is within them."""
    return intervals.derive(_verdict, bounds, *map(range_of_size, (low, high)), (allow,))


def _verdict(bounds: Any, low: Any, high: Any, allow: tuple[int | None]) -> intervals.Range | None:
    return (0, 0) if low and high and intervals.proves(bounds, low[1], high[0], *allow) else None


def lies_within(
    bounds: intervals.Range | intervals.Varying | None, low: float, high: float
) -> bool:
    """Whether this range is in [low, high]. A whole trace guards the answer."""
    if isinstance(low, Symbolic) or isinstance(high, Symbolic):
        return lies_within(inside(bounds, low, high), 0, 0)
    if isinstance(bounds, intervals.Varying):
        return modes.recorder is not None and modes.recorder.proves(bounds, low, high)
    return intervals.proves(bounds, low, high)


def range_of_size(size: Any) -> intervals.Range | intervals.Varying | None:
    """The range of a number or a free size."""
    if not isinstance(size, Symbolic) and not is_free(size):
        return size, size
    return None if modes.recorder is None else modes.recorder.range_of_size(size)


def range_of(x: Tensor) -> intervals.Range | None:
    """The range of `x`, measured if it has none. Only integers are read from the device for it."""
    if x._refresh()._bounds is not None:
        found: intervals.Range = x._bounds
        return found
    if x._type.inexact and (type(x._data) is not Host or x.persistable):
        return None
    return measure(x)


def measure(x: Tensor, marker: int | None = None) -> intervals.Range | None:
    """The exact range of `x`, which it keeps. This waits for the device."""
    if not x._type.size:
        return 0, 0
    if x._data is None or isinstance(x._data, jax.core.Tracer):
        return None
    bounds = intervals.of_array(to_host(x._peek()), marker)
    if not x.persistable:  # another thread's step may have changed it meanwhile
        x._bounds = bounds
    return bounds
