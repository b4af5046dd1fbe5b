"""Stand-ins for Python numbers that a Program must not bake in.

A HostNumber changes between calls: the guards compute it, in Python, and pass it in. A
DeviceNumber depends on a tensor branch or loop: the Program computes it, and checks that it gave
what Python would have. Ints and floats both have 64 bits there.

A free size is one of these whose `size` is a symbolic dimension. Sums, products and quotients of
sizes are sizes too, and cost nothing until a guard or an op needs their values.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tracer.core.checks import check
from tracer.core.dispatch import cast, full
from tracer.core.errors import user_source
from tracer.core.modes import modes
from tracer.core.ranges.intervals import of_dtype, proves
from tracer.core.storage import Symbolic, as_dims
from tracer.core.tensor import Tensor
from tracer.ir import intervals
from tracer.ir.intervals import Range
from tracer.ir.sizes import FUNCTIONS, MAX_POWER, Dim, evaluate_size, names_in
from tracer.ir.types import TensorType, number_type, tensor_type
from tracer.jit.errors import Unsupported
from tracer.jit.guards.conditions import HasType, IsTrue
from tracer.jit.guards.sources import USER_CODE, Constant, Source, call_of
from tracer.jit.kinds import TraceOnly, is_atom
from tracer.jit.symbolic.facts import Fact, compared
from tracer.jit.symbolic.number_inputs import NumberInputs
from tracer.runtime import ops

_AS_WIDE_AS_PYTHONS = (np.float64, np.int64, np.bool_)
_INT64 = of_dtype(np.dtype(np.int64))
_DIVISIONS = ("truediv", "floordiv", "mod")
_ANY_SIZE = "Compare it or compute with it instead, or give that size in the InputSpec."


def kind_of(item: object) -> type | None:
    """bool, int or float for a number or its stand-in."""
    if isinstance(item, Number):
        return item.kind
    if not is_atom(item):  # such as a subclass of float, which may have operators of its own
        return None
    if isinstance(item, bool | np.bool_):
        return bool
    if isinstance(item, int | np.integer):
        return int
    return float if isinstance(item, float | np.floating) else None


def _operator(name: str) -> Callable[[Number, object], Any]:
    return lambda self, other: arithmetic(name, self, other) if kind_of(other) else NotImplemented


def _reflected(name: str) -> Callable[[Number, object], Any]:
    return lambda self, other: arithmetic(name, other, self) if kind_of(other) else NotImplemented


class Number(Symbolic, TraceOnly):
    """Passes for a bool, int or float. Whatever needs its value pins it."""

    kind: type
    is_late = False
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
        return format(self.pin(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        # The library puts a size in text only for an error's message, which need not fix it.
        is_in_message = self.size is not None and _sizes().library_calls
        return str(self.size) if is_in_message else repr(self.pin())

    def extreme(self, function: Callable[..., Any], other: Any) -> Any:
        return extreme(function, self, other)

    def _size_operand(self) -> Tensor | None:
        """A size as an op, unless it may not fit in 64 bits."""
        if self.size is None or not proves(_sizes().span(self.size), *_INT64):
            return None
        result: Tensor = ops.dimension(size=self.size)
        result._bounds = _sizes().range(self)
        return result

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

    def __init__(
        self, inputs: NumberInputs[HostNumber], source: Source | None, value: Any, path: str
    ) -> None:
        self.inputs, self.value, self.path = inputs, value, path
        self.follows_sizes = False  # whether it is computed from free sizes
        if source is not None:
            self.source = source
        self.kind = kind_of(value) or float

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    @functools.cached_property
    def source(self) -> Source:
        found: Source = _sizes().source(self.size)
        return found

    def operand(self) -> Tensor:
        found = self._size_operand()
        return self.inputs.operand(self) if found is None else found

    def operand_beside(self, dtypes: Sequence[np.dtype[Any]]) -> Tensor:
        if self.kind is not int or not _has_narrow_integers(dtypes) or on_host(_is_small, self):
            return self.operand()
        result: Tensor = cast(self.operand(), dtype="int64")
        return result

    def pin(self) -> Any:
        self.inputs.pin(self)
        return self.value

    def as_size(self) -> Any:
        if self.size is not None:
            return self
        if self.follows_sizes and self.kind is int:
            return _sizes().derived(self)
        self.inputs.will_be_size(self)
        return operator.index(self.pin())

    def __bool__(self) -> bool:
        truth, guards = bool(self.value), self.inputs.guards
        guards.require(IsTrue(self.source, truth))
        guards.note(f"a test of {self.path} at {user_source()}", repr(truth))
        return truth

    def __abs__(self) -> object:
        return on_host(abs, self) if self.size is None else extreme(max, self, -self)

    def __neg__(self) -> object:
        return on_host(operator.neg, self) if self.size is None else self * -1

    def require(self, error: Exception) -> None:
        if not self:
            raise error


def _has_narrow_integers(dtypes: Sequence[np.dtype[Any]]) -> bool:
    """Beside these a weak int would wrap, so eager mode takes a large one as an int64."""
    return any(dtype.kind in "iu" and dtype.itemsize < 8 for dtype in dtypes)


def _is_small(number: int) -> bool:
    return abs(number) < 2**31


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
    result.follows_sizes = any(type(arg) is HostNumber and arg.follows_sizes for arg in args)
    return result


class DeviceNumber(Number):
    """A scalar tensor that plays a Python number.

    `options` are its possible values and `span` its least and greatest, where those are known.
    They let comparisons be decided while tracing, and overflow checks be left out.
    """

    on_device = True
    fact: Fact | None = None  # that it stands for, if it compares sizes
    ceiling: Dim | None = None  # a size that it does not pass, if it is never negative

    def __init__(
        self,
        tensor: Tensor | None,
        options: frozenset[int] | None = None,
        span: Range | None = None,
    ) -> None:
        self._tensor, self.options = tensor, options
        self.kind = int if tensor is None else {"b": bool, "i": int}.get(tensor.dtype.kind, float)
        self.span = (min(options), max(options)) if options else span

    @property
    def tensor(self) -> Tensor:
        """That of a size or a fact is recorded for each use, so it belongs to no branch."""
        if self._tensor is not None:
            return self._tensor
        if self.fact is not None:
            test = _calculated(self.fact.test, _sizes().number(self.fact.size), 0)
            return scalar(test, bool)
        if (found := self._size_operand()) is not None:
            return scalar(found, int)
        variables = {name: _sizes().variable(name) for name in names_in(self.size)}
        return scalar(evaluate_size(self.size, variables, _CHECKED), int)

    @property
    def is_symbolic(self) -> bool:
        return self._tensor is None

    def operand(self) -> Tensor:
        if (result := self._size_operand()) is None:
            result = ops.weak(self.tensor)
            result._bounds = self.span
        return result

    def operand_beside(self, dtypes: Sequence[np.dtype[Any]]) -> Tensor:
        is_small = self.span and all(map(_is_small, self.span))
        if self.kind is int and _has_narrow_integers(dtypes) and not is_small:
            fits = ops.in_range(self.tensor, 1 - 2**31, 2**31, None)
            check(fits, OverflowError("A Python int does not fit beside a narrower tensor."))
        return self.operand()

    def pin(self) -> Any:
        if self.is_symbolic and not _sizes().has_guards:
            raise Unsupported("Python needs the value of a size that is None", _ANY_SIZE)
        raise Unsupported(*_unknown_number())

    def as_size(self) -> Any:
        if self.size is None and not self.is_symbolic:
            raise NotASize(*_unknown_number())
        return self.pin() if self.size is None else self

    def __bool__(self) -> bool:
        test: Any = self if self.size is None else self != 0
        if type(test) is DeviceNumber and test.fact is not None:
            if (known := _sizes().decide(test.fact)) is None:
                raise Undecided(test)
            return bool(known)
        return test if type(test) is bool else bool(self.pin())

    def __abs__(self) -> Any:
        if self.size is not None:
            return extreme(max, self, -self)
        return DeviceNumber(select((self < 0), -self, +self))

    def require(self, error: Exception) -> None:
        check(self.tensor, error)
        _sizes().assume(self.fact, True)


def _unknown_number() -> tuple[str, str]:
    """Why Python cannot have a number that the Program computes, and the way out."""
    cause, sizes = "Python needs a number that depends on a tensor's value", _sizes()
    if sizes.is_used and not sizes.has_guards:
        way_out = "Keep it a tensor, or give that size in the InputSpec."
        return f"{cause}, or on a size that is None", way_out
    return cause, "Keep it a tensor, or compute it outside the function."


class NotASize(Unsupported):
    """An op needs a size, and is given a number that the Program computes."""


class Undecided(Unsupported):
    """Code that is not interpreted has asked about a size that only the Program will know.

    If it can be run again, it is traced for each answer.
    """

    def __init__(self, test: DeviceNumber) -> None:
        super().__init__("Python needs to know about a size that is not fixed", _ANY_SIZE)
        self.test = test


def _sizes() -> Any:
    """The FreeSizes of the trace."""
    graph: Any = modes.recorder
    return graph.sizes


def is_size(item: object) -> bool:
    return issubclass(type(item), Number) and item.size is not None  # type: ignore[attr-defined]


def are_sizes(items: Sequence[object]) -> bool:
    """Whether these are free sizes, or those and ints."""
    return any(map(is_size, items)) and all(
        is_size(x) or (type(x) is int and _is_small(x)) for x in items
    )


def _of_sizes(name: str, a: Any, b: Any) -> Any:
    """`operator.<name>(a, b)` as a size or a fact, if it is one."""
    sizes, (x, y) = _sizes(), as_dims((a, b))
    if name in ops.COMPARISONS:
        return sizes.truth(compared(name, x, y))
    if name in ("floordiv", "mod"):
        check(b != 0, ZeroDivisionError("integer division or modulo by zero"))
        if (b > 0) is not True and (b >= 0) is not True:
            return None
    elif name == "pow":
        return sizes.number(x**y) if type(y) is int and 0 < y <= MAX_POWER else None
    return sizes.number(FUNCTIONS[name](x, y)) if name in FUNCTIONS else None


def extreme(function: Callable[..., Any], a: Any, b: Any) -> Any:
    """`max` or `min` of two ints, with no branch."""
    if not any(isinstance(x, Number) for x in (a, b)):
        return function(a, b)
    if are_sizes((a, b)):
        for first, second in ((a, b), (b, a)):
            if _sizes().decide(compared("ge", *as_dims((first, second)))):
                return first if function is max else second
        dims = as_dims((a, b))
        # JAX takes every variable to be at least 1, so what it simplifies may be wrong for 0.
        if (size := FUNCTIONS[function.__name__](*dims)) not in dims:
            return _sizes().number(size)
    if DeviceNumber not in (type(a), type(b)):
        return on_host(function, a, b)
    result = _calculated(function.__name__, a, b)
    return _sizes().counted(result)


def rounded(number: DeviceNumber, name: str) -> Any:
    """`int(number)`, rounded as `ops.rounded` says."""
    if number.kind is not float:
        return convert(number, int)
    value, fits = ops.rounded(number.tensor, name=name)
    check(fits, OverflowError("A float cannot be converted to an int of 64 bits."))
    result = DeviceNumber(value)
    result.ceiling = number.ceiling
    return _sizes().counted(result)


Truth = bool | DeviceNumber  # a condition, which is a DeviceNumber if a tensor decides it


def stored_type(kind: type) -> TensorType:
    """The type of the tensor in a DeviceNumber of this kind."""
    return tensor_type((), number_type(kind).dtype)


def scalar(item: object, kind: type) -> Tensor:
    """A number or its stand-in as the tensor of a DeviceNumber of this kind."""
    dtype = number_type(kind).dtype
    if type(item) is DeviceNumber:
        item = item.tensor
        if item._type.dtype.name == dtype.name:
            return item
    result: Tensor = full(item, shape=(), dtype=dtype.name)
    return result


def select(test: Truth, a: object, b: object) -> Tensor:
    kind = kind_of(a) or int
    result: Tensor = ops.where(scalar(test, bool), scalar(a, kind), scalar(b, kind))
    return result


def truth_of(item: Tensor | DeviceNumber) -> DeviceNumber:
    if type(item) is DeviceNumber and item.fact is not None:
        return item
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
    if number.kind is kind:
        return number
    result = DeviceNumber(cast(number.tensor, dtype=number_type(kind).dtype.name))
    result.ceiling = _ceiling(number)
    return result


def number_of(tensor: Tensor) -> DeviceNumber:
    """`tensor.item()`."""
    if tensor._type.inexact:
        return DeviceNumber(ops.real(tensor, dtype="float64"))
    return truth_of(tensor) if tensor.dtype.kind == "b" else integer_of(tensor)


def arithmetic(name: str, a: object, b: object) -> object:
    """`operator.<name>(a, b)` where an operand is a stand-in."""
    function = getattr(operator, name)
    for operand in (a, b):
        if isinstance(operand, Number) and operand.is_late:
            return operand.combine(function, a, b)
    if are_sizes((a, b)) and (found := _of_sizes(name, a, b)) is not None:
        return found
    if DeviceNumber not in (type(a), type(b)):
        return on_host(function, a, b)
    if name == "xor" and b is True and type(a) is DeviceNumber and a.fact is not None:
        return _sizes().truth(a.fact.negated())
    return _calculated(name, a, b)


def _calculated(name: str, a: Any, b: Any) -> Any:
    """The same, by an op."""
    if not any(isinstance(x, Number) for x in (a, b)):
        return FUNCTIONS[name](a, b)
    if name in ("max", "min"):
        chosen = DeviceNumber(select(_calculated("ge" if name == "max" else "le", a, b), a, b))
        chosen.ceiling = _result_ceiling(name, a, b)
        return chosen
    function = getattr(operator, name)
    _require_python_numbers(name, a, b)
    kinds = {kind_of(a), kind_of(b)}
    if name == "pow" and float not in kinds and (type(b) is int or is_size(b)) and b < 0:
        kinds.add(float)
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
    value, agrees = ops.calculate(scalar(a, work), scalar(b, work), name=name)
    span = _result_span(name, *spans) if result is int else None
    if span is None and _may_disagree(name, result, a, b):
        if name in _DIVISIONS and type(b) is DeviceNumber:
            check(b != 0, ZeroDivisionError("division by zero"))
        check(agrees, ArithmeticError("Python gives an error here, or an int of over 64 bits."))
    number = DeviceNumber(value, span=span)
    number.ceiling = _result_ceiling(name, a, b)
    return number


_CHECKED = {name: functools.partial(_calculated, name) for name in intervals.RULES}


def _ceiling(item: Any) -> Dim | None:
    if type(item) in (int, float):
        return math.ceil(item) if 0 <= item < 2**31 else None
    if type(item) is not DeviceNumber:
        return None
    return item.size if item.size is not None and proves(item.span, 0, math.inf) else item.ceiling


def _result_ceiling(name: str, a: Any, b: Any) -> Dim | None:
    """It need not be tight: it is the capacity of a size such as `int(n * 0.7)`."""
    x, y = _ceiling(a), _ceiling(b)
    if x is None or y is None:
        return None
    if name in ("truediv", "floordiv") and type(b) in (int, float) and b > 2**-31:
        return x * math.ceil(1 / b)
    if name in ("truediv", "floordiv") and kind_of(b) is int:
        return x
    if name == "pow" and type(b) in (int, float) and y <= MAX_POWER:
        return (x + 1) ** max(y, 1)
    if name == "min":
        return FUNCTIONS[name](x, y)
    return {"add": x + y, "max": x + y, "mul": x * y, "mod": y}.get(name)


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


def _span(item: Any) -> Range | None:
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


def _result_span(name: str, a: Range | None, b: Range | None) -> Range | None:
    """The range of an int result, if that is sure to exist and to fit in 64 bits."""
    rule, limits = intervals.RULES.get(name), _INT64
    if rule is None or (name in _DIVISIONS and not proves(b, 1, limits[1])):
        return None
    span = rule(a or limits, b or limits)
    return span if proves(span, *limits) else None


def _may_disagree(name: str, result: type, a: object, b: object) -> bool:
    """Whether Python may raise, or give an int that 64 bits cannot hold."""
    if name in _DIVISIONS:
        return type(b) is DeviceNumber or not b
    if result is not int or name not in ("add", "sub", "mul"):
        return name == "pow"
    # A counter would otherwise make every call wait, to no purpose in 2**32 iterations.
    steps = [span for span in (_span(a), _span(b)) if span and all(map(_is_small, span))]
    return name == "mul" or not steps
