"""The static type of a value, interned so that comparing two is one pointer test."""

from __future__ import annotations

import functools
import math
import os
import weakref
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from tracer.ir.locks import Lock
from tracer.ir.sizes import is_free

Shape: TypeAlias = tuple[int, ...]


# A type lasts while anything holds it.
_interned: weakref.WeakValueDictionary[tuple[Any, ...], TensorType] = weakref.WeakValueDictionary()
_lock = Lock()
# A DataLoader forks, and another thread may hold the lock just then.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class TensorType:
    """A shape and a dtype. A weak type is a Python number's: it adopts the other operand's dtype.

    A size is an int, or one of JAX's symbolic dimensions if it is free.
    """

    __slots__ = ("__weakref__", "dtype", "inexact", "is_free", "shape", "weak")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], weak: bool) -> None:
        self.shape = shape
        self.dtype = dtype
        self.weak = weak
        self.is_free = any(map(is_free, shape))
        self.inexact = bool(jnp.issubdtype(dtype, jnp.inexact))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_shape(self, shape: Iterable[int]) -> TensorType:
        return tensor_type(shape, self.dtype)

    def abstract(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, self.dtype, weak_type=self.weak)

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor_type, (self.shape, self.dtype, self.weak)


def tensor_type(
    shape: Iterable[int], dtype: Any, weak: bool = False, _: object = None
) -> TensorType:
    """The one TensorType with this shape and dtype. Pickles of version 0.1 pass one more item."""
    return _intern(tuple(shape), dtype, weak)


@functools.lru_cache(maxsize=1 << 14)
def _intern(shape: Shape, dtype: Any, weak: bool) -> TensorType:
    key = tuple(int(n) if isinstance(n, np.integer) else n for n in shape), np.dtype(dtype), weak
    made = TensorType(*key)
    with _lock:
        return _interned.setdefault(key, made)


def number_type(kind: type) -> TensorType:
    """The type of a Python `bool`, `int` or `float` used as an operand."""
    return tensor_type((), np.dtype(kind), kind is not bool)
