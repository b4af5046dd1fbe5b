"""Rules for the primitives that treat each element on its own."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from tracer.core.dtypes import DType, bfloat16, bool_, float16, float32, float64
from tracer.core.eager.on_numpy.translation import ANY, NUMBERS, REAL, Equation, NoRule, rule
from tracer.core.eager.on_numpy.values import COPY, ROW, Function, Value, apply, constant, rows


def each(
    function: Function,
    xs: Sequence[Value],
    dtype: DType | None = None,
    cost: float = COPY,
    calls: float = 1,
) -> Value:
    """A function that broadcasts as a ufunc does. `cost` is that of an element of 32 bits."""
    shapes = {x.shape for x in xs if x.shape}
    if len(shapes) < 2:
        shape, starts = shapes.pop() if shapes else (), 0.0
    else:
        columns = itertools.zip_longest(*[own[::-1] for own in shapes], fillvalue=1)
        shape = tuple([min(sizes) and max(sizes) for sizes in columns])[::-1]
        starts, calls = rows(shape, shapes), calls + 2
    work = math.prod(shape) * cost * max(xs[-1].dtype.itemsize / 4, 0.5) + ROW * starts
    return apply(function, xs, shape, xs[0].dtype if dtype is None else dtype, work, calls)


def _plain(
    names: str, function: Function, kinds: str, cost: float = COPY, calls: float = 1
) -> None:
    @rule(names, kinds, broadcasts=True)
    def translate(eqn: Equation, *xs: Value, **_: Any) -> Value:
        return each(function, xs, eqn.dtype, cost, calls)


def _as_unsigned(x: Any) -> Any:
    return x.view(f"u{x.itemsize}")


def _as_signed(x: Any) -> Any:
    return x.view(f"i{x.itemsize}")


def in_total_order(x: Any) -> Any:
    """Integers that are ordered as -NaN < -inf < -0.0 < 0.0 < inf < NaN."""
    if x.dtype.kind != "f":
        return x
    bits = _as_signed(x)
    return bits ^ _as_signed(_as_unsigned(bits >> (8 * x.itemsize - 1)) >> 1)


def _by_element(function: Function) -> Function:
    """A function of `math`. SciPy has ufuncs, but takes longer to import than XLA to compile."""

    def run(x: Any) -> Any:
        return np.fromiter(map(function, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)

    return run


def _power(x: Any, y: Any) -> Any:
    """In float32 NumPy's is a few bits off, even where the result is a whole number."""
    result = np.power(x, y, dtype=float64).astype(x.dtype)
    if y.size == 1 and y.item() == 0.5:  # NumPy has taken a square root
        return np.where(x == -np.inf, np.abs(x), result + 0)
    return result


for _name, _function, _kinds, _cost in [
    ("add add_any", np.add, NUMBERS, COPY),
    ("sub", np.subtract, NUMBERS, COPY),
    ("neg", np.negative, NUMBERS, COPY),
    ("abs", np.abs, REAL, COPY),
    ("square", np.square, REAL, COPY),
    ("eq", np.equal, NUMBERS, COPY),
    ("ne", np.not_equal, NUMBERS, COPY),
    ("lt", np.less, REAL, COPY),
    ("le", np.less_equal, REAL, COPY),
    ("gt", np.greater, REAL, COPY),
    ("ge", np.greater_equal, REAL, COPY),
    ("and", np.bitwise_and, "biu", COPY),
    ("or", np.bitwise_or, "biu", COPY),
    ("xor", np.bitwise_xor, "biu", COPY),
    ("not", np.invert, "biu", COPY),
    ("shift_left", np.left_shift, "iu", 1),
    ("is_finite", np.isfinite, "f", COPY),
    ("floor", np.floor, "f", COPY),
    ("ceil", np.ceil, "f", COPY),
    ("sqrt", np.sqrt, "f", 0.4),
    ("exp", np.exp, "f", 0.8),
    ("log", np.log, "f", 1),
    ("log2", np.log2, "f", 1),
    ("tanh", np.tanh, "f", 1),
    ("sin", np.sin, "f", 2),
    ("cos", np.cos, "f", 2),
    ("expm1", np.expm1, "f", 3),
    ("log1p", np.log1p, "f", 3),
    ("tan", np.tan, "f", 5),
    ("sinh", np.sinh, "f", 5),
    ("cosh", np.cosh, "f", 5),
    ("asin", np.arcsin, "f", 5),
    ("acos", np.arccos, "f", 5),
    ("atan", np.arctan, "f", 5),
    ("asinh", np.arcsinh, "f", 5),
    ("acosh", np.arccosh, "f", 5),
    ("atanh", np.arctanh, "f", 5),
    ("atan2", np.arctan2, "f", 5),
    ("erf", _by_element(math.erf), "f", 80),
    ("erfc", _by_element(math.erfc), "f", 80),
    ("real", operator.attrgetter("real"), "c", 1),
    ("imag", operator.attrgetter("imag"), "c", 1),
    ("conj", np.conjugate, "c", 1),
]:
    _plain(_name, _function, _kinds, _cost)  # type: ignore[arg-type]

