"""Turns arguments, in every spelling that Paddle accepts, into an op's operands and attributes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import dispatch
from tracer.core.dtypes import (
    DType,
    DTypeLike,
    as_dtype,
    float32,
    int32,
    int64,
    is_floating,
    is_inexact,
)
from tracer.core.errors import located
from tracer.core.modes import modes, settings
from tracer.core.storage import as_size
from tracer.core.tensor import Tensor
from tracer.ragged.base import ROWS
from tracer.tensor.device import check_place

P = ParamSpec("P")
R = TypeVar("R")

Operand: TypeAlias = Any  # a Tensor, a Python number, or an array
Ints: TypeAlias = Any  # an int, an integer Tensor, or a list or tuple of them

# `dispatch.op`, typed for ops that have one result.
op: Callable[..., Callable[[Callable[..., Any]], Callable[..., Tensor]]] = dispatch.op

# Other names for a keyword. Each stands for the first of its meanings that the function has.
_ALIASES = {
    "input": ("x", "arr"),
    "tensor": ("x",),
    "tensors": ("x",),
    "A": ("x",),
    "other": ("y",),
    "exponent": ("y",),
    "mat2": ("y",),
    "vec2": ("y",),
    "dim": ("axis", "axes"),
    "dimension": ("axis",),
    "dims": ("axis", "repeat_times", "perm"),
    "keepdims": ("keepdim",),
    "start_dim": ("start_axis",),
    "end_dim": ("stop_axis",),
    "size": ("shape", "shape_or_dtype"),
    "shape": ("shape_or_dtype",),
    "dtype": ("shape_or_dtype",),
    "indices_or_sections": ("num_or_indices",),
    "batch1": ("x",),
    "batch2": ("y",),
    "source": ("value",),
    "ord": ("p",),
    "end": ("stop",),
    "steps": ("num",),
    "n": ("num_rows",),
    "m": ("num_columns",),
    "device": ("place",),
    "B": ("y",),
    "sizes": ("shape",),
    "dim1": ("axis1",),
    "dim2": ("axis2",),
    "boundaries": ("sorted_sequence",),
    "lambd": ("threshold",),
    "eps": ("epsilon",),
    "x1": ("x",),
    "x2": ("y",),
    "output_size": ("output_sizes",),
    "kernel_size": ("kernel_sizes",),
    "stride": ("strides",),
    "padding": ("paddings",),
    "dilation": ("dilations",),
}
_RESULT_OPTIONS = ("out", "device", "requires_grad", "pin_memory")


def keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Let a function take Paddle's aliases (`dim=`, `input=`) and `out=`, `device=`, and so on."""
    known = frozenset(inspect.signature(function).parameters)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if not kwargs or known.issuperset(kwargs):
            return function(*args, **kwargs)
        result: R = _call_respelled(function, known, args, kwargs)
        return result

    return call


def _call_respelled(
    function: Callable[..., Any], known: frozenset[str], args: Any, kwargs: dict[str, Any]
) -> Any:
    if "perm" in known and kwargs.keys() >= {"dim0", "dim1"}:  # the axes that `transpose` swaps
        kwargs["perm"], kwargs["name"] = kwargs.pop("dim0"), kwargs.pop("dim1")
    named, options = {}, {}
    for key, value in kwargs.items():
        name = next((n for n in (key, *_ALIASES.get(key, ())) if n in known), key)
        if name in named:
            raise ValueError(located(f"{function.__name__} got {name!r} twice, once by an alias."))
        if name not in known and name in _RESULT_OPTIONS:
            options[name] = value
        else:
            named[name] = value
    check_place(options.get("device"))
    if options.get("pin_memory"):
        raise NotImplementedError(located("pin_memory is not supported: JAX stages transfers."))
    result = deliver(function(*args, **named), options.get("out"))
    if options.get("requires_grad"):
        result.stop_gradient = False
    return result


