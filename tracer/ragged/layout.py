"""How a Ragged stores its rows: at a capacity, with spare rows after the live ones.

Two rules keep the spare rows from being seen. Spare integers are zero, so they pass every index
check. Spare floats may be anything, NaN included, but the gradient that reaches them is zero.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.autograd.tape import with_backward
from tracer.core.dispatch import op
from tracer.core.dtypes import DType
from tracer.core.eager.padded import Padded, trimmed
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.ranges import intervals
from tracer.core.ranges import rules as range_rules
from tracer.core.recorder import Lazy
from tracer.core.registry import OPS
from tracer.core.storage import Host, is_on_accelerator, pinned, to_host
from tracer.core.tensor import Tensor, adopt_host, wrap
from tracer.ir.types import tensor_type
from tracer.sizes.capacities import capacity_for, with_room
from tracer_ops import segment_ids

Places: TypeAlias = slice | np.ndarray
Shape: TypeAlias = tuple[int, ...]
_NOWHERE = np.iinfo(np.int32).max


def is_whole_trace() -> bool:
    return modes.recorder is not None and modes.recorder.whole


def is_computed(tensor: Tensor) -> bool:
    """False in a trace, or if reading the numbers would run deferred ops."""
    data = tensor._data
    if is_whole_trace() or (type(data) is Lazy and data.array is None):
        return False
    return not isinstance(data.array if type(data) is Lazy else data, jax.core.Tracer)


def host_values(tensor: Tensor) -> np.ndarray | None:
    """The numbers, read-only, if the tensor `is_computed`."""
    return to_host(tensor._peek()) if is_computed(tensor) else None


def lies_on_accelerator(tensor: Tensor) -> bool:
    """Whether the numbers are there, and the host has no copy of them."""
    data = tensor._data
    if type(data) is Host or not is_computed(tensor):
        return False
    return is_on_accelerator(data.stored if type(data) is Padded else tensor._fetch())


def adopt_offsets(offsets: np.ndarray) -> Tensor:
    """`adopt_host` for offsets, which Python can go on reading with no transfer."""
    tensor = adopt_host(offsets)
    if type(tensor._data) is Host:
        tensor._data.mirrored = True
    return tensor


def with_zero(bounds: intervals.Range | None) -> intervals.Range | None:
    """The range of some numbers once zeros are added to them, if their range is known."""
    return bounds and intervals.union([bounds, (0, 0)])


def range_of_lengths(offsets: Tensor) -> intervals.Range | intervals.Varying | None:
    """The range of the sequences' lengths, if the host can tell it."""
    if offsets._lengths is None and modes.recorder is not None and modes.recorder.whole:
        return modes.recorder.measured(offsets, _measure_lengths)
    return _measure_lengths(offsets)


def _measure_lengths(offsets: Tensor) -> intervals.Range | None:
    if offsets._lengths is None and (host := host_values(offsets)) is not None:
        offsets._lengths = intervals.of_array(host[1:] - host[:-1]) or (0, 0)
    return offsets._lengths


def longest(offsets: Tensor) -> int:
    return int(np.diff(offsets.numpy()).max(initial=0))


def range_of_positions(lengths: intervals.Range | None) -> intervals.Range | None:
    return lengths and (0, max(lengths[1] - 1, 0))


def move_rows(x: Tensor, axes: int, source: Places, target: Places, lead: Shape) -> Tensor:
    """Zeros of shape `[*lead, ...]` with rows `source` of `x` at `target`. Differentiable.

    The first `axes` axes of `x`, and `lead`, count as one flat axis. A place is named once at most.
    The sizes differ with every batch. So what the host can read is moved there, which compiles
    nothing, and what lies on an accelerator is moved between capacities.
    """
    shape = x._type.shape
    count, features = math.prod(shape[:axes]), shape[axes:]
    if type(x._data) is Lazy and not is_whole_trace():
        x._fetch()
    if not is_computed(x):
        origins = np.full(math.prod(lead), count, np.int32)
        origins[target] = np.arange(count)[source]
        result: Tensor = _gather(x, adopt_host(origins.reshape(lead)), axes=axes)
        return result
    if lies_on_accelerator(x):
        result = _move_on_device(x, axes, source, target, lead)
    else:
        moved = np.zeros((math.prod(lead), *features), x._type.dtype)
        moved[target] = to_host(x._peek()).reshape(count, *features)[source]
        result = adopt_host(moved.reshape(*lead, *features))
    result._bounds = with_zero(x._bounds)
    if x._stop or not modes.grad:
        return result

    def backward(gradient: Tensor) -> Tensor:
        return move_rows(gradient, len(lead), target, source, shape[:axes])

    return with_backward([x], [result], backward)[0]


