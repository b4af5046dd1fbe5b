"""The capacity and the true size of each axis."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from tracer.ir.sizes import evaluate_size

Dim: TypeAlias = Any  # an int, or one of JAX's symbolic dimensions
Shape: TypeAlias = Sequence[Dim]


def is_free(dim: object) -> bool:
    return bool(jax.export.is_symbolic_dim(dim))  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Interval:
    """The least and the most that an expression can be. It need not grow with its variables."""

    low: int
    high: int

    def __add__(self, other: _Interval) -> _Interval:
        return _Interval(self.low + other.low, self.high + other.high)

    def __neg__(self) -> _Interval:
        return _Interval(-self.high, -self.low)

    def __sub__(self, other: _Interval) -> _Interval:
        return self + -other

    def __mul__(self, other: _Interval) -> _Interval:
        return self.corners(operator.mul, other)

    def __pow__(self, power: int) -> _Interval:
        return self if power == 1 else self * self ** (power - 1)

    def __floordiv__(self, other: _Interval) -> _Interval:
        if other.low >= 0:
            return self.corners(operator.floordiv, _Interval(max(other.low, 1), max(other.high, 1)))
        most = max(self.high, -self.low)
        return _Interval(-most, most)

    def __mod__(self, other: _Interval) -> _Interval:
        return _Interval(min(other.low + 1, 0), max(other.high - 1, 0))

    def corners(self, function: Any, other: _Interval) -> _Interval:
        found = [function(a, b) for a in (self.low, self.high) for b in (other.low, other.high)]
        return _Interval(min(found), max(found))


_ON_INTERVALS: dict[str, Callable[..., _Interval]] = {
    "int": lambda n: _Interval(n, n),
    "max": lambda a, b: a.corners(max, b),
    "min": lambda a, b: a.corners(min, b),
}


def capacity_of(dim: Dim, capacities: Mapping[str, int]) -> int:
    """The length that is stored for `dim`: enough for any sizes up to these capacities."""
    if not is_free(dim):
        return int(dim)
    intervals = {name: _Interval(0, most) for name, most in capacities.items()}
    high: int = evaluate_size(str(dim), intervals, _ON_INTERVALS).high
    return max(high, 1)


def fit(x: Array, shape: Sequence[int]) -> Array:
    """`x` cut, or extended with zeros, at the end of each axis."""
    if x.shape == tuple(shape):
        return x
    changes = [(0, new - old, 0) for old, new in zip(x.shape, shape, strict=True)]
    return lax.pad(x, np.zeros((), x.dtype), changes)


def take(x: Array, places: Array, axis: int) -> Array:
    return jnp.take(x, places, axis, mode="clip")


def along(flags: Array, axis: int, shape: Sequence[int]) -> Array:
    """A vector, spread over the other axes of `shape`."""
    return lax.broadcast_in_dim(flags, shape, (axis,))


def positions(count: int) -> Array:
    return lax.iota(np.int32, count)


class Extents:
    """The free sizes that have been declared so far."""

    def __init__(self) -> None:
        self._sizes: dict[str, Array] = {}
        self._capacities: dict[str, int] = {}

    def define(self, dim: Dim, size: Array, capacity: Dim) -> None:
        self._capacities[str(dim)] = self.capacity(capacity)
        self._sizes[str(dim)] = lax.convert_element_type(size, np.int32)

    def capacity(self, dim: Dim) -> int:
        return capacity_of(dim, self._capacities)

    def capacities(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self.capacity, shape))

    def size(self, dim: Dim) -> Any:
        """The true size: an int32 scalar, or an int if it is fixed."""
        if not is_free(dim):
            return int(dim)
        return evaluate_size(str(dim), self._sizes, {"max": jnp.maximum, "min": jnp.minimum})

    def live(self, shape: Shape, axes: Iterable[int]) -> Array | None:
        """Which entries are within the true size on all of `axes`. None if all of them are."""
        stored, found = self.capacities(shape), None
        for axis in axes:
            if is_free(shape[axis]):
                inside = along(positions(stored[axis]) < self.size(shape[axis]), axis, stored)
                found = inside if found is None else found & inside
        return found

    def masked(self, x: Array, shape: Shape, axes: Iterable[int], fill: ArrayLike) -> Array:
        """`x` with `fill` in the entries that are spare on any of `axes`."""
        live = self.live(shape, axes)
        return x if live is None else lax.select(live, x, lax.full_like(x, fill))

    def spread(
        self, x: Array, dim: Dim, axis: int, first: Dim, step: int, length: int, fill: ArrayLike
    ) -> Array:
        """`length` entries of `fill`, with live entry `i` of `x` at `first + i * step`."""
        distance = positions(length) - self.size(first)
        source = distance // step
        wanted = (distance >= 0) & (distance % step == 0) & (source < self.size(dim))
        moved = take(x, source, axis)
        return lax.select(along(wanted, axis, moved.shape), moved, lax.full_like(moved, fill))
