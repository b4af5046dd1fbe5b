"""Exact `int64`, though it is stored in 32 bits unless JAX's x64 switch is on.

Where the ranges do not show that an op's result fits, an operand is widened to 64 bits, which makes
its Kernel compute in 64. The result stays wide until its range fits again, as after `%`. An op that
has no use for wide integers takes them narrowed, and raises if they do not fit. A true `int32` has
a type that `wraps`, and is never widened.

A whole trace has to choose types before it sees values. If nothing is known of an operand, as in a
tensor loop or a saved Program, it computes in 32 bits and checks that against 64. So does a trace
that would otherwise take a wide integer through a tensor branch or loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import ranges
from tracer.core.measures import lies_within, measure
from tracer.core.modes import modes
from tracer.core.ranges import INT32
from tracer.core.registry import Kernel, OpDef, is_wide, register
from tracer.core.tensor import Tensor, too_wide

Dispatcher = Callable[[OpDef], Callable[..., Any]]


def _fits(x: jax.Array) -> jax.Array:
    return jnp.all(x == x.astype(np.int32))


_WIDEN = register(OpDef("to_int64", lambda x: x, ragged="rowwise", wide=True))
_NARROW = register(OpDef("to_int32", lambda x: x.astype(np.int32), wide=True))
_FITS = register(OpDef("fits_int32", _fits, wide=True))


def unless_it_fits(
    dispatcher: Dispatcher, kernel: Kernel, operands: Sequence[Any], bounds: Any
) -> Tensor | None:
    """The result of an op that may overflow, given its range. None if 32 bits will do."""
    recorder = modes.recorder
    if recorder is None or not recorder.whole:
        if any(isinstance(getattr(x, "_data", None), jax.core.Tracer) for x in operands):
            return None
        for i, x in enumerate(operands):
            if isinstance(x, Tensor) and (x._type.dtype.kind in "iu" or i == kernel.widened):
                measure(x)
        if kernel.bounds is not None and kernel.bounds(operands) is not None:
            return None
        result = _in_64_bits(dispatcher, kernel, operands)
        return narrowed(dispatcher, result) if lies_within(measure(result), *INT32) else result
    if lies_within(bounds, *INT32):
        return None
    known = [recorder.current_range(ranges.of_operand(x)) for x in operands]
    unknown = [
        isinstance(x, Tensor) and x._type.dtype.itemsize > 2 and found is None
        for x, found in zip(operands, known)
    ]
    if not any(unknown) and recorder.widens:
        return _in_64_bits(dispatcher, kernel, operands)
    # A loop's counter would otherwise make every call wait, to no purpose in 2**31 iterations.
    counts = kernel.op.name in ("add", "subtract") and ranges.proves(known[1], -1, 1)
    counts = counts and (any(unknown) or not recorder.has_guards)
    if not counts and is_wide((result := _in_64_bits(dispatcher, kernel, operands))._type):
        recorder.check(dispatcher(_FITS)(result), too_wide("A result"))
    return None


def _in_64_bits(dispatcher: Dispatcher, kernel: Kernel, operands: Sequence[Any]) -> Tensor:
    changed = list(operands)
    first = kernel.widened
    changed[first] = dispatcher(_WIDEN)(operands[first])
    if not getattr(kernel.signature[first], "inexact", False):
        changed[first]._bounds = ranges.of_operand(operands[first])
    result: Tensor = dispatcher(kernel.op)(*changed, **kernel.attrs)
    return result


def narrowed(dispatcher: Dispatcher, x: Tensor) -> Tensor:
    """`x`, whose range is known to fit, in 32 bits."""
    if not is_wide(x._type):
        return x
    result: Tensor = dispatcher(_NARROW)(x)
    result._bounds = x._bounds
    return result


def checked_narrow(dispatcher: Dispatcher, x: Any, what: str) -> Any:
    """An operand of `what` in 32 bits, or an OverflowError."""
    if not isinstance(x, Tensor) or not is_wide(x._type):
        return x
    if not lies_within(x._bounds, *INT32):
        error = too_wide(f"An operand of {what}")
        if modes.recorder is not None and modes.recorder.whole:
            modes.recorder.check(dispatcher(_FITS)(x), error)
        elif not lies_within(measure(x) or INT32, *INT32):
            raise error
    return narrowed(dispatcher, x)


def stored_like(dispatcher: Dispatcher, x: Tensor, like: Tensor) -> Tensor:
    """The integers `x` in as many bits as `like` has, or in 64 if they need them."""
    result: Tensor = x
    if is_wide(like._type):
        result = dispatcher(_WIDEN)(x)
    elif (modes.recorder and modes.recorder.whole) or lies_within(measure(x), *INT32):
        result = checked_narrow(dispatcher, x, "set_value")
    return result
