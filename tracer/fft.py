"""Discrete Fourier transforms.

`norm` says which direction divides by the number of points: "backward", "forward", or with "ortho"
both by its root. `n` and `s` first cut the axes, or extend them with zeros.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.core.dtypes import DTypeLike, as_dtype, is_floating
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.tensor.arguments import (
    Ints,
    axis_in,
    dtype_name,
    floating,
    integer,
    integers,
    keywords,
    op,
    summable,
)
from tracer.tensor.manipulation import roll
from tracer_ops.exact import quotient

__traceable__ = True

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_NORMS = ("backward", "forward", "ortho")
_MOST_AXES = 3  # that XLA transforms at once


def _resized(x: Array, axis: int, size: int) -> Array:
    changes = [(0, size - n if i == axis else 0, 0) for i, n in enumerate(x.shape)]
    return x if x.shape[axis] == size else lax.pad(x, jnp.zeros((), x.dtype), changes)


def _along(x: Array, kind: str, axes: tuple[int, ...], sizes: tuple[int, ...]) -> Array:
    last = range(-len(axes), 0)
    return jnp.moveaxis(lax.fft(jnp.moveaxis(x, axes, last), kind, sizes), last, axes)


def _from_half_spectrum(x: Array, axis: int, size: int) -> Array:
    """The first frequency and the highest even one are real. Only some devices assume so."""
    frequency = lax.broadcasted_iota(np.int32, x.shape, axis)
    is_real = (frequency == 0) | (2 * frequency == size)
    return _along(lax.complex(x.real, jnp.where(is_real, 0, x.imag)), "IRFFT", (axis,), (size,))


@op("fft", sizes=("shape",), amp="full", complex=True)
def _fft(
    x: Array, *, kind: str, axes: tuple[int, ...], shape: tuple[int, ...] | None, norm: str
) -> Array:
    x = summable(floating(x))
    if kind != "rfft":
        x = x.astype(jnp.promote_types(x.dtype, "complex64"))
    elif not is_floating(x.dtype):
        raise TypeError("rfft is for real numbers. Use fft.")
    sizes = [x.shape[axis] for axis in axes] if shape is None else list(shape)
    if kind == "irfft" and shape is None:
        sizes[-1] = 2 * (sizes[-1] - 1)
    if any(type(size) is int and size < 1 for size in sizes):
        raise ValueError(f"a transform needs at least one point on each axis, not {sizes}")
    for axis, size in zip(axes, sizes):
        x = _resized(x, axis, size // 2 + 1 if kind == "irfft" and axis == axes[-1] else size)
    is_inverse = kind.startswith("i")
    for stop in range(len(axes) - (kind == "irfft"), 0, -_MOST_AXES):
        group = slice(max(stop - _MOST_AXES, 0), stop)
        step = "IFFT" if is_inverse else "RFFT" if is_floating(x.dtype) else "FFT"
        x = _along(x, step, axes[group], tuple(sizes[group]))
    if kind == "irfft":
        x = _from_half_spectrum(x, axes[-1], sizes[-1])
    if norm == "backward":
        return x
    points = jnp.asarray(math.prod(sizes)).astype(x.real.dtype)
    factor = jnp.sqrt(points) if norm == "ortho" else points
    return x * factor if is_inverse else x / factor


def _transform(title: str, x: Tensor, sizes: Ints, axes: Ints, norm: str) -> Tensor:
    if norm not in _NORMS:
        raise ValueError(located(f"{title}: norm is one of {_NORMS}, not {norm!r}."))
    shape = None if sizes is None else integers(sizes)
    given = range(-(x.ndim if shape is None else len(shape)), 0) if axes is None else integers(axes)
    over = tuple([axis_in(axis, x.ndim, title) for axis in given])
    if not x.ndim or not over or len(set(over)) != len(over):
        raise ValueError(located(f"{title} needs distinct axes of {x.shape}, not {list(given)}."))
    if shape is not None and len(shape) != len(over):
        raise ValueError(located(f"{title}: s is {list(shape)}, but there are {len(over)} axes."))
    return _fft(x, kind=title.rstrip("2n"), axes=over, shape=shape, norm=norm)


class OnOneAxis(Protocol):
    def __call__(
        self,
        x: Tensor,
        n: int | None = None,
        axis: int = -1,
        norm: str = "backward",
        name: str | None = None,
    ) -> Tensor: ...


class OnAxes(Protocol):
    def __call__(
        self,
        x: Tensor,
        s: Ints = None,
        axes: Ints = ...,
        norm: str = "backward",
        name: str | None = None,
    ) -> Tensor: ...


def _family(kind: str, doc: str) -> tuple[OnOneAxis, OnAxes, OnAxes]:
    """One kind of transform along one axis, two, and any number."""

    def one(
        x: Tensor,
        n: int | None = None,
        axis: int = -1,
        norm: str = "backward",
        name: str | None = None,
    ) -> Tensor:
        return _transform(kind, x, None if n is None else [n], [axis], norm)

    def two(
        x: Tensor,
        s: Ints = None,
        axes: Ints = (-2, -1),
        norm: str = "backward",
        name: str | None = None,
    ) -> Tensor:
        if any(each is not None and len(integers(each)) != 2 for each in (s, axes)):
            raise ValueError(located(f"{kind}2 takes two sizes and two axes. Use {kind}n."))
        return _transform(f"{kind}2", x, s, axes, norm)

    def many(
        x: Tensor,
        s: Ints = None,
        axes: Ints = None,
        norm: str = "backward",
        name: str | None = None,
    ) -> Tensor:
        return _transform(f"{kind}n", x, s, axes, norm)

    forms: dict[str, tuple[Callable[..., Tensor], str]] = {
        kind: (one, doc),
        f"{kind}2": (two, f"`{kind}` along two axes."),
        f"{kind}n": (many, f"`{kind}` along `axes`: by default the last `len(s)`, or all."),
    }
    for title, (function, text) in forms.items():
        function.__name__ = function.__qualname__ = title
        function.__doc__ = text
    return keywords(one), keywords(two), keywords(many)


fft, fft2, fftn = _family("fft", "The spectrum of `n` points along `axis`.")
ifft, ifft2, ifftn = _family("ifft", "The inverse of `fft`.")
rfft, rfft2, rfftn = _family("rfft", "The first `n // 2 + 1` frequencies of a real signal's `fft`.")
irfft, irfft2, irfftn = _family("irfft", "The inverse of `rfft`. Give `n` if it was odd.")


def _shifted(title: str, x: Tensor, axes: Ints, sign: int) -> Tensor:
    over = [axis_in(i, x.ndim, title) for i in integers(range(x.ndim) if axes is None else axes)]
    return roll(x, [sign * (x.shape[i] // 2) for i in over], over) if over else x.clone()


@keywords
def fftshift(x: Tensor, axes: Ints = None, name: str | None = None) -> Tensor:
    """A spectrum with frequency 0 moved to the middle of `axes`, by default all."""
    return _shifted("fftshift", x, axes, 1)


@keywords
def ifftshift(x: Tensor, axes: Ints = None, name: str | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", x, axes, -1)


@op("fftfreq", sizes=("n",), differentiable=False)
def _fftfreq(spacing: jax.Array, *, n: int, onesided: bool, dtype: str) -> jax.Array:
    stored = as_dtype(dtype)
    if not is_floating(stored) or (type(n) is int and n < 1):
        raise ValueError(f"it needs n >= 1 and a float dtype, not {n} and {dtype}")
    cycles = jnp.arange(n // 2 + 1 if onesided else n, dtype=np.int32)
    cycles = cycles if onesided else jnp.where(cycles < (n + 1) // 2, cycles, cycles - n)
    exact = jnp.promote_types(stored, "float32")
    return quotient(cycles.astype(exact), (spacing * n).astype(exact)).astype(stored)


@keywords
def fftfreq(n: int, d: float = 1.0, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """The frequency of each entry of `fft`, for `n` samples that are `d` apart."""
    return _fftfreq(d, n=integer(n), onesided=False, dtype=dtype_name(dtype))


@keywords
def rfftfreq(n: int, d: float = 1.0, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """The frequency of each entry of `rfft`, for `n` samples that are `d` apart."""
    return _fftfreq(d, n=integer(n), onesided=True, dtype=dtype_name(dtype))
