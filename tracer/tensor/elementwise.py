"""Functions of one tensor, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.dtypes import is_floating
from tracer.core.ranges import rules as range_rules
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.tensor.arguments import floating, integer, keywords, op, summable
from tracer.tensor.declarations import public
from tracer_ops.exact import opaque, quotient


class Unary(Protocol):
    def __call__(self, x: Tensor, name: str | None = None) -> Tensor: ...


def unary(
    title: str,
    kernel: Callable[[jax.Array], jax.Array],
    doc: str,
    in_place: bool = True,
    **traits: Any,
) -> Unary:
    """Register `kernel` as the op `title`, and declare its public function and methods."""
    apply = op(title, ragged="rowwise", **traits)(lambda x: kernel(x))

    def function(x: Tensor, name: str | None = None) -> Tensor:
        return apply(x)

    function.__name__ = function.__qualname__ = title
    function.__doc__ = doc
    return public(Tensor, Ragged, in_place=in_place)(keywords(function))


def _real(title: str, kernel: Callable[[jax.Array], jax.Array], doc: str, **traits: Any) -> Unary:
    return unary(title, lambda x: kernel(floating(x)), f"{doc} Integers give floats.", **traits)


def magnitude(x: jax.Array) -> jax.Array:
    """`abs` with gradient 0 at 0, where JAX's is 1."""
    return jnp.where(x == 0, 0, jnp.abs(x)) if is_floating(x.dtype) else jnp.abs(x)


def _logarithm(base: int) -> Callable[[jax.Array], jax.Array]:
    def kernel(x: jax.Array) -> jax.Array:
        """The nearest power of `base` is divided out first, so that its logarithm is whole."""
        scale, wide = 1 / math.log(base), summable(x)
        if jnp.iscomplexobj(x):
            return jnp.log(x) * scale
        most = int(-math.log(np.finfo(wide.dtype).tiny, base))
        whole = jnp.round(jnp.log(jax.lax.stop_gradient(wide)) * scale)
        whole = jnp.where(jnp.isfinite(whole), jnp.clip(whole, -most, most), 0)
        power = opaque(opaque(jnp.asarray(base, wide.dtype)) ** whole)
        return (whole + jnp.log(quotient(wide, power)) * scale).astype(x.dtype)

    return kernel


abs = unary(
    "abs",
    magnitude,
    "The absolute value. Its gradient at 0 is 0.",
    bounds=range_rules.absolute,
    complex=True,
)
neg = unary("neg", jnp.negative, "`-x`.", bounds=range_rules.negative, complex=True)
sign = unary(
    "sign", jnp.sign, "-1, 0 or 1, by the sign of `x`.", in_place=False, bounds=range_rules.sign
)
square = unary("square", jnp.square, "`x * x`.", amp="full", complex=True)
floor = unary("floor", jnp.floor, "Round down.")
ceil = unary("ceil", jnp.ceil, "Round up.")
isnan = unary("isnan", jnp.isnan, "Which elements are NaN.", in_place=False, complex=True)
isinf = unary("isinf", jnp.isinf, "Which elements are infinite.", in_place=False, complex=True)
isfinite = unary(
    "isfinite",
    jnp.isfinite,
    "Which elements are neither NaN nor infinite.",
    in_place=False,
    complex=True,
)

