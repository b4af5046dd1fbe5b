"""Finds the range of a tensor that has none, and asks what a range proves in any tier."""

from __future__ import annotations

import jax

from tracer.core import ranges
from tracer.core.modes import modes
from tracer.core.storage import Host, to_host
from tracer.core.tensor import Tensor


def lies_within(bounds: ranges.Range | ranges.Varying | None, low: float, high: float) -> bool:
    """Whether this range is in [low, high]. A whole trace guards the answer."""
    if isinstance(bounds, ranges.Varying):
        return modes.recorder is not None and modes.recorder.proves(bounds, low, high)
    return ranges.proves(bounds, low, high)


def range_of(x: Tensor) -> ranges.Range | None:
    """The range of `x`, measured if it has none. Only integers are read from the device for it."""
    if x._bounds is not None:
        found: ranges.Range = x._bounds
        return found
    if x._type.inexact and (type(x._data) is not Host or x.persistable):
        return None
    return measure(x)


def measure(x: Tensor, marker: int | None = None) -> ranges.Range | None:
    """The exact range of `x`, which it keeps. This waits for the device."""
    if not x._type.size:
        return 0, 0
    if x._data is None or isinstance(x._data, jax.core.Tracer):
        return None
    bounds = ranges.of_array(to_host(x._peek()), marker)
    if not x.persistable:  # another thread's step may have changed it meanwhile
        x._bounds = bounds
    return bounds
