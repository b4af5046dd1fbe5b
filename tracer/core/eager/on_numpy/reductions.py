"""Rules for the primitives that combine or order the elements along axes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.core.dtypes import DType, int64
from tracer.core.eager.on_numpy.elementwise import each, in_total_order
from tracer.core.eager.on_numpy.layout import sliced
from tracer.core.eager.on_numpy.translation import ANY, NUMBERS, REAL, Equation, NoRule, rule
from tracer.core.eager.on_numpy.values import (
    COPY,
    ROW,
    Value,
    apply,
    constant,
    reshaped,
    rows,
    transposed,
    view,
)
from tracer.ir.types import Shape

PRODUCT = 0.04  # the cost of one multiplication in a matrix product
# Above this many, OpenBLAS may wake its threads, which then spin on the cores that XLA needs.
MAX_PRODUCTS = 1 << 18


def identity(function: np.ufunc, dtype: DType) -> Any:
    """What reducing no elements gives."""
    if function not in (np.maximum, np.minimum):
        return np.asarray(function.identity).astype(dtype)
    if dtype.kind in "iu":
        ends: tuple[Any, Any] = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        ends = (False, True) if dtype.kind == "b" else (-math.inf, math.inf)
    return np.asarray(ends[function is np.minimum], dtype)


def _reduce(function: np.ufunc, eqn: Equation, x: Value, *, axes: Shape, **_: Any) -> Value:
    if x.size == math.prod(eqn.shape):
        return reshaped(x, eqn.shape)
    if not x.size:
        return constant(identity(function, x.dtype))
    axes, dtype, reduce = tuple(axes), x.dtype, function.reduce
    kept = tuple([1 if axis in axes else n for axis, n in enumerate(x.shape)])
    is_extreme = function in (np.maximum, np.minimum)
    work = x.size * 0.4 * max(dtype.itemsize / 4, 1) + rows(x.shape, [kept]) * ROW * (
        3 + 4 * is_extreme
    )
    if not (is_extreme and dtype.kind == "f"):
        return apply(lambda array: reduce(array, axes, dtype), [x], eqn.shape, dtype, work, 4)

    def extreme(array: Any) -> Any:
        result = reduce(array, axes)
        if np.count_nonzero(result) == result.size:
            return result
        signs = reduce(np.copysign(1, array), axes)  # for XLA -0.0 is less than 0.0
        return np.where(result == 0, np.copysign(result, signs), result)

    return apply(extreme, [x], eqn.shape, dtype, work, 6)


def _accumulate(function: np.ufunc, eqn: Equation, x: Value, *, axis: int, reverse: bool) -> Value:
    order = (*[slice(None)] * axis, slice(None, None, -1 if reverse else 1))
    work = x.size * (30 if function is np.logaddexp else 3) + 3 * ROW * x.size / max(
        x.shape[axis], 1
    )

    def accumulate(array: Any) -> Any:
        return function.accumulate(array[order], axis, array.dtype)[order]

    return apply(accumulate, [x], x.shape, x.dtype, work, 4)


for _name, _function, _kinds in [
    ("sum", np.add, NUMBERS),
    ("prod", np.multiply, REAL),
    ("max", np.maximum, REAL),
    ("min", np.minimum, REAL),
]:
    rule(f"reduce_{_name}", _kinds)(functools.partial(_reduce, _function))
    rule(f"cum{_name}", _kinds)(functools.partial(_accumulate, _function))
rule("reduce_and", "biu")(functools.partial(_reduce, np.bitwise_and))
rule("reduce_or", "biu")(functools.partial(_reduce, np.bitwise_or))


def _position(name: str, eqn: Equation, x: Value, *, axes: Shape, **_: Any) -> Value:
    work = x.size + 3 * ROW * math.prod(eqn.shape)
    found = apply(operator.methodcaller(name, axes[0]), [x], eqn.shape, int64, work, 2)
    return _cast(found, eqn.dtype)


rule("argmax")(functools.partial(_position, "argmax"))
rule("argmin")(functools.partial(_position, "argmin"))


def _cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else each(operator.methodcaller("astype", dtype), [x], dtype)


def _order(keys: Sequence[Value], axis: int) -> Value:
    """The stable order along `axis`. NaN comes last, and the two zeros are equal."""
    x = keys[0]
    length = max(x.shape[axis], 1)
    work = len(keys) * x.size * (6 * math.log2(length + 1) + 100 / length)
    if len(keys) == 1:
        return apply(
            operator.methodcaller("argsort", axis, "stable"), keys, x.shape, int64, work, 3
        )
    return apply(lambda *xs: np.lexsort(xs[::-1], axis), keys, x.shape, int64, work, 6)


def _along(x: Value, order: Value, axis: int) -> Value:
    """`np.take_along_axis`."""
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    shape, length = order.shape, x.shape[axis]
    if inner > 1:
        order = each(np.multiply, [order, constant(inner, int64)])
    if outer * inner > 1:
        kept = (*x.shape[:axis], 1, *x.shape[axis + 1 :])

        def firsts() -> Any:
            return np.add.outer(np.arange(outer) * (length * inner), np.arange(inner)).reshape(kept)

        order = each(np.add, [order, apply(firsts, [], kept, int64, outer * inner * 4, 8)])
    return apply(np.ndarray.take, [x, order], shape, x.dtype, math.prod(shape) * 1.5)


@rule("sort", ANY)
def _sort(eqn: Equation, *xs: Value, dimension: int, num_keys: int, **_: Any) -> Sequence[Value]:
    if any(x.dtype.kind not in REAL or x.dtype == np.float16 for x in xs[:num_keys]):
        raise NoRule("sort")
    order = _order(xs[:num_keys], dimension)
    return [_along(x, order, dimension) for x in xs]


@rule("top_k")
def _top_k(eqn: Equation, x: Value, *, k: int, axis: int, **_: Any) -> Sequence[Value]:
    dtype = np.dtype(f"i{x.dtype.itemsize}") if x.dtype.kind == "f" else x.dtype
    order = _order([each(lambda array: ~in_total_order(array), [x], dtype, 1, 7)], axis)
    order = sliced(order, [*[slice(None)] * axis, slice(k)])
    return _along(x, order, axis), _cast(order, eqn.results[1][1])


def product(x: Value, y: Value) -> Value:
    """`x @ y` for two matrices, or two equal stacks of them."""
    *stack, height, depth = x.shape
    width, count = y.shape[-1], math.prod(stack)
    shape, products = (*stack, height, width), height * depth * width
    cost = PRODUCT * x.dtype.itemsize / 4 if x.dtype.kind in "fc" and depth > 1 else 1.5
    work = count * (products * cost + 20 * ROW) + (x.size + y.size + math.prod(shape)) * COPY
    if products > MAX_PRODUCTS:
        return apply(_by_blocks, [x, y], shape, x.dtype, work, 4 + 3 * products / MAX_PRODUCTS)
    # `dot` is quicker to call. But it scales by a single element, and so makes 0 * NaN zero.
    is_plain = not stack and x.size > 1 and y.size > 1 and depth > 1
    return apply(np.ndarray.dot if is_plain else np.matmul, [x, y], shape, x.dtype, work, 2)


def _by_blocks(x: Any, y: Any) -> Any:
    """Products that each stay on this thread."""
    result = np.empty((*x.shape[:-1], y.shape[-1]), x.dtype)
    step = max(MAX_PRODUCTS // (y.shape[-2] * y.shape[-1]), 8)
    for start in range(0, x.shape[-2], step):
        block = ..., slice(start, start + step), slice(None)
        np.matmul(x[block], y, out=result[block])
    return result


def _matrices(x: Value, stack: Shape, first: Sequence[int], second: Sequence[int]) -> Value:
    """`x` as a stack of matrices. BLAS reads a transposed one as it lies."""
    lead = [math.prod([x.shape[axis] for axis in stack])] if stack else []
    height, width = (math.prod([x.shape[axis] for axis in axes]) for axes in (first, second))
    if first and second and [*stack, *second, *first] == list(range(len(x.shape))):
        flipped = reshaped(x, [*lead, width, height])
        return view(operator.attrgetter("mT"), flipped, (*lead, height, width))
    return reshaped(transposed(x, [*stack, *first, *second]), [*lead, height, width])


@rule("dot_general", NUMBERS)
def _dot(eqn: Equation, x: Value, y: Value, *, dimension_numbers: Any, **_: Any) -> Value:
    if not x.dtype == y.dtype == eqn.dtype:
        raise NoRule("dot_general")
    summed, stacked = dimension_numbers
    left, right = (
        [axis for axis in range(len(own.shape)) if axis not in (*summed[i], *stacked[i])]
        for i, own in enumerate((x, y))
    )
    x, y = _matrices(x, stacked[0], left, summed[0]), _matrices(y, stacked[1], summed[1], right)
    return reshaped(product(x, y), eqn.shape)