exp = _real("exp", lambda x: opaque(jnp.exp(x)), "`e ** x`.", amp="full", complex=True)
expm1 = _real("expm1", jnp.expm1, "`exp(x) - 1`, accurate near 0.", amp="full", complex=True)
log = _real("log", jnp.log, "The natural logarithm.", amp="full", complex=True)
log2 = _real("log2", _logarithm(2), "The logarithm to base 2.", amp="full", complex=True)
log10 = _real("log10", _logarithm(10), "The logarithm to base 10.", amp="full", complex=True)
log1p = _real("log1p", jnp.log1p, "`log(1 + x)`, accurate near 0.", complex=True)
sqrt = _real("sqrt", lambda x: jnp.sqrt(opaque(x)), "The square root.", complex=True)
rsqrt = _real("rsqrt", jax.lax.rsqrt, "`1 / sqrt(x)`.", amp="full")
reciprocal = _real("reciprocal", lambda x: opaque(1 / x), "`1 / x`.", amp="full", complex=True)
erf = _real("erf", jax.lax.erf, "The error function.")
erfinv = _real("erfinv", jax.lax.erf_inv, "The inverse of the error function.")
sin = _real("sin", jnp.sin, "The sine.", complex=True)
cos = _real("cos", jnp.cos, "The cosine.", complex=True)
tan = _real("tan", jnp.tan, "The tangent.", amp="full", complex=True)
asin = _real("asin", jnp.arcsin, "The inverse sine.", amp="full")
acos = _real("acos", jnp.arccos, "The inverse cosine.", amp="full")
atan = _real("atan", jnp.arctan, "The inverse tangent.")
sinh = _real("sinh", jnp.sinh, "The hyperbolic sine.", amp="full", complex=True)
cosh = _real("cosh", jnp.cosh, "The hyperbolic cosine.", amp="full", complex=True)
tanh = _real("tanh", jnp.tanh, "The hyperbolic tangent.", complex=True)
asinh = _real("asinh", jnp.arcsinh, "The inverse hyperbolic sine.")
acosh = _real("acosh", jnp.arccosh, "The inverse hyperbolic cosine.")
atanh = _real("atanh", jnp.arctanh, "The inverse hyperbolic tangent.", amp="full")
lgamma = _real("lgamma", jax.lax.lgamma, "The logarithm of the gamma function's magnitude.")
sigmoid = _real("sigmoid", jax.lax.logistic, "`1 / (1 + exp(-x))`.", bounds=range_rules.unit)


@op("logit", ragged="rowwise")
def _logit(x: jax.Array, eps: jax.Array | None) -> jax.Array:
    x = floating(x)
    p = summable(x)  # in half precision 1 - eps would be 1
    if eps is not None:
        p = jnp.where(p < eps, eps, jnp.where(p > 1 - eps, 1 - eps, p))
    return jnp.log(p / (1 - p)).astype(x.dtype)


@public(Tensor, Ragged, in_place=True)
@keywords
def logit(x: Tensor, eps: float | None = None, name: str | None = None) -> Tensor:
    """`log(x / (1 - x))`, after clipping `x` to [eps, 1 - eps]."""
    return _logit(x, eps if eps else None)


@op("trunc", ragged="rowwise")
def _trunc(x: jax.Array) -> jax.Array:
    return jnp.trunc(x)


@public(Tensor, Ragged, in_place=True)
@keywords
def trunc(input: Tensor, name: str | None = None) -> Tensor:
    """Round towards 0."""
    return _trunc(input)


@op("round", ragged="rowwise")
def _round(x: jax.Array, *, decimals: int) -> jax.Array:
    if decimals == 0 or (decimals > 0 and not is_floating(x.dtype)):
        return jnp.round(x)
    if is_floating(x.dtype):
        wide = summable(x)
        factor = opaque(jnp.asarray(10.0 ** math.fabs(decimals), wide.dtype))
        if decimals < 0:
            return (jnp.round(quotient(wide, factor)) * factor).astype(x.dtype)
        found = quotient(jnp.round(wide * factor), factor).astype(x.dtype)
        return jnp.where(jnp.isfinite(found), found, jax.lax.stop_gradient(x))
    unit = 10**-decimals
    count, rest = jnp.divmod(x, unit)
    rounded: jax.Array = (count + (2 * rest + count % 2 > unit)) * unit
    return rounded


@public(Tensor, Ragged, in_place=True)
@keywords
def round(x: Tensor, decimals: int = 0, name: str | None = None) -> Tensor:
    """Round to `decimals` places. A half goes to the even neighbour."""
    return _round(x, decimals=integer(decimals))


@op("nan_to_num", ragged="rowwise")
def _nan_to_num(
    x: jax.Array, nan: jax.Array, posinf: jax.Array | None, neginf: jax.Array | None
) -> jax.Array:
    return jnp.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)


@public(Tensor, Ragged, in_place=True)
@keywords
def nan_to_num(
    x: Tensor,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    name: str | None = None,
) -> Tensor:
    """Replace NaN and the infinities, the latter by default with the dtype's extremes."""
    return _nan_to_num(x, nan, posinf, neginf)
