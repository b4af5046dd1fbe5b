"""Reading the arguments that many functions share: sizes, paddings, layouts and choices."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import dispatch
from tracer.core.errors import located
from tracer.core.storage import as_dims, as_size
from tracer.core.tensor import Tensor
from tracer.ir.sizes import is_free
from tracer.ragged import Ragged

Rows = TypeVar("Rows", bound=Tensor | Ragged)  # a Tensor, or a Ragged taken row by row
_T = TypeVar("_T")
PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]
Pairs: TypeAlias = tuple[tuple[int, int], ...]

_FORMATS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
_ANY_FORMAT = ("NC", *[name for pair in _FORMATS.values() for name in pair])


class SameKind(Protocol):
    def __call__(self, x: Rows, /, *operands: Any, **attrs: Any) -> Rows: ...


# `dispatch.op`, typed for ops whose one result is a Tensor or a Ragged as their first operand is.
op: Callable[..., Callable[[Callable[..., Any]], SameKind]] = dispatch.op


def one_of(value: _T, known: Collection[object], what: str) -> _T:
    """`value`, which must be among `known`."""
    if value not in known:
        choices = ", ".join(map(repr, known))
        raise ValueError(located(f"{what} must be one of {choices}, not {value!r}."))
    return value


def is_channel_last(data_format: str, dims: int | None = None) -> bool:
    """Whether `data_format`, a layout with `dims` spatial axes, ends with the channels."""
    known = _ANY_FORMAT if dims is None else _FORMATS[dims]
    return one_of(data_format, known, "data_format")[1] != "C"


def per_axis(value: Any, dims: int, what: str, least: int = 1) -> tuple[int, ...]:
    """One integer for each of `dims` axes, from one for all or from a list."""
    several = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    given = value if several else [value] * dims
    sizes: Any = tuple(map(as_size, given))
    if len(sizes) != dims or any(n < least for n in sizes):
        wanted = f"an integer of at least {least}, or a list of {dims}"
        raise ValueError(located(f"{what} must be {wanted}, not {value!r}."))
    return tuple(sizes)


def padding_pairs(padding: Any, dims: int, channel_last: bool) -> Pairs | str:
    """(before, after) for each spatial axis, or "SAME", from any of Paddle's spellings."""
    if isinstance(padding, str):
        if one_of(padding.upper(), ("SAME", "VALID"), "padding") == "SAME":
            return "SAME"
        padding = 0
    if isinstance(padding, list | tuple) and padding and isinstance(padding[0], list | tuple):
        rest = list(padding)
        outer = [rest.pop(0), rest.pop(-1 if channel_last else 0)] if len(rest) > dims + 1 else []
        if not outer or any(size for pair in outer for size in pair):
            wanted = f"{dims + 2} pairs, with zeros for the batch and the channels"
            raise ValueError(located(f"padding given as pairs needs {wanted}, not {padding}."))
        padding = [size for pair in rest for size in pair]
    if isinstance(padding, list | tuple) and len(padding) == 2 * dims:
        flat = per_axis(padding, 2 * dims, "padding", 0)
        return tuple(zip(flat[::2], flat[1::2]))
    return tuple([(size, size) for size in per_axis(padding, dims, "padding", 0)])


def explicit_padding(
    padding: Pairs | str, sizes: Sequence[int], window: Sequence[int], stride: Sequence[int]
) -> Pairs:
    """`padding` as pairs. "SAME" gives ceil(size / stride) outputs, with any odd cell after."""
    if not isinstance(padding, str):
        return padding
    totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(sizes, window, stride)]
    return tuple([(total // 2, total - total // 2) for total in totals])


def fitting_a_window(
    padding: Pairs, sizes: Sequence[int], window: Sequence[int], slack: Sequence[int]
) -> Pairs:
    """`padding`, with more after an input that falls short of one window by less than `slack`.

    Paddle gives such an input one output, as it rounds the count of windows towards zero.
    """
    pairs = []
    for n, k, limit, (before, after) in zip(sizes, window, slack, padding):
        short = max(k - n - before - after, 0) if isinstance(n, int) else 0
        if short >= limit or (short and not n):
            raise ValueError(f"the padded input is smaller than the window, {list(window)}.")
        pairs.append((before, after + short))
    return tuple(pairs)


def feature_axis(x: Tensor | Ragged, axis: int, what: str) -> int:
    """`axis` counted from the front. On a Ragged it may not be the axis of rows."""
    axis, ndim = operator.index(axis), max(x.ndim, 1)
    if not -ndim <= axis < ndim:
        raise ValueError(located(f"{what}: axis {axis} is out of range for shape {x.shape}."))
    if axis % ndim == 0 and isinstance(x, Ragged):
        raise ValueError(
            located(
                f"{what} along axis {axis} would mix the rows of a Ragged. Use another axis, a "
                "sequence_ function such as sequence_pool, or to_padded()."
            )
        )
    return int(axis % ndim)


def require_rank(x: Tensor | Ragged, ranks: Collection[int], what: str) -> None:
    if x.ndim not in ranks:
        wanted = " or ".join(f"{rank}-D" for rank in ranks)
        raise ValueError(located(f"{what} takes a {wanted} input, not one of shape {x.shape}."))


def widened(x: jax.Array) -> jax.Array:
    """`x` in at least float32, for a kernel that adds up many numbers."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def table_library(*sizes: int) -> Any:
    """NumPy for a table of positions, or `jax.numpy` if a size is None in `jit.save`."""
    return jnp if any(map(is_free, as_dims(sizes))) else np