_plain(
    "shift_right_logical",
    lambda x, n: (_as_unsigned(x) >> _as_unsigned(n)).view(x.dtype),
    "iu",
    1,
    3,
)
_plain(
    "shift_right_arithmetic",
    lambda x, n: (_as_signed(x) >> _as_signed(n)).view(x.dtype),
    "iu",
    1,
    3,
)
_plain("one_minus_square", lambda x: (1 + x) * (1 - x), "f", 3 * COPY, 3)  # from JAX 0.12 on
_plain("lt_to", lambda x, y: in_total_order(x) < in_total_order(y), REAL, 2, 10)
_plain("le_to", lambda x, y: in_total_order(x) <= in_total_order(y), REAL, 2, 10)


@rule("mul", NUMBERS, broadcasts=True)
def _multiply(eqn: Equation, x: Value, y: Value, **_: Any) -> Value:
    if x.dtype != eqn.dtype or y.dtype != eqn.dtype:
        raise NoRule("mul")
    if x.dtype.kind != "c" and (x.equals(1) or y.equals(1)):  # see `tracer_ops.exact`
        return x if y.equals(1) else y
    x, y = (y, x) if x.flags is not None else (x, y)
    if y.flags is not None:  # XLA selects, so that a NaN which is masked out stays out
        return each(np.where, [y.flags, x, constant(0, x.dtype)], x.dtype, 1.5, 2.5)
    return each(np.multiply, [x, y])