def _move_on_device(x: Tensor, axes: int, source: Places, target: Places, lead: Shape) -> Tensor:
    data, shape = x._data, x._type.shape
    features = shape[axes:]
    stored = data.stored if type(data) is Padded and data.stored.shape[axes:] == features else None
    stored = x._fetch() if stored is None else stored
    places = np.arange(math.prod(stored.shape[:axes])).reshape(stored.shape[:axes])
    origins = np.full(math.prod(lead), _NOWHERE, np.int32)
    origins[target] = places[tuple(map(slice, shape[:axes]))].ravel()[source]
    least = 64 if math.prod(features) <= 1024 else 1
    room = [with_room(max(size, least)) for size in lead]
    room = room if lead[1:] else [capacity_for(lead[0], math.prod(features))]
    spare = [(0, most - size) for size, most in zip(lead, room)]
    origins = np.pad(origins.reshape(lead), spare, constant_values=_NOWHERE)
    types = [tensor_type(each.shape, each.dtype) for each in (stored, origins)]
    with jax.ensure_compile_time_eval():
        (rows,) = OPS["ragged_gather"].kernel(types, {"axes": axes}).call(stored, origins)
    made = x._type.with_shape((*lead, *features))
    result: Tensor = wrap(trimmed(rows, made.shape), made)
    return result


def check_fits(caller: str, value: Any, dtype: DType) -> None:
    """Raise if filling integers with the number `value` would change it."""
    if dtype.kind in "iu" and isinstance(value, int | float | np.number):
        limits, number = np.iinfo(dtype), pinned(value)
        if not limits.min <= number <= limits.max or number != int(number):
            raise ValueError(
                located(
                    f"{caller}: the result is {dtype}, which cannot hold pad_value={number}. "
                    "Choose a whole number in range, or cast the rows to a float dtype."
                )
            )


def pick(rows: Tensor, chosen: np.ndarray, capacity: int) -> Tensor:
    """`rows[chosen]` at `capacity`. A row may be chosen several times."""
    if rows.stop_gradient or not modes.grad:
        return move_rows(rows, 1, chosen, slice(len(chosen)), (capacity,))
    origins = np.full(capacity, rows.shape[0], np.int32)
    origins[: len(chosen)] = chosen
    result: Tensor = _gather(rows, adopt_host(origins), axes=1)
    return result


def per_row(flags: jax.Array, like: jax.Array) -> jax.Array:
    """`flags`, with axes added at the end so that it broadcasts against `like`."""
    return flags.reshape(flags.shape + (1,) * (like.ndim - flags.ndim))


def live(rows: jax.Array, offsets: jax.Array) -> jax.Array:
    """A mask, broadcastable to `rows`, of those that are in a sequence."""
    return per_row(jnp.arange(rows.shape[0], dtype=np.int32) < offsets[-1], rows)


def take_or_zero(rows: jax.Array, places: jax.Array, wanted: jax.Array) -> jax.Array:
    """`rows[places]` where `wanted`, and zeros that take no gradient elsewhere."""
    if rows.shape[0] == 0:
        return jnp.zeros(places.shape + rows.shape[1:], rows.dtype)
    taken = jnp.take(rows, places, axis=0, mode="clip")
    return jnp.where(per_row(wanted, taken), taken, jnp.zeros((), rows.dtype))


