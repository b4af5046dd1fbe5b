"""Stand-ins for Python numbers that a Program must not bake in.

A HostNumber changes between calls: the guards compute it, in Python, and pass it in. A
DeviceNumber depends on a tensor branch or loop: the Program computes it, and checks that it gave
what Python would have. Integers have 32 bits there. Floats have 64, but for `wide_floats`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from tracer.core.checks import check
from tracer.core.dispatch import cast, full
from tracer.core.errors import user_source
from tracer.core.modes import modes
from tracer.core.ranges import of_number
from tracer.core.recorder import Lazy
from tracer.core.storage import Symbolic
from tracer.core.tensor import Tensor, wrap
from tracer.ir.block import Value
from tracer.ir.sizes import names_in
from tracer.ir.types import TensorType, number_type, tensor_type
from tracer.jit.errors import Retry, Unsupported
from tracer.jit.guards.builder import Guards
from tracer.jit.guards.conditions import Between, HasType, IsTrue
from tracer.jit.guards.sources import USER_CODE, Constant, Source, call_of
from tracer.jit.kinds import TraceOnly, is_atom, is_free_size
from tracer.jit.symbolic.profile import Profile
from tracer.jit.symbolic.range_guards import InputRange
from tracer.jit.symbolic.size_profile import Obstacle
from tracer.jit.symbolic.sizes import remainder
from tracer.jit.symbolic.speculation import Region
from tracer.runtime import floats, ops

Span = tuple[int, int]
MAX_PINS = {int: 8, float: 2}  # traces that may differ only in one number that Python needs
_AS_WIDE_AS_PYTHONS = (np.float64, np.int64, np.bool_)
_ON_SIZES: dict[object, Callable[..., Any]] = {
    **{f: f for f in (operator.add, operator.sub, operator.mul, operator.neg)},
    **{f: f for f in (operator.floordiv, operator.mod)},
    **dict.fromkeys((int, operator.index), lambda size: size),
    max: lambda *sizes: functools.reduce(jax.core.max_dim, sizes),
    min: lambda *sizes: functools.reduce(jax.core.min_dim, sizes),
}
_ON_DEVICE = "Keep it a tensor, or compute it outside the function."


def kind_of(item: object) -> type | None:
    """bool, int or float for a number or its stand-in."""
    if isinstance(item, Number):
        return item.kind
    if not is_atom(item):  # such as a subclass of float, which may have operators of its own
        return None
    if isinstance(item, bool | np.bool_):
        return bool
    if isinstance(item, int | np.integer) or is_free_size(item):
        return int
    return float if isinstance(item, float | np.floating) else None


def _operator(name: str) -> Callable[[Number, object], Any]:
    return lambda self, other: arithmetic(name, self, other) if kind_of(other) else NotImplemented


def _reflected(name: str) -> Callable[[Number, object], Any]:
    return lambda self, other: arithmetic(name, other, self) if kind_of(other) else NotImplemented


class Number(Symbolic, TraceOnly):
    """Passes for a bool, int or float. Whatever needs its value pins it."""

    kind: type
    on_device = is_late = False
    size: Any = None  # the symbolic dimension that it equals, if it is a free size
    __array_priority__ = 50

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

    def combine(self, function: Callable[..., object], a: object, b: object) -> object:
        """`function(a, b)`, where this is one of the operands and `is_late`."""
        raise NotImplementedError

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

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.pin(), dtype)

    def __format__(self, spec: str) -> str:
        return format(self.pin(), spec)

    def __repr__(self) -> str:
        return repr(self.pin())

    def __neg__(self) -> object:
        return arithmetic("mul", self, -1)

    def __pos__(self) -> object:
        return arithmetic("mul", self, 1)

    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _operator("truediv"), _reflected("truediv")
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _operator("mod"), _reflected("mod")
    __pow__, __rpow__ = _operator("pow"), _reflected("pow")
    __and__, __rand__ = _operator("and_"), _reflected("and_")
    __or__, __ror__ = _operator("or_"), _reflected("or_")
    __xor__, __rxor__ = _operator("xor"), _reflected("xor")


class HostNumber(Number):
    """`source` gives the number on each call. On the call that is being traced it is `value`."""

    def __init__(self, inputs: NumberInputs, source: Source, value: Any, path: str) -> None:
        self.inputs, self.source, self.value, self.path = inputs, source, value, path
        self.kind = kind_of(value) or float

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def operand(self) -> Tensor:
        return self.inputs.operand(self)

    def pin(self) -> Any:
        self.inputs.pin(self)
        return self.value

    def as_size(self) -> Any:
        if self.size is None:
            self.inputs.will_be_size(self)
        return self.pin() if self.size is None else self.size

    def __bool__(self) -> bool:
        truth, guards = bool(self.value), self.inputs.guards
        guards.require(IsTrue(self.source, truth))
        guards.note(f"a test of {self.path} at {user_source()}", repr(truth))
        return truth

    def __abs__(self) -> object:
        return on_host(abs, self)

    def __neg__(self) -> object:
        return on_host(operator.neg, self)

    def require(self, error: Exception) -> None:
        if not self:
            raise error


class NumberInputs:
    """The HostNumbers of one trace: those that the Program takes, and those pinned to a value.

    Without `wide_floats`, a float that the Program computes has 32 bits, and is checked for
    comparisons that are too close to call. A TPU has no more, and a saved Program may run on one.
    """

    def __init__(self, guards: Guards, root: Region, profile: Profile, must_capture: bool) -> None:
        self.guards = guards
        self.guarded = True  # False if the Program is to stand alone
        self.operands: dict[Source, tuple[HostNumber, Lazy]] = {}
        self.pinned: dict[str, str] = {}  # by path
        self.integers: set[str] = set()  # the paths of the outside ints that change
        self._root, self._profile, self._must_capture = root, profile, must_capture

    @property
    def wide_floats(self) -> bool:
        return self.guarded and jax.default_backend() != "tpu"

    def operand(self, number: HostNumber) -> Tensor:
        if number.source not in self.operands:
            if number.kind is int:
                if not -(2**31) <= number.value < 2**31:
                    raise Unsupported(f"{number.path} is too wide an integer for a Program")
                self.guards.require(Between(number.source, -(2**31) - 1, 2**31))
            value = Value(number_type(number.kind), number.path)
            self.operands[number.source] = number, self._root.define(value)
        lazy = self.operands[number.source][1]
        tensor: Tensor = wrap(lazy, lazy.value.type)
        tensor._bounds = InputRange(of_number, number.source, number.value, number.path)
        return tensor

    def will_be_size(self, number: HostNumber) -> None:
        """Trace again with the changing int that `number` comes from as a free size."""
        sizes = self._profile.sizes
        if sizes.frees and number.path in self.integers and number.path not in sizes.numbers:
            sizes.numbers.add(number.path)
            raise Retry

    def pin(self, number: HostNumber) -> None:
        """Make this trace apply only to the value that `number` has now."""
        if number.size is not None:
            obstacle = Obstacle("Python needs its value", user_source())
            self._profile.sizes.fix(names_in(str(number.size)), obstacle)
            raise Retry
        if number.kind is not bool:
            # Each value is a trace of its own, told apart by the first thing that it pins.
            value = self.pinned.setdefault(number.path, repr(number.value))
            earlier = self._profile.pins.get(number.path, set()) - {value}
            if len(earlier) >= MAX_PINS[number.kind] and not self._must_capture:
                raise Unsupported(f"Python needs the value of {number.path}, which keeps changing")
            self.guards.note(f"the value of {number.path}", repr(number.value))
        self.guards.require_value(number.source, number.value)


def on_host(function: Callable[..., object], *args: object) -> object:
    """`function(*args)`, for a pure function of numbers of which some are HostNumbers."""
    first = next(arg for arg in args if type(arg) is HostNumber)
    guards = first.inputs.guards
    try:
        value = function(*[arg.value if type(arg) is HostNumber else arg for arg in args])
    except (ArithmeticError, ValueError):
        value = None
    if kind_of(value) is None:
        return function(*[arg.pin() if type(arg) is HostNumber else arg for arg in args])
    parts = [arg.source if type(arg) is HostNumber else Constant(arg) for arg in args]
    source = guards.read(call_of(function, *parts, raises=USER_CODE))
    guards.require(HasType(source, Constant(type(value))))
    result = HostNumber(first.inputs, source, value, first.path)
    return _sized(result, function, args)


def _sized(result: Number, function: object, args: Sequence[Any]) -> object:
    """`result`, which is a free size too if `function` keeps sizes and ints whole."""
    dims = [x.size if issubclass(type(x), Number) else x for x in args]
    on_sizes = _ON_SIZES.get(function)
    if function is operator.mod and type(result) is HostNumber:
        on_sizes = remainder
    if on_sizes and any(map(is_free_size, dims)):
        if all(type(dim) is int or is_free_size(dim) for dim in dims):
            dim = on_sizes(*dims)
            if type(result) is HostNumber and not is_free_size(dim):
                return int(dim)
            result.size = dim if is_free_size(dim) else None
    return result


class DeviceNumber(Number):
    """A scalar tensor that plays a Python number.

    `options` are its possible values and `span` its least and greatest, where those are known.
    They let comparisons be decided while tracing, and overflow checks be left out.
    """

    on_device = True

    def __init__(
        self,
        tensor: Tensor,
        options: frozenset[int] | None = None,
        span: Span | None = None,
    ) -> None:
        self.tensor, self.options = tensor, options
        self.kind = {"b": bool, "i": int}.get(tensor.dtype.kind, float)
        self.is_wide = tensor._type is floats.WORDS
        self.span = (min(options), max(options)) if options else span

    def operand(self) -> Tensor:
        result: Tensor = ops.weak(floats.narrow(self.tensor) if self.is_wide else self.tensor)
        result._bounds = self.span
        return result

    def pin(self) -> Any:
        raise Unsupported("Python needs a number that depends on a tensor's value", _ON_DEVICE)

    def as_size(self) -> Any:
        return self.pin() if self.size is None else self.size

    def __abs__(self) -> Any:
        return DeviceNumber(select((self < 0), -self, +self))

    def require(self, error: Exception) -> None:
        check(self.tensor, error)


Truth = bool | DeviceNumber  # a condition, which is a DeviceNumber if a tensor decides it


def stored_type(kind: type) -> TensorType:
    """The type of the tensor in a DeviceNumber of this kind."""
    graph: Any = modes.recorder
    if kind is float and graph.numbers.wide_floats:
        return floats.WORDS
    return tensor_type((), number_type(kind).dtype)


def _words(item: Any) -> Tensor:
    words: Tensor
    if type(item) is DeviceNumber:
        words = item.tensor if item.is_wide else floats.widen(item.tensor)
    elif type(item) is HostNumber:
        words = floats.join_words(*[on_host(floats.word_of, item, i) for i in (0, 1)])
    else:
        words = floats.join_words(*[floats.word_of(item, i) for i in (0, 1)])
    return words


def scalar(item: object, kind: type) -> Tensor:
    """A number or its stand-in as the tensor of a DeviceNumber of this kind."""
    if stored_type(kind) is floats.WORDS:
        return _words(item)
    dtype = number_type(kind).dtype
    if type(item) is DeviceNumber and item.tensor._type.dtype_name == dtype.name:
        return item.tensor
    result: Tensor = full(item, shape=(), dtype=dtype.name)
    return result


def select(test: Truth, a: object, b: object) -> Tensor:
    kind = kind_of(a) or int
    result: Tensor = ops.where(scalar(test, bool), scalar(a, kind), scalar(b, kind))
    return result


def truth_of(item: Tensor | DeviceNumber) -> DeviceNumber:
    if type(item) is DeviceNumber and item.is_wide:
        item = DeviceNumber(floats.calculate(item.tensor, _words(0.0), name="ne")[0])
    tensor = item.tensor if type(item) is DeviceNumber else item
    assert isinstance(tensor, Tensor)
    if tensor._type.size != 1:
        tensor.item()  # raises
    return DeviceNumber(tensor if tensor._type is number_type(bool) else ops.truth(tensor))


def integer_of(tensor: Tensor) -> DeviceNumber:
    if tensor._type.inexact or tensor._type.size != 1:
        operator.index(tensor)  # raises
    return DeviceNumber(ops.integer(tensor))


def convert(number: DeviceNumber, kind: type) -> DeviceNumber:
    if number.kind is float and kind is int:
        number.pin()
    if number.kind is kind:
        return number
    if stored_type(kind) is floats.WORDS:
        return DeviceNumber(_words(number))
    return DeviceNumber(cast(number.tensor, dtype=number_type(kind).dtype.name))


def number_of(tensor: Tensor) -> DeviceNumber:
    """`tensor.item()`, for an integer of up to 32 bits, or with `wide_floats` for any float."""
    if tensor._type.inexact:
        return DeviceNumber(floats.widen(tensor))
    return truth_of(tensor) if tensor.dtype.kind == "b" else integer_of(tensor)


def arithmetic(name: str, a: object, b: object) -> object:
    """`operator.<name>(a, b)` where an operand is a stand-in or a symbolic size."""
    function = getattr(operator, name)
    for operand in (a, b):
        if isinstance(operand, Number) and operand.is_late:
            return operand.combine(function, a, b)
    if not any(type(x) is DeviceNumber or is_free_size(x) for x in (a, b)):
        return on_host(function, a, b)
    if DeviceNumber in (type(a), type(b)):
        _require_python_numbers(name, a, b)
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
    if stored_type(work) is floats.WORDS:
        return _in_64_bits(name, a, b)
    value, exact = ops.calculate(scalar(a, work), scalar(b, work), name=name)
    span = _result_span(function, name, *spans) if result is int else None
    if work is float or (result is int and span is None):
        check(exact, ArithmeticError("A Python number went past what 32 bits can hold."))
    return _sized(DeviceNumber(value, span=span), function, (a, b))


def _require_python_numbers(name: str, *operands: object) -> None:
    """The Program would lose a NumPy scalar's type, and its rounding or wrapping with it."""
    graph: Any = modes.recorder
    only_value = name in ops.COMPARISONS or not graph.numbers.guarded
    for cls in (x.__class__ for x in operands):
        if issubclass(cls, np.generic) and not (only_value and cls in _AS_WIDE_AS_PYTHONS):
            raise Unsupported(
                f"a NumPy {cls.__name__} meets a number that a tensor decides",
                "Convert it with float() or int().",
            )


def _in_64_bits(name: str, a: object, b: object) -> DeviceNumber:
    value, defined = floats.calculate(_words(a), _words(b), name=name)
    divides = name in ("truediv", "floordiv", "mod")
    if name == "pow" or (divides and (type(b) is DeviceNumber or not b)):
        check(defined, ArithmeticError("Python's arithmetic gives no float here."))
    return DeviceNumber(value)


def _span(item: Any) -> Span | None:
    if type(item) in (int, bool):
        return item, item
    if type(item) is not DeviceNumber:
        return None
    return (0, 1) if item.kind is bool else item.span


def _decided(function: Callable[[int, int], Any], name: str, a: Any, b: Any) -> bool | None:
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


def _result_span(
    function: Callable[[int, int], Any], name: str, a: Span | None, b: Span | None
) -> Span | None:
    if name == "mod" and b and b[0] > 0:
        return 0, b[1] - 1
    if not a or not b or not (name in ("add", "sub", "mul") or (name == "floordiv" and b[0] > 0)):
        return None
    corners = [function(i, j) for i in a for j in b]
    return (min(corners), max(corners)) if max(map(abs, corners)) < 2**31 else None
