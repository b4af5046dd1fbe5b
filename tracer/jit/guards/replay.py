"""What generated code calls, once the Program has run, to compute on the host and to report."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

from tracer.core.tensor import Tensor, wrap
from tracer.ir.types import TensorType
from tracer.jit.kinds import Marker

FAILED = Marker("an error that only running the Python can raise in its place")
_JIT = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep

Function = Callable[..., object]
Site = tuple[CodeType, dict[str, Any]]  # from `stand_in_code`, and the function's globals


def tensor_of(array: object, type: TensorType, cls: type[Tensor], stop: bool) -> Tensor:
    """A tensor that prints as the traced one did. It has no graph."""
    tensor: Tensor = wrap(array, type, cls)
    tensor._stop = stop
    return tensor


def type_of(data: Any, like: TensorType) -> TensorType:
    return like.with_shape(data.shape)


def invoke(function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    return function(*args, **kwargs)


def attempt(
    function: Function, args: Sequence[object], kwargs: Mapping[str, object], cls: type | None
) -> object:
    """`invoke`, or FAILED if that raises, makes NumPy warn, or gives another class than `cls`."""
    try:
        with np.errstate(all="raise"):
            value = function(*args, **kwargs)
    except Exception:
        return FAILED
    return value if cls is None or type(value) is cls else FAILED


def is_transparent(path: str) -> bool:
    """Whether a frame in this file is one that an eager call would not have."""
    return path.startswith((_JIT, "<tracer"))


_STAND_IN = (lambda function, args, kwargs: function(*args, **kwargs)).__code__


def stand_in_code(path: str, name: str, line: int) -> CodeType:
    """Code that does what `invoke` does, and looks like this line of the user's function."""
    return _STAND_IN.replace(co_filename=path, co_name=name, co_qualname=name, co_firstlineno=line)


def report(
    sites: Sequence[Site], function: Function, args: Sequence[object], kwargs: dict[str, Any]
) -> None:
    """Call `print`, `warn` or a logger from frames like the user's, given innermost first."""
    if (beyond := kwargs.get("stacklevel", 0) - len(sites)) > 0:
        kwargs = {**kwargs, "stacklevel": len(sites) + _depth_of_caller(beyond)}
    for code, namespace in sites:
        function, args, kwargs = FunctionType(code, namespace), (function, args, kwargs), {}
    function(*args, **kwargs)


def _depth_of_caller(count: int) -> int:
    """The frames from `report` up to the `count`-th caller of the static function."""
    frame: FrameType | None = sys._getframe(1)
    depth = 0
    while count and frame is not None:
        count -= not is_transparent(frame.f_code.co_filename)
        frame, depth = frame.f_back, depth + 1
    return depth + count


def may_raise(text: str | None, category: type[Warning], place: tuple[str, int] | None) -> bool:
    """Whether the filters may make this warning an error. None is a part that is not known yet.

    `place` is the module's name and the line.
    """
    for action, message, cls, module, line in warnings.filters:
        tests = [issubclass(category, cls), _matches(message, text)]
        tests.append(_matches(module, place and place[0]))
        tests.append(True if not line else place and place[1] == line)
        if False not in tests and (action == "error" or None not in tests):
            return action == "error"
    return bool(vars(warnings)["defaultaction"] == "error")


def _matches(pattern: Any, text: str | None) -> bool | None:
    if pattern is None or text is None:
        return pattern is None or None
    return pattern == text if isinstance(pattern, str) else pattern.match(text) is not None