def locate(offsets: jax.Array, capacity: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """For each row: its sequence, its position in that sequence, and whether it is live."""
    row, sequence = jnp.arange(capacity, dtype=np.int32), segment_ids(offsets, capacity)
    return sequence, row - jnp.take(offsets, sequence, mode="clip"), row < offsets[-1]


@op("ragged_gather", bounds=range_rules.among(0, zero=True))
def _gather(x: jax.Array, origins: jax.Array, *, axes: int) -> jax.Array:
    flat = x.reshape(math.prod(x.shape[:axes]), *x.shape[axes:])
    return take_or_zero(flat, origins, origins < flat.shape[0])


@op("ragged_resize", sizes=("capacity",), bounds=range_rules.among(0, zero=True))
def resize(rows: jax.Array, *, capacity: int) -> jax.Array:
    """`rows` at another capacity, which must still hold the live ones. New rows are zero."""
    change = [(0, capacity - rows.shape[0], 0)] + [(0, 0, 0)] * (rows.ndim - 1)
    return jax.lax.pad(rows, jnp.zeros((), rows.dtype), change)


@op("ragged_mask", bounds=range_rules.among(0, 2))
def mask(rows: jax.Array, offsets: jax.Array, value: jax.Array) -> jax.Array:
    """`rows` with `value` in the spare ones."""
    return jnp.where(live(rows, offsets), rows, jnp.asarray(value).astype(rows.dtype))


@op("ragged_fill", complex=True)
def fill(rows: jax.Array, offsets: jax.Array) -> jax.Array:
    """`rows` with the first one copied to the spare ones, so that they add no NaN to a gradient."""
    filler = jnp.where(offsets[-1] > 0, rows[:1], jnp.ones((), rows.dtype))
    return jnp.where(live(rows, offsets), rows, jax.lax.stop_gradient(filler))


@op("ragged_gate", complex=True)
def gate(weight: jax.Array, offsets: jax.Array) -> jax.Array:
    """`weight`, with a zero gradient if the batch has no rows."""
    return jnp.where(offsets[-1] > 0, weight, jax.lax.stop_gradient(weight))


@op("ragged_spread", sizes=("capacity",), bounds=range_rules.among(0, zero=True))
def spread(x: jax.Array, offsets: jax.Array, *, capacity: int) -> jax.Array:
    """Row `i` of `x` in every row of sequence `i`."""
    sequence, _, is_live = locate(offsets, capacity)
    is_half = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4
    wide = x.astype(np.float32) if is_half else x  # the gradient is a long sum
    return take_or_zero(wide, sequence, is_live).astype(x.dtype)


@op("ragged_ends_at")
def ends_at(offsets: jax.Array, rows: jax.Array) -> jax.Array:
    return offsets[-1] == rows


@op("ragged_same")
def same_offsets(a: jax.Array, b: jax.Array) -> jax.Array:
    """Whether two levels agree. The longer may end with spare sequences."""
    shared = jax.core.min_dim(a.shape[0], b.shape[0])
    return jnp.all(a[:shared] == b[:shared]) & (a[-1] == b[-1])


@op("ragged_lengths")
def lengths_of(offsets: jax.Array) -> jax.Array:
    return jnp.diff(offsets).astype(int)


@op("ragged_positions", sizes=("capacity",))
def positions(offsets: jax.Array, *, capacity: int) -> jax.Array:
    _, position, is_live = locate(offsets, capacity)
    return jnp.where(is_live, position, 0).astype(int)


@op("ragged_offsets", sizes=("rows",))
def checked_offsets(sizes: jax.Array, *, lengths: bool, rows: int) -> tuple[jax.Array, jax.Array]:
    """Offsets from lengths or offsets, and whether they divide up exactly `rows` rows."""
    offsets = jnp.cumulative_sum(sizes, dtype=int, include_initial=True) if lengths else sizes
    ok = (offsets[0] == 0) & (offsets[-1] == rows) & jnp.all(offsets[1:] >= offsets[:-1])
    return offsets.astype(np.int32), ok


@op("sequence_unpad", bounds=range_rules.among(0, zero=True))
def unpad(x: jax.Array, lengths: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The rows and offsets of a padded batch, and whether the lengths fit it."""
    count, width = x.shape[:2]
    offsets = jnp.cumulative_sum(lengths, dtype=np.int32, include_initial=True)
    sequence, position, is_live = locate(offsets, jax.core.max_dim(count * width, 1))
    flat = x.reshape(count * width, *x.shape[2:])
    rows = take_or_zero(flat, sequence * width + position, is_live)
    return rows, offsets, jnp.all((lengths >= 0) & (lengths <= width))


@op("sequence_pad", sizes=("maxlen",), bounds=range_rules.among(0, 2))
def pad(
    rows: jax.Array, offsets: jax.Array, value: jax.Array, *, maxlen: int
) -> tuple[jax.Array, jax.Array]:
    """`[sequences, maxlen, ...]`, and whether every sequence fits."""
    places = offsets[:-1, None] + jnp.arange(maxlen, dtype=np.int32)
    inside = places < offsets[1:, None]
    taken = take_or_zero(rows, places, inside)
    filler = jnp.broadcast_to(jnp.asarray(value).astype(rows.dtype), (1, *rows.shape[1:]))
    return jnp.where(per_row(inside, taken), taken, filler), jnp.all(jnp.diff(offsets) <= maxlen)


@op("ragged_join", bounds=range_rules.among())
def join(*pieces: jax.Array) -> jax.Array:
    return jnp.concatenate(pieces)


def zero_spare_integers(rows: Tensor, offsets: Tensor) -> Tensor:
    """An op's result, with zeros in the spare rows if it holds integers."""
    if rows._type.dtype.kind not in "iu":
        return rows
    result: Tensor = mask(rows, offsets, 0)
    return result
