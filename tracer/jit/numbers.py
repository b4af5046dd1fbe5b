"""Stand-ins for Python numbers that a Program must not bake in.

A HostNumber changes between calls: the guards compute it, in Python, and pass it in. A
DeviceNumber depends on a tensor branch or loop: the Program computes it, and checks that 32 bits
gave what Python would have.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from tracer.core.dispatch import cast, full
from tracer.core.storage import Symbolic
from tracer.core.tensor import Tensor
from tracer.ir.types import number_type
from tracer.jit.errors import Unsupported
from tracer.jit.guards import TraceOnly
from tracer.runtime import ops

if TYPE_CHECKING:
    from tracer.jit.trace import Trace

Span = tuple[int, int]
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor")
_ON_DEVICE = "Keep it a tensor, or compute it outside the function."


def kind_of(item: Any) -> type | None:
    """bool, int or float for a number or its stand-in."""
    if isinstance(item, Number):
        return item.kind
    if isinstance(item, bool | np.bool_):
        return bool
    if isinstance(item, int | np.integer) or jax.export.is_symbolic_dim(item):
        return int
    return float if isinstance(item, float | np.floating) else None


class Number(Symbolic, TraceOnly):
    kind: type
    trace: Trace
    on_device = False
    __array_priority__ = 50

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

    def __bool__(self) -> bool:
        return bool(self.pin())

    def __index__(self) -> int:
        return operator.index(self.pin())

    def __int__(self) -> int:
        return int(self.pin())

    def __float__(self) -> float:
        return float(self.pin())

    def __hash__(self) -> int:
        return hash(self.pin())

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray[Any, Any]:
        return np.asarray(self.pin(), dtype)

    def __format__(self, spec: str) -> str:
        return format(self.pin(), spec)

    def __repr__(self) -> str:
        return repr(self.pin())

    def __neg__(self) -> Any:
        return arithmetic(self.trace, "mul", self, -1)

    def __pos__(self) -> Any:
        return arithmetic(self.trace, "mul", self, 1)


def _install(name: str) -> None:
    def method(self: Number, other: Any) -> Any:
        return arithmetic(self.trace, name, self, other) if kind_of(other) else NotImplemented

    def reflected(self: Number, other: Any) -> Any:
        return arithmetic(self.trace, name, other, self) if kind_of(other) else NotImplemented

    setattr(Number, f"__{name.rstrip('_')}__", method)
    if name in _ARITHMETIC:
        setattr(Number, f"__r{name.rstrip('_')}__", reflected)


for _name in ops.COMPARISONS + _ARITHMETIC:
    _install(_name)


class HostNumber(Number):
    """`expression` gives the number in the guards; today it is `value`."""

    def __init__(self, trace: Trace, expression: str, value: Any, path: str) -> None:
        self.trace, self.expression, self.value, self.path = trace, expression, value, path
        self.kind = kind_of(value) or float

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def operand(self) -> Tensor:
        return self.trace.number_input(self)

    def pin(self) -> Any:
        if self.kind is not bool:
            self.trace.will_pin(self)
        self.trace.guards.require_value(self.expression, self.value)
        return self.value

    def __bool__(self) -> bool:
        truth = bool(self.value)
        self.trace.guards.require(self.expression if truth else f"not {self.expression}")
        self.trace.guards.note(f"a test of {self.path} at {self.trace.source}", repr(truth))
        return truth

    def __abs__(self) -> Any:
        return on_host(abs, self)

    def require(self, error: Exception) -> None:
        if not self:
            raise error


def on_host(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, for a pure function of numbers of which some are HostNumbers."""
    first = next(arg for arg in args if type(arg) is HostNumber)
    guards = first.trace.guards
    try:
        value = function(*[arg.value if type(arg) is HostNumber else arg for arg in args])
    except (ArithmeticError, ValueError):
        value = None
    if kind_of(value) is None:
        return function(*[arg.pin() if type(arg) is HostNumber else arg for arg in args])
    parts = [arg.expression if type(arg) is HostNumber else guards.constant(arg) for arg in args]
    name = guards.read(f"{guards.constant(function)}({', '.join(parts)})")
    guards.require(f"type({name}) is {guards.constant(type(value))}")
    return HostNumber(first.trace, name, value, first.path)


