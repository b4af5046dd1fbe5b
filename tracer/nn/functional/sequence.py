"""Functions that work along each sequence of a Ragged. With two levels, along the inner ones."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.checks import check
from tracer.core.dispatch import op
from tracer.core.dtypes import DTypeLike, as_dtype, get_default_dtype
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.ranges import intervals
from tracer.core.ranges import rules as range_rules
from tracer.core.storage import as_size
from tracer.core.tensor import Tensor, from_host
from tracer.ragged import Ragged, build, layout
from tracer.ragged.layout import host_values, locate, longest, per_row, take_or_zero
from tracer.ragged.rowwise import check_same_lengths, rows_like
from tracer.sizes.capacities import capacity_for
from tracer_ops import POOL_MODES, segment_pool
from tracer_ops.segment import segment_cumsum

_POOL_TYPES = (*POOL_MODES, "logsumexp")


def _require_ragged(caller: str, x: object) -> None:
    if not isinstance(x, Ragged):
        raise TypeError(
            located(
                f"{caller} takes a Ragged, not a {type(x).__name__}. Make one with "
                "Ragged.from_list, from_lengths or from_padded."
            )
        )


def pool_mode(pool_type: str) -> str:
    """`pool_type` in lower case, if it is a known one."""
    if not isinstance(pool_type, str) or pool_type.lower() not in _POOL_TYPES:
        choices = ", ".join(_POOL_TYPES)
        raise ValueError(located(f"Unknown pool_type {pool_type!r}. Use one of {choices}."))
    return pool_type.lower()


@op("sequence_pool")
def _pool(rows: jax.Array, offsets: jax.Array, *, mode: str) -> jax.Array:
    return segment_pool(rows, offsets, mode)


def _widened_floats(rows: jax.Array) -> jax.Array:
    if not jnp.issubdtype(rows.dtype, jnp.floating):
        raise TypeError("the rows must be floats. Cast them with astype.")
    return rows.astype(jnp.promote_types(rows.dtype, np.float32))


@op("sequence_logsumexp", amp="full")
def _logsumexp(rows: jax.Array, offsets: jax.Array) -> jax.Array:
    wide = _widened_floats(rows)
    sequence, _, is_live = locate(offsets, rows.shape[0])
    top = segment_pool(jax.lax.stop_gradient(wide), offsets, "max")
    top = jnp.where(jnp.isfinite(top), top, 0)
    shifted = jnp.where(per_row(is_live, wide), wide, 0) - take_or_zero(top, sequence, is_live)
    totals = segment_pool(jnp.exp(shifted), offsets, "sum")
    empty = per_row(offsets[1:] == offsets[:-1], totals)
    return (top + jnp.log(jnp.where(empty, 1, totals))).astype(rows.dtype)


@op("sequence_fill_empty")
def _fill_empty(pooled: jax.Array, offsets: jax.Array, value: jax.Array) -> jax.Array:
    empty = per_row(offsets[1:] == offsets[:-1], pooled)
    return jnp.where(empty, jnp.asarray(value).astype(pooled.dtype), pooled)


def sequence_pool(
    x: Ragged | None = None,
    pool_type: str = "",
    pad_value: float = 0.0,
    *,
    input: Ragged | None = None,
    is_test: bool = False,
) -> Any:
    """Reduce each sequence to one row: a Tensor from one level, a Ragged from two.

    `pool_type`, in any letter case, is `sum`, `average`, `sqrt` (the sum over the root of the
    length), `max`, `min`, `first`, `last` or `logsumexp`. An empty sequence gives `pad_value` and
    no gradient. `max` and `min` propagate NaN, and give the whole gradient to the first row that
    wins. `input` is Paddle's name for `x`, and `is_test` its hint that changes no result.
    """
    batch: Any = x if input is None else input
    _require_ragged("sequence_pool", batch)
    levels, mode = batch._levels, pool_mode(pool_type)
    if mode == "logsumexp":
        pooled = _logsumexp(batch._rows, levels[-1])
    else:
        pooled = _pool(batch._rows, levels[-1], mode=mode)
    if type(pad_value) not in (int, float) or pad_value or math.copysign(1, pad_value) < 0:
        layout.check_fits("sequence_pool", pad_value, pooled.dtype)
        pooled = _fill_empty(pooled, levels[-1], pad_value)
    if len(levels) == 1:
        return pooled
    return Ragged._from_parts((layout.zero_spare_integers(pooled, levels[0]), levels[0]))


def sequence_first_step(input: Ragged) -> Any:
    """The first row of each sequence, or zeros for an empty one."""
    return sequence_pool(input, "first")


def sequence_last_step(input: Ragged) -> Any:
    """The last row of each sequence, or zeros for an empty one."""
    return sequence_pool(input, "last")


@op("sequence_softmax", amp="full")
def _softmax(rows: jax.Array, offsets: jax.Array) -> jax.Array:
    wide = _widened_floats(rows)
    if offsets.shape[0] == 1:
        return rows
    sequence, _, is_live = locate(offsets, rows.shape[0])
    top = segment_pool(jax.lax.stop_gradient(wide), offsets, "max")
    shifted = wide - jnp.take(top, sequence, axis=0, mode="clip")
    weights = jnp.exp(jnp.where(per_row(is_live, wide), shifted, 0))
    totals = take_or_zero(segment_pool(weights, offsets, "sum"), sequence, is_live)
    return (weights / jnp.where(per_row(is_live, wide), totals, 1)).astype(rows.dtype)


def sequence_softmax(input: Ragged, use_cudnn: bool = False, name: str | None = None) -> Ragged:
    """Softmax over the rows of each sequence, for each feature on its own."""
    _require_ragged("sequence_softmax", input)
    return input._with_rows(_softmax(input._rows, input._levels[-1]))


def sequence_expand(
    x: Tensor | Ragged, y: Ragged, ref_level: int = -1, name: str | None = None
) -> Ragged:
    """Repeat item `i` of `x` as many times as sequence `i` of `y` is long, at level `ref_level`.

    Rows of a Tensor give a Ragged divided like `y`, down to that level. For the inner level of two,
    `x` may also be a Ragged with one row for each inner sequence, as `sequence_pool(y, ...)` is.
    Otherwise the sequences of a Ragged are repeated whole, which reads the lengths in Python.
    """
    _require_ragged("sequence_expand", y)
    depth = len(y._levels)
    if not -1 <= ref_level < depth:
        raise ValueError(located(f"sequence_expand: y has no level {ref_level}; it has {depth}."))
    x = x if isinstance(x, Ragged) else build.as_tensor(x)
    if isinstance(x, Ragged) and x.lod_level != 1:
        raise ValueError(located("sequence_expand: x can have one level at most."))
    outer = y._levels[0]
    if depth == 2 and ref_level != 0:
        if isinstance(x, Ragged):
            return y._with_rows(rows_like(y, x, "sequence_expand"))
        rows = build.at_capacity(x)
        wrong = f"sequence_expand: x has {len(x)} rows, but needs one for each inner sequence of y."
        check(layout.ends_at(outer, len(x)), ValueError(located(wrong)))
        return y._with_rows(rows_like(y, Ragged._from_parts((rows, outer)), "sequence_expand"))
    count = outer.shape[0] - 1
    if (len(x) if isinstance(x, Ragged) else x.shape[0]) != count:
        raise ValueError(located(f"sequence_expand: x has {len(x)} items, but y has {count}."))
    if isinstance(x, Ragged):
        repeated: Ragged = x._select(np.repeat(np.arange(count), np.diff(outer.numpy())))
        return repeated
    capacity = y._rows.shape[0] if depth == 1 else y._levels[1].shape[0] - 1
    return Ragged._from_parts((layout.spread(x, outer, capacity=capacity), outer))


@op("sequence_reverse", bounds=range_rules.among(0, zero=True))
def _reverse(rows: jax.Array, offsets: jax.Array) -> jax.Array:
    sequence, position, is_live = locate(offsets, rows.shape[0])
    return take_or_zero(rows, jnp.take(offsets, sequence + 1, mode="clip") - 1 - position, is_live)


def sequence_reverse(x: Ragged, name: str | None = None) -> Ragged:
    """Each sequence with its rows in the opposite order."""
    _require_ragged("sequence_reverse", x)
    return x._with_rows(_reverse(x._rows, x._levels[-1]))


@op("sequence_cumsum", amp="full")
def _cumsum(rows: jax.Array, offsets: jax.Array) -> jax.Array:
    if not jnp.issubdtype(rows.dtype, jnp.floating):
        return segment_cumsum(rows.astype(int), offsets)
    return segment_cumsum(_widened_floats(rows), offsets).astype(rows.dtype)


def sequence_cumsum(x: Ragged, name: str | None = None) -> Ragged:
    """Each row plus the earlier ones of its sequence. Booleans and integers give `int64`."""
    _require_ragged("sequence_cumsum", x)
    return x._with_rows(_cumsum(x._rows, x._levels[-1]))


@op("sequence_slice", bounds=range_rules.among(0, zero=True))
def _slice(
    rows: jax.Array, offsets: jax.Array, start: jax.Array, length: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    def stop_in(sizes: jax.Array, index: jax.Array) -> jax.Array:
        """`len(s[:index])` for sequences of these sizes."""
        if not jnp.issubdtype(index.dtype, jnp.integer):
            raise TypeError("offset and length must be integers.")
        if index.shape not in ((), sizes.shape, (*sizes.shape, 1)):
            raise ValueError("offset and length are each a number, or one for each sequence.")
        index = (index.reshape(sizes.shape) if index.ndim else index).astype(int)
        return jnp.clip(jnp.where(index < 0, index + sizes, index), 0, sizes)

    skipped = stop_in(jnp.diff(offsets), start)
    lengths = jnp.diff(offsets) - skipped
    lengths = lengths if length is None else stop_in(lengths, length)
    sliced = jnp.cumulative_sum(lengths, dtype=np.int32, include_initial=True)
    sequence, position, is_live = locate(sliced, rows.shape[0])
    places = take_or_zero(offsets[:-1] + skipped, sequence, is_live) + position
    return take_or_zero(rows, places, is_live), sliced


def sequence_slice(
    x: Ragged,
    offset: int | build.Integers | Ragged,
    length: int | build.Integers | Ragged | None = None,
    name: str | None = None,
) -> Ragged:
    """`s[offset:][:length]` for each sequence `s`, by Python's rules: a short one gives less.

    So `(x, 1)` drops the first row, `(x, 0, -1)` the last, and `(x, 0, 128)` truncates. Each of
    the two is a number, or one for each sequence: with two levels, a Ragged of them.
    """
    _require_ragged("sequence_slice", x)
    *outer, inner = x._levels
    rows, offsets = _slice(x._rows, inner, _per_sequence(x, offset), _per_sequence(x, length))
    most = length if type(length) is int and length >= 0 else math.inf
    offsets._lengths = intervals.derive(_shortened, layout.range_of_lengths(inner), (0, most))
    return Ragged._from_parts((rows, *outer, offsets))


def _per_sequence(x: Ragged, numbers: Any) -> Any:
    if not isinstance(numbers, Ragged):
        return numbers
    if (x.lod_level, numbers.lod_level) != (2, 1):
        raise TypeError(located("sequence_slice: offset and length have one level less than x."))
    check_same_lengths("sequence_slice", x._levels[:1], numbers._levels)
    return layout.resize(numbers._rows, capacity=x._levels[1].shape[0] - 1)


def _shortened(lengths: intervals.Range | None, limit: intervals.Range) -> intervals.Range | None:
    longest = limit[1] if lengths is None else min(lengths[1], limit[1])
    return None if longest == math.inf else (0, longest)


@op("sequence_concat", sizes=("capacity",), bounds=range_rules.rows_joined)
def _concat(*parts: jax.Array, capacity: int) -> tuple[jax.Array, jax.Array]:
    pieces, size = parts[::2], min(level.shape[0] for level in parts[1::2])
    levels = [level[:size] for level in parts[1::2]]
    offsets = sum(levels[1:], levels[0]).astype(np.int32)
    sequence, position, is_live = locate(offsets, capacity)
    places, base = jnp.zeros(capacity, np.int32), 0
    for rows, level in zip(pieces, levels):
        start, stop = (jnp.take(level, i, mode="clip") for i in (sequence, sequence + 1))
        places = jnp.where(position >= 0, base + start + position, places)
        position, base = position - (stop - start), base + rows.shape[0]
    return take_or_zero(jnp.concatenate(pieces), places, is_live), offsets


def sequence_concat(input: Sequence[Ragged], name: str | None = None) -> Ragged:
    """Sequence `i` of the result is sequence `i` of each input, one after another."""
    if not isinstance(input, list | tuple) or not input:
        raise TypeError(located("sequence_concat takes a list of at least one Ragged."))
    first: Ragged = input[0]
    for x in input:
        _require_ragged("sequence_concat", x)
        if x.lod_level != first.lod_level or x.shape != first.shape or x.dtype != first.dtype:
            found = " and ".join(f"{y.dtype}{y.shape} in {y.lod_level} levels" for y in (first, x))
            raise ValueError(located(f"sequence_concat: the inputs must be alike, not {found}."))
        if x._levels[0].shape != first._levels[0].shape:
            counts = f"{len(first)} and {len(x)}"
            raise ValueError(located(f"sequence_concat: the inputs have {counts} sequences."))
        if x.lod_level == 2:
            check_same_lengths("sequence_concat", first._levels[:1], x._levels[:1])
    capacity = sum(x._rows.shape[0] for x in input)
    ends = [int(host[-1]) for x in input if (host := host_values(x._levels[-1])) is not None]
    if len(ends) == len(input):
        capacity = capacity_for(sum(ends), math.prod(first.shape[1:]))
    parts = [part for x in input for part in (x._rows, x._levels[-1])]
    rows, offsets = _concat(*parts, capacity=capacity)
    return Ragged._from_parts((rows, *first._levels[:-1], offsets))


@op("sequence_conv", amp="low", weights=(2,))
def _conv(
    rows: jax.Array, offsets: jax.Array, weight: jax.Array, bias: jax.Array | None, *, start: int
) -> jax.Array:
    sequence, position, is_live = locate(offsets, rows.shape[0])
    left = jnp.take(offsets, sequence + 1, mode="clip") - jnp.arange(rows.shape[0], dtype=np.int32)
    window = []
    for shift in range(start, start + weight.shape[0] // rows.shape[1]):
        inside = is_live & (position + shift >= 0) & (shift < left)
        window.append(jnp.where(inside[:, None], jnp.roll(rows, -shift, axis=0), 0))
    result = jnp.concatenate(window, axis=1) @ weight
    return result if bias is None else result + bias


def sequence_conv(
    input: Ragged, weight: Tensor, bias: Tensor | None = None, padding_start: int | None = None
) -> Ragged:
    """Convolve along each sequence, with zeros beyond its ends, so that its length is kept.

    `weight` is `[filter_size * width, filters]`. Row `t` sees `filter_size` rows from
    `t + padding_start` on; the default, `-(filter_size // 2)`, centres them.
    """
    _require_ragged("sequence_conv", input)
    if not isinstance(weight, Tensor):
        raise TypeError(
            located(
                "sequence_conv creates no parameters. Pass a [filter_size * width, filters] "
                "weight, such as one from self.create_parameter."
            )
        )
    fits = input.ndim == 2 and weight.ndim == 2 and 0 < input.shape[1] <= weight.shape[0]
    if not fits or weight.shape[0] % input.shape[1]:
        raise ValueError(
            located(
                "sequence_conv takes rows [-1, width] and a weight [filter_size * width, "
                f"filters], not {input.shape} and {weight.shape}."
            )
        )
    if bias is not None and bias.shape != weight.shape[1:]:
        raise ValueError(located(f"sequence_conv: bias is {bias.shape}, not {weight.shape[1:]}."))
    size = weight.shape[0] // input.shape[1]
    start = -(size // 2) if padding_start is None else operator.index(padding_start)
    return input._with_rows(_conv(input._rows, input._levels[-1], weight, bias, start=start))


def sequence_pad(
    x: Ragged, pad_value: Tensor | float, maxlen: int | None = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """`x.to_padded(maxlen, pad_value)` and `x.lengths`, for one level."""
    _require_ragged("sequence_pad", x)
    if x.lod_level != 1:
        raise ValueError(located("sequence_pad takes one level. For two, use x.to_padded()."))
    return x.to_padded(maxlen, pad_value), x.lengths


def sequence_unpad(x: Tensor, length: build.Integers, name: str | None = None) -> Ragged:
    """The Ragged whose sequence `i` is `x[i, :length[i]]`."""
    return Ragged._from_parts(build.from_padded("sequence_unpad", x, length))


@op("sequence_mask", sizes=("maxlen",), differentiable=False, bounds=range_rules.unit)
def _mask(lengths: jax.Array, *, maxlen: int, dtype: str) -> jax.Array:
    return (jnp.arange(maxlen, dtype=np.int32) < lengths[..., None]).astype(dtype)


def _largest(lengths: Tensor) -> int:
    return int(lengths.numpy().max(initial=0))


def sequence_mask(
    x: Any, maxlen: Any = None, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """`result[..., j] = j < x[...]` for `j` below `maxlen`, which defaults to the largest of `x`.

    `x` holds lengths, or is a Ragged whose lengths are meant.
    """
    lengths = x.lengths if isinstance(x, Ragged) else build.as_tensor(x)
    if maxlen is None and modes.recorder is not None:
        source, measure = (x._levels[0], longest) if isinstance(x, Ragged) else (lengths, _largest)
        maxlen = modes.recorder.measured_size(source, measure, "the longest sequence")
    if maxlen is None:
        host = lengths.numpy()
        return from_host(
            np.arange(int(host.max(initial=0))) < host[..., None], dtype or get_default_dtype()
        )
    if (maxlen := as_size(maxlen)) < 0:
        raise ValueError(located(f"sequence_mask: maxlen is {maxlen}, but cannot be negative."))
    mask: Tensor = _mask(lengths, maxlen=maxlen, dtype=as_dtype(dtype).name)
    return mask
