"""The debugging switch that finds the first NaN or infinity."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.errors import located
from tracer.core.modes import modes, require_python, settings
from tracer.core.registry import Kernel
from tracer.ir.block import Source

# By id, the results whose infinities all come from a literal `inf` or a `-inf` mask.
_intended: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class check_numerics:
    """Raise FloatingPointError at the first op that gives a NaN or an infinity.

    The switch holds for all threads from now on, or until the end of a `with` block. The error
    names the op and your line; for a gradient, the line of its forward op. Meanwhile `to_static`
    functions run op by op. Infinities that you write as numbers, and `-inf` masks, are let through.
    """

    def __init__(self, enable: bool = True) -> None:
        if not isinstance(enable, bool):
            raise TypeError(
                f"check_numerics takes True or False, not {type(enable).__name__}. "
                "Put the code to check in a `with tracer.check_numerics():` block."
            )
        require_python("check_numerics() changes a global setting")
        self._outer = settings.check_numerics, modes.recorder
        settings.change(check_numerics=enable)
        if enable:
            modes.recorder = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        enabled, modes.recorder = self._outer
        settings.change(check_numerics=enabled)

    def __repr__(self) -> str:
        return f"check_numerics is {'on' if settings.check_numerics else 'off'}"


def check_results(
    kernel: Kernel, operands: Sequence[Any], results: Sequence[Any], forward: Source | None
) -> None:
    """Raise if an op gave a NaN, or an infinity that it would not give on finite operands.

    For a gradient op, `forward` is the line of its forward op.
    """
    if any(isinstance(x, jax.core.Tracer) for x in (*operands, *results)):
        return
    for index, type in enumerate(kernel.outputs):
        values = _floats(results[index])
        if np.isfinite(values).all():
            continue
        wrong, found = np.isnan(values), "NaN"
        if not wrong.any():
            wrong, found = np.isinf(values), "an infinity"
            finite = [_without_intended_infinities(x) for x in operands]
            if any(new is not old for new, old in zip(finite, operands)):
                wrong &= ~np.isfinite(_floats(kernel.call(*finite)[index]))
        if not wrong.any():
            _intended[id(results[index])] = results[index]
            continue
        name = kernel.op.name
        if forward is not None:
            name += f", the gradient of the {name.removesuffix('_grad')} at {forward},"
        where = f"its {type} result"
        if wrong.ndim:
            where = f"{wrong.sum()} of the {wrong.size} elements of {where}"
            where += f", first at {np.argwhere(wrong)[0].tolist()}"
        raise FloatingPointError(located(f"{name} gave {found} in {where}. {_cause(operands)}"))


def _floats(x: Any) -> np.ndarray:
    """The numbers of an operand or a result, or none if they cannot be NaN."""
    array = np.asarray(x)
    if array.dtype.kind == "c":
        array = np.asarray(np.abs(array.real) + np.abs(array.imag))
    if x is None or not jnp.issubdtype(array.dtype, jnp.floating):
        return np.empty(0)
    return array if array.dtype.itemsize > 2 else array.astype(np.float32)


def _without_intended_infinities(x: Any) -> Any:
    values = _floats(x)
    intended = np.isinf(values) if type(x) is float or id(x) in _intended else np.isneginf(values)
    if not intended.any():
        return x
    return 0.5 if type(x) is float else np.where(intended, 0.5, values).astype(x.dtype)


def _cause(operands: Sequence[Any]) -> str:
    floats = [(i, values) for i, x in enumerate(operands) if (values := _floats(x)).size]
    for test, found in ((np.isnan, "NaN"), (np.isposinf, "inf"), (np.isneginf, "-inf")):
        for position, values in floats:
            if test(values).any():
                return f"Operand {position} already held {found}."
    if not floats or len(floats) > 4:
        return "Its operands were finite."
    spans = [
        f"{x.min():.4g}" if x.min() == x.max() else f"{x.min():.4g} to {x.max():.4g}"
        for _, x in floats
    ]
    return f"Its operands were finite: {'; '.join(spans)}."
