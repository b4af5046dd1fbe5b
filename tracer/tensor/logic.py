"""Comparisons, and logic on booleans and on bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp

from tracer.core.dtypes import is_integer
from tracer.core.ranges import rules as range_rules
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.tensor.arguments import Operand, deliver, floating, keywords, op, promoted
from tracer.tensor.arithmetic import binary
from tracer.tensor.declarations import public
from tracer.tensor.elementwise import unary


class Predicate(Protocol):
    def __call__(self, x: Tensor, y: Operand, name: str | None = None) -> Tensor: ...


def _compare_integers(
    kernel: Callable[[jax.Array, jax.Array], jax.Array], x: jax.Array, y: jax.Array
) -> jax.Array:
    """Of two dtypes. A uint64 that int64 cannot hold is above every other integer."""
    x_fits, y_fits = x.astype(int), y.astype(int)
    result = kernel(x_fits, y_fits)
    if x.dtype == "uint64":
        return jnp.where(x_fits < 0, kernel(jnp.asarray(2), jnp.sign(y_fits)), result)
    if y.dtype == "uint64":
        return jnp.where(y_fits < 0, kernel(jnp.sign(x_fits), jnp.asarray(2)), result)
    return result


def _predicate(
    title: str, kernel: Callable[[jax.Array, jax.Array], jax.Array], doc: str, complex: bool = False
) -> Predicate:
    @op(title, ragged="rowwise", complex=complex)
    def apply(x: jax.Array, y: jax.Array) -> jax.Array:
        if is_integer(x.dtype) and is_integer(y.dtype) and x.dtype != y.dtype:
            return _compare_integers(kernel, x, y)  # 300 must not wrap to meet a uint8
        return kernel(*promoted(x, y))

    def function(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
        return apply(x, y)

    function.__name__ = function.__qualname__ = title
    function.__doc__ = doc
    return public(Tensor, Ragged, in_place=True)(keywords(function))


equal = _predicate("equal", jnp.equal, "`x == y`.", complex=True)
not_equal = _predicate("not_equal", jnp.not_equal, "`x != y`.", complex=True)
greater_than = _predicate("greater_than", jnp.greater, "`x > y`.")
greater_equal = _predicate("greater_equal", jnp.greater_equal, "`x >= y`.")
less_than = _predicate("less_than", jnp.less, "`x < y`.")
less_equal = _predicate("less_equal", jnp.less_equal, "`x <= y`.")
logical_and = _predicate("logical_and", jnp.logical_and, "Where both are non-zero.")
logical_or = _predicate("logical_or", jnp.logical_or, "Where either is non-zero.")
logical_xor = _predicate("logical_xor", jnp.logical_xor, "Where exactly one is non-zero.")
logical_not = unary("logical_not", jnp.logical_not, "Where `x` is zero.")

_and = binary("bitwise_and", jnp.bitwise_and, bounds=range_rules.bitwise_and)
_or = binary("bitwise_or", jnp.bitwise_or, bounds=range_rules.bitwise)
_xor = binary("bitwise_xor", jnp.bitwise_xor, bounds=range_rules.bitwise)
_not = op("bitwise_not", ragged="rowwise", bounds=range_rules.bitwise_not)(
    lambda x: jnp.bitwise_not(x)
)
left_shift = binary("bitwise_left_shift", jnp.left_shift, bounds=range_rules.left_shift)
right_shift = binary("bitwise_right_shift", jnp.right_shift, bounds=range_rules.right_shift)


@public(Tensor, Ragged, in_place=True)
@keywords
def bitwise_and(
    x: Tensor, y: Operand, out: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x & y`, on integers or booleans."""
    return deliver(_and(x, y), out)


@public(Tensor, Ragged, in_place=True)
@keywords
def bitwise_or(x: Tensor, y: Operand, out: Tensor | None = None, name: str | None = None) -> Tensor:
    """`x | y`, on integers or booleans."""
    return deliver(_or(x, y), out)


@public(Tensor, Ragged, in_place=True)
@keywords
def bitwise_xor(
    x: Tensor, y: Operand, out: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x ^ y`, on integers or booleans."""
    return deliver(_xor(x, y), out)


@public(Tensor, Ragged, in_place=True)
@keywords
def bitwise_not(x: Tensor, out: Tensor | None = None, name: str | None = None) -> Tensor:
    """`~x`, on integers or booleans."""
    return deliver(_not(x), out)


@op("equal_all", complex=True)
def _equal_all(x: jax.Array, y: jax.Array) -> jax.Array:
    if x.ndim != y.ndim or x.shape == y.shape:
        return jnp.array_equal(x, y)
    # Free sizes that are not known to be equal may still be so on a call.
    shared = list(map(jax.core.min_dim, x.shape, y.shape))
    x_part, y_part = (jax.lax.slice(each, [0] * x.ndim, shared) for each in (x, y))
    return jnp.array_equal(x_part, y_part) & jnp.array_equal(jnp.array(x.shape), jnp.array(y.shape))


@public(Tensor)
@keywords
def equal_all(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Whether the shapes and all elements are equal, as a 0-D tensor."""
    return _equal_all(x, y)


def _close(
    x: jax.Array, y: jax.Array, rtol: jax.Array, atol: jax.Array, *, equal_nan: bool
) -> jax.Array:
    return jnp.isclose(floating(x), floating(y), rtol, atol, equal_nan)


_isclose = op("isclose", ragged="rowwise", complex=True)(_close)
_allclose = op("allclose", complex=True)(
    lambda *operands, **attrs: _close(*operands, **attrs).all()
)


@public(Tensor, Ragged)
@keywords
def isclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Tensor:
    """Where `abs(x - y) <= atol + rtol * abs(y)`."""
    return _isclose(x, y, rtol, atol, equal_nan=bool(equal_nan))


@public(Tensor)
@keywords
def allclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Tensor:
    """Whether `isclose` holds everywhere, as a 0-D tensor."""
    return _allclose(x, y, rtol, atol, equal_nan=bool(equal_nan))
