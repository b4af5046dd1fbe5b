"""Rules for the primitives that move elements to places which are known in advance."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.core.eager.on_numpy.translation import ANY, KEY, Equation, rule
from tracer.core.eager.on_numpy.values import (
    COPY,
    ROW,
    Value,
    apply,
    dense,
    reshaped,
    transposed,
    view,
)
from tracer.ir.types import Shape


def _copying(shape: Shape) -> float:
    """The cost of copying so many elements, with a stride between rows."""
    return math.prod(shape) * COPY + ROW * math.prod(shape[:-1])


@rule("broadcast_in_dim", ANY, broadcasts=True)
def _broadcast(eqn: Equation, x: Value, *, broadcast_dimensions: Shape, **_: Any) -> Value:
    sizes = dict(zip(broadcast_dimensions[::-1], x.shape[::-1]))
    aligned = tuple([sizes.get(axis, 1) for axis in range(len(eqn.shape))])
    is_aligned = aligned == (1,) * (len(aligned) - len(x.shape)) + x.shape
    return x if is_aligned else reshaped(x, aligned)


@rule("iota")
def _iota(eqn: Equation, *, dimension: int, **_: Any) -> Value:
    count, dtype = eqn.shape[dimension], eqn.dtype
    shape = (count, *[1] * (len(eqn.shape) - dimension - 1))
    return apply(lambda: np.arange(count).astype(dtype).reshape(shape), [], shape, dtype, count, 3)


@rule("reshape squeeze", ANY + KEY)
def _reshape(eqn: Equation, x: Value, **params: Any) -> Value:
    if "new_sizes" in params and params["dimensions"] is not None:
        x = transposed(x, [*params["dimensions"], *range(len(params["dimensions"]), len(x.shape))])
    return reshaped(x, eqn.shape)


@rule("transpose", ANY)
def _transpose(eqn: Equation, x: Value, *, permutation: Shape) -> Value:
    return transposed(x, permutation)


@rule("rev", ANY)
def _reverse(eqn: Equation, x: Value, *, dimensions: Shape) -> Value:
    index = [slice(None, None, -1 if axis in dimensions else 1) for axis in range(len(x.shape))]
    return view(operator.itemgetter(tuple(index)), x, x.shape, x.size + _copying(x.shape))


def sliced(x: Value, index: Sequence[slice]) -> Value:
    shape = tuple([len(range(n)[part]) for n, part in zip(x.shape, index)]) + x.shape[len(index) :]
    if shape == x.shape:
        return x
    return view(operator.itemgetter(tuple(index)), x, shape, _copying(shape), part=True)


@rule("slice", ANY + KEY)
def _slice(
    eqn: Equation, x: Value, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None
) -> Value:
    return sliced(x, list(map(slice, start_indices, limit_indices, strides or itertools.repeat(1))))


@rule("split", ANY)
def _split(eqn: Equation, x: Value, *, sizes: Shape, axis: int) -> list[Value]:
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [sliced(x, [*[slice(None)] * axis, slice(*pair)]) for pair in ends]


@rule("unstack", ANY + KEY)
def _unstack(eqn: Equation, x: Value, *, axis: int) -> list[Value]:
    return [
        reshaped(part, eqn.shape) for part in _split(eqn, x, sizes=(1,) * x.shape[axis], axis=axis)
    ]


@rule("concatenate", ANY)
def _concatenate(eqn: Equation, *xs: Value, dimension: int) -> Value:
    work = math.prod(eqn.shape) * COPY + ROW * len(xs) * math.prod(eqn.shape[:dimension])
    return apply(
        lambda *arrays: np.concatenate(arrays, dimension),
        xs,
        eqn.shape,
        eqn.dtype,
        work,
        2 + len(xs) / 4,
    )


@rule("stack", ANY)
def _stack(eqn: Equation, *xs: Value, axis: int) -> Value:
    shape = (*eqn.shape[:axis], 1, *eqn.shape[axis + 1 :])
    return _concatenate(eqn, *[reshaped(x, shape) for x in xs], dimension=axis)


@rule("tile", ANY)
def _tile(eqn: Equation, x: Value, *, reps: Shape) -> Value:
    spaced = reshaped(x, [n for size in x.shape for n in (1, size)])
    return reshaped(
        dense(spaced, tuple([n for pair in zip(reps, x.shape) for n in pair])), eqn.shape
    )


def padded(x: Value, filler: Value, config: Sequence[Sequence[int]]) -> Value:
    """`lax.pad`: for each axis, how much goes before, after and between. An edge may be cut."""
    if any(gap or low > 0 or high > 0 for low, high, gap in config):
        spans = [max(n + (n - 1) * gap, 0) for n, (_, _, gap) in zip(x.shape, config)]
        starts = [max(low, 0) for low, _, _ in config]
        shape = tuple([a + n + max(each[1], 0) for a, n, each in zip(starts, spans, config)])
        inner = tuple([slice(a, a + n, each[2] + 1) for a, n, each in zip(starts, spans, config)])

        def pad(array: Any, value: Any) -> Any:
            result = np.empty(shape, array.dtype)
            result[...] = value
            result[inner] = array
            return result

        x = apply(pad, [x, filler], shape, x.dtype, math.prod(shape) * COPY + _copying(x.shape), 3)
    return sliced(x, [slice(max(-low, 0), high if high < 0 else None) for low, high, _ in config])


@rule("pad", ANY)
def _pad(eqn: Equation, x: Value, filler: Value, *, padding_config: Any) -> Value:
    return padded(x, filler, padding_config)


@rule("bitcast_convert_type", "iufh")
def _bitcast(eqn: Equation, x: Value, **_: Any) -> Value:
    shape, dtype = eqn.shape, eqn.dtype
    return apply(lambda array: array.ravel().view(dtype).reshape(shape), [x], shape, dtype)
