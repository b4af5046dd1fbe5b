"""Loads the CPU kernels built from `ops/csrc/images.cc`. They take non-empty float32 arrays."""

import ctypes
import functools
import warnings
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from tracer_ops import _native

_LIBRARY = Path(__file__).with_name("libtracer_images.so")
_KERNELS = (
    "convolution",
    "convolution_images",
    "convolution_filters",
    "max_pool_images",
    "column_sums",
    "thin_product",
)


@functools.cache
def is_loaded() -> bool:
    """Whether the kernels were built and can be loaded. Warns, once, if not."""
    try:
        library = ctypes.CDLL(str(_LIBRARY))
        for name in _KERNELS:
            handler = jax.ffi.pycapsule(getattr(library, f"tracer_{name}"))
            jax.ffi.register_ffi_target(f"tracer_{name}", handler)
    except (OSError, AttributeError, RuntimeError) as error:
        warnings.warn(
            f"tracer's native image kernels could not be loaded ({error}), so convolutions use "
            "pure XLA: the same results, more slowly. Reinstall jax-tracer to build them.",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    return True


def fits(*arrays: jax.Array) -> bool:
    """Whether the arrays are float32, with sizes that are known and not zero."""
    known = all(type(size) is int and size > 0 for x in arrays for size in x.shape)
    return known and all(x.dtype == np.float32 for x in arrays)


def suits(*arrays: jax.Array) -> bool:
    """Whether what is being traced on these arrays should have a native lowering."""
    return fits(*arrays) and _native.is_wanted() and is_loaded()


def call(name: str, shape: Sequence[int], *operands: jax.Array, **attributes: object) -> jax.Array:
    """The result, of this shape, of one kernel. Attributes are integers or lists of them."""
    numbers = {key: np.array(value, np.int32)[()] for key, value in attributes.items()}
    result = jax.ShapeDtypeStruct(tuple(shape), np.float32)
    return _native._call(f"tracer_{name}", [result], operands, **numbers)[0]
