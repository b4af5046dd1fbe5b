"""Dtypes are NumPy's, and each has the bits that its name says; see `x64`."""

from __future__ import annotations

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.errors import located
from tracer.core.modes import require_python, settings

DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = str | DType | type | None  # None is the default float

bool_ = np.dtype("bool")
uint8 = np.dtype("uint8")
int8 = np.dtype("int8")
int16 = np.dtype("int16")
int32 = np.dtype("int32")
int64 = np.dtype("int64")
float16 = np.dtype("float16")
bfloat16 = np.dtype(jnp.bfloat16)
float32 = np.dtype("float32")
float64 = np.dtype("float64")
complex64 = np.dtype("complex64")
complex128 = np.dtype("complex128")

_INEXACT = (float16, bfloat16, float32, float64, complex64, complex128)
_PADDLES = (bool_, uint8, int8, int16, int32, int64, *_INEXACT)
# Each dtype under its name, and under itself in either byte order.
_TABLE: dict[object, DType] = {
    key: dtype
    for dtype in (*_PADDLES, *map(np.dtype, ("uint16", "uint32", "uint64")))
    for key in (dtype.name, dtype.newbyteorder(), dtype)
}


def as_dtype(dtype: DTypeLike) -> DType:
    """The dtype that `dtype` names; None means the default float."""
    wanted = settings.default_dtype if dtype is None else dtype
    try:
        return _TABLE[wanted] if wanted in _TABLE else _TABLE[np.dtype(wanted)]
    except (TypeError, KeyError):
        names = ", ".join(each.name for each in _PADDLES)
        message = f"{dtype!r} is not a dtype that a Tensor can have. Use one of {names}."
        raise TypeError(located(message)) from None


def is_floating(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == bfloat16


def is_inexact(dtype: DType) -> bool:
    """Whether it is a float or complex."""
    return dtype.kind == "c" or is_floating(dtype)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_double(dtype: DType) -> bool:
    """Whether it is made of 64-bit floats."""
    return dtype in (float64, complex128)


def converted(x: jax.typing.ArrayLike, dtype: DType) -> jax.Array:
    """In a kernel: `x.astype(dtype)`, as NumPy does it on x86.

    A float that no integer stands for becomes the least one, which no lookup accepts. JAX would
    make NaN a 0.
    """
    x = jnp.asarray(x)
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    if not (is_floating(x.dtype) and is_integer(dtype)) or dtype == np.uint64:
        return x.astype(dtype)
    limits = np.iinfo(int32 if np.can_cast(dtype, int32) else int64)
    x = x.astype(jnp.promote_types(x.dtype, float32))
    fits = jnp.abs(x) < -float(limits.min)
    return jnp.where(fits, x.astype(limits.dtype), limits.dtype.type(limits.min)).astype(dtype)


def get_default_dtype() -> str:
    """The dtype of new float tensors and parameters."""
    return settings.default_dtype


def set_default_dtype(d: DTypeLike) -> None:
    """Set the dtype of new float tensors and parameters."""
    require_python("set_default_dtype() changes a global setting")
    if not is_floating(as_dtype(d)):
        raise TypeError(f"set_default_dtype takes float16, bfloat16, float32 or float64, not {d}.")
    settings.change(default_dtype=as_dtype(d).name)
