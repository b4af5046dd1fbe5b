"""Values that Python gets only once the Program has run, such as `loss.item()` and text made of it.

A Late value is an expression. Its leaves are Slots, which the Program fills, and the rest is
Python's own arithmetic and formatting, done on the host after the call. It can be stored, returned
and printed. Anything that has to know it sooner ends the trace.

A computation that may raise, such as `1 / loss.item()`, is a check like any other: if it fails, the
results are dropped and the Python runs. Such a Program cannot donate its inputs.

A tensor branch or loop has to merge numbers, so there they move to the device where they can.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np

from tracer.core.tensor import Tensor, wrap
from tracer.jit.errors import Unsupported
from tracer.jit.guards.replay import FAILED, attempt, tensor_of
from tracer.jit.kinds import TraceOnly
from tracer.jit.symbolic.graph import GraphBuilder
from tracer.jit.symbolic.locations import Contained
from tracer.jit.symbolic.numbers import (
    DeviceNumber,
    HostNumber,
    Number,
    arithmetic,
    kind_of,
    number_of,
)
from tracer.jit.symbolic.speculation import UNUSED, Variable

Function = Callable[..., object]
Computation = tuple[Function, Sequence[object], Mapping[str, object]]
L = TypeVar("L", bound="Late")
MAX_CONDITIONAL = 256  # computations and reports under tensor conditions, where options multiply

_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_OPERATORS: set[Function] = {operator.add, operator.sub, operator.mul, operator.pow, *_DIVISIONS}
_OPERATORS |= {operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne}
_OPERATORS |= {operator.and_, operator.or_, operator.xor}
# If these take an ordinary and an awkward sample of each operand, they take every value.
_TOTAL: set[Function] = {*_OPERATORS, operator.neg, operator.pos, abs, min, max, round, int, float}
_TOTAL |= {math.isnan, math.isinf, math.isfinite, math.fabs}
_TOTAL -= {operator.pow, *_DIVISIONS}
_SAMPLES: dict[type, tuple[object, object]] = {
    bool: (True, False),
    int: (1, -1),
    float: (0.5, math.nan),
    str: ("a", ""),
}


@dataclass(eq=False)
class Slot(TraceOnly):
    """A tensor or a DeviceNumber as it was at one point. Branches merge `variable` like any other.

    `model` is what the slot was filled from, which gives its type.
    """

    variable: Variable
    model: Tensor | DeviceNumber


class Late(TraceOnly):
    """`function(*args, **kwargs)`, whose class is `cls`, or an int or a float if that is None.

    It `may_fail` if it, or anything that it is computed from, may raise.
    """

    def __init__(
        self,
        readback: Readback,
        call: Computation,
        cls: type | None,
        may_fail: bool,
    ) -> None:
        self.readback, self.cls, self.may_fail = readback, cls, may_fail
        self.function, self.args, self.kwargs = call

    def pin(self) -> NoReturn:
        raise Unsupported(
            "Python needs the value of a tensor",
            "Keep it a tensor, and return it if the caller needs the number.",
        )


class LateText(Late):
    def __eq__(self, other: object) -> bool:
        self.pin()

    def __hash__(self) -> int:
        return hash(self.pin())


class LateNumber(Late, Number):
    on_device = is_late = True

    @property
    def kind(self) -> type:  # type: ignore[override]
        return float if self.cls is None else kind_of(self.cls(1)) or float

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.cls or self.pin()

    def __abs__(self) -> object:
        return self.readback.number(abs, self)

    def __neg__(self) -> object:
        return self.readback.number(operator.neg, self)

    def combine(self, function: Function, a: object, b: object) -> object:
        if self.readback.graph.speculation.active and _can_move(a) and _can_move(b):
            return arithmetic(function.__name__, _moved(a), _moved(b))
        return self.readback.number(function, a, b)

    def operand(self) -> Tensor:
        return self.in_program().operand()

    def require(self, error: Exception) -> None:
        self.in_program().require(error)

    def in_program(self) -> DeviceNumber:
        number: DeviceNumber = _moved(self) if _can_move(self) else self.pin()
        return number


def _can_move(item: Any) -> bool:
    """Whether the Program can compute this number as Python would."""
    if type(item) is Slot:
        model = item.model
        return not isinstance(model, Tensor) or _is_python_number(model)
    if type(item) is not LateNumber:
        return item.__class__ in (bool, int, float)
    return item.function in (Tensor.item, *_OPERATORS) and all(map(_can_move, item.args))


def _is_python_number(tensor: Tensor) -> bool:
    """Whether a DeviceNumber can hold its value."""
    return tensor.dtype.kind != "c" and tensor.dtype != np.uint64


def _moved(item: Any) -> Any:
    if type(item) is Slot:
        value = item.variable.value
        return number_of(value.tensor) if type(value) is Contained else value
    if type(item) is not LateNumber:
        return item
    args = [_moved(arg) for arg in item.args]
    return args[0] if item.function is Tensor.item else arithmetic(item.function.__name__, *args)


class Readback:
    """Makes the Late values of one trace.

    `checks` are the computations that may raise, each with whether the call comes to it.
    """

    def __init__(self, graph: GraphBuilder) -> None:
        self.graph = graph
        self.checks: list[tuple[Late, Variable]] = []
        self.has_host_text = False  # whether some text is Late only to save pinning a number
        self._conditional = 0

    def reached(self) -> Variable:
        """A variable that ends the call true if the call comes to this point."""
        return self._noted(False, True)

    def _noted(self, otherwise: object, value: object) -> Variable:
        speculation = self.graph.speculation
        if any(region.repeats for region in speculation.regions):
            raise Unsupported(
                "Python reports or computes on the host in a loop that a tensor ends",
                "Keep a tensor, and read it after the loop.",
            )
        self._count()
        variable = Variable(0, otherwise)
        speculation.assign(variable, value)
        return variable

    def _count(self) -> None:
        self._conditional += self.graph.speculation.active
        if self._conditional > MAX_CONDITIONAL:
            raise Unsupported("too many values are read back under tensor conditions")

    def slot(self, item: Tensor | DeviceNumber) -> Slot:
        if not isinstance(item, Tensor):
            return Slot(self._noted(UNUSED, item), item)
        copy = wrap(self.graph.snapshot(item), item._type)
        model = tensor_of(None, item._type, type(item), item._stop)
        return Slot(self._noted(UNUSED, Contained(copy)), model)

    def item(self, tensor: Tensor) -> Number:
        """`tensor.item()`."""
        if tensor.dtype.kind == "c":
            raise Unsupported("Python needs a complex number from a tensor")
        cls = float if tensor._type.inexact else bool if tensor.dtype.kind == "b" else int
        if self.graph.speculation.active and _is_python_number(tensor):
            return number_of(tensor)
        return LateNumber(self, (Tensor.item, (self.slot(tensor),), {}), cls, False)

    def number(self, function: Function, *numbers: object) -> LateNumber:
        """`function(*numbers)`, for a pure function."""
        args = [self.slot(x) if type(x) is DeviceNumber else x for x in numbers]
        ordinary, awkward = (_on_samples(function, args, {}, i) for i in (0, 1))
        classes = {x.cls if type(x) is LateNumber else x.__class__ for x in numbers}
        if kind_of(ordinary) is None:
            raise Unsupported(f"{function.__name__}() needs the value of a tensor")
        cls: type | None = type(ordinary)
        if (None in classes and cls is not bool) or (function in (min, max) and len(classes) > 1):
            cls = cls if function in (int, float) else None
        divisor = numbers[-1]
        divides = function in _DIVISIONS and type(divisor) in (int, float, HostNumber) and divisor
        safe = (function in _TOTAL or divides) and classes <= {bool, int, float, None}
        if not safe and cls is None:
            raise Unsupported(f"{function.__name__}() needs the value of a tensor")
        return self._made(LateNumber, (function, args, {}), cls, not safe or awkward is FAILED)

    def text(
        self, function: Function, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> LateText:
        """`function(*args, **kwargs)`, for a function that formats values which do not change."""
        if type(_on_samples(function, args, kwargs, 0)) is not str:
            raise Unsupported("text cannot be made of these values", "Check the format.")
        may_raise = _on_samples(function, args, kwargs, 1) is FAILED
        return self._made(LateText, (function, args, kwargs), str, may_raise)

    def chosen(self, options: Sequence[object], index: DeviceNumber, cls: type) -> Late:
        """`options[index]`, where all of the options are of class `cls`."""
        parts = tuple([self.slot(x) if type(x) is DeviceNumber else x for x in options])
        call: Computation = operator.getitem, (parts, self.slot(index)), {}
        return self._made(LateText if cls is str else LateNumber, call, cls, False)

    def _made(self, kind: type[L], call: Computation, cls: type | None, may_raise: bool) -> L:
        self._count()
        inherits = any(issubclass(type(x), Late) and x.may_fail for x in leaves(call[1:]))
        made = self.graph.speculation.fresh(kind(self, call, cls, may_raise or inherits))
        if may_raise:
            self.checks.append((made, self.reached()))
        return made


def leaves(item: Any) -> Iterator[Any]:
    """What is in nested lists, tuples and dicts."""
    if type(item) in (list, tuple, dict):
        for part in item.values() if type(item) is dict else item:
            yield from leaves(part)
    else:
        yield item


def _on_samples(function: Function, args: object, kwargs: object, which: int) -> object:
    return attempt(function, _sample(args, which), _sample(kwargs, which), None)


def _sample(item: Any, which: int) -> Any:
    """`item` with an ordinary (0) or an awkward (1) value for each stand-in."""
    kind = type(item)
    if kind in (list, tuple):
        return kind([_sample(part, which) for part in item])
    if kind is dict:
        return {key: _sample(part, which) for key, part in item.items()}
    if kind is HostNumber:
        return _sample_of(type(item.value), which)
    if kind is Slot and isinstance(item.model, Tensor):
        model = item.model
        value = np.array(_SAMPLES[float][which] if model._type.inexact else 1, model.dtype)
        return tensor_of(np.broadcast_to(value, model.shape), model._type, type(model), True)
    if kind is Slot:
        return _SAMPLES[item.model.kind][which]
    return _sample_of(item.cls or float, which) if issubclass(kind, Late) else item


def _sample_of(cls: type, which: int) -> object:
    if cls in _SAMPLES:
        return _SAMPLES[cls][which]
    return cls(_SAMPLES[float][which] if issubclass(cls, np.floating) else 1)
