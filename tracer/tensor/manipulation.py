"""The same elements in another shape, order or dtype. A result is a view where Paddle's is."""

from __future__ import annotations

import builtins
import itertools
import math
import operator
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import dispatch, views
from tracer.core.dtypes import DTypeLike
from tracer.core.errors import located
from tracer.core.ranges import rules as range_rules
from tracer.core.strides import reshaped
from tracer.core.tensor import Tensor, from_host
from tracer.ragged import Ragged
from tracer.ragged.rowwise import along_features
from tracer.tensor import indexing
from tracer.tensor.arguments import (
    Ints,
    axes,
    axis_in,
    broadcast_shape,
    dtype_name,
    integer,
    integers,
    keywords,
    op,
    spread,
)
from tracer.tensor.declarations import public

# For one op to join or cut. XLA's time and memory grow faster than the pieces, so more make a tree.
MAX_PIECES = 16


@public(Tensor, Ragged, in_place="retypes")
@keywords
def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x` in another dtype. Floats become integers by rounding towards 0."""
    result: Tensor = dispatch.cast(x, dtype=dtype_name(dtype))
    return result


@op("reshape", sizes=("shape",), ragged="linear", keeps_bounds=True)
def _reshape(x: jax.Array, *, shape: tuple[int, ...]) -> jax.Array:
    if any(type(n) is int and n < -1 for n in shape):
        raise ValueError(f"the only negative size is -1, got {list(shape)}")
    if x.size != 0:
        if 0 in shape[x.ndim :]:
            raise ValueError(f"a 0 in {list(shape)} has no size to copy")
        shape = tuple(x.shape[i] if n == 0 else n for i, n in enumerate(shape))
    elif -1 in shape and 0 in shape:
        shape = tuple(x.shape[i] if n == 0 else n for i, n in enumerate(shape))
        # An empty batch keeps its other sizes: [0, 3, 4] in the shape [0, -1] is [0, 12].
        have, given = (
            math.prod(n for n in sizes if n not in (0, -1)) for sizes in (x.shape, shape)
        )
        rest = have // given if 0 in shape else 0
        shape = tuple(rest if n == -1 else n for n in shape)
    return x.reshape(shape)


_RESHAPE = views.Kind(
    take=lambda x, shape: _reshape(x, shape=shape),
    put=lambda x, value, shape: _reshape(value, shape=x._type.shape),
    strides=lambda shape, old, new, _: reshaped(shape, old, new),
    may_copy=True,
)


def _reshaped(result: Tensor, x: Tensor) -> Tensor:
    return views.note(result, x, _RESHAPE, result._type.shape)


@public(Tensor, Ragged, in_place="retypes")
@keywords
def reshape(x: Tensor, shape: Ints, name: str | int | None = None, *sizes: int) -> Tensor:
    """`x` in another shape. One size may be -1, and a 0 keeps the size of that axis."""
    return _reshaped(_reshape(x, shape=spread(shape, name, sizes)), x)


@op("transpose", ragged="linear", keeps_bounds=True)
def _transpose(x: jax.Array, *, perm: tuple[int, ...]) -> jax.Array:
    return jnp.transpose(x, perm)


def _inverse(perm: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=lambda i: perm[i] % len(perm)))


_TRANSPOSE = views.Kind(
    take=lambda x, perm: _transpose(x, perm=perm),
    put=lambda x, value, perm: _transpose(value, perm=_inverse(perm)),
    strides=lambda shape, old, new, perm: tuple([old[axis] for axis in perm]),
)


@public(Tensor, Ragged, in_place="retypes")
@keywords
def transpose(x: Tensor, perm: Ints, name: str | int | None = None) -> Tensor:
    """`x` with its axes in the order `perm`. `transpose(x, 0, 1)` swaps two axes."""
    if isinstance(name, int):
        perm, other = axis_in(perm, x.ndim, "transpose"), axis_in(name, x.ndim, "transpose")
        perm = [other if i == perm else perm if i == other else i for i in range(x.ndim)]
    order = integers(perm)
    return views.note(_transpose(x, perm=order), x, _TRANSPOSE, order)


@public(Tensor, in_place="retypes")
def t(input: Tensor, name: str | None = None) -> Tensor:
    """The transpose of a matrix. Vectors and scalars stay as they are."""
    if input.ndim > 2:
        raise ValueError(located(f"t takes at most 2 axes, not {input.shape}. Use transpose."))
    return transpose(input, range(input.ndim)[::-1])


@op("moveaxis", ragged="rowwise", keeps_bounds=True)
def _moveaxis(x: jax.Array, *, source: tuple[int, ...], destination: tuple[int, ...]) -> jax.Array:
    return jnp.moveaxis(x, source, destination)


@public(Tensor, Ragged)
@keywords
def moveaxis(x: Tensor, source: Ints, destination: Ints, name: str | None = None) -> Tensor:
    """`x` with some axes moved, and the others in their old order."""
    moved, places = integers(source), integers(destination)
    result = _moveaxis(x, source=moved, destination=places)
    # NumPy finds the order of the axes, from an array whose sizes are their numbers.
    order = np.moveaxis(np.empty(range(x.ndim)), moved, places).shape
    return views.note(result, x, _TRANSPOSE, order)


@op("flatten", ragged="linear", keeps_bounds=True)
def _flatten(x: jax.Array, *, start: int, stop: int) -> jax.Array:
    start, stop = axis_in(start, x.ndim, "start_axis"), axis_in(stop, x.ndim, "stop_axis") + 1
    if start >= stop:
        raise ValueError("start_axis comes after stop_axis")
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


@public(Tensor, Ragged, in_place="retypes")
@keywords
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1, name: str | None = None) -> Tensor:
    """`x` with the axes from `start_axis` to `stop_axis`, both included, merged into one."""
    result: Tensor = _flatten(x, start=integer(start_axis), stop=integer(stop_axis))
    return _reshaped(result, x) if x.ndim else result  # Paddle copies a 0-D tensor


@op("unflatten", sizes=("shape",), ragged=along_features("linear"), keeps_bounds=True)
def _unflatten(x: jax.Array, *, axis: int, shape: tuple[int, ...]) -> jax.Array:
    if x.size == 0:  # from which `reshape` could not work out a -1
        shape = jax.eval_shape(lambda: jnp.zeros(x.shape[axis]).reshape(shape)).shape
    return x.reshape(*x.shape[:axis], *shape, *x.shape[axis + 1 :])


@public(Tensor, Ragged)
@keywords
def unflatten(x: Tensor, axis: int, shape: Ints, name: str | None = None) -> Tensor:
    """`x` with `axis` split into axes of these sizes, of which one may be -1."""
    return _reshaped(
        _unflatten(x, axis=axis_in(axis, x.ndim, "unflatten"), shape=integers(shape)), x
    )


@op("squeeze", ragged="linear", keeps_bounds=True)
def _squeeze(x: jax.Array, *, axis: tuple[int, ...] | None) -> jax.Array:
    chosen = range(x.ndim) if axis is None else [axis_in(a, x.ndim, "squeeze") for a in axis]
    return x.reshape([n for i, n in enumerate(x.shape) if n != 1 or i not in chosen])


@public(Tensor, Ragged, in_place="retypes")
@keywords
def squeeze(x: Tensor, axis: Ints = None, name: str | None = None) -> Tensor:
    """`x` without those of the given axes, by default all, that have size 1."""
    return _reshaped(_squeeze(x, axis=axes(axis)), x)


@op("unsqueeze", ragged="linear", keeps_bounds=True)
def _unsqueeze(x: jax.Array, *, axis: tuple[int, ...]) -> jax.Array:
    for position in axis:
        x = jnp.expand_dims(x, position)
    return x


@public(Tensor, Ragged, in_place="retypes")
@keywords
def unsqueeze(x: Tensor, axis: Ints, name: str | None = None) -> Tensor:
    """`x` with new axes of size 1, inserted one after the other."""
    return _reshaped(_unsqueeze(x, axis=integers(axis)), x)


def in_groups(join: Callable[[Sequence[Tensor]], Tensor], parts: Sequence[Tensor]) -> list[Tensor]:
    """`join` of each run of MAX_PIECES of `parts`."""
    return [join(parts[i : i + MAX_PIECES]) for i in range(0, len(parts), MAX_PIECES)]


@op("concat", ragged=along_features("linear"), bounds=range_rules.among())
def _concat(*parts: jax.Array, axis: int) -> jax.Array:
    rank = max((part.ndim for part in parts), default=0)
    return jnp.concatenate([part for part in parts if part.ndim == rank or part.size != 0], axis)


@public(Tensor, Ragged)
@keywords
def concat(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """The tensors joined along an axis that they have."""
    parts, axis = list(x), integer(axis)
    if len(parts) > MAX_PIECES:
        rank = max(part.ndim for part in parts)
        parts = [part for part in parts if part.ndim == rank or part.size != 0]
    while len(parts) > MAX_PIECES:
        parts = in_groups(lambda group: _concat(*group, axis=axis), parts)
    return _concat(*parts, axis=axis)


public(name="cat")(concat)


def _at_least(rank: int, parts: Sequence[Tensor]) -> list[Tensor]:
    return [x if x.ndim >= rank else unsqueeze(x, [0] * (rank - x.ndim)) for x in parts]


@public()
@keywords
def hstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The tensors joined along axis 1, or end to end if they are vectors."""
    parts = _at_least(1, x)
    return concat(parts, 1 if parts and parts[0].ndim > 1 else 0)


@public()
@keywords
def vstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The tensors joined along axis 0. A vector counts as one row."""
    return concat(_at_least(2, x))


@op("stack", ragged="linear", bounds=range_rules.among())
def _stack(*parts: jax.Array, axis: int) -> jax.Array:
    return jnp.stack(parts, axis)


@public(Tensor, Ragged)
@keywords
def stack(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """The tensors, all of one shape, joined along a new axis."""
    parts, axis = list(x), integer(axis)
    if len(parts) > MAX_PIECES:
        return concat(in_groups(lambda group: _stack(*group, axis=axis), parts), axis)
    return _stack(*parts, axis=axis)


@dispatch.op("split", sizes=("sections",), ragged=along_features("linear"), keeps_bounds=True)
def _split(x: jax.Array, *, sections: int | tuple[int, ...], axis: int) -> Sequence[jax.Array]:
    axis = axis_in(axis, x.ndim, "split")
    size = x.shape[axis]
    if not isinstance(sections, tuple):
        if sections <= 0 or size % sections != 0:
            raise ValueError(f"a size of {size} does not divide into {sections} equal parts")
        sections = (size // sections,) * sections
    rest = size - sum(n for n in sections if n != -1)
    if sections.count(-1) > 1:
        raise ValueError("only one section may be -1")
    return jax.lax.split(x, [rest if n == -1 else n for n in sections], axis)


@public(Tensor, Ragged)
def split(x: Tensor, num_or_sections: Ints, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """`x` cut into so many equal parts, or into parts of these sizes, of which one may be -1."""
    several = isinstance(num_or_sections, list | tuple) or getattr(num_or_sections, "ndim", 0) > 0
    sections = integers(num_or_sections) if several else integer(num_or_sections)
    if isinstance(sections, tuple) and len(sections) > MAX_PIECES and sections.count(-1) < 2:
        rest = x.shape[axis_in(axis, x.ndim, "split")] - sum(sections) - 1
        return _in_pieces(x, [rest if n == -1 else n for n in sections], integer(axis))
    if type(sections) is int and sections > MAX_PIECES:
        size, left = divmod(x.shape[axis_in(axis, x.ndim, "split")], sections)
        if not left:
            return _in_pieces(x, [size] * sections, integer(axis))
    return list(_split(x, sections=sections, axis=integer(axis)))


def _in_pieces(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    """`split`, by a tree of ops."""
    if len(sizes) <= MAX_PIECES:
        return list(_split(x, sections=integers(sizes), axis=axis))
    runs = [sizes[i : i + MAX_PIECES] for i in range(0, len(sizes), MAX_PIECES)]
    parts = zip(_in_pieces(x, list(map(sum, runs)), axis), runs)
    return [piece for part, run in parts for piece in _in_pieces(part, run, axis)]


@public(Tensor, Ragged)
@keywords
def chunk(x: Tensor, chunks: int, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """`x` cut into `chunks` equal parts."""
    return split(x, chunks, axis)


@dispatch.op("unbind", ragged=along_features(), keeps_bounds=True)
def _unbind(x: jax.Array, *, axis: int) -> Sequence[jax.Array]:
    return jnp.unstack(x, axis=axis)


def _slices(x: Tensor, axis: int) -> list[Tensor]:
    count = x.shape[axis] if isinstance(x, Tensor) and -x.ndim <= axis < x.ndim else 0
    if (count := operator.index(count)) <= MAX_PIECES:
        return list(_unbind(x, axis=axis))
    sizes = [min(MAX_PIECES, count - i) for i in range(0, count, MAX_PIECES)]
    return [piece for part in _in_pieces(x, sizes, axis) for piece in _unbind(part, axis=axis)]


@public(Tensor, Ragged)
@keywords
def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """The slices along `axis`, each without that axis."""
    parts, before = _slices(input, integer(axis)), axis_in(axis, input.ndim, "unbind")
    return [indexing.note_slice(part, input, before, i) for i, part in enumerate(parts)]


@public(Tensor, Ragged)
@keywords
def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """Like `unbind`, but copies. `num`, if given, must be the number of slices."""
    parts = _slices(x, integer(axis))
    if num is not None and num != len(parts):
        raise ValueError(located(f"unstack: num is {num}, but the axis has size {len(parts)}."))
    return parts


@op("tile", sizes=("repeats",), ragged="rowwise", keeps_bounds=True)
def _tile(x: jax.Array, *, repeats: tuple[int, ...]) -> jax.Array:
    return jnp.tile(x, repeats)


@public(Tensor, Ragged, method_aliases=["repeat"])
@keywords
def tile(x: Tensor, repeat_times: Ints, name: str | int | None = None, *more: int) -> Tensor:
    """`x` laid side by side so many times along each of its last axes."""
    return _tile(x, repeats=spread(repeat_times, name, more))


_OVERLAPS = (
    "This tensor was expanded, so several of its elements are one, and it cannot be written to. "
    "Write to a clone() of it."
)


@op("expand", sizes=("shape",), ragged="rowwise", keeps_bounds=True)
def _expand(x: jax.Array, *, shape: tuple[int, ...]) -> jax.Array:
    old = itertools.chain([-1] * (len(shape) - x.ndim), x.shape)
    return jnp.broadcast_to(x, [kept if n == -1 else n for n, kept in zip(shape, old)])


@public(Tensor, Ragged, aliases=["broadcast_to"])
@keywords
def expand(x: Tensor, shape: Ints, name: str | int | None = None, *sizes: int) -> Tensor:
    """`x` broadcast to `shape`, in which -1 keeps the size of that axis.

    If that repeats elements, the result cannot be written to.
    """
    result = _expand(x, shape=spread(shape, name, sizes))
    repeats = isinstance(x, Tensor) and result._type.size not in (0, x._type.size)
    return views.read_only(result, _OVERLAPS) if repeats else result


@public(Tensor)
@keywords
def expand_as(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`x` broadcast to the shape of `y`."""
    return expand(x, y.shape)


@public(Tensor)
def broadcast_tensors(input: Sequence[Tensor], name: str | None = None) -> list[Tensor]:
    """The tensors, each broadcast to their common shape."""
    try:
        shape = tuple(broadcast_shape(*input))
    except (TypeError, ValueError):
        shapes = ", ".join(str(x.shape) for x in input)
        raise ValueError(located(f"broadcast_tensors: {shapes} have no common shape.")) from None
    return [_expand(x, shape=shape) for x in input]


@op("flip", ragged=along_features(), keeps_bounds=True)
def _flip(x: jax.Array, *, axis: tuple[int, ...]) -> jax.Array:
    return jnp.flip(x, axis)


@public(Tensor, Ragged, aliases=["reverse"])
@keywords
def flip(x: Tensor, axis: Ints, name: str | None = None) -> Tensor:
    """`x` reversed along the given axes."""
    return _flip(x, axis=integers(axis))


@op("roll", ragged=along_features(), keeps_bounds=True)
def _roll(x: jax.Array, *shifts: jax.Array, axis: tuple[int, ...] | None) -> jax.Array:
    amounts = jnp.concatenate([jnp.ravel(shift) for shift in shifts])
    if len(amounts) != (1 if axis is None else len(axis)):
        raise ValueError("it needs one shift for each axis")
    if x.size == 0:
        return x
    # `jnp.roll` would cut a shift to 32 bits first.
    lengths = [x.size] if axis is None else [x.shape[i] for i in axis]
    turns = [amounts[i].astype(int) % jnp.maximum(n, 1) for i, n in enumerate(lengths)]
    return jnp.roll(x, jnp.stack(turns), axis)


@public(Tensor, Ragged)
@keywords
def roll(x: Tensor, shifts: Ints, axis: Ints = None, name: str | None = None) -> Tensor:
    """`x` shifted along the given axes, or flattened; what leaves one end enters at the other."""
    return _roll(x, *(shifts if isinstance(shifts, list | tuple) else [shifts]), axis=axes(axis))


@public(Tensor)
@keywords
def slice(input: Tensor, axes: Ints, starts: Ints, ends: Ints) -> Tensor:
    """`input[start:end]` along each of `axes`."""
    return _sliced("slice", input, axes, starts, ends)


@public(Tensor)
@keywords
def strided_slice(
    x: Tensor, axes: Ints, starts: Ints, ends: Ints, strides: Ints, name: str | None = None
) -> Tensor:
    """`x[start:end:stride]` along each of `axes`."""
    return _sliced("strided_slice", x, axes, starts, ends, strides)


def _sliced(what: str, x: Tensor, *columns: Ints) -> Tensor:
    limits = [each if isinstance(each, list | tuple) else integers(each) for each in columns]
    if len(set(map(len, limits))) != 1:
        raise ValueError(located(f"{what} needs one start and one end for each axis."))
    index = [builtins.slice(None)] * x.ndim
    for axis, *ends in zip(*limits):
        index[axis_in(axis, x.ndim, what)] = builtins.slice(*ends)
    return indexing.getitem(x, tuple(index))


@op("repeat_interleave", sizes=("repeats",), ragged=along_features(), keeps_bounds=True)
def _repeat(x: jax.Array, *, repeats: int, axis: int | None) -> jax.Array:
    return jnp.repeat(x, repeats, axis)


@public(Tensor, Ragged)
@keywords
def repeat_interleave(
    x: Tensor,
    repeats: int | Tensor,
    axis: int | None = None,
    name: str | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Each slice along `axis`, or each element, repeated: all alike, or each by its own count."""
    if axis is None:
        x = flatten(x)
    axis = axis_in(axis or 0, x.ndim, "repeat_interleave")
    if getattr(repeats, "ndim", 0) or isinstance(repeats, list | tuple):
        counts = np.asarray(repeats)
        if counts.shape != (x.shape[axis],) or (counts < 0).any():
            raise ValueError(located(f"repeat_interleave needs {x.shape[axis]} counts, all >= 0."))
        positions = from_host(np.repeat(np.arange(len(counts)), counts))
        result = indexing.getitem(x, (*[builtins.slice(None)] * axis, positions))
    else:
        result = _repeat(x, repeats=integer(repeats), axis=axis)
    if output_size not in (None, result.shape[axis]):
        raise ValueError(located(f"output_size is {output_size}, not {result.shape[axis]}."))
    return result
