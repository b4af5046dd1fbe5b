"""The capacity and the true size of each axis."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from tracer.ir.sizes import Dim as Dim
from tracer.ir.sizes import evaluate_size, names_in, range_of_size
from tracer.ir.sizes import is_free as is_free

Shape: TypeAlias = Sequence[Dim]


def capacity_of(dim: Dim, capacities: Mapping[str, int]) -> int:
    """The length that is stored for `dim`: enough for any sizes up to these capacities."""
    if not is_free(dim):
        return int(dim)
    high: int = range_of_size(dim, {name: (0, most) for name, most in capacities.items()})[1]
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

    def inner(self) -> Extents:
        """For a branch or a loop's body, whose own sizes end with it."""
        made = Extents()
        made._sizes, made._capacities = dict(self._sizes), dict(self._capacities)
        return made

    def define(self, dim: Dim, size: Array, capacity: Dim) -> None:
        self._capacities[str(dim)] = self.capacity(capacity)
        self._sizes[str(dim)] = size

    def capacity(self, dim: Dim) -> int:
        return capacity_of(dim, self._capacities)

    def capacities(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self.capacity, shape))

    def size(self, dim: Dim, dtype: DTypeLike = np.int32) -> Any:
        """The true size: a scalar of `dtype`, or an int if it is fixed."""
        if not is_free(dim):
            return int(dim)
        # A small size may come of large numbers, as `min(n, 50257 * m)` does.
        sizes = {x: lax.convert_element_type(self._sizes[x], np.int64) for x in names_in(dim)}
        found = evaluate_size(dim, sizes, {"max": jnp.maximum, "min": jnp.minimum})
        return lax.convert_element_type(found, dtype)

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
