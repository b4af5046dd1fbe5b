"""Errors that depend on a tensor's values. JAX would clamp or drop a bad index in silence."""

from __future__ import annotations

from typing import Any

import jax

from tracer.core.dispatch import Composite
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.ranges import intervals
from tracer.core.ranges.measures import lies_within, measure, range_of, range_of_size
from tracer.core.storage import Host, Symbolic, to_host
from tracer.core.tensor import Tensor


def check(ok: Any, error: Exception) -> None:
    """Raise `error` unless `ok`, a bool or a boolean scalar. A whole trace stays whole."""
    if isinstance(ok, Symbolic):
        ok.require(error)
    elif isinstance(ok, Tensor) and modes.recorder is not None:
        modes.recorder.check(ok, error)
    elif not (isinstance(ok, Tensor) and isinstance(ok._data, jax.core.Tracer)) and not ok:
        raise error


def bounded(tensor: Tensor, low: int, high: int) -> Tensor:
    """Note that a fresh integer result lies in [low, high], so it needs no check as an index."""
    if type(low) is int and type(high) is int:
        tensor._bounds = (low, high)
    elif modes.recorder is not None:
        tensor._bounds = intervals.derive(intervals.between, *map(range_of_size, (low, high)))
    return tensor


def is_within(x: Any, low: float, high: float) -> bool:
    """Whether a Tensor or Ragged is known to lie in [low, high], NaN apart. It never waits."""
    if isinstance(x, Composite):
        x = x._parts()[0]
    if not isinstance(x, Tensor):
        return False
    return lies_within(range_of(x) if type(x._refresh()._data) is Host else x._bounds, low, high)


def check_index(index: Any, low: int, high: int, what: str, allow: int | None = None) -> None:
    """Raise IndexError unless all of `index` is in [low, high) or equals `allow`.

    `index` is an int, an integer Tensor or a Ragged. `what` reads like "embedding: id".
    """
    if isinstance(index, Composite):
        index = index._parts()[0]
    elif isinstance(index, Tensor):
        index._refresh()
    if not isinstance(index, Tensor) and any(isinstance(x, Symbolic) for x in (index, high)):
        for inside in (index >= low, index < high):
            check(inside, out_of_range(what, None, low, high))
    elif not isinstance(index, Tensor):
        if not low <= index < high and index != allow:
            raise out_of_range(what, index, low, high)
    elif index._type.inexact:
        raise TypeError(located(f"{what} must be an integer tensor, not {index.dtype}."))
    elif modes.recorder is None or not modes.recorder.check_index(index, (low, high, allow), what):
        culprit = first_outside(index, low, high, allow)
        if culprit is not None:
            raise out_of_range(what, culprit, low, high)


def first_outside(index: Tensor, low: int, high: int, allow: int | None) -> int | None:
    """The first element that is out of range, if any. Reads the device only if it has to."""
    bounds = index._bounds
    if bounds is not None and low <= bounds[0] and bounds[1] < high:
        return None
    if intervals.proves(bounds, low, high - 1, allow):
        return None
    if (bounds := measure(index, allow)) is None or intervals.proves(bounds, low, high - 1, allow):
        return None
    values = to_host(index._peek())
    wrong = values[(values < low) | (values >= high)]
    wrong = wrong if allow is None else wrong[wrong != allow]
    return int(wrong[0]) if wrong.size else None


def out_of_range(what: str, value: int | None, low: int, high: int) -> IndexError:
    shown = "" if value is None else f" {value}"
    return IndexError(located(f"{what}{shown} is out of range: it must be in [{low}, {high})."))