def torch_form(
    other: Callable[..., Any], position: int, is_its: Callable[[object], bool], keyword: str = ""
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Let a function take torch's arguments too, where Paddle's does.

    `other` gets the calls that give `keyword`, or whose argument at `position` passes `is_its`.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            is_torchs = keyword in kwargs or (len(args) > position and is_its(args[position]))
            result: R = (other if is_torchs else function)(*args, **kwargs)
            return result

        return call

    return decorate


def deliver(result: R, out: Any) -> R:
    """`result`, moved into the caller's `out` tensor or tensors if there are any."""
    if out is None:
        return result
    if isinstance(result, tuple):
        for target, part in zip(out, result, strict=True):
            target._become(part)
        return result
    delivered: R = out._become(result)
    return delivered


def integer(item: Any) -> int:
    """A size or an axis as an attribute."""
    if type(item) is int:
        return item
    if isinstance(item, Tensor) and item.size == 1 and not item._type.inexact:
        return integer(values_of(item).item())
    return as_size(item)


def values_of(x: Tensor) -> np.ndarray:
    """The numbers of a tensor that stands for sizes."""
    values: np.ndarray = x.numpy() if modes.recorder is None else modes.recorder.sizes_in(x)
    return values


def integers(items: Ints) -> tuple[int, ...]:
    """A shape or a list of axes as an attribute."""
    if not isinstance(items, list | tuple | range):
        if not isinstance(items, Tensor | np.ndarray):
            return (-1 if items is ROWS else integer(items),)
        items = np.ravel(values_of(items) if isinstance(items, Tensor) else items).tolist()
    return tuple([n if type(n) is int else -1 if n is ROWS else integer(n) for n in items])


def broadcast_shape(*tensors: Tensor) -> list[int]:
    """The shape to expand them all to. `expand` sees to it that free sizes agree."""
    fixed = [[n if type(n) is int else 1 for n in x._type.shape] for x in tensors]
    shape = list(np.broadcast_shapes(*fixed))
    for x in tensors:
        for axis, size in enumerate(x.shape, -x.ndim):
            shape[axis] = size if type(shape[axis]) is int and shape[axis] == 1 else shape[axis]
    return shape


def spread(first: Ints, second: int | str | None, rest: tuple[int, ...]) -> tuple[int, ...]:
    """The integers of `f([2, 3])` or of `f(2, 3)`, where the second argument may be a name."""
    if second is None or isinstance(second, str):
        return integers(first)
    return integers((first, second, *rest))


def axes(axis: Ints | None) -> tuple[int, ...] | None:
    """The axes of a reduction. None and an empty list both mean all."""
    return None if axis is None else integers(axis) or None


def axis_in(axis: int | Tensor, rank: int, what: str) -> int:
    """`axis` counted from the front. A 0-D tensor accepts 0 and -1."""
    position, rank = integer(axis), max(rank, 1)
    if not -rank <= position < rank:
        raise ValueError(located(f"{what}: axis {position} is not in [{-rank}, {rank})."))
    return position % rank


def dtype_name(dtype: DTypeLike) -> str:
    """A dtype as an attribute; None means the default float."""
    return settings.default_dtype if dtype is None else _name_of(dtype)


@functools.lru_cache(maxsize=128, typed=True)
def _name_of(dtype: DTypeLike) -> str:
    return as_dtype(dtype).name  # which NumPy takes microseconds to spell


def optional_dtype(dtype: DTypeLike) -> str | None:
    return None if dtype is None else dtype_name(dtype)


def floating(x: jax.Array) -> jax.Array:
    """In a kernel: integers and booleans as float32."""
    return x if is_inexact(x.dtype) else x.astype(float32)


def summable(x: jax.Array) -> jax.Array:
    """In a kernel: half-precision floats as float32, to be scattered into or gathered from.

    A scatter adds in its operand's dtype, and so does the gradient of a gather.
    """
    return x.astype(float32) if is_floating(x.dtype) and x.dtype.itemsize < 4 else x


def index_dtype(size: int) -> DType:
    """For positions below `size` inside a kernel, where 32 bits are cheaper."""
    return int64 if type(size) is int and size >= 2**31 else int32


def sorting_order(x: jax.Array, axis: int, descending: bool = False) -> jax.Array:
    """In a kernel: a stable `argsort`, which moves positions of `index_dtype`."""
    places = jax.lax.broadcasted_iota(index_dtype(x.shape[axis]), x.shape, axis)
    if descending:
        x, places = jnp.flip(x, axis), jnp.flip(places, axis)
    order = jax.lax.sort_key_val(x, places, axis)[1]
    return jnp.flip(order, axis) if descending else order


def last_of_each(indices: Sequence[jax.Array], sizes: Sequence[int]) -> tuple[jax.Array, ...]:
    """In a kernel: `indices` into axes of these sizes, with a repeated place kept only at its last.

    The others are moved out of range, where a write drops them. XLA makes writes in any order.
    """
    first, *rest = places = tuple(jnp.broadcast_arrays(*indices))
    if first.size in (0, 1):
        return places
    order = jnp.arange(first.size, dtype=np.int32).reshape(first.shape)
    last = jnp.zeros(sizes, np.int32).at[places].max(order)[places]
    return jnp.where(last == order, first, sizes[0]), *rest


def promoted(*operands: jax.typing.ArrayLike) -> list[jax.Array]:
    """In a kernel: the operands in one dtype.

    Among floats, tensors with axes outrank 0-D tensors, which outrank Python numbers.
    """
    arrays = [jnp.asarray(x) for x in operands]
    dtype = jnp.result_type(*arrays)
    if is_floating(dtype):
        floats = [x for x in arrays if is_floating(x.dtype) and not jax.typeof(x).weak_type]
        ranked = [x for x in floats if x.ndim] or floats
        dtype = jnp.result_type(*ranked) if ranked else float32
    return [x.astype(dtype) for x in arrays]
