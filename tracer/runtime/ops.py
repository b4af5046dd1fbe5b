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
from tracer.core.registry import x64
from tracer.ir.block import Constant
from tracer.padding import declare, is_free
from tracer.padding.extents import Dim

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
SERIAL_BITS = 14  # the low bits of a tag; the others count loop iterations since it was made


@op("constant", differentiable=False)
def constant(*, value: Constant) -> jax.Array:
    with x64(x64.value or value.array.dtype == np.int64):
        return jnp.asarray(value.array)


@op("tie")
def tie(value: jax.Array, home: jax.Array) -> jax.Array:
    """`value`, with its gradient going to `home`: a tensor was overwritten unseen by the tape."""
    tied = jax.custom_jvp(lambda value, home: value)
    tied.defjvp(lambda primals, tangents: (primals[0], tangents[1]))
    result: jax.Array = tied(value, home)
    return result


@op("free_size", differentiable=False)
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
    """`operator.<name>(a, b)`, and whether Python's wider ints and floats are sure to agree."""
    function = getattr(operator, name)
    value = function(a, b)
    if jnp.issubdtype(a.dtype, jnp.floating):
        if name in COMPARISONS:
            whole = (a == jnp.round(a)) & (b == jnp.round(b)) & (a == 0)
            return value, whole | ~(jnp.abs(a - b) <= 1e-4 * jnp.abs(a)) | jnp.isinf(a)
        if name in ("floordiv", "mod"):
            return value, jnp.abs(a / b - jnp.round(a / b)) > 1e-3
        size = jnp.abs(value)
        return value, (size < 1e30) & ((size > 1e-30) | (value == 0))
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


@op("truth", differentiable=False)
def truth(x: jax.Array) -> jax.Array:
    return x.reshape(()) != 0


@op("integer", differentiable=False)
def integer(x: jax.Array) -> jax.Array:
    return x.reshape(()).astype(int)


@op("select", differentiable=False)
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
