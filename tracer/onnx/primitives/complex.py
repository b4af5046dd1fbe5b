"""Complex numbers, which are stored as a last axis of two floats, and Fourier transforms."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import primitives

from tracer.onnx.nodes import COMPLEX, OPSET, PRIMITIVES, node, rule, view
from tracer.onnx.primitives.elementwise import integer_pow
from tracer.onnx.primitives.indexing import take
from tracer.onnx.primitives.layout import cut
from tracer.sizes.extents import Shape

# These act on the real parts and on the imaginary parts alike.
_LINEAR = """add add_any sub neg select_n transpose squeeze concatenate stack split unstack tile rev
    slice dynamic_slice dynamic_update_slice pad scatter scatter-add scatter_add reduce_sum cumsum
    reduce_window_sum""".split()


def _pairs(z: Array) -> Array:
    return view(z, (*z.shape, 2), np.finfo(z.dtype).dtype)


def _of_pairs(pairs: Array) -> Array:
    return view(pairs, pairs.shape[:-1], jnp.promote_types(pairs.dtype, np.complex64))


def _by_parts(function: Any, *operands: Array, **params: Any) -> Any:
    parts = [
        function(*[part(x) if jnp.iscomplexobj(x) else x for x in operands], **params)
        for part in (jnp.real, jnp.imag)
    ]
    return jax.tree.map(lambda *pair: lax.complex(*pair), *parts)


def _linear(name: str, *operands: Array, **params: Any) -> Any:
    return _by_parts(PRIMITIVES[name], *operands, **params)


def _bilinear(primitive: Any, x: Array, y: Array, **params: Any) -> Array:
    params = {key: None if "type" in key else item for key, item in params.items()}
    times = functools.partial(primitive.bind, **params)
    x, y = (z.astype(jnp.result_type(x, y)) for z in (x, y))
    real = times(x.real, y.real) - times(x.imag, y.imag)
    return lax.complex(real, times(x.real, y.imag) + times(x.imag, y.real))


def _polar(size: Array, angle: Array) -> Array:
    return lax.complex(size * jnp.cos(angle), jnp.where(angle == 0, 0, size * jnp.sin(angle)))


COMPLEX.update({name: functools.partial(_linear, name) for name in _LINEAR})
COMPLEX.update(
    real=lambda z: take(_pairs(z), jnp.int64(0), z.ndim),
    imag=lambda z: take(_pairs(z), jnp.int64(1), z.ndim),
    complex=lambda x, y: _of_pairs(jnp.stack(jnp.broadcast_arrays(x, y), -1)),
    conj=lambda z, **_: lax.complex(jnp.real(z), -jnp.imag(z)),
    reshape=functools.partial(_by_parts, primitives.reshape_p.bind),
    broadcast_in_dim=functools.partial(_by_parts, primitives.broadcast_in_dim_p.bind),
    mul=functools.partial(_bilinear, primitives.mul_p),
    dot_general=functools.partial(_bilinear, primitives.dot_general_p),
    conv_general_dilated=functools.partial(_bilinear, primitives.conv_general_dilated_p),
    eq=lambda x, y: (x.real == y.real) & (x.imag == y.imag),
    ne=lambda x, y: ~(x == y),
    abs=lambda z: jnp.hypot(z.real, z.imag),
    square=lambda z: z * z,
    integer_pow=integer_pow,
    pow=lambda z, w: jnp.where(z == 0, w == 0, jnp.exp(w * jnp.log(z))),
    exp=lambda z, **_: _polar(jnp.exp(z.real), z.imag),
    log=lambda z, **_: lax.complex(jnp.log(abs(z)), jnp.angle(z)),
    sqrt=lambda z, **_: _polar(jnp.sqrt(abs(z)), jnp.angle(z) / 2),
    rsqrt=lambda z, **_: 1 / jnp.sqrt(z),
    sign=lambda z: z / jnp.where(z == 0, 1, abs(z)),
    sin=lambda z, **_: lax.complex(
        jnp.sin(z.real) * jnp.cosh(z.imag), jnp.cos(z.real) * jnp.sinh(z.imag)
    ),
    cos=lambda z, **_: lax.complex(
        jnp.cos(z.real) * jnp.cosh(z.imag), -jnp.sin(z.real) * jnp.sinh(z.imag)
    ),
)


@rule(COMPLEX, "tanh")
def _tanh(z: Array, **_: Any) -> Array:
    x, y = jnp.tanh(z.real), jnp.tan(z.imag)
    return lax.complex(x, y) / lax.complex(jnp.ones_like(x), x * y)


@rule(COMPLEX, "div")
def _div(x: Array, y: Array) -> Array:
    """The divisor is scaled first, or its square could overflow."""
    scale = jnp.maximum(abs(y.real), abs(y.imag))
    real, imag = y.real / scale, y.imag / scale
    top, bottom = x * lax.complex(real, -imag), (real * real + imag * imag) * scale
    return lax.complex(top.real / bottom, top.imag / bottom)


@rule(COMPLEX, "convert_element_type")
def _convert(x: Array, *, new_dtype: np.dtype[Any], **_: Any) -> Array:
    if new_dtype.kind != "c":
        return x != 0 if new_dtype.kind == "b" else x.real
    return lax.complex(
        *[part(x).astype(np.finfo(new_dtype).dtype) for part in (jnp.real, jnp.imag)]
    )


@rule(COMPLEX, "gather")
def _gather(z: Array, indices: Array, *, fill_value: Any, **params: Any) -> Array:
    gather, fill = functools.partial(PRIMITIVES["gather"], **params), complex(fill_value or 0)
    real = gather(z.real, indices, fill_value=fill.real)
    return lax.complex(real, gather(z.imag, indices, fill_value=fill.imag))


def _dft(z: Array, axis: int, inverse: bool) -> Array:
    pairs = _pairs(z)[None]  # it wants a batch
    if OPSET.get() < 20:
        found = node("DFT", pairs.shape, pairs, axis=axis + 1, inverse=int(inverse))
    else:
        found = node("DFT", pairs.shape, pairs, None, np.int64(axis + 1), inverse=int(inverse))
    return _of_pairs(found.squeeze(0))


@rule(COMPLEX, "fft")
def _fft(x: Array, *, fft_type: lax.FftType, fft_lengths: Shape) -> Array:
    z, last, length = (
        x.astype(jnp.promote_types(x.dtype, np.complex64)),
        x.ndim - 1,
        fft_lengths[-1],
    )
    inverse = fft_type in (lax.FftType.IFFT, lax.FftType.IRFFT)
    for axis in range(x.ndim - len(fft_lengths), last):
        z = _dft(z, axis, inverse)
    if fft_type == lax.FftType.IRFFT:  # the other half is the mirror image of this one
        steps = lax.iota(np.int64, length)
        pairs = take(_pairs(z), jnp.minimum(steps, length - steps), last)
        z = jnp.where(steps > length // 2, _of_pairs(pairs).conj(), _of_pairs(pairs))
        return _dft(z, last, inverse).real
    z = _dft(z, last, inverse)
    if fft_type == lax.FftType.RFFT:
        return _of_pairs(cut(_pairs(z), last, 0, length // 2 + 1))
    return z
