"""What `x.size` gives: an int that can also be called, as in `x.size(1)`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from tracer.core.errors import located


def size_along(shape: Sequence[int], dim: int | None = None) -> Any:
    """The size of one axis, or the list of all."""
    if dim is None:
        return list(shape)
    if not -len(shape) <= dim < len(shape):
        raise IndexError(located(f"size: a tensor of shape {list(shape)} has no axis {dim}."))
    return shape[dim]


class ElementCount(int):
    """The number of elements in `shape`. Arithmetic, copies and pickles give plain ints."""

    _shape: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        return size_along(self._shape, dim)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return int, (int(self),)


@functools.lru_cache(maxsize=1024)
def size_of(shape: tuple[int, ...]) -> int:
    count = math.prod(shape)
    if type(count) is not int:  # a free size
        return count
    made = ElementCount(count)
    made._shape = shape
    return made
