"""A tensor's data at a capacity, as executables of free sizes take it and give it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tracer.core import x64
from tracer.core.storage import INDIRECT, Host, Indirect, is_on_accelerator, to_host
from tracer.core.tensor import Tensor
from tracer.sizes import fit

_fit = x64.jit(fit, static_argnums=1)


class Padded(Indirect):
    """The first `shape` entries of `stored`. They are cut out only once something needs them."""

    __slots__ = ("array", "shape", "stored")
    is_shared = True

    def __init__(self, stored: jax.Array, shape: tuple[int, ...]) -> None:
        self.stored, self.shape = stored, shape
        self.array: Any = None

    def fetch(self) -> Any:
        if self.array is None:
            self.array = resized(self.stored, self.shape)
        return self.array

    def peek(self) -> Any:
        if isinstance(self.stored, jax.core.Tracer):
            return self.fetch()
        return to_host(self.stored)[tuple(map(slice, self.shape))]


def trimmed(stored: jax.Array, shape: tuple[int, ...]) -> jax.Array | Padded:
    """The data of a tensor of this shape, from an array at a capacity."""
    return stored if stored.shape == shape else Padded(stored, shape)


def at_capacity(tensor: Tensor, capacity: tuple[int, ...]) -> Any:
    """The tensor's numbers as an array of this shape, with anything in the spare entries."""
    data = tensor._refresh()._data
    if type(data) in INDIRECT and not data.is_shared:
        data = tensor._fetch()
    return resized(stored_array(data), capacity)


def stored_array(data: Any) -> Any:
    """The array to resize. For host data that is NumPy's, which needs no compile."""
    if type(data) is Padded:
        return data.stored
    if type(data) is Host:
        return data.array
    return data.fetch() if type(data) in INDIRECT else data


def exact(data: Sequence[Any]) -> list[Any]:
    """An op's operands as an executable of their true shapes takes them."""
    return [x.fetch() if type(x) in INDIRECT else x for x in data]


def resized(array: Any, shape: tuple[int, ...]) -> Any:
    """`array` cut, or extended with zeros. NumPy does it where it can, which compiles nothing."""
    if array.shape == shape:
        return array
    if isinstance(array, jax.core.Tracer) or is_on_accelerator(array):
        with jax.ensure_compile_time_eval():
            return _fit(array, shape)
    result = np.zeros(shape, array.dtype)
    shared = tuple(map(slice, map(min, shape, array.shape)))
    result[shared] = to_host(array)[shared]
    return result
