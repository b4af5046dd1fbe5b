"""Views of a tensor's memory in another shape or dtype."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import views
from tracer.core.dtypes import as_dtype, is_floating
from tracer.core.strides import Strides
from tracer.core.tensor import Tensor
from tracer.ir.types import Shape
from tracer.ragged import Ragged
from tracer.tensor.arguments import dtype_name, keywords, op, spread
from tracer.tensor.declarations import public
from tracer.tensor.manipulation import reshape


@op("bitcast", differentiable=False, complex=True)
def _bitcast(x: jax.Array, *, dtype: str) -> jax.Array:
    return x.view(as_dtype(dtype))


def _rescaled(shape: Shape, strides: Strides, new: Shape, *_: object) -> Strides:
    """In elements of another size, with the last axis as it was."""
    if not shape or shape == new:
        return strides
    return (*[stride * new[-1] // shape[-1] for stride in strides[:-1]], strides[-1])


_BITCAST = views.Kind(
    take=lambda x, dtype: _bitcast(x, dtype=dtype),
    put=lambda x, value, dtype: _bitcast(value, dtype=x.dtype.name),
    strides=_rescaled,
)


@public(Tensor, Ragged)
@keywords
def view(x: Tensor, shape_or_dtype: Any, name: str | int | None = None, *sizes: int) -> Tensor:
    """`reshape`; or with a dtype, the same bytes as that, which can resize the last axis."""
    if not isinstance(shape_or_dtype, str | np.dtype | type):
        return reshape(x, spread(shape_or_dtype, name, sizes))
    if (dtype := dtype_name(shape_or_dtype)) == x.dtype.name:
        return reshape(x, [0] * x.ndim) if isinstance(x, Tensor) else x
    result = _bitcast(x, dtype=dtype)
    views.link(result, x, [(_BITCAST, (dtype,), result._type.shape)], tracks=False)
    return result


@public(Tensor)
def view_as(x: Tensor, other: Tensor, name: str | None = None) -> Tensor:
    """`x` in the shape of `other`."""
    return reshape(x, other.shape)


@op("as_complex")
def _as_complex(x: jax.Array) -> jax.Array:
    if not is_floating(x.dtype) or x.dtype.itemsize < 4 or x.shape[-1:] != (2,):
        raise ValueError("it needs float32 or float64, with a last axis of size 2")
    return jax.lax.complex(x[..., 0], x[..., 1])


@op("as_real", complex=True)
def _as_real(x: jax.Array) -> jax.Array:
    if x.dtype.kind != "c":
        raise TypeError("it needs complex numbers")
    return jnp.stack([x.real, x.imag], -1)


_AS_COMPLEX = views.Kind(
    take=_as_complex,
    put=lambda x, value: _as_real(value),
    strides=lambda shape, old, new: tuple([stride // 2 for stride in old[:-1]]),
)
_AS_REAL = views.Kind(
    take=_as_real,
    put=lambda x, value: _as_complex(value),
    strides=lambda shape, old, new: (*[2 * stride for stride in old], 1),
)


@public(Tensor)
@keywords
def as_complex(x: Tensor, name: str | None = None) -> Tensor:
    """A view of a last axis of size 2 as the real and imaginary parts of complex numbers."""
    return views.note(_as_complex(x), x, _AS_COMPLEX)


@public(Tensor)
@keywords
def as_real(x: Tensor, name: str | None = None) -> Tensor:
    """A view of complex numbers with their two parts on a new last axis."""
    return views.note(_as_real(x), x, _AS_REAL)
