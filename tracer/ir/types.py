"""The static type of a value, interned so that comparing two is one pointer test."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_interned: dict[tuple[Any, ...], TensorType] = {}


class TensorType:
    """A shape and a dtype. A weak type is a Python number's: it adopts the other operand's dtype.

    A size is an int, or one of JAX's symbolic dimensions in a Program recorded for saving.
    """

    __slots__ = ("dtype", "inexact", "shape", "weak")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], weak: bool) -> None:
        self.shape = shape
        self.dtype = dtype
        self.weak = weak
        self.inexact = bool(jnp.issubdtype(dtype, jnp.inexact))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def abstract(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, self.dtype, weak_type=self.weak)

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor_type, (self.shape, self.dtype, self.weak)


def tensor_type(shape: Iterable[int], dtype: Any, weak: bool = False) -> TensorType:
    """The one TensorType with this shape and dtype."""
    shape = tuple(shape)
    found = _interned.get((shape, dtype, weak))
    if found is None:
        dtype = np.dtype(dtype)
        shape = tuple(int(n) if isinstance(n, np.integer) else n for n in shape)
        found = _interned.setdefault((shape, dtype, weak), TensorType(shape, dtype, weak))
    return found


def number_type(kind: type) -> TensorType:
    """The type of a Python `bool`, `int` or `float` used as an operand."""
    return tensor_type((), jax.dtypes.canonicalize_dtype(kind), kind is not bool)
