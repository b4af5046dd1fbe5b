"""Arithmetic, comparisons, bits and casts.

ONNX leaves open what a division by zero, a long shift or a cast out of range gives. These rules
give what XLA does. A result may be wider than the primitive's: it is cast back.
"""

from __future__ import annotations

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.onnx.nodes import PRIMITIVES, Lacking, common, is_float, mapped, node, rule, sizes
from tracer.sizes.extents import Dim

_ARITHMETIC = {"add": "Add", "add_any": "Add", "sub": "Sub", "mul": "Mul"}
_COMMON = {
    "max": "Max",
    "min": "Min",
    "abs": "Abs",
    "floor": "Floor",
    "ceil": "Ceil",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "sin": "Sin",
    "cos": "Cos",
    "tanh": "Tanh",
    "logistic": "Sigmoid",
}
_ORDERS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}


def _arithmetic(op: str, x: Array, y: Array, out_dtype: Any = None) -> Array:
    operands = [each.astype(out_dtype or x.dtype) for each in (x, y)]
    return mapped(op, *[x if x.dtype.kind in "iu" else common(x) for x in operands])


def _common(op: str, *operands: Array, **_: Any) -> Array:
    return mapped(op, *map(common, operands))


def _compare(op: str, x: Array, y: Array) -> Array:
    return mapped(op, common(x), common(y), dtype=bool)


def _bitwise(op: str, *operands: Array) -> Array:
    return mapped(op if operands[0].dtype == bool else f"Bitwise{op}", *operands)


for _names, _apply in (
    (_ARITHMETIC, _arithmetic),
    (_COMMON, _common),
    (_ORDERS, _compare),
    ({name: name.title() for name in ("and", "or", "xor", "not")}, _bitwise),
):
    PRIMITIVES.update({name: functools.partial(_apply, op) for name, op in _names.items()})

PRIMITIVES.update(
    ne=lambda x, y: ~(x == y),
    neg=lambda x: 0 - x if x.dtype.kind == "u" else mapped("Neg", common(x)),
    square=lambda x: x * x,
    rsqrt=lambda x, **_: mapped("Reciprocal", lax.sqrt(common(x))),
    is_finite=lambda x: abs(x) < np.inf,
    clamp=lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
)


def is_nan(x: Array) -> Array:
    return mapped("IsNaN", common(x), dtype=bool)


@rule(PRIMITIVES, "sign")
def _sign(x: Array) -> Array:
    sign = mapped("Sign", common(x))
    return jnp.where(is_nan(x), x, sign) if is_float(x) else sign


@rule(PRIMITIVES, "round")
def _round(x: Array, *, rounding_method: lax.RoundingMethod) -> Array:
    even = mapped("Round", x := common(x))
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return even
    return jnp.where(abs(x - even) == 0.5, x + 0.5 * lax.sign(x), even)


@rule(PRIMITIVES, "div")
def _div(x: Array, y: Array) -> Array:
    if is_float(x):
        return mapped("Div", common(x), common(y))
    # A division by 0, or of the least integer by -1, would stop the processor.
    ones = ~np.zeros((), x.dtype)
    negates = (y == ones) & (x.dtype.kind == "i")
    quotient = mapped("Div", x, jnp.where((y == 0) | negates, 1, y))
    return jnp.where(y == 0, ones, jnp.where(negates, -x, quotient))


@rule(PRIMITIVES, "rem")
def _rem(x: Array, y: Array) -> Array:
    # ONNX Runtime's remainder of integers goes through float64.
    return mapped("Mod", common(x), common(y), fmod=1) if is_float(x) else x - lax.div(x, y) * y


@rule(PRIMITIVES, "pow")
def _pow(x: Array, y: Array) -> Array:
    return mapped("Pow", common(x), y.astype(common(x).dtype))


