"""The ops that a whole trace adds to a Program, besides the user's own and those of `control`.

They are part of the saved format, so their names and attributes stay as they are.
"""

from __future__ import annotations

import operator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tracer.core.dispatch import op
from tracer.ir.block import Constant
from tracer.sizes import declare, fit, is_free
from tracer.sizes.extents import Dim

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ROUNDINGS = {"trunc": jnp.trunc, "floor": jnp.floor, "ceil": jnp.ceil, "rint": jnp.rint}
SERIAL_BITS = 14  # the low bits of a tag; the others count loop iterations since it was made


@op("constant", differentiable=False)
def constant(*, value: Constant) -> jax.Array:
    return jnp.asarray(value.array)


@op("tie", complex=True)
def tie(value: jax.Array, home: jax.Array) -> jax.Array:
    """`value`, with its gradient going to `home`: a tensor was overwritten unseen by the tape."""
    tied = jax.custom_jvp(lambda value, home: value)
    tied.defjvp(lambda primals, tangents: (primals[0], tangents[1]))
    result: jax.Array = tied(value, home)
    return result


@op("dimension", sizes=("size",), weak=True)
def dimension(*, size: int) -> jax.Array:
    """A free size as a number."""
    return lax.full_like(0, jnp.asarray(size))


@op("resize", sizes=("shape",), complex=True)
def resize(x: jax.Array, *, shape: tuple[int, ...]) -> jax.Array:
    """`x` cut, or extended with zeros, at the end of each axis."""
    return fit(x, shape)


@op("free_size", sizes=("dim", "capacity"), differentiable=False)
def free_size(size: jax.Array, *, dim: Dim, capacity: Dim) -> jax.Array:
    """Declares that the variable `dim` is `size`, and at most `capacity`. The result is `size`."""
    return declare(size, dim, capacity) if is_free(dim) else size


# Checks


@op("check", differentiable=False)
def first_failure(failure: jax.Array, ok: jax.Array, *, code: int) -> jax.Array:
    """The code of the first check that has failed so far, or 0. This check's is `code`."""
    return jnp.where((failure == 0) & ~jnp.all(ok), code, failure)


@op("in_range", differentiable=False)
def in_range(
    index: jax.Array, low: jax.Array, high: jax.Array, allow: jax.Array | None
) -> jax.Array:
    index = index.astype(int)
    inside = (index >= low) & (index < high)
    return jnp.all(inside if allow is None else inside | (index == allow))


# Python numbers that a tensor decides


@op("calculate", differentiable=False)
def calculate(a: jax.Array, b: jax.Array, *, name: str) -> tuple[jax.Array, jax.Array]:
    """`operator.<name>(a, b)`, and whether Python gives that too, and no error or larger int."""
    function = getattr(operator, name)
    if name in COMPARISONS:
        return function(a, b), jnp.asarray(True)
    if jnp.issubdtype(a.dtype, jnp.floating):
        # Behind the barrier XLA cannot regroup constants, or divide by multiplying.
        value = function(*lax.optimization_barrier((a, b)))
        # The selection keeps a product from fusing with a later sum, which would round only once.
        value = jnp.where(jnp.isnan(value), jnp.nan, value)
        divides = name in ("truediv", "floordiv", "mod")
        return value, jnp.isfinite(value) if name == "pow" else (b != 0) | (not divides)
    value = function(a, b)
    if name in ("floordiv", "mod"):
        return value, b != 0
    if name in ("add", "sub", "mul", "pow"):
        fits = jnp.abs(function(a.astype(float), b.astype(float))) < 0.99 * np.iinfo(a.dtype).max
        return value, fits & (b >= 0) if name == "pow" else fits
    return value, jnp.asarray(True)


@op("weak", weak=True, differentiable=False)
def weak(x: jax.Array) -> jax.Array:
    """A scalar that adopts the other operand's dtype, as a Python number does."""
    return x if x.dtype == bool else lax.full_like(0.0 if x.dtype.kind == "f" else 0, x)


@op("truth", differentiable=False, complex=True)
def truth(x: jax.Array) -> jax.Array:
    return x.reshape(()) != 0


@op("integer", differentiable=False)
def integer(x: jax.Array) -> jax.Array:
    return x.reshape(()).astype(int)


@op("python_float", differentiable=False)
def real(x: jax.Array, *, dtype: str) -> jax.Array:
    return x.reshape(()).astype(dtype)


@op("rounded", differentiable=False)
def rounded(x: jax.Array, *, name: str) -> tuple[jax.Array, jax.Array]:
    """A float as an int, by `trunc`, `floor`, `ceil` or `rint`, and whether it fits in one."""
    return _ROUNDINGS[name](x).astype(int), jnp.abs(x) < 2.0**62


@op("select", differentiable=False, complex=True)
def where(test: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.where(test, a, b)


# Tags, which are equal for two tensors exactly when they are one Python object


@op("same_tag", differentiable=False)
def same_tag(a: jax.Array, b: jax.Array) -> jax.Array:
    return (a == b) & (a != 0)


@op("age_tag", differentiable=False)
def age_tag(tag: jax.Array, *, serials: tuple[int, ...], stride: int) -> jax.Array:
    """Change the tag of a tensor made in a loop body, so that the next iteration's differs."""
    made_here = jnp.any(tag % (1 << SERIAL_BITS) == jnp.array(serials, tag.dtype))
    return jnp.where(made_here, tag + (stride << SERIAL_BITS), tag)
