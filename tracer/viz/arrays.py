"""The displays of a Tensor and a Ragged."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.viz.markup import BLUE, GREY, ORANGE, RED, counted, heading, page, tag

Array = np.ndarray

_MOST_ROWS, _MOST_COLUMNS, _MOST_FEATURES = 10, 10, 4


def tensor_html(tensor: Tensor) -> str | None:
    """A shaded table of the corners of the last two axes. One number reads best as text."""
    if tensor.size <= 1 or isinstance(tensor._data, jax.core.Tracer):
        return None
    array = _plain(tensor.numpy())
    facts = [str(tensor._type), *["needs a gradient"] * (not tensor.stop_gradient)]
    matrix = np.atleast_2d(array[(0,) * (array.ndim - 2)])
    cell, columns = _cells(matrix), _ends(matrix.shape[1], _MOST_COLUMNS)
    rows = [_indices(columns, array.ndim > 1)]
    for i in _ends(len(matrix), _MOST_ROWS):
        cells = ["<th>⋮</th>" if i is None else _gap(j) or cell(matrix[i, j]) for j in columns]
        rows.append(f"<th>{'' if i is None else i}</th>" * (array.ndim > 1) + "".join(cells))
    shown = [f"showing [{'0, ' * (array.ndim - 2)}:, :]"] * (array.ndim > 2)
    title = heading(type(tensor).__name__, *facts, *shown)
    return page(title + _table(rows) + _statistics(array))


def ragged_html(batch: Ragged) -> str | None:
    """One line for each sequence, with the rows that it covers."""
    if any(isinstance(part._data, jax.core.Tracer) for part in batch._parts()):
        return None
    *outer, offsets = batch.lod
    values = _plain(batch._rows.numpy()[: offsets[-1]])
    flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
    cell = _cells(flat)
    features = _ends(flat.shape[1], _MOST_FEATURES) or [None]
    rows = ["<th></th><th>rows</th><th>length</th>"]
    for i in _ends(len(offsets) - 1, _MOST_ROWS):
        if i is None:
            rows.append("<th>⋮</th>")
            continue
        start, stop = offsets[i : i + 2]
        span = f'rowspan="{len(features) if stop > start else 1}" style="vertical-align:top"'
        sequence = flat[start:stop]
        lines = [
            "".join(
                _gap(j) or ("<th>⋮</th>" if k is None else cell(sequence[j, k]))
                for j in _ends(len(sequence), _MOST_COLUMNS)
            )
            for k in (features if stop > start else ())
        ] or ["<th><i>empty</i></th>"]
        facts = (_position(i, outer), f"{start}:{stop}", stop - start)
        lines[0] = "".join(f"<th {span}>{fact}</th>" for fact in facts) + lines[0]
        rows += [f'<td colspan="3" style="padding:0;border-top:1px solid {GREY}55"></td>', *lines]
    sizes = [counted(len(batch), "group")] * len(outer) + [counted(len(offsets) - 1, "sequence")]
    each = f"{counted(len(values), 'row')} of {batch.dtype}{batch.shape[1:] or ''}"
    title = heading("Ragged", *sizes, each, *["needs a gradient"] * (not batch.stop_gradient))
    return page(title + _table(rows) + _statistics(values))


def _position(sequence: int, outer: Sequence[Sequence[int]]) -> str:
    """The index that gives this sequence."""
    if not outer:
        return f"[{sequence}]"
    group = int(np.searchsorted(outer[0], sequence, side="right")) - 1
    return f"[{group}][{sequence - outer[0][group]}]"


def _plain(array: Array) -> Array:
    """Floats widened, since NumPy has no statistics for bfloat16 and overflows in float16."""
    narrow = array.dtype.kind not in "biu" and array.dtype.itemsize < 4
    return array.astype(np.float32) if narrow else array


def _ends(count: int, most: int) -> list[int | None]:
    """The positions to show, with None for those left out."""
    if count <= most:
        return list(range(count))
    half = max(most // 2 - 1, 1)
    return list(itertools.chain(range(half + 1), [None], range(count - half, count)))


def _gap(position: int | None) -> str:
    return "<th>…</th>" if position is None else ""


def _indices(columns: Sequence[int | None], corner: bool) -> str:
    return "<th></th>" * corner + "".join(_gap(j) or f"<th>{j}</th>" for j in columns)


def _table(rows: Sequence[str]) -> str:
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def _number(x: Any) -> str:
    return f"{x:.4g}" if isinstance(x, np.inexact) else str(x)


def _cells(array: Array) -> Callable[[Any], str]:
    """Floats are shaded by sign and size. Integers are usually ids, whose size means nothing."""
    is_float = array.dtype.kind == "f"
    largest = float(np.abs(array[np.isfinite(array)]).max(initial=0)) if is_float else 0

    def cell(x: Any) -> str:
        if not np.isfinite(x):
            colour = f"{RED}99"
        elif is_float:
            colour = f"{ORANGE if x < 0 else BLUE}{round(abs(float(x)) / (largest or 1) * 120):02x}"
        else:
            colour = f"{BLUE}{'24' if x or array.dtype != bool else '00'}"
        return f'<td style="background:{colour}">{_number(x)}</td>'

    return cell


def _statistics(array: Array) -> str:
    if array.dtype == bool:
        return f'<span class="dim">{array.sum():,} of {array.size:,} true</span>'
    finite = array[np.isfinite(array)]
    is_ordered = finite.size and array.dtype.kind != "c"
    facts = {"min": finite.min(), "max": finite.max()} if is_ordered else {}
    if finite.size and array.dtype.kind == "f":
        facts |= {"mean": finite.mean(dtype=np.float64), "std": finite.std(dtype=np.float64)}
    text = " · ".join(f"{name} {_number(x)}" for name, x in facts.items())
    faults = {"NaN": np.isnan(array).sum(), "infinite": np.isinf(array).sum()}
    tags = [tag(f"{count:,} {name}", RED) for name, count in faults.items() if count]
    return " ".join([f'<span class="dim">{text}</span>', *tags])
