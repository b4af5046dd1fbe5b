"""The Ragged: a batch of sequences of different lengths, with no padding."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.core import gradients, ragged_build, ragged_rows, ragged_rules
from tracer.core.checks import check, check_index
from tracer.core.dispatch import Composite, copy_of
from tracer.core.dtypes import DType, DTypeLike
from tracer.core.errors import located
from tracer.core.ragged_rows import HostArray, capacity_for, known, move_rows
from tracer.core.registry import OpDef
from tracer.core.tensor import Tensor, adopt_host, from_host
from tracer.ir.types import TensorType

if TYPE_CHECKING:
    from tracer.tensor.ragged_methods import RaggedMethods
else:
    RaggedMethods = Composite

_new = object.__new__


class Ragged(RaggedMethods):
    """A batch of sequences: rows, and offsets that say where each sequence starts.

    With two levels, each item of the batch is itself a batch of sequences. Row-wise functions and
    layers map a Ragged to a Ragged, and `F.sequence_pool` removes the last level. Its numbers never
    change. `values`, `lod`, `to_list`, indexing and iteration need the lengths in Python, so under
    `to_static` they make the function run deferred.
    """

    __slots__ = ("__weakref__", "_levels", "_rows")
    __array_priority__ = 200
    __array_ufunc__ = None  # so that `array * ragged` comes to our operators
    __hash__ = object.__hash__

    _rows: Tensor  # at a capacity; see tracer.core.ragged_rows
    _levels: tuple[Tensor, ...]  # int32 offsets, outermost first; an inner level has a capacity

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(
            "Make a Ragged with Ragged.from_list, from_lengths, from_offsets, from_lod or "
            "from_padded."
        )

    @classmethod
    def from_list(
        cls, sequences: Sequence[Any], dtype: DTypeLike = None, levels: int = 1
    ) -> Ragged:
        """From one list, array or Tensor of rows for each sequence.

        With `levels=2`, each item is a list of such sequences. Lists with no rows at all are taken
        for integers unless `dtype` says otherwise.
        """
        if type(sequences) is not list:
            sequences = list(sequences)
        if levels == 1:
            return cls._from_parts(ragged_build.from_list(sequences, dtype))
        if levels != 2:
            raise ValueError(located(f"Ragged.from_list: levels must be 1 or 2, not {levels}."))
        inner = cls.from_list([sequence for group in sequences for sequence in group], dtype)
        return cls.from_lengths(inner, [len(group) for group in sequences])

    @classmethod
    def from_lengths(cls, values: Any, lengths: Any) -> Ragged:
        """Cut `values` into runs of `lengths` rows. If it is a Ragged, group its sequences."""
        return cls._divided("Ragged.from_lengths", values, lengths, True)

    @classmethod
    def from_offsets(cls, values: Any, offsets: Any) -> Ragged:
        """Sequence `i` is `values[offsets[i]:offsets[i + 1]]`. `values` may be a Ragged."""
        return cls._divided("Ragged.from_offsets", values, offsets, False)

    @classmethod
    def from_lod(cls, values: Any, lod: Sequence[Any]) -> Ragged:
        """From a list of one or two lists of offsets, outermost first, as `lod` gives them."""
        if len(lod) not in (1, 2) or not all(isinstance(x, Tensor) or np.ndim(x) for x in lod):
            raise ValueError(
                located("Ragged.from_lod: lod is a list of one or two lists of offsets: [[0, 2]].")
            )
        batch: Ragged = values
        for depth in reversed(range(len(lod))):
            batch = cls._divided(f"Ragged.from_lod, level {depth}", batch, lod[depth], False)
        return batch

    @classmethod
    def from_padded(cls, x: Any, lengths: Any) -> Ragged:
        """Sequence `i` is `x[i, :lengths[i]]`."""
        return cls._from_parts(ragged_build.from_padded("Ragged.from_padded", x, lengths))

    @classmethod
    def _divided(cls, caller: str, values: Any, sizes: Any, lengths: bool) -> Ragged:
        if isinstance(values, Ragged):
            return cls._from_parts(ragged_build.nest(caller, values._parts(), sizes, lengths))
        return cls._from_parts(ragged_build.from_level(caller, values, sizes, lengths))

    @property
    def dtype(self) -> DType:
        return self._rows._type.dtype

    @property
    def ndim(self) -> int:
        """The number of axes of `values`."""
        return len(self._rows._type.shape)

    @property
    def shape(self) -> list[int]:
        """The shape of `values`, with -1 for the number of rows."""
        return [-1, *self._rows._type.shape[1:]]

    @property
    def lod_level(self) -> int:
        """The number of levels: 1 or 2."""
        return len(self._levels)

    @property
    def stop_gradient(self) -> bool:
        """Whether gradients stop here. Set it to False on an input to get its `grad`."""
        return self._rows.stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self._rows.stop_gradient = stop

    @property
    def grad(self) -> Ragged | None:
        """The gradient of a leaf, divided as the leaf is."""
        gradient = gradients.get_gradient(self._rows)
        return None if gradient is None else self._with_rows(copy_of(gradient))

    @property
    def values(self) -> Tensor:
        """All rows, one sequence after another."""
        return ragged_build.rows_between(self._rows, 0, int(self._levels[-1].numpy()[-1]))

    @property
    def lengths(self) -> Tensor:
        """`len(item)` for each item of the batch."""
        offsets = known(self._levels[0])
        if offsets is not None:
            return from_host(np.diff(offsets), "int64")
        lengths: Tensor = ragged_rows.lengths_of(self._levels[0])
        return lengths

    @property
    def lod(self) -> list[list[int]]:
        """The offsets of each level, outermost first."""
        return [offsets.tolist() for offsets in self._host_levels()]

    def to_list(self) -> list[Any]:
        """Nested lists of Python numbers."""
        lod = self.lod
        items: list[Any] = self._rows.numpy()[: lod[-1][-1]].tolist()
        for offsets in reversed(lod):
            items = [items[start:stop] for start, stop in itertools.pairwise(offsets)]
        return items

    def to_padded(self, maxlen: int | None = None, pad_value: Any = 0) -> Tensor:
        """`[sequences, maxlen, ...]`. `maxlen` defaults to the longest, and cannot be less.

        `pad_value` is a number or one row. With two levels the result is
        `[items, most sequences, maxlen, ...]`.
        """
        ragged_rows.check_fits("to_padded", pad_value, self.dtype)
        zero = type(pad_value) in (int, float) and pad_value == 0
        if maxlen is None and zero and len(self._levels) == 1:
            lengths = np.diff(self._levels[0].numpy())
            longest = int(lengths.max(initial=0))
            places = ragged_build.padded_places(lengths, longest)
            return move_rows(self._rows, 1, slice(len(places)), places, (len(lengths), longest))
        padded = _pad(self._rows, self._levels[-1], maxlen, pad_value)
        return padded if len(self._levels) == 1 else _pad(padded, self._levels[0], None, pad_value)

    def __len__(self) -> int:
        return self._levels[0]._type.shape[0] - 1

    def __iter__(self) -> Iterator[Any]:
        levels = self._host_levels()
        return (self._item(levels, position) for position in range(len(self)))

    def _select(self, index: Any) -> Any:
        """One item for an integer; a Ragged for a slice, a list of positions or a mask."""
        levels, count = self._host_levels(), len(self)
        if isinstance(index, slice):
            return self._gather(levels, np.arange(count)[index])
        chosen = np.asarray(index, None if np.size(index) else int)
        if chosen.dtype == bool and chosen.shape == (count,):
            return self._gather(levels, np.flatnonzero(chosen))
        if chosen.dtype.kind not in "iu" or chosen.ndim > 1:
            raise IndexError(
                located(f"Index a Ragged by an int, a slice, a list of ints or {count} booleans.")
            )
        for position in (chosen.min(), chosen.max()) if chosen.size else ():
            check_index(int(position), -count, count, "Ragged: sequence")
        chosen = chosen.astype(np.int64) % max(count, 1)
        return self._gather(levels, chosen) if chosen.ndim else self._item(levels, int(chosen))

    def _item(self, levels: list[HostArray], position: int) -> Any:
        start, stop = levels[0][position : position + 2].tolist()
        if len(levels) == 1:
            return ragged_build.rows_between(self._rows, start, stop)
        return self._gather(levels[1:], np.arange(start, stop))

    def _gather(self, levels: list[HostArray], chosen: HostArray) -> Ragged:
        made: list[Tensor] = []
        for level in levels:
            lengths = level[chosen + 1] - level[chosen]
            offsets = ragged_build.offsets_from(lengths)
            chosen = np.arange(offsets[-1]) + np.repeat(level[chosen] - offsets[:-1], lengths)
            made.append(ragged_build.inner_level(offsets) if made else adopt_host(offsets))
        capacity = capacity_for(len(chosen), math.prod(self.shape[1:]))
        return self._from_parts((ragged_rows.pick(self._rows, chosen, capacity), *made))

    def _host_levels(self) -> list[HostArray]:
        outer, *inner = [level.numpy() for level in self._levels]
        return [outer, *[offsets[: outer[-1] + 1] for offsets in inner]]

    def __bool__(self) -> bool:
        raise TypeError(located("A Ragged has no truth value. Use len(), any() or all()."))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        return self.numpy()

    def numpy(self) -> HostArray:
        """An error, since there is no one array. Use `values`, `to_padded` or `to_list`."""
        raise TypeError(
            located("A Ragged is not an array. Use .values, .to_padded() or .to_list().")
        )

    def __repr__(self) -> str:
        levels = self._host_levels()
        pieces = np.split(self._rows.numpy(), levels[-1][1:])[:-1]
        shown = [
            np.array2string(x, separator=", ", threshold=24, prefix=" " * 8) for x in pieces[:8]
        ]
        body = ",\n        ".join(shown + ["..."] * (len(pieces) > 8))
        groups = f"groups={np.array2string(np.diff(levels[0]), separator=', ', threshold=8)}, "
        return (
            f"Ragged(sequences={len(pieces)}, {groups * (len(levels) - 1)}shape={self.shape}, "
            f"dtype={self.dtype}, stop_gradient={self._rows._stop},\n       [{body}])"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_parts, (self._parts(),)

    @property
    def _type(self) -> TensorType:
        return self._rows._type

    def _with_rows(self, rows: Tensor) -> Ragged:
        batch = _new(Ragged)
        batch._rows, batch._levels = rows, self._levels
        return batch

    def _apply(self, op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
        return ragged_rules.apply(op, operands, attrs)

    def _parts(self) -> tuple[Tensor, ...]:
        return (self._rows, *self._levels)

    @classmethod
    def _from_parts(cls, parts: Sequence[Tensor]) -> Ragged:
        batch = _new(cls)
        batch._rows, batch._levels = parts[0], tuple(parts[1:])
        return batch


def _pad(rows: Tensor, offsets: Tensor, maxlen: Any, value: Any) -> Tensor:
    host = offsets.numpy() if maxlen is None else known(offsets)
    longest = None if host is None else int(np.diff(host).max(initial=0))
    maxlen = longest if maxlen is None else operator.index(maxlen)
    if maxlen < (longest or 0):
        raise ValueError(located(f"maxlen is {maxlen}, but a sequence has {longest or 0} rows."))
    padded, fits = ragged_rows.pad(rows, offsets, value, maxlen=maxlen)
    if longest is None:
        check(fits, ValueError(located(f"maxlen is {maxlen}, but a sequence has more rows.")))
    result: Tensor = padded
    return result
