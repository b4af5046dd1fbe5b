"""Python's operators on a Tensor and a Ragged. As in Paddle, `x += y` makes a new tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.tensor import arithmetic, creation, elementwise, logic, products
from tracer.tensor.declarations import method

_COMPARABLE = (Tensor, int, float, Ragged, np.ndarray, np.generic, list, tuple, jax.Array)


def _reflected(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, y: function(y, x)


def _equality(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Leaves `x == None` and the like to Python, which compares identities."""

    def compare(x: Tensor, y: Any) -> Any:
        return function(x, y) if isinstance(y, _COMPARABLE) else NotImplemented

    return compare


_ARITHMETIC: dict[str, Callable[..., Tensor]] = {
    "add": arithmetic.plus,
    "sub": arithmetic.minus,
    "mul": arithmetic.times,
    "truediv": arithmetic.over,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "pow": arithmetic.pow,
    "matmul": products.matmul,
    "and": logic.bitwise_and,
    "or": logic.bitwise_or,
    "xor": logic.bitwise_xor,
    "lshift": logic.left_shift,
    "rshift": logic.right_shift,
}
BINARY: dict[str, Callable[..., Tensor]] = {
    **{f"__{name}__": function for name, function in _ARITHMETIC.items()},
    **{f"__r{name}__": _reflected(function) for name, function in _ARITHMETIC.items()},
    "__eq__": _equality(logic.equal),
    "__ne__": _equality(logic.not_equal),
    "__lt__": logic.less_than,
    "__le__": logic.less_equal,
    "__gt__": logic.greater_than,
    "__ge__": logic.greater_equal,
}
UNARY: dict[str, Callable[..., Tensor]] = {
    "__neg__": elementwise.neg,
    "__pos__": creation.clone,
    "__abs__": elementwise.abs,
    "__invert__": logic.bitwise_not,
}

for _name, _function in (BINARY | UNARY).items():
    method(Tensor, Ragged, name=_name)(_function)
