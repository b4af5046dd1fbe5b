"""The kernels index in 32 bits, whatever integers they are given."""

from typing import Any, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

_Array = TypeVar("_Array", jax.Array, NDArray[Any])


def as_int32(indices: _Array) -> _Array:
    """An index that does not fit becomes the nearest that does, so it stays outside any array."""
    if not np.can_cast(indices.dtype, np.int32):
        limits = np.iinfo(np.int32)
        indices = indices.clip(0 if indices.dtype.kind == "u" else limits.min, limits.max)
    return indices.astype(np.int32)
