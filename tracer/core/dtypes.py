"""Dtypes are NumPy's. Unless JAX's x64 switch is on, 64-bit ones are stored in 32 bits.

Integers that need all 64 are the exception; see `core.wide`. So NumPy's int32 object, which an
`int64` tensor reports, stands for `int64`, and a true `int32` has an object of its own.
"""

from __future__ import annotations

import functools
import warnings
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.errors import located
from tracer.core.modes import require_python, settings
from tracer.ir.types import WRAPPING_INT32

DType: TypeAlias = np.dtype[Any]


class WideDType:
    """`int64` or `float64`. Equal to the dtype it is stored as, so `ids.dtype == int64` holds."""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def dtype(self) -> DType:
        return as_dtype(np.dtype(self.name))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, WideDType):
            return other.name == self.name
        return (isinstance(other, str) and other == self.name) or self.dtype == other

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        return self.name


class _Unnarrowed(WideDType):
    """Acts as NumPy's dtype of this name, but compares with `int64` by name."""

    @property
    def dtype(self) -> DType:
        return np.dtype(self.name)

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        """So that `isinstance(x.dtype, tracer.dtype)` holds."""
        return type(self.dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.dtype, name)

    def __hash__(self) -> int:
        return hash(int64 if self.name == "int64" else self.dtype)

    def __reduce__(self) -> str:
        return "FULL_INT64" if self.name == "int64" else self.name


FULL_INT64: Any = _Unnarrowed("int64")  # what a tensor reports whose integers need 64 bits
STORED_INT64 = np.dtype("int32")  # and what any other `int64` tensor does

DTypeLike: TypeAlias = str | DType | WideDType | type | None  # None is the default float

_INT32_NAMES = ("int32", WRAPPING_INT32, "<i4")

bool_ = np.dtype("bool")
uint8 = np.dtype("uint8")
int8 = np.dtype("int8")
int16 = np.dtype("int16")
int32: Any = _Unnarrowed("int32")
int64 = WideDType("int64")
float16 = np.dtype("float16")
bfloat16 = np.dtype(jnp.bfloat16)
float32 = np.dtype("float32")
float64 = WideDType("float64")


def as_dtype(dtype: DTypeLike) -> DType:
    """The dtype that stores `dtype`; None means the default float."""
    try:
        found = np.dtype(settings.default_dtype if dtype is None else dtype)
    except TypeError:
        found = None
    if found is None or not (found.kind in "biuf" or found == bfloat16):
        raise TypeError(
            f"{dtype!r} is not a dtype that a Tensor can have. Use bool, uint8, int8, int16, "
            "int32, int64, float16, bfloat16, float32 or float64."
        )
    stored: DType = jax.dtypes.canonicalize_dtype(found)
    named = dtype is float64 or dtype is np.float64 or isinstance(dtype, str)
    if named and stored == float32 and (dtype is float64 or found != float32):
        _warn_of_rounding()
    return stored


@functools.cache
def _warn_of_rounding() -> None:
    message = (
        "float64 is stored as float32, which keeps about 7 digits: too few for time stamps, say. "
        "Set JAX_ENABLE_X64=1 for all 64 bits, or ask for float32."
    )
    warnings.warn(located(message), stacklevel=1)


def is_int64(dtype: DTypeLike) -> bool:
    """Whether `dtype` asks for 64-bit integers, however they would be stored."""
    return dtype is int64 or (dtype is not None and np.dtype(dtype) == np.int64)


def wraps(dtype: DTypeLike) -> bool:
    """Whether `dtype` asks for a true `int32`, at a time when `int64` is stored as one too."""
    named = dtype is int32 or dtype is np.int32 or (type(dtype) is str and dtype in _INT32_NAMES)
    return named and not jax.enable_x64.value


def attribute_for(dtype: DTypeLike) -> str:
    """`dtype` as an op's attribute."""
    return WRAPPING_INT32 if wraps(dtype) else as_dtype(dtype).name


def is_floating(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == bfloat16


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def get_default_dtype() -> str:
    """The dtype of new float tensors and parameters."""
    return settings.default_dtype


def set_default_dtype(d: DTypeLike) -> None:
    """Set the dtype of new float tensors and parameters."""
    require_python("set_default_dtype() changes a global setting")
    if not is_floating(as_dtype(d)):
        raise TypeError(f"set_default_dtype takes float16, bfloat16, float32 or float64, not {d}.")
    settings.change(default_dtype=d.name if isinstance(d, WideDType) else np.dtype(d).name)
