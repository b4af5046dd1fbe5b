"""Complex numbers and their parts.

As in Paddle, the gradient of a real loss at `a + b * 1j` is `dloss/da + dloss/db * 1j`.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp

from tracer.core import views
from tracer.core.dtypes import is_floating
from tracer.core.strides import Strides
from tracer.core.tensor import Tensor
from tracer.ir.types import Shape
from tracer.ragged import Ragged
from tracer.tensor.arguments import floating, keywords, op, promoted, summable
from tracer.tensor.declarations import public
from tracer.tensor.elementwise import unary


@op("complex", ragged="rowwise")
def _complex(real: jax.Array, imag: jax.Array) -> jax.Array:
    real, imag = jnp.broadcast_arrays(*promoted(real, imag))
    if not is_floating(real.dtype):
        raise TypeError("it needs floats")
    return jax.lax.complex(summable(real), summable(imag))


@public()
@keywords
def complex(real: Tensor, imag: Tensor, name: str | None = None) -> Tensor:
    """`real + imag * 1j`: complex128 from float64, and complex64 from other floats."""
    return _complex(real, imag)


def _angle(x: jax.Array) -> jax.Array:
    x = floating(x)
    if is_floating(x.dtype):
        return jnp.where(jnp.isnan(x), jax.lax.stop_gradient(x), (x < 0).astype(x.dtype) * jnp.pi)
    at_zero = jnp.angle(jax.lax.stop_gradient(x))  # the signs of the zeros decide it
    return jnp.where(x == 0, at_zero, jnp.angle(jnp.where(x == 0, 1, x)))


_real = op("real", ragged="rowwise", complex=True)(lambda x: jnp.real(x))
_imag = op("imag", ragged="rowwise", complex=True)(lambda x: jnp.imag(x))


def _parts_apart(shape: Shape, strides: Strides, new: Shape) -> Strides:
    return tuple([2 * stride for stride in strides])


_REAL = views.Kind(_real, lambda x, value: _complex(value, _imag(x)), _parts_apart)
_IMAG = views.Kind(_imag, lambda x, value: _complex(_real(x), value), _parts_apart)


@public(Tensor, Ragged)
@keywords
def real(x: Tensor, name: str | None = None) -> Tensor:
    """The real part. Of a complex tensor it is a view."""
    return views.note(_real(x), x, _REAL) if x.dtype.kind == "c" else _real(x)


@public(Tensor, Ragged)
@keywords
def imag(x: Tensor, name: str | None = None) -> Tensor:
    """The imaginary part. Of a complex tensor it is a view."""
    return views.note(_imag(x), x, _IMAG) if x.dtype.kind == "c" else _imag(x)


conj = unary("conj", jnp.conj, "`x` with its imaginary part negated.", in_place=False, complex=True)
angle = unary(
    "angle", _angle, "The phase, in [-pi, pi]. Its gradient at 0 is 0.", False, complex=True
)


@public(Tensor)
@keywords
def polar(abs: Tensor, angle: Tensor, name: str | None = None) -> Tensor:
    """The complex numbers with these magnitudes and phases."""
    return _complex(abs * angle.cos(), abs * angle.sin())
