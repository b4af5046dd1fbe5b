"""A linear layer on the first `count` rows of an array, a number that only the device knows.

XLA would multiply the spare rows too, and they may be half of all. On the CPU, native kernels stop
at `count`. Each one's gradient is made of the two, so there are derivatives of any order.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer_ops.backend import SEQUENCES, Lowering, lower
from tracer_ops.matrix.precision import default_precision
from tracer_ops.sharding import vary_alike

_LEAST_WIDTH = 16  # a narrower matrix cannot fill the kernel's vectors


def live_linear(x: Array, count: Array, weight: Array, bias: Array | None) -> Array:
    """`x[:count] @ weight + bias`, then finite rows. The other rows of `x` may hold anything."""
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    count = (count * math.prod(x.shape[1:-1])).astype(np.int32)
    if all(type(n) is int and n >= _LEAST_WIDTH for n in weight.shape) and SEQUENCES.suits(
        rows, weight
    ):
        y: Array = _product(False, *vary_alike((rows, count, weight, bias)))
    else:
        y = _live(rows, count) @ weight
        y = y if bias is None else y + bias
    return y.reshape(*x.shape[:-1], weight.shape[1])


def _live(rows: Array, count: Array) -> Array:
    return jnp.where(lax.broadcasted_iota(np.int32, rows.shape, 0) < count, rows, 0)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
@default_precision()
def _product(transposed: bool, x: Array, count: Array, matrix: Array, bias: Array | None) -> Array:
    """`x @ matrix + bias`, or with `matrix.T`, in the live rows, and zeros in the others."""

    def native() -> Array:
        shape = (x.shape[0], matrix.shape[not transposed])
        start = jnp.zeros(shape[1], x.dtype) if bias is None else bias
        operands = (x, count, matrix, start)
        return SEQUENCES.compute("live_product", shape, *operands, transposed=transposed)

    def pure() -> Array:
        return _live(
            x @ (matrix.T if transposed else matrix) + (0 if bias is None else bias), count
        )

    return lower(Lowering.NATIVE, native, pure)


def _product_backward(transposed: bool, saved: Any, dy: Array) -> tuple[Array | None, ...]:
    x, count, matrix, bias = saved
    d_matrix, d_bias = _outer(x, count, dy)
    dx = _product(not transposed, dy, count, matrix, None)
    return dx, None, d_matrix.T if transposed else d_matrix, None if bias is None else d_bias


@jax.custom_vjp
@default_precision()
def _outer(x: Array, count: Array, y: Array) -> tuple[Array, ...]:
    """`x.T @ y` and `y.sum(0)`, over the live rows."""

    def native() -> tuple[Array, ...]:
        shapes = (x.shape[1], y.shape[1]), y.shape[1:]
        types = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
        return tuple(SEQUENCES.call("live_outer", types, x, count, y))

    def pure() -> tuple[Array, ...]:
        return _live(x, count).T @ _live(y, count), _live(y, count).sum(0)

    return lower(Lowering.NATIVE, native, pure)


def _outer_backward(saved: Any, cotangents: Any) -> tuple[Array | None, ...]:
    x, count, y = saved
    return (
        _product(True, y, count, cotangents[0], None),
        None,
        _product(False, x, count, *cotangents),
    )


_product.defvjp(lambda flag, *given: (_product(flag, *given), given), _product_backward)
_outer.defvjp(lambda *given: (_outer(*given), given), _outer_backward)