@rule(PRIMITIVES, "integer_pow")
def integer_pow(x: Array, *, y: int) -> Array:
    if y < 0:
        return 1 / integer_pow(x, y=-y)
    if y < 2:
        return x if y else jnp.ones_like(x)
    half = integer_pow(x, y=y // 2)
    return half * half * x if y % 2 else half * half


@rule(PRIMITIVES, "select_n")
def _select(which: Array, *cases: Array) -> Array:
    result, *others = [x.astype(np.int64) if x.dtype == np.uint64 else common(x) for x in cases]
    for i, case in enumerate(others, 1):
        result = mapped("Where", which if which.dtype == bool else which == i, case, result)
    return result


@rule(PRIMITIVES, "convert_element_type")
def _convert(x: Array, *, new_dtype: np.dtype[Any], **_: Any) -> Array:
    if x.dtype == new_dtype:
        return x
    if new_dtype.kind not in "biuf" and new_dtype != jnp.bfloat16:
        raise Lacking(f"the dtype {new_dtype}", "Use float16 or float32.")
    result = mapped("Cast", x, dtype=new_dtype, to=new_dtype)
    if is_float(x) and new_dtype.kind in "iu":
        limits, wide = np.iinfo(new_dtype), x.astype(jnp.promote_types(x.dtype, np.float32))
        for is_past, limit in (
            (wide <= float(limits.min), limits.min),
            (wide >= float(limits.max), limits.max),
            (is_nan(x), 0),
        ):
            result = jnp.where(is_past, new_dtype.type(limit), result)
    return result


@rule(PRIMITIVES, "dim_as_value")
def _dim_as_value(*, dim: Dim) -> Array:
    return sizes([dim]).reshape(())


@rule(PRIMITIVES, "iota")
def _iota(*_: Array, shape: tuple[Dim, ...], dimension: int, dtype: Any, **__: Any) -> Array:
    size, zero = shape[dimension], jnp.zeros((), np.int64)
    steps = node("Range", (size,), zero, jnp.asarray(size, np.int64), np.int64(1))
    return lax.broadcast_in_dim(steps.astype(dtype), shape, (dimension,))


# Bits


def _unsigned(x: Array) -> Array:
    return x.astype(f"uint{8 * x.dtype.itemsize}")


def _shift(direction: str, x: Array, amount: Array) -> Array:
    bits, wide = 8 * x.dtype.itemsize, np.uint64 if x.dtype.itemsize == 8 else np.uint32
    x, amount = (_unsigned(each).astype(wide) for each in (x, amount))
    return mapped("BitShift", x, amount & (bits - 1), direction=direction) * (amount < bits)


PRIMITIVES["shift_left"] = functools.partial(_shift, "LEFT")
PRIMITIVES["shift_right_logical"] = functools.partial(_shift, "RIGHT")


@rule(PRIMITIVES, "shift_right_arithmetic")
def _shift_signed(x: Array, amount: Array) -> Array:
    flip = -(x.astype(f"int{8 * x.dtype.itemsize}") < 0).astype(x.dtype)
    return lax.shift_right_logical(x ^ flip, amount) ^ flip


def _prefixes(x: Array) -> Array:
    """`x` shifted right by each amount, along a new last axis."""
    bits = _unsigned(x)
    return bits[..., None] >> np.arange(8 * x.dtype.itemsize, dtype=bits.dtype)


PRIMITIVES["population_count"] = lambda x: (_prefixes(x) & 1).sum(-1)
PRIMITIVES["clz"] = lambda x: (_prefixes(x) == 0).sum(-1)


@rule(PRIMITIVES, "bitcast_convert_type")
def _bitcast(x: Array, *, new_dtype: np.dtype[Any]) -> Array:
    """By arithmetic, since ONNX has no such op before opset 26. A NaN loses its payload."""
    if x.dtype.itemsize != new_dtype.itemsize:
        raise Lacking(f"a view of {x.dtype} as {new_dtype}")
    bits = _bits_of(x) if is_float(x) else _unsigned(x)
    return _float_of(bits, new_dtype) if jnp.issubdtype(new_dtype, jnp.floating) else bits


def _bits_of(x: Array) -> Array:
    info, wide = jnp.finfo(x.dtype), x.astype(np.float64)  # type: ignore[no-untyped-call]
    size = abs(wide)
    exponent = jnp.clip(jnp.floor(jnp.log2(size)), info.minexp, info.maxexp - 1)
    exponent = exponent - (size < 2.0**exponent) + (size >= 2.0 ** (exponent + 1))
    exponent = jnp.maximum(exponent, info.minexp)
    # With its leading 1, which adds one to the field of the exponent.
    fraction = (size / 2.0**exponent * 2.0**info.nmant).astype(np.int64)
    bits = ((exponent - info.minexp).astype(np.int64) << info.nmant) + fraction
    infinity = ((1 << info.nexp) - 1) << info.nmant
    bits = jnp.where(size < np.inf, bits, infinity + is_nan(x) * (1 << info.nmant - 1))
    bits |= ((wide < 0) | (1 / wide < 0)).astype(np.int64) << info.bits - 1
    return bits.astype(f"uint{info.bits}")


def _float_of(bits: Array, dtype: np.dtype[Any]) -> Array:
    info, wide = jnp.finfo(dtype), bits.astype(np.uint64)  # type: ignore[no-untyped-call]
    top = (1 << info.nexp) - 1
    field = ((wide >> info.nmant) & top).astype(np.float64)
    fraction = (wide & (1 << info.nmant) - 1).astype(np.float64) * 2.0**-info.nmant
    size = (fraction + (field > 0)) * 2.0 ** (jnp.maximum(field, 1) - 1 + info.minexp)
    size = jnp.where(field == top, jnp.where(fraction > 0, np.nan, np.inf), size)
    return size * (1 - 2 * (wide >> info.bits - 1).astype(np.float64))


@rule(PRIMITIVES, "nextafter")
def _nextafter(x: Array, y: Array) -> Array:
    bits = _bits_of(abs(x))
    moved = _float_of(jnp.where((x == 0) | ((y > x) == (x > 0)), bits + 1, bits - 1), x.dtype)
    moved *= lax.sign(jnp.where(x == 0, y, x))
    return jnp.where(is_nan(x) | is_nan(y), np.nan, jnp.where(x == y, y, moved))
