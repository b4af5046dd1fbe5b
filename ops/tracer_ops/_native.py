"""The native CPU lowering: loads the library built from `ops/csrc` and calls it through `jax.ffi`.

Rows are float32 matrices here, indices are int32, and no axis is empty.
"""

import contextlib
import ctypes
import functools
import warnings
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from tracer_ops._arguments import POOL_MODES, Pooling
from tracer_ops._sharding import vary_alike

_LIBRARY = Path(__file__).with_name("libtracer_kernels.so")
_TARGETS = ("tracer_pool", "tracer_unpool", "tracer_lookup_grad", "tracer_segment_ids")

# JAX keys its caches on a user context, so a trace made outside `portable` is not reused inside.
_portable = jax.make_user_context(default_value=False)


def portable() -> contextlib.AbstractContextManager[None]:
    """Use the pure-XLA lowering for whatever this thread traces inside the `with` block.

    Use it to export, or to let XLA partition a sharded computation. A gradient follows the lowering
    of its forward pass, even when it is taken after the block has ended.
    """
    context: contextlib.AbstractContextManager[None] = _portable(True)
    return context


@functools.cache
def has_native_kernels() -> bool:
    """Whether the native CPU kernels were built and can be loaded. Warns, once, if not."""
    try:
        library = ctypes.CDLL(str(_LIBRARY))
        for target in _TARGETS:
            jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(getattr(library, target)))
    except (OSError, AttributeError, RuntimeError) as error:
        cause = f"could not be loaded ({error})" if _LIBRARY.exists() else "were not built"
        warnings.warn(
            f"tracer's native CPU kernels {cause}, so pooling uses pure XLA: the same results, "
            "more slowly. To get them, install a C++17 compiler and reinstall jax-tracer.",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    return True


def is_wanted() -> bool:
    """Whether what is being traced now should have a native lowering."""
    return not _portable.value and has_native_kernels()


def segment_ids(offsets: jax.Array, rows: int) -> jax.Array:
    """The sequence of each row."""
    return _call("tracer_segment_ids", [jax.ShapeDtypeStruct((rows,), np.int32)], [offsets])[0]


def pool(
    values: jax.Array, ids: jax.Array | None, offsets: jax.Array, pooling: Pooling, track: bool
) -> tuple[jax.Array, jax.Array | None]:
    """Pool `values`, or `values[ids]`. With `track`, also return the winning rows."""
    shape = (offsets.shape[0] - 1, values.shape[1])
    dtypes = (np.float32, np.int32) if track else (np.float32,)
    results = _call(
        "tracer_pool",
        [jax.ShapeDtypeStruct(shape, dtype) for dtype in dtypes],
        [values, offsets, ids],
        mode=np.int32(POOL_MODES.index(pooling.mode)),
        pad=np.float32(pooling.pad),
    )
    return results[0], results[1] if track else None


def unpool(
    cotangent: jax.Array, offsets: jax.Array, winners: jax.Array | None, pooling: Pooling, rows: int
) -> jax.Array:
    """The gradient of `pool` for `values`."""
    result = jax.ShapeDtypeStruct((rows, cotangent.shape[1]), np.float32)
    mode = np.int32(POOL_MODES.index(pooling.mode))
    return _call("tracer_unpool", [result], [offsets, cotangent, winners], mode=mode)[0]


def lookup_grad(
    cotangents: Sequence[jax.Array],
    ids: jax.Array,
    offsets: jax.Array,
    winners: Sequence[jax.Array | None],
    poolings: Sequence[Pooling],
    words: int,
) -> jax.Array:
    """The table's gradient, added up over several poolings of one lookup."""
    result = jax.ShapeDtypeStruct((words, cotangents[0].shape[1]), np.float32)
    operands = [array for pair in zip(cotangents, winners) for array in pair]
    modes = np.array([POOL_MODES.index(pooling.mode) for pooling in poolings], np.int32)
    return _call("tracer_lookup_grad", [result], [ids, offsets, *operands], modes=modes)[0]


def _call(
    target: str,
    results: Sequence[jax.ShapeDtypeStruct],
    operands: Sequence[jax.Array | None],
    **attributes: object,
) -> Sequence[jax.Array]:
    call = jax.ffi.ffi_call(target, results, vmap_method="sequential")
    outputs = call(*(operand for operand in operands if operand is not None), **attributes)
    return vary_alike((outputs, operands))[0]
