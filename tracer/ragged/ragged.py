"""The Ragged: a batch of sequences of different lengths, with no padding.

`tracer.tensor` adds the methods that it shares with Tensor. `make api` lists them in `ragged.pyi`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracer.core import views
from tracer.core.autograd import gradients, tape
from tracer.core.checks import check, check_index
from tracer.core.dispatch import copy_of, filled
from tracer.core.dtypes import DTypeLike
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.ranges import intervals
from tracer.core.ranges.measures import lies_within
from tracer.core.registry import OpDef
from tracer.core.storage import as_size
from tracer.core.tensor import Tensor, from_host
from tracer.ragged import build, layout, rowwise
from tracer.ragged.base import RaggedBase
from tracer.ragged.layout import host_values, move_rows
from tracer.sizes.capacities import capacity_for

_NEVER_CHANGES = (
    "This tensor is part of a Ragged, which never changes. Write to a clone() of it, and make "
    "a new Ragged from that."
)


class Ragged(RaggedBase):
    """A batch of sequences: rows, and offsets that say where each sequence starts.

    With two levels, each item of the batch is itself a batch of sequences. Row-wise functions and
    layers map a Ragged to a Ragged, and `F.sequence_pool` removes the last level. Its numbers never
    change. `values`, `lod`, `to_list`, indexing and iteration need the lengths in Python, so under
    `to_static` they make the function run deferred.
    """

    __slots__ = ("__weakref__",)
    __array_priority__ = 200
    __array_ufunc__ = None  # so that `array * ragged` comes to our operators
    __hash__ = object.__hash__

    def __init__(self, *args: object, **kwargs: object) -> None:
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
            return cls._from_parts(build.from_list(sequences, dtype))
        if levels != 2:
            raise ValueError(located(f"Ragged.from_list: levels must be 1 or 2, not {levels}."))
        inner = cls.from_list([sequence for group in sequences for sequence in group], dtype)
        return cls.from_lengths(inner, [len(group) for group in sequences])

    @classmethod
    def from_lengths(cls, values: build.Rows | Ragged, lengths: build.Integers) -> Ragged:
        """Cut `values` into runs of `lengths` rows. If it is a Ragged, group its sequences."""
        return cls._divided("Ragged.from_lengths", values, lengths, True)

    @classmethod
    def from_offsets(cls, values: build.Rows | Ragged, offsets: build.Integers) -> Ragged:
        """Sequence `i` is `values[offsets[i]:offsets[i + 1]]`. `values` may be a Ragged."""
        return cls._divided("Ragged.from_offsets", values, offsets, False)

    @classmethod
    def from_lod(cls, values: build.Rows | Ragged, lod: Sequence[build.Integers]) -> Ragged:
        """From a list of one or two lists of offsets, outermost first, as `lod` gives them."""
        if len(lod) not in (1, 2) or not all(isinstance(x, Tensor) or np.ndim(x) for x in lod):
            raise ValueError(
                located("Ragged.from_lod: lod is a list of one or two lists of offsets: [[0, 2]].")
            )
        inner = cls._divided(f"Ragged.from_lod, level {len(lod) - 1}", values, lod[-1], False)
        return (
            inner
            if len(lod) == 1
            else cls._divided("Ragged.from_lod, level 0", inner, lod[0], False)
        )

    @classmethod
    def from_padded(cls, x: build.Rows, lengths: build.Integers) -> Ragged:
        """Sequence `i` is `x[i, :lengths[i]]`."""
        return cls._from_parts(build.from_padded("Ragged.from_padded", x, lengths))

    @classmethod
    def _divided(
        cls, caller: str, values: build.Rows | Ragged, sizes: build.Integers, lengths: bool
    ) -> Ragged:
        if isinstance(values, Ragged):
            return cls._from_parts(build.nest(caller, values._parts(), sizes, lengths))
        return cls._from_parts(build.from_level(caller, values, sizes, lengths))

    @property
    def grad(self) -> Ragged | None:
        """The gradient of a leaf, divided as the leaf is."""
        gradient = gradients.get_gradient(self._rows)
        return None if gradient is None else self._with_rows(copy_of(gradient))

    @property
    def values(self) -> Tensor:
        """All rows, one sequence after another."""
        rows = build.rows_between(self._rows, 0, int(self._levels[-1].numpy()[-1]))
        return views.read_only(rows, _NEVER_CHANGES)

    @property
    def lengths(self) -> Tensor:
        """`len(item)` for each item of the batch."""
        offsets = host_values(self._levels[0])
        if offsets is not None:
            return from_host(np.diff(offsets), "int64")
        lengths: Tensor = layout.lengths_of(self._levels[0])
        lengths._bounds = layout.range_of_lengths(self._levels[0])
        return lengths

    @property
    def positions(self) -> Ragged:
        """Each row's index in its sequence."""
        offsets = self._levels[-1]
        rows = layout.positions(offsets, capacity=self._type.shape[0])
        rows._bounds = intervals.derive(layout.range_of_positions, layout.range_of_lengths(offsets))
        return self._with_rows(rows)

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
        layout.check_fits("to_padded", pad_value, self.dtype)
        zero = type(pad_value) in (int, float) and pad_value == 0
        if maxlen is None and modes.recorder is not None and len(self._levels) == 1:
            name = "the longest sequence"
            maxlen = modes.recorder.measured_size(self._levels[0], layout.longest, name)
        if maxlen is None and zero and len(self._levels) == 1:
            lengths = np.diff(self._levels[0].numpy())
            longest = int(lengths.max(initial=0))
            places = build.padded_places(lengths, longest)
            return move_rows(self._rows, 1, slice(len(places)), places, (len(lengths), longest))
        padded = _pad(self._rows, self._levels[-1], maxlen, pad_value)
        return padded if len(self._levels) == 1 else _pad(padded, self._levels[0], None, pad_value)

    def backward(self, grad_tensor: Ragged | None = None, retain_graph: bool = False) -> None:
        """Add the gradient of the sum of the rows, weighted by `grad_tensor`, to every leaf's."""
        if grad_tensor is None:
            seed = filled(self._type, 1)
        elif isinstance(grad_tensor, Ragged):
            seed = rowwise.rows_like(self, grad_tensor, "backward")
        else:
            raise TypeError(located("The gradient of a Ragged is a Ragged of the same lengths."))
        tape.backward([self._rows], [layout.mask(seed, self._levels[-1], 0)], retain_graph)

    def detach(self) -> Ragged:
        """The same numbers, cut off from the tape."""
        return self._with_rows(copy_of(self._rows))

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        """Make `grad` read as zeros, or as None."""
        gradients.clear_gradient(self._rows, set_to_zero)

    clear_grad = clear_gradient

    def __len__(self) -> int:
        return self._levels[0].shape[0] - 1

    def __iter__(self) -> Iterator[Any]:
        levels = self._host_levels()
        return (self._item(levels, i) for i in range(len(self)))

    def _select(self, index: build.Rows) -> Any:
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

    def _item(self, levels: list[np.ndarray], position: int) -> Any:
        start, stop = levels[0][position : position + 2].tolist()
        if len(levels) == 1:
            return views.read_only(build.rows_between(self._rows, start, stop), _NEVER_CHANGES)
        return self._gather(levels[1:], np.arange(start, stop))

    def _gather(self, levels: list[np.ndarray], chosen: np.ndarray) -> Ragged:
        made: list[Tensor] = []
        for level in levels:
            lengths = level[chosen + 1] - level[chosen]
            offsets = build.offsets_from(lengths)
            chosen = np.arange(offsets[-1]) + np.repeat(level[chosen] - offsets[:-1], lengths)
            made.append(build.inner_level(offsets) if made else layout.adopt_offsets(offsets))
        capacity = capacity_for(len(chosen), math.prod(self.shape[1:]))
        return self._from_parts((layout.pick(self._rows, chosen, capacity), *made))

    def _host_levels(self) -> list[np.ndarray]:
        outer, *inner = [level.numpy() for level in self._levels]
        return [outer, *[offsets[: outer[-1] + 1] for offsets in inner]]

    def __bool__(self) -> bool:
        raise TypeError(located("A Ragged has no truth value. Use len(), any() or all()."))

    def __array__(self, dtype: object = None, copy: bool | None = None) -> np.ndarray:
        return self.numpy()

    def numpy(self) -> np.ndarray:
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

    def _apply(self, op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
        if op.ragged is None:
            raise rowwise.refusal(op.name)
        if isinstance(op.ragged, str):
            return rowwise.on_rows(op, operands, attrs, op.ragged)
        return op.ragged(op, operands, attrs)


def as_ragged(caller: str, x: build.Rows | Ragged, lengths: build.Integers | None) -> Ragged:
    """One level of sequences, from a Ragged or from `[sequences, steps, ...]` and lengths."""
    if not isinstance(x, Ragged):
        if lengths is None:
            raise TypeError(located(f"{caller}: a padded tensor needs its lengths."))
        return Ragged._from_parts(build.from_padded(caller, x, lengths))
    if x.lod_level != 1:
        raise ValueError(located(f"{caller} takes a Ragged of one level, not two."))
    if lengths is not None:
        given: Any = build.as_tensor(lengths)  # only the stub lists a Tensor's operators
        own = x.lengths
        wrong = f"{caller}: the lengths differ from the Ragged's own. Leave them out."
        check(given.shape == own.shape and given.equal(own).all(), ValueError(located(wrong)))
    return x


def _pad(rows: Tensor, offsets: Tensor, maxlen: Any, value: Any) -> Tensor:
    host = offsets.numpy() if maxlen is None else None
    if host is None and not layout.lies_on_accelerator(offsets):
        host = host_values(offsets)
    longest = None if host is None else int(np.diff(host).max(initial=0))
    maxlen = longest if maxlen is None else as_size(maxlen)
    if maxlen < (longest or 0):
        raise ValueError(located(f"maxlen is {maxlen}, but a sequence has {longest or 0} rows."))
    padded, fits = layout.pad(rows, offsets, value, maxlen=maxlen)
    if longest is None and not lies_within(layout.range_of_lengths(offsets), 0, maxlen):
        check(fits, ValueError(located(f"maxlen is {maxlen}, but a sequence has more rows.")))
    result: Tensor = padded
    return result