@rule("div", "iuf", broadcasts=True)
def _divide(eqn: Equation, x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        return x if y.equals(1) else each(np.divide, [x, y], cost=0.35)

    def towards_zero(x: Any, y: Any) -> Any:
        return np.where(y == 0, ~x.dtype.type(0), (x - np.fmod(x, y)) // y)

    return each(towards_zero, [x, y], cost=10, calls=8)


@rule("rem", "iuf", broadcasts=True)
def _remainder(eqn: Equation, x: Value, y: Value) -> Value:
    if x.dtype.kind == "f" or (y.constant is not None and y.constant.all()):
        return each(np.fmod, [x, y], cost=6)
    return each(lambda x, y: np.where(y == 0, x, np.fmod(x, y)), [x, y], cost=8, calls=5)


@rule("pow", "fi", broadcasts=True)
def _pow(eqn: Equation, x: Value, y: Value) -> Value:
    return each(_power, [x, y], cost=8, calls=5)


@rule("integer_pow", broadcasts=True)
def _integer_pow(eqn: Equation, x: Value, *, y: int) -> Value:
    one = result = constant(1, x.dtype)
    for bit in f"{abs(y):b}":
        result = _multiply(eqn, result, result)
        result = _multiply(eqn, result, x) if bit == "1" else result
    return _divide(eqn, one, result) if y < 0 else result


@rule("rsqrt", "f", broadcasts=True)
def _rsqrt(eqn: Equation, x: Value, **_: Any) -> Value:
    return _divide(eqn, constant(1, x.dtype), each(np.sqrt, [x], cost=0.4))


@rule("logistic", "f", broadcasts=True)
def _logistic(eqn: Equation, x: Value, **_: Any) -> Value:
    one, power = constant(1, x.dtype), each(np.exp, [each(np.negative, [x])], cost=0.8)
    return _divide(eqn, one, each(np.add, [power, one]))


@rule("sign", "iuf", broadcasts=True)
def _sign(eqn: Equation, x: Value) -> Value:
    sign = each(np.sign, [x], cost=1)
    return each(np.copysign, [sign, x], cost=1) if x.dtype.kind == "f" else sign


@rule("round", "f", broadcasts=True)
def _round(eqn: Equation, x: Value, *, rounding_method: lax.RoundingMethod) -> Value:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return each(np.rint, [x])
    under_half = np.nextafter(x.dtype.type(0.5), x.dtype.type(0))
    return each(lambda x: np.trunc(x + np.copysign(under_half, x)), [x], cost=2, calls=3)


def _extreme(function: np.ufunc, eqn: Equation, x: Value, y: Value) -> Value:
    """For XLA -0.0 is less than 0.0, where NumPy may take the second of two equal numbers."""
    x, y = (y, x) if x.constant is not None else (x, y)
    is_max = function is np.maximum
    if y.equals(-math.inf if is_max else math.inf):
        return x
    if x.dtype.kind != "f" or (y.constant is not None and y.constant.all()):
        return each(function, [x, y])
    if y.equals(0):
        wins = np.signbit(y.constant).item() != is_max
        return each(function, [x, y] if wins else [y, x])
    combine = np.bitwise_and if is_max else np.bitwise_or

    def choose(x: Any, y: Any) -> Any:
        return combine(_as_signed(function(x, y)), _as_signed(function(y, x))).view(x.dtype)

    def either_way(x: Any, y: Any) -> Any:
        result = function(x, y)
        if np.count_nonzero(_as_signed(result) << 1) == result.size:
            return result
        return np.where(result == 0, choose(x, y), result)

    return each(either_way, [x, y], cost=1, calls=4)


maximum, minimum = (functools.partial(_extreme, f) for f in (np.maximum, np.minimum))
rule("max", broadcasts=True)(maximum)
rule("min", broadcasts=True)(minimum)


@rule("clamp", broadcasts=True)
def _clamp(eqn: Equation, low: Value, x: Value, high: Value) -> Value:
    return minimum(eqn, maximum(eqn, x, low), high)


@rule("select_n", ANY, broadcasts=True)
def select(eqn: Equation, which: Value, *cases: Value) -> Value:
    first = cases[0]
    if which.constant is not None and len(chosen := set(which.constant.ravel().tolist())) == 1:
        return cases[min(max(int(chosen.pop()), 0), len(cases) - 1)]
    if all(x.constant is not None and x.shape == first.shape for x in cases):
        if len({x.constant.tobytes() for x in cases}) == 1:
            return first
    if which.dtype != bool_ or len(cases) != 2:
        raise NoRule("select_n")
    return each(np.where, [which, cases[1], first], eqn.dtype, 1.5, 2.5)


@rule("complex", "f", broadcasts=True)
def _complex(eqn: Equation, x: Value, y: Value) -> Value:
    def join(x: Any, y: Any) -> Any:
        result = np.empty(np.broadcast(x, y).shape, eqn.dtype)
        result.real, result.imag = x, y
        return result

    return each(join, [x, y], eqn.dtype, 2, 4)


def number(dtype: DType) -> tuple[Value, Value]:
    """An input that is a Python number, and that as an array."""
    given = Value((), np.dtype(object))
    return given, apply(np.asarray, [given, constant_dtype(dtype)], (), dtype)


def constant_dtype(dtype: DType) -> Value:
    return Value((), np.dtype(object), dtype)


@rule("convert_element_type", ANY, broadcasts=True)
def _convert(eqn: Equation, x: Value, **_: Any) -> Value:
    old, new = x.dtype, eqn.dtype
    if old == new:
        return x
    if x.function is np.asarray and new in (float32, float64):  # a `number`, in one call
        return apply(np.asarray, [x.operands[0], constant_dtype(new)], (), new)
    if old.kind == "c" and new.kind != "c":
        raise NoRule("convert_element_type")
    if {old, new} & {float16, bfloat16}:  # XLA goes through float32, and rounds twice
        x = each(operator.methodcaller("astype", float32), [x], float32, 4)
        if new.kind in "iu" or new == float32:
            return _convert(eqn, x)
        return each(operator.methodcaller("astype", new), [x], new, 4)
    if old.kind == "f" and new.kind in "iu":
        return each(functools.partial(_saturated, np.iinfo(new)), [x], new, 1.5, 5)
    result = each(operator.methodcaller("astype", new), [x], new, 0.5)
    result.flags = x if old == bool_ else None
    return result


def _saturated(limits: np.iinfo[Any], x: Any) -> Any:
    """XLA gives the nearest integer that there is, and 0 for NaN."""
    end, kind = float(limits.max + 1), limits.dtype.type
    if limits.min and np.count_nonzero(np.abs(x) < end) == x.size:
        return x.astype(kind)
    inside = np.where((x > limits.min) & (x < end), x, 0).astype(kind)
    return np.where(x >= end, kind(limits.max), np.where(x <= limits.min, kind(limits.min), inside))


# The polynomials of Giles, "Approximating the erfinv function" (2010), which XLA uses too.
_CENTRE = (2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
           -0.00125372503, -0.00417768164, 0.246640727, 1.50140941)  # fmt: skip
_TAILS = (-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
          -0.0076224613, 0.00943887047, 1.00167406, 2.83297682)  # fmt: skip


@rule("erf_inv", "f", broadcasts=True)
def _erf_inv(eqn: Equation, x: Value) -> Value:
    if x.dtype != float32:
        raise NoRule("erf_inv")
    centre, tails = ([np.asarray(c, float32) for c in each] for each in (_CENTRE, _TAILS))

    def polynomial(coefficients: Sequence[Any], w: Any) -> Any:
        result = w * coefficients[0] + coefficients[1]
        for coefficient in coefficients[2:]:
            result *= w
            result += coefficient
        return result

    def erf_inv(x: Any) -> Any:
        flat = x.reshape(-1)
        w = -np.log1p(flat * -flat)
        factor, (far,) = polynomial(centre, w - 2.5), (w >= 5).nonzero()
        if far.size:
            w = w[far]
            factor[far] = np.where(w == np.inf, w, polynomial(tails, np.sqrt(w) - 3))
        return (factor * flat).reshape(x.shape)

    return each(erf_inv, [x], cost=6, calls=30)