class DeviceNumber(Number):
    """A scalar tensor that plays a Python number.

    What is known in advance spares checks: `options` are its possible values, and `span` its
    least and greatest.
    """

    on_device = True

    def __init__(
        self,
        trace: Trace,
        tensor: Tensor,
        options: frozenset[int] | None = None,
        span: Span | None = None,
    ) -> None:
        self.trace, self.tensor, self.options = trace, tensor, options
        self.kind = {"b": bool, "i": int}.get(tensor.dtype.kind, float)
        self.span = (min(options), max(options)) if options else span

    def operand(self) -> Tensor:
        result: Tensor = ops.weak(self.tensor)
        return result

    def pin(self) -> Any:
        raise Unsupported("Python needs a number that depends on a tensor's value", _ON_DEVICE)

    def __abs__(self) -> Any:
        return DeviceNumber(self.trace, select((self < 0), -self, +self))  # type: ignore[operator]

    def require(self, error: Exception) -> None:
        self.trace.check(self.tensor, error)


def scalar(item: Any, kind: type) -> Tensor:
    """A number or its stand-in as a scalar tensor of this kind."""
    dtype = number_type(kind).dtype
    if type(item) is DeviceNumber and item.tensor.dtype == dtype:
        return item.tensor
    result: Tensor = full(item, shape=(), dtype=dtype.name)
    return result


def select(test: Any, a: Any, b: Any) -> Tensor:
    kind = kind_of(a) or int
    result: Tensor = ops.where(scalar(test, bool), scalar(a, kind), scalar(b, kind))
    return result


def truth_of(trace: Trace, item: Tensor | DeviceNumber) -> DeviceNumber:
    tensor = item.tensor if type(item) is DeviceNumber else item
    assert isinstance(tensor, Tensor)
    if tensor._type.size != 1:
        tensor.item()  # raises
    return DeviceNumber(trace, tensor if tensor._type is number_type(bool) else ops.truth(tensor))


def integer_of(trace: Trace, tensor: Tensor) -> DeviceNumber:
    if tensor._type.inexact or tensor._type.size != 1:
        operator.index(tensor)  # raises
    return DeviceNumber(trace, ops.integer(tensor))


def convert(number: DeviceNumber, kind: type) -> DeviceNumber:
    if number.kind is float and kind is int:
        number.pin()
    tensor = cast(number.tensor, dtype=number_type(kind).dtype.name)
    return number if number.kind is kind else DeviceNumber(number.trace, tensor)


def arithmetic(trace: Trace, name: str, a: Any, b: Any) -> Any:
    """`operator.<name>(a, b)` where an operand is a stand-in or a symbolic size."""
    function = getattr(operator, name)
    if not any(type(x) is DeviceNumber or jax.export.is_symbolic_dim(x) for x in (a, b)):
        return on_host(function, a, b)
    kinds = {kind_of(a), kind_of(b)}
    spans = _span(a), _span(b)
    result: type
    if name in ops.COMPARISONS:
        known = _decided(function, name, a, b)
        if known is not None:
            return known
        result = bool
    elif name in ("and_", "or_", "xor"):
        if float in kinds:
            raise TypeError(f"unsupported operand type for {name.rstrip('_')}: 'float'")
        if kinds == {bool} and name != "xor" and bool in (type(a), type(b)):
            constant, other = (a, b) if type(a) is bool else (b, a)
            return other if constant is (name == "and_") else constant
        result = bool if kinds == {bool} else int
    else:
        result = float if float in kinds or name == "truediv" else int
    work = next(kind for kind in (float, int, bool) if kind in kinds or kind is result)
    value, exact = ops.calculate(scalar(a, work), scalar(b, work), name=name)
    span = _result_span(function, name, *spans) if result is int else None
    if work is float or (result is int and span is None):
        trace.check(exact, ArithmeticError("A Python number went past what 32 bits can hold."))
    return DeviceNumber(trace, value, span=span)


def _span(item: Any) -> Span | None:
    if type(item) in (int, bool):
        return item, item
    if type(item) is not DeviceNumber:
        return None
    return (0, 1) if item.kind is bool else item.span


def _decided(function: Any, name: str, a: Any, b: Any) -> bool | None:
    """The result of a comparison, if it is the same for every value the operands can have."""
    if type(a) is DeviceNumber and a.options and type(b) is int:
        results = {function(option, b) for option in a.options}
    elif (x := _span(a)) and (y := _span(b)):
        if name in ("eq", "ne") and x[0] <= y[1] and y[0] <= x[1]:
            return None
        results = {function(i, j) for i in x for j in y}
    else:
        return None
    return results.pop() if len(results) == 1 else None


def _result_span(function: Any, name: str, a: Span | None, b: Span | None) -> Span | None:
    if name == "mod" and b and b[0] > 0:
        return 0, b[1] - 1
    if not a or not b or not (name in ("add", "sub", "mul") or (name == "floordiv" and b[0] > 0)):
        return None
    corners = [function(i, j) for i in a for j in b]
    return (min(corners), max(corners)) if max(map(abs, corners)) < 2**31 else None
