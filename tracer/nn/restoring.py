"""Fits a value of a state dict to the tensor that it is for, losing no more than rounding does."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.core.dispatch import value_for
from tracer.core.dtypes import DType, bfloat16, is_floating
from tracer.core.errors import located
from tracer.core.tensor import Tensor, placed_like


def restored(target: Tensor, value: Any, name: str) -> Tensor:
    """`value` in the dtype and on the devices of `target`, for `assign_all`.

    For floats, uint16 holds the bits of bfloat16: that is how Paddle hands those to NumPy.
    """
    value = value if isinstance(value, Tensor) else np.asarray(value)
    if value.dtype == np.uint16 and is_floating(target.dtype):
        value = np.asarray(value).view(bfloat16)
    if value.dtype.kind not in "OUS" and not np.can_cast(value.dtype, target.dtype):
        array = np.asarray(value)
        if (lost := array[_spoilt(array, target.dtype)]).size:
            raise ValueError(
                located(
                    f"set_state_dict changed nothing: {name} is {target.dtype} here, which cannot "
                    f"hold the {array.dtype} value {lost[0]} in the dict. Load into a wider "
                    "dtype, or convert the values yourself first."
                )
            )
    return placed_like(value_for(target, value), target)


def _spoilt(array: np.ndarray, dtype: DType) -> np.ndarray:
    """Where a cast to `dtype` would overflow, or drop a fraction or an imaginary part."""
    kept = array if dtype.kind == "c" else array.real
    with np.errstate(all="ignore"):
        cast = kept.astype(dtype)
        changed: np.ndarray = (
            cast != kept if dtype.kind in "biu" else np.isfinite(kept) & ~np.isfinite(cast)
        )
    return changed | (array.imag != 0) if kept.dtype != array.dtype else changed
