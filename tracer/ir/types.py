"""The static type of a value, interned so that comparing two is one pointer test."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.ir.locks import Lock

# NumPy's other name for int32. As an attribute, "int32" is an int64 that is stored in 32 bits.
WRAPPING_INT32 = "i4"

MAX_RECENT = 1 << 14

# A type lasts while anything holds it. A plain dict, which is quicker, has those of late.
_interned: weakref.WeakValueDictionary[tuple[Any, ...], TensorType] = weakref.WeakValueDictionary()
_recent: dict[tuple[Any, ...], TensorType] = {}
_lock = Lock()
# A DataLoader forks, and another thread may hold the lock just then.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class TensorType:
    """A shape and a dtype. A weak type is a Python number's: it adopts the other operand's dtype.

    A size is an int, or one of JAX's symbolic dimensions in a Program recorded for saving.
    While JAX's x64 switch is off, int32 storage holds an `int64`, unless the type `wraps`.
    """

    __slots__ = ("__weakref__", "dtype", "inexact", "shape", "weak", "wraps")

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], weak: bool, wraps: bool
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.weak = weak
        self.wraps = wraps
        self.inexact = bool(jnp.issubdtype(dtype, jnp.inexact))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype_name(self) -> str:
        """The `dtype` attribute of an op whose result is to have this dtype."""
        return WRAPPING_INT32 if self.wraps else self.dtype.name

    def with_shape(self, shape: Iterable[int]) -> TensorType:
        return tensor_type(shape, self.dtype, wraps=self.wraps)

    def abstract(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, self.dtype, weak_type=self.weak)

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor_type, (self.shape, self.dtype, self.weak, self.wraps)


def tensor_type(
    shape: Iterable[int], dtype: Any, weak: bool = False, wraps: bool = False
) -> TensorType:
    """The one TensorType with this shape and dtype."""
    shape = tuple(shape)
    found = _recent.get((shape, dtype, weak, wraps))
    if found is None:
        dtype = np.dtype(dtype)
        shape = tuple(int(n) if isinstance(n, np.integer) else n for n in shape)
        key = shape, dtype, weak, wraps
        made = TensorType(*key)
        if len(_recent) >= MAX_RECENT:
            _recent.clear()
        with _lock:
            found = _recent[key] = _interned.setdefault(key, made)
    return found


def number_type(kind: type) -> TensorType:
    """The type of a Python `bool`, `int` or `float` used as an operand."""
    return tensor_type((), jax.dtypes.canonicalize_dtype(kind), kind is not bool)
