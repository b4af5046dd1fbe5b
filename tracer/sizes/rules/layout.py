"""Rules for primitives that make arrays or move their entries."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from tracer.ir.sizes import SCOPE
from tracer.sizes.extents import Dim, Extents, Shape, fit, is_free, positions, take
from tracer.sizes.step import Step, rule, shapes_of
from tracer_ops.backend import CAPACITY_SCOPES, SEQUENCES
from tracer_ops.segment.native import OFFSETS_AT

# Each entry of the result comes from one entry of each operand, wherever the sizes end.
_ENTRYWISE = """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    bitcast_convert_type cbrt ceil clamp clz convert_element_type copy cos cosh digamma div eq eq_to
    erf erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le le_to lgamma log log1p
    logistic lt lt_to max min mul mulhi name ne neg nextafter not one_minus_square
    optimization_barrier or polygamma population_count pow random_unwrap random_wrap
    reduce_precision rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical
    sign sin sinh sqrt square squeeze stack stage stop_gradient sub tan tanh threefry2x32 transpose
    unstack xor complex conj imag real acospi asinpi atan2pi atanpi cospi exp2m1 fma fmuladd log2
    log2p1 polynomial sinpi tanpi"""


@rule(*_ENTRYWISE.split())
def _entrywise(step: Step) -> Any:
    return step.bind()


@rule("broadcast_in_dim", "iota", "empty")
def _create(step: Step) -> Any:
    return step.bind(shape=step.extents.capacities(step["shape"]))


CAPACITY_SCOPES.add(SCOPE)


@rule("ffi_call", covers=lambda eqn: eqn.params["target_name"] in (*SEQUENCES.targets, *OFFSETS_AT))
def _native(step: Step) -> Any:
    """These kernels are given the true sizes, or offsets whose spare sequences are empty."""
    operands, extents = list(step.operands), step.extents
    if (at := OFFSETS_AT.get(step["target_name"])) is not None:
        sequences = step.shapes[at][0] - 1
        places = jnp.minimum(positions(extents.capacity(sequences) + 1), extents.size(sequences))
        operands[at] = take(operands[at], places, 0)
    types = [x.update(shape=extents.capacities(x.shape)) for x in step["result_avals"]]
    return step.bind(*operands, result_avals=tuple(types))


@rule("dim_as_value")
def _size(step: Step) -> Any:
    aval: Any = step.eqn.outvars[0].aval
    size = step.extents.size(step["dim"], aval.dtype)
    return lax.full_like(0, size) if aval.weak_type else size


def _counts_by_position(eqn: JaxprEqn) -> bool:
    key: Any = eqn.invars[0].aval
    is_threefry = key.shape == () and key.dtype == jax.eval_shape(_threefry_key).dtype
    is_plain = is_threefry and eqn.params.get("num_streams", 1) == 1
    return is_plain and bool(jax.threefry_partitionable.value)


def _threefry_key() -> Array:
    return jax.random.key(0, impl="threefry2x32")


@rule("random_bits", covers=_counts_by_position)
def _random_bits(step: Step) -> Any:
    """A draw depends only on its flat position, so draw a vector and lay it out by true sizes."""
    total = math.prod(step["shape"])
    bits = step.bind(shape=(step.extents.capacity(total),))
    return jax.tree.map(lambda x: reshaped(x, [total], step["shape"], step.extents), bits)


def keeps_its_entries(eqn: JaxprEqn) -> bool:
    """JAX lets free sizes be reshaped into any others, though only some values of them fit."""
    old, new = shapes_of([eqn.invars[0], eqn.outvars[0]])
    return bool(math.prod(old) == math.prod(new))


@rule("reshape", covers=lambda eqn: eqn.params["dimensions"] is None and keeps_its_entries(eqn))
def _reshape(step: Step) -> Any:
    return reshaped(step.operands[0], step.shapes[0], step.result, step.extents)


def reshaped(x: Array, old: Shape, new: Shape, extents: Extents) -> Array:
    if 0 in extents.capacities(new):
        return jnp.zeros(extents.capacities(new), x.dtype)
    groups = list(_groups(old, new))
    x = lax.reshape(x, [math.prod(extents.capacities(before)) for before, _ in groups])
    for axis, (before, after) in enumerate(groups):
        if before != after and any(map(is_free, (*before[1:], *after[1:]))):
            x = take(x, _origins(before, after, extents), axis)
        else:  # the live entries are the first ones on both sides
            length = math.prod(extents.capacities(after))
            x = fit(x, (*x.shape[:axis], length, *x.shape[axis + 1 :]))
    return lax.reshape(x, extents.capacities(new))


def _groups(old: Shape, new: Shape) -> Iterator[tuple[list[Dim], list[Dim]]]:
    """The shortest runs of axes that hold the same entries before and after a reshape.

    What the fixed axes at the end of a run have in common is a run of its own, which moves whole.
    """
    old, new = ([dim for dim in shape if dim != 1] for shape in (old, new))
    ends = {size: j + 1 for j, size in enumerate(itertools.accumulate(new, operator.mul))}
    cuts = [
        (i + 1, ends[size])
        for i, size in enumerate(itertools.accumulate(old[:-1], operator.mul))
        if size in ends
    ]
    for (i, j), (k, m) in itertools.pairwise([(0, 0), *cuts, (len(old), len(new))]):
        (before, inner), (after, other) = _fixed_end(old[i:k]), _fixed_end(new[j:m])
        common = math.gcd(inner, other)
        yield [*before, inner // common], [*after, other // common]
        yield [common], [common]


def _fixed_end(dims: Shape) -> tuple[Shape, int]:
    count = max((i + 1 for i, dim in enumerate(dims) if is_free(dim)), default=0)
    return dims[:count], math.prod(dims[count:])


def _origins(old: Shape, new: Shape, extents: Extents) -> Array:
    """For each stored entry of the shape `new`, where it is stored in the shape `old`."""
    stored = extents.capacities(new)
    flat: Any = 0
    for axis, dim in enumerate(new):
        flat = flat * extents.size(dim) + lax.broadcasted_iota(np.int32, stored, axis)
    flat, origins, stride = flat.ravel(), jnp.zeros((), np.int32), 1
    for dim in reversed(old[1:]):
        size = jnp.maximum(extents.size(dim), 1).astype(np.int32)
        origins, flat = origins + lax.rem(flat, size) * stride, lax.div(flat, size)
        stride *= extents.capacity(dim)
    found: Array = origins + flat * stride
    return found


@rule("tile")
def _tile(step: Step) -> Any:
    x, extents = step.operands[0], step.extents
    for axis, (dim, wanted) in enumerate(zip(step.shapes[0], step.result, strict=True)):
        if dim != wanted:
            x = take(x, positions(extents.capacity(wanted)) % extents.size(dim), axis)
    return x


@rule("rev")
def _reverse(step: Step) -> Any:
    x, shape = step.operands[0], step.shapes[0]
    for axis in step["dimensions"]:
        if is_free(shape[axis]):
            x = take(x, step.extents.size(shape[axis]) - 1 - positions(x.shape[axis]), axis)
        else:
            x = lax.rev(x, (axis,))
    return x


@rule("concatenate")
def _concatenate(step: Step) -> Any:
    """Each piece is written where the live entries of those before it end."""
    axis = step["dimension"]
    dims = [shape[axis] for shape in step.shapes]
    joined = step.bind()
    starts = itertools.accumulate(dims, initial=0)
    for piece, start in zip(step.operands, starts):
        if is_free(start):
            joined = lax.dynamic_update_slice_in_dim(joined, piece, step.extents.size(start), axis)
    return joined


def _sliced(x: Array, axis: int, start: Dim, stride: Dim, dim: Dim, extents: Extents) -> Array:
    length = extents.capacity(dim)
    if is_free(start) or is_free(stride):
        return take(x, extents.size(start) + positions(length) * extents.size(stride), axis)
    stop = max(min(start + length * stride, x.shape[axis]), start)
    return lax.slice_in_dim(x, start, stop, stride, axis)


@rule("slice")
def _slice(step: Step) -> Any:
    x = step.operands[0]
    strides = step["strides"] or (1,) * x.ndim
    for axis, (start, stride, dim) in enumerate(zip(step["start_indices"], strides, step.result)):
        x = _sliced(x, axis, start, stride, dim, step.extents)
    return x


@rule("split")
def _split(step: Step) -> Any:
    starts = itertools.accumulate(step["sizes"], initial=0)
    piece = functools.partial(_sliced, step.operands[0], step["axis"], extents=step.extents)
    return [piece(start, 1, dim) for start, dim in zip(starts, step["sizes"])]


def _has_fixed_gaps(eqn: JaxprEqn) -> bool:
    return not any(is_free(interior) for _, _, interior in eqn.params["padding_config"])


@rule("pad", covers=_has_fixed_gaps)
def _pad(step: Step) -> Any:
    (x, fill), extents, shape = step.operands, step.extents, shapes_of(step.eqn.invars)[0]
    config = []
    for axis, (low, high, interior) in enumerate(step["padding_config"]):
        length = extents.capacity(step.result[axis])
        if is_free(low) and x.shape[axis]:
            x = extents.spread(x, shape[axis], axis, low, interior + 1, length, fill)
            config.append((0, 0, 0))
            continue
        if is_free(shape[axis]) and (is_free(high) or high > 0):
            current = [*x.shape[:axis], shape[axis], *x.shape[axis + 1 :]]
            x = extents.masked(x, current, [axis], fill)
        filled = x.shape[axis] + max(x.shape[axis] - 1, 0) * interior
        low = 0 if is_free(low) else low
        config.append((low, length - low - filled, interior))
    return lax.pad(x, fill, config)
