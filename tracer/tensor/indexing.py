"""`x[index]` and `x[index] = value`.

Integers and slice starts are operands, not attributes, so a loop over positions compiles once.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import views
from tracer.core.checks import check, check_index
from tracer.core.dispatch import copy_of, op
from tracer.core.dtypes import converted
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.ranges import rules as range_rules
from tracer.core.registry import OpDef
from tracer.core.storage import Symbolic
from tracer.core.strides import Strides
from tracer.core.tensor import Tensor, from_host
from tracer.ir.sizes import is_free
from tracer.ragged import Ragged
from tracer.ragged.rowwise import on_rows, refusal
from tracer.tensor.arguments import index_dtype, integer, last_of_each, summable
from tracer.tensor.declarations import method
from tracer.tensor.masks import true_positions

# An index is stored as one step for each entry:
#   None                          a new axis
#   "..."                         only in files of version 0.1: parts the arrays around it
#   "at"                          the next operand is one position
#   "take"                        the next operand is an array of positions
#   ("window", size)              the next operand is where a run of `size` starts
#   ("slice", start, stop, step)  a slice that is fixed
Step = Any


def _split(
    x: jax.Array, operands: Sequence[jax.Array], steps: tuple[Step, ...]
) -> tuple[list[Any], list[int], tuple[Any, ...]]:
    """A box that holds the selection, as starts and sizes, and the index within that box."""
    starts: list[Any] = [0] * x.ndim
    sizes, within = list(x.shape), list[Any]()
    rest, axis = iter(operands), 0
    for step in steps:
        if step is None or step == "...":
            within.append(step and ...)
            continue
        if step == "take":
            within.append(next(rest).astype(index_dtype(x.shape[axis])))
        elif step == "at":
            starts[axis], sizes[axis] = next(rest), 1
            within.append(0)
        elif step[0] == "window":
            starts[axis], sizes[axis] = next(rest), step[1]
            within.append(slice(None))
        else:
            within.append(slice(*step[1:]))
        axis += 1
    longest = max([n for n in x.shape if type(n) is int], default=0)
    return [jnp.reshape(at, ()).astype(index_dtype(longest)) for at in starts], sizes, tuple(within)


def _getitem_ragged(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    if isinstance(operands[0], Ragged) and attrs["steps"][:1] not in ((), (_ALL,)):
        raise refusal("This index")
    return on_rows(op, operands, attrs, "linear")


@op("getitem", sizes=("steps",), ragged=_getitem_ragged, keeps_bounds=True)
def _getitem(x: jax.Array, *operands: jax.Array, steps: tuple[Step, ...]) -> jax.Array:
    starts, sizes, within = _split(x, operands, steps)
    if any(type(n) is int and n == 0 and size == 1 for n, size in zip(x.shape, sizes)):
        x = jnp.zeros(sizes, x.dtype)  # the position was checked, so this code is never reached
    box = x if tuple(sizes) == x.shape else jax.lax.dynamic_slice(x, starts, sizes)
    if "take" in steps:
        return summable(box)[within].astype(x.dtype)
    axes = [i for i, entry in enumerate(within) if entry is not None and entry is not ...]
    entries = list(within)
    for axis, i in enumerate(axes):
        if is_free(box.shape[axis]) and type(getattr(entry := entries[i], "step", None)) is int:
            box, entries[i] = _strided(box, axis, entry), slice(None)
    return box[tuple(entries)]


def _strided(x: jax.Array, axis: int, part: slice) -> jax.Array:
    """For an axis of a free size. JAX would gather, which it cannot from one that may be empty."""
    start, stop, step = part.start, part.stop, part.step
    if step < 0:
        x, step = jnp.flip(x, axis), -step
        start, stop = (end if end is None else -1 - end for end in (start, stop))
    x = x[(*[slice(None)] * axis, slice(start, stop))]
    return jax.lax.slice_in_dim(x, 0, None, step, axis)


@op("setitem", sizes=("steps",), bounds=range_rules.among(0, 1))
def _setitem(
    x: jax.Array, value: jax.Array, *operands: jax.Array, steps: tuple[Step, ...]
) -> jax.Array:
    starts, sizes, within = _split(x, operands, steps)
    box = jax.lax.dynamic_slice(x, starts, sizes)
    target = jax.eval_shape(lambda: box[within]).shape
    value = converted(value, x.dtype)
    while value.ndim > len(target) and value.shape[0] == 1:
        value = value[0]
    if "take" in steps and value.size != 1:
        within = _without_repeats(within, steps, box.shape)
    value = jnp.broadcast_to(value, target)
    if all(step in (None, "at", _ALL) or step[0] == "window" for step in steps):
        box = value.reshape(box.shape)
    else:
        box = box.at[within].set(value)
    return jax.lax.dynamic_update_slice(x, box, starts)


def _without_repeats(
    within: tuple[Any, ...], steps: tuple[Step, ...], shape: tuple[int, ...]
) -> tuple[Any, ...]:
    on_axes = [step for step in steps if step is not None and step != "..."]
    sizes = [size for step, size in zip(on_axes, shape) if step == "take"]
    kept = iter(last_of_each([x for x, step in zip(within, steps) if step == "take"], sizes))
    return tuple([next(kept) if step == "take" else x for x, step in zip(within, steps)])


@op("setitem_masked", bounds=range_rules.among(0, 1))
def _setitem_masked(x: jax.Array, value: jax.Array, mask: jax.Array) -> jax.Array:
    mask = mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
    return jnp.where(mask, converted(value, x.dtype).reshape(()), x)


_ALL = ("slice", None, None, None)


def _is_mask(entry: object) -> bool:
    return isinstance(entry, Tensor) and entry.dtype == bool


def _entries(x: Tensor, index: Any) -> list[Any]:
    """The entries of `index`, with sequences as tensors and the ellipsis written out."""
    entries = []
    for entry in index if isinstance(index, tuple) else (index,):
        if isinstance(entry, list | tuple | range | np.ndarray | jax.Array):
            entry = from_host(entry, None if np.size(entry) else "int64")
        entries.append(entry)
    used = sum(
        entry.ndim if _is_mask(entry) else entry is not None and entry is not ...
        for entry in entries
        if not isinstance(entry, bool)
    )
    dots = [i for i, entry in enumerate(entries) if entry is ...]
    if used > x.ndim or len(dots) > 1:
        raise IndexError(located(f"Too many indices for a tensor of shape {x.shape}."))
    if dots:
        entries[dots[0] : dots[0] + 1] = [slice(None)] * (x.ndim - used)
    return entries


def _check_mask(mask: Tensor, shape: Sequence[int]) -> None:
    if mask.shape != list(shape[: mask.ndim]):
        raise IndexError(located(f"A mask of shape {mask.shape} cannot index sizes {list(shape)}."))


def _encode(x: Tensor, entries: list[Any]) -> tuple[list[Any], tuple[Step, ...]]:
    shape = x.shape
    operands: list[Any] = []
    steps: list[Step] = []
    axis = 0
    for entry in entries:
        if entry is None:
            steps.append(None)
        elif isinstance(entry, bool) or (_is_mask(entry) and entry.ndim == 0):
            raise IndexError(located("A single boolean is not an index. Use an `if` or where()."))
        elif _is_mask(entry):
            _check_mask(entry, shape[axis:])
            operands += true_positions(entry)
            steps += ["take"] * entry.ndim
            axis += entry.ndim
        elif isinstance(entry, slice):
            start, step = _window(entry, shape[axis])
            operands += [] if start is None else [start]
            steps.append(step)
            axis += 1
        elif isinstance(entry, Ragged):
            if entry.dtype.kind not in "iu":
                raise IndexError(located(f"A Ragged index must be integers, not {entry.dtype}."))
            check_index(entry, -shape[axis], shape[axis], f"axis {axis}: index")
            operands.append(entry)
            steps.append("take")
            axis += 1
        else:
            if not isinstance(entry, Tensor | int | np.integer):
                raise IndexError(located(f"A {type(entry).__name__} cannot index a tensor."))
            check_index(entry, -shape[axis], shape[axis], f"axis {axis}: index")
            operands.append(entry)
            steps.append("take" if isinstance(entry, Tensor) and entry.ndim else "at")
            axis += 1
    return operands, tuple(steps)


def _window(entry: slice, size: int) -> tuple[Any, Step]:
    """The start operand, if the slice has one, and its step."""
    start, stop, step = entry.start, entry.stop, entry.step
    if start is None and stop is None and step is None:
        return None, _ALL
    if step is None and modes.recorder is not None and modes.recorder.whole:
        length = modes.recorder.distance(start, stop)
        inside = length is not None and length >= 0 and (start >= 0) & (start <= size - length)
        if inside is not False:
            check(inside, IndexError(located(f"A slice reaches outside an axis of size {size}.")))
            return start, ("window", length)
        varying = all(isinstance(x, Symbolic) and not x.on_device for x in (start, stop))
        is_fixed = varying and getattr(stop - start, "size", None) is None
        if is_fixed and (start >= 0) & (stop <= size) & (start <= stop):
            return start, ("window", operator.index(stop - start))
    parts = [x if x is None else integer(x) for x in (start, stop, step)]
    if parts[2] not in (None, 1) or any(isinstance(x, Symbolic) for x in (*parts, size)):
        return None, ("slice", *parts)
    start, stop, _ = slice(*parts).indices(size)
    return start, ("window", max(stop - start, 0))


_Index = tuple[list[Any], tuple[Step, ...]]


def _integers_first(operands: list[Any], steps: tuple[Step, ...]) -> tuple[_Index | None, _Index]:
    """An index with arrays as two: its integers, if they must be taken first, and the rest.

    The op follows NumPy, where an integer that is parted from an array moves that array's axes to
    the front. In Paddle `x[0, :, ids]` is `x[0][:, ids]`.
    """
    places = [i for i, step in enumerate(steps) if step in ("at", "take")]
    if "at" not in steps or places[-1] - places[0] < len(places):
        return None, (operands, steps)
    takers = [step for step in steps if step and step[0] != "slice"]
    integers = [x for x, step in zip(operands, takers, strict=True) if step == "at"]
    others = [x for x, step in zip(operands, takers, strict=True) if step != "at"]
    first = tuple([step if step == "at" else _ALL for step in steps if step])
    return (integers, first), (others, tuple([step for step in steps if step != "at"]))


@method(Tensor, name="__getitem__")
def getitem(x: Tensor, index: Any) -> Tensor:
    """`x[index]`: a view, unless the index has an array or a mask.

    The rules are NumPy's, but integers are taken before arrays: `x[0, :, ids]` is `x[0][:, ids]`.
    """
    operands, steps = _encode(x, _entries(x, index))
    if "take" in steps:
        first, (operands, steps) = _integers_first(operands, steps)
        x = x if first is None else _getitem(x, *first[0], steps=first[1])
    result: Tensor = _getitem(x, *operands, steps=steps)
    if "take" in steps:
        return result
    kept = [copy_of(at) if isinstance(at, Tensor) else at for at in operands]
    return views.note(result, x, _INDEX, steps, *kept)


def _strides(shape: Any, old: Strides, new: Any, steps: tuple[Step, ...], *_: Any) -> Strides:
    found, rest = [], iter(old)
    for step in steps:
        stride = 1 if step is None else next(rest)
        if step != "at":
            found.append(stride * (step[3] or 1) if step and step[0] == "slice" else stride)
    return (*found, *rest)


_INDEX = views.Kind(
    take=lambda x, steps, *operands: _getitem(x, *operands, steps=steps),
    put=lambda x, value, steps, *operands: _setitem(x, value, *operands, steps=steps),
    strides=_strides,
)


def note_slice(result: Tensor, x: Tensor, axis: int, position: Any) -> Tensor:
    """`result`, which is what `x` has at `position` along `axis`, made a view."""
    return views.note(result, x, _INDEX, (*[_ALL] * axis, "at"), position)


@method(Ragged, name="__getitem__")
def _select(x: Ragged, index: Any) -> Any:
    """`x[i]` is one item, `x[a:b]` or `x[[i, j]]` some of them, and `x[..., j]` a feature."""
    if not isinstance(index, tuple):
        return x._select(index)
    if index[:1] != () and index[0] is ...:
        return getitem(x, index)  # type: ignore[arg-type]
    raise IndexError(
        located(
            "Index a Ragged as x[i] for a sequence or x[..., j] for a feature. For the first row "
            "of each sequence, use F.sequence_first_step."
        )
    )


@method(Tensor, name="__setitem__")
def setitem(x: Tensor, index: Any, value: Any) -> None:
    """`x[index] = value`, for the elements that `x[index]` gives."""
    entries = _entries(x, index)
    one_value = value.size == 1 if isinstance(value, Tensor) else isinstance(value, int | float)
    if len(entries) == 1 and _is_mask(entries[0]) and one_value:
        _check_mask(entries[0], x.shape)
        x._become(views.shaped_like(x, _setitem_masked(x, value, entries[0])))
        return
    operands, steps = _encode(x, entries)
    if "take" in steps:
        first, rest = _integers_first(operands, steps)
        if first is not None:
            operands, steps = first
            value = _setitem(_getitem(x, *operands, steps=steps), value, *rest[0], steps=rest[1])
    x._become(views.shaped_like(x, _setitem(x, value, *operands, steps=steps)))


def row(x: Tensor, position: Any) -> Tensor:
    """`x[position]`, for a position that is known to be in range."""
    return note_slice(_getitem(x, position, steps=("at",)), x, 0, position)


@method(Tensor, name="__iter__")
def rows(x: Tensor) -> Iterator[Tensor]:
    """`iter(x)`."""
    return (row(x, position) for position in range(len(x)))
