"""From what a user has (lists, lengths, offsets, padding) to the tensors of a Ragged."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import struct
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from tracer.core.autograd.tape import with_backward
from tracer.core.checks import check, is_within
from tracer.core.dispatch import cast, copy_of
from tracer.core.dtypes import DTypeLike, as_dtype, float32
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.storage import Symbolic
from tracer.core.tensor import Tensor, adopt_host, from_host
from tracer.ragged import layout
from tracer.ragged.layout import (
    adopt_offsets,
    host_values,
    is_computed,
    is_whole_trace,
    lies_on_accelerator,
    move_rows,
)
from tracer.sizes.capacities import capacity_for

Parts: TypeAlias = tuple[Tensor, ...]  # the rows, then the offsets of each level
Rows: TypeAlias = Tensor | jax.Array | np.ndarray | Sequence[Any]
Integers: TypeAlias = Tensor | jax.Array | np.ndarray | Sequence[int]  # lengths or offsets

_PLAIN = frozenset([list, tuple])


def as_tensor(value: object) -> Tensor:
    return value if isinstance(value, Tensor) else from_host(value)


def offsets_from(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def inner_level(offsets: np.ndarray) -> Tensor:
    """Offsets of the inner level, followed by empty sequences up to a capacity."""
    level = np.full(capacity_for(len(offsets) - 1) + 1, offsets[-1], np.int32)
    level[: len(offsets)] = offsets
    return adopt_offsets(level)


def from_list(sequences: Sequence[Any], dtype: DTypeLike) -> Parts:
    try:
        ends = list(itertools.accumulate(map(len, sequences), initial=0))
    except TypeError:
        raise TypeError(
            located("Ragged.from_list takes a list of sequences, such as [[4, 8], [15], []].")
        ) from None
    offsets = adopt_offsets(_packed(ends, len(ends), np.int32))
    kinds = set(map(type, sequences))
    if kinds <= _PLAIN:
        flat: list[Any] = functools.reduce(operator.iadd, sequences, [])
        if dtype is None and flat and type(flat[0]) is int:
            if not is_whole_trace() and (ids := _token_ids(flat)) is not None:
                return ids, offsets
        return at_capacity(_read(flat, "int64" if dtype is None and not flat else dtype)), offsets
    if any(issubclass(kind, Tensor) for kind in kinds):
        return at_capacity(_join_tensors(sequences, dtype)), offsets
    return _host_rows(_join_arrays(sequences), dtype), offsets


def _packed(numbers: list[Any], size: int, dtype: type[np.integer[Any]]) -> np.ndarray:
    """Python ints, then zeros up to `size`. `struct` reads them several times faster than NumPy."""
    kind = np.dtype(dtype)
    packing = struct.Struct(f"{len(numbers)}{kind.char}{kind.itemsize * (size - len(numbers))}x")
    return np.frombuffer(packing.pack(*numbers), kind)


def _token_ids(flat: list[Any]) -> Tensor | None:
    """The rows, if `flat` is all integers that fit."""
    try:
        rows = _packed(flat, capacity_for(len(flat)), np.int64)
    except (struct.error, TypeError, OverflowError):
        return None
    return adopt_host(rows, (rows.item(rows.argmin()), rows.item(rows.argmax())))


def _host_rows(values: np.ndarray, dtype: DTypeLike = None) -> Tensor:
    """`at_capacity(from_host(values, dtype))`, with one copy of float32 rows in place of two."""
    if is_whole_trace() or values.dtype.kind not in "biuf":
        return at_capacity(from_host(values, dtype))
    count, *features = values.shape
    rows = np.zeros((capacity_for(count, math.prod(features)), *features), values.dtype)
    rows[:count] = values
    return adopt_host(rows) if dtype is None and rows.dtype == float32 else from_host(rows, dtype)


def _uneven() -> ValueError:
    return ValueError(
        located(
            "Ragged.from_list: the rows differ in shape. For sequences of sequences, such as "
            "words in sentences in documents, pass levels=2."
        )
    )


def _read(flat: list[Any], dtype: DTypeLike) -> Tensor:
    if modes.grad and any(isinstance(row, Tensor) and not row.stop_gradient for row in flat):
        raise TypeError(
            located("Ragged.from_list would cut these rows' gradients. stack() each sequence.")
        )
    if is_whole_trace():
        flat = [row.pin() if isinstance(row, Symbolic) else row for row in flat]
    try:
        return from_host(flat, dtype)
    except ValueError:
        raise _uneven() from None


def _join_arrays(sequences: Sequence[Any]) -> np.ndarray:
    # An empty list says nothing about dtype or shape, and an empty array only if all are empty.
    arrays = list(filter(len, sequences)) or [x for x in sequences if hasattr(x, "dtype")][:1]
    if arrays and isinstance(arrays[0], str | bytes | set | dict):
        raise TypeError(located("Ragged.from_list takes sequences of numbers, such as token ids."))
    try:
        return np.concatenate(arrays or [np.zeros(0, int)])
    except ValueError:
        raise _uneven() from None


def _join_tensors(sequences: Sequence[Any], dtype: DTypeLike) -> Tensor:
    pieces = [as_tensor(x) for x in sequences if isinstance(x, Tensor) or len(x)]
    if len({piece._type.shape[1:] for piece in pieces}) > 1:
        raise _uneven()
    arrays = [host_values(piece) for piece in pieces]
    if len({piece._type.dtype.name for piece in pieces}) > 1 or any(x is None for x in arrays):
        values: Tensor = layout.join(*pieces)
    else:
        values = from_host(_join_arrays(arrays), pieces[0].dtype)
        ends = [0, *itertools.accumulate(map(len, pieces))]

        def backward(gradient: Tensor) -> list[Tensor]:
            return [rows_between(gradient, *span) for span in itertools.pairwise(ends)]

        values = with_backward(pieces, [values], backward)[0]
    return values if dtype is None else cast(values, dtype=as_dtype(dtype).name)


def rows_between(rows: Tensor, start: int, stop: int) -> Tensor:
    return move_rows(rows, 1, slice(start, stop), slice(None), (stop - start,))


def at_capacity(values: Tensor) -> Tensor:
    """A copy of `values` for a Ragged to own, with spare rows added unless it is being traced."""
    count, *features = values._type.shape
    if count != 0 and not is_computed(values):
        return copy_of(values, keep_gradient=True)  # a trace is made for this shape anyway
    capacity = capacity_for(count, math.prod(features))
    return move_rows(values, 1, slice(None), slice(count), (capacity,))


def _integers(caller: str, name: str, sizes: Any, read: bool = True) -> Tensor | np.ndarray:
    """Lengths or offsets as a host array, or as a tensor if it cannot be or is not to be `read`."""
    found: Any = sizes
    if not isinstance(sizes, Tensor):
        found = np.asarray(sizes, None if np.size(sizes) else int)
    if found.dtype.kind not in "iu":
        raise TypeError(located(f"{caller}: {name} must be integers, not {found.dtype}."))
    if found.ndim != 1:
        raise ValueError(located(f"{caller}: {name} must have one axis, not {list(found.shape)}."))
    host = found if not isinstance(found, Tensor) else host_values(found) if read else None
    result: Tensor | np.ndarray = sizes if host is None else host.astype(np.int64, copy=False)
    return result


def level(caller: str, sizes: Integers, rows: int, lengths: bool) -> Tensor | np.ndarray:
    """Checked offsets that divide up `rows` rows, from lengths or from offsets."""
    name = "lengths" if lengths else "offsets"
    found = _integers(caller, name, sizes)
    if not lengths and found.shape[0] == 0:
        raise ValueError(located(f"{caller}: offsets is empty. No sequences is written [0]."))
    if isinstance(found, Tensor):
        offsets, ok = layout.checked_offsets(found, lengths=lengths, rows=rows)
        rule = "be at least 0 and add up to" if lengths else "start at 0, never fall and end at"
        check(ok, ValueError(located(f"{caller}: {name} must {rule} the {rows} rows of values.")))
        result: Tensor = offsets
        return result
    problem = _problem_with_lengths(found, rows) if lengths else _problem_with_offsets(found, rows)
    if problem:
        raise ValueError(located(f"{caller}: {problem}"))
    return offsets_from(found) if lengths else found.astype(np.int32)


def _problem_with_lengths(lengths: np.ndarray, rows: int) -> str | None:
    if lengths.size and lengths[at := lengths.argmin()] < 0:
        return f"lengths[{at}] is {lengths[at]}, but a length cannot be negative."
    if (total := sum(lengths.tolist())) != rows:
        return (
            f"the lengths add up to {total}, but values has {rows} rows. "
            "If values is padded, use Ragged.from_padded(values, lengths)."
        )
    return None


def _problem_with_offsets(offsets: np.ndarray, rows: int) -> str | None:
    advice = "If these are lengths, use Ragged.from_lengths(values, lengths)."
    if offsets[0] != 0:
        return f"offsets must start at 0, but start at {offsets[0]}. {advice}"
    falls = offsets[1:] < offsets[:-1]
    if falls.any():
        at = falls.argmax()
        return (
            f"offsets must never fall, but offsets[{at}] is {offsets[at]} and "
            f"offsets[{at + 1}] is {offsets[at + 1]}. {advice}"
        )
    if offsets[-1] != rows:
        return f"the offsets end at {offsets[-1]}, but values has {rows} rows."
    return None


def from_level(caller: str, values: Rows, sizes: Integers, lengths: bool) -> Parts:
    values = values if type(values) is np.ndarray else as_tensor(values)
    if values.ndim == 0:
        raise ValueError(located(f"{caller}: values is a scalar, but needs a first axis of rows."))
    offsets = level(caller, sizes, values.shape[0], lengths)
    rows = at_capacity(values) if isinstance(values, Tensor) else _host_rows(values)
    return rows, offsets if isinstance(offsets, Tensor) else adopt_offsets(offsets)


def nest(caller: str, parts: Parts, sizes: Integers, lengths: bool) -> Parts:
    """Group the sequences of a one-level batch."""
    if len(parts) > 2:
        raise ValueError(located(f"{caller}: a Ragged has one or two levels, not three."))
    rows, inner = parts
    outer = level(caller, sizes, inner.shape[0] - 1, lengths)
    host = host_values(inner) if inner.shape != [1] else np.zeros(1, np.int32)
    return (
        copy_of(rows, keep_gradient=True),
        outer if isinstance(outer, Tensor) else adopt_offsets(outer),
        inner if host is None else inner_level(host),
    )


def padded_places(lengths: np.ndarray, width: int) -> np.ndarray:
    """Where the live rows are in a flattened `[sequences, width]` array."""
    return np.flatnonzero(np.arange(width) < lengths[:, None])


def from_padded(caller: str, x: Rows, lengths: Integers) -> Parts:
    remote = isinstance(lengths, Tensor) and lies_on_accelerator(lengths)
    x, found = as_tensor(x), _integers(caller, "lengths", lengths, read=not remote)
    if x.ndim < 2 or x.shape[0] != found.shape[0]:
        raise ValueError(
            located(
                f"{caller}: with {found.shape[0]} lengths, x must be "
                f"[{found.shape[0]}, steps, ...], but it is {x.shape}."
            )
        )
    _, width, *features = x.shape
    rule = f"{caller}: each length must be from 0 to the {width} steps of x"
    if not isinstance(found, Tensor):
        wrong = (found < 0) | (found > width)
        if wrong.any():
            raise ValueError(
                located(f"{rule}, but lengths[{wrong.argmax()}] is {found[wrong][0]}.")
            )
        if is_computed(x):
            places = padded_places(found, width)
            capacity = capacity_for(len(places), math.prod(features))
            rows = move_rows(x, 2, places, slice(len(places)), (capacity,))
            return rows, adopt_offsets(offsets_from(found))
    rows, offsets, ok = layout.unpad(x, found)
    if isinstance(found, Tensor) and not (type(width) is int and is_within(found, 0, width)):
        check(ok, ValueError(located(f"{rule}.")))
    if remote:  # the ops that follow then meet few shapes
        rows = layout.resize(rows, capacity=capacity_for(rows.shape[0], math.prod(features)))
    offsets._lengths = (0, width) if type(width) is int else None
    return rows, offsets
