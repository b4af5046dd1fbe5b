"""A linear layer on the live rows of an array, whose number only the device may know.

XLA would multiply the spare rows too, and they may be half of all. On the CPU, native kernels skip
them. Each one's gradient is made of the two, so there are reverse-mode derivatives of any order.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tracer_ops.backend import SEQUENCES, Lowering, lower
from tracer_ops.matrix.precision import default_precision
from tracer_ops.matrix.product import multiply
from tracer_ops.matrix.rows import grouped, is_live
from tracer_ops.sharding import vary_alike

_LEAST_WIDTH = 16  # a narrower matrix cannot fill the kernel's vectors
# With no spare rows, the kernel beats XLA for a tiny matrix, and for many rows unless it is huge.
_TINY, _MANY_ROWS, _HUGE = 1 << 13, 256, 1 << 20


def live_linear(x: Array, count: Array | None, weight: Array, bias: Array | None) -> Array:
    """`x[:count] @ weight + bias`, then finite rows. The other rows of `x` may hold anything.

    With no `count`, symbolic sizes must be run at a capacity, not exported.
    """
    rows, sizes = grouped(x, count)
    arrays = [rows, weight] if bias is None else [rows, weight, bias]
    if _repays(rows, count, weight) and SEQUENCES.suits(*arrays, at_capacity=count is None):
        y: Array = _product(False, *vary_alike((rows, sizes, weight, bias)))
    else:
        y = multiply(x, weight) if count is None else _live(rows, sizes)[0] @ weight
        y = y if bias is None else y + bias
    return y.reshape(*x.shape[:-1], weight.shape[1])


def _repays(rows: Array, count: Array | None, weight: Array) -> bool:
    if not all(type(n) is int and n >= _LEAST_WIDTH for n in weight.shape):
        return False
    if count is not None or type(rows.size) is not int:
        return True
    return weight.size <= (_HUGE if rows.shape[1] >= _MANY_ROWS else _TINY)


def _live(rows: Array, sizes: Array) -> Array:
    return jnp.where(is_live(rows, sizes), rows, 0)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
@default_precision()
def _product(transposed: bool, x: Array, sizes: Array, matrix: Array, bias: Array | None) -> Array:
    """`x @ matrix + bias`, or with `matrix.T`, in the live rows, and zeros in the others."""

    def native() -> Array:
        shape = (*x.shape[:2], matrix.shape[not transposed])
        start = jnp.zeros(shape[2], x.dtype) if bias is None else bias
        operands = (x, sizes, matrix, start)
        return SEQUENCES.compute("live_product", shape, *operands, transposed=transposed)

    def pure() -> Array:
        return _live(
            x @ (matrix.T if transposed else matrix) + (0 if bias is None else bias), sizes
        )

    return lower(Lowering.NATIVE, native, pure)


def _product_backward(transposed: bool, saved: Any, dy: Array) -> tuple[Array | None, ...]:
    x, sizes, matrix, bias = saved
    d_matrix, d_bias = _outer(x, sizes, dy)
    dx = _product(not transposed, dy, sizes, matrix, None)
    return dx, None, d_matrix.T if transposed else d_matrix, None if bias is None else d_bias


@jax.custom_vjp
@default_precision()
def _outer(x: Array, sizes: Array, y: Array) -> tuple[Array, ...]:
    """`x.T @ y` and `y.sum(0)`, over the live rows."""

    def native() -> tuple[Array, ...]:
        shapes = (x.shape[2], y.shape[2]), y.shape[2:]
        types = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
        return tuple(SEQUENCES.call("live_outer", types, x, sizes, y))

    def pure() -> tuple[Array, ...]:
        live = _live(y, sizes)
        return jnp.einsum("gri,gro->io", _live(x, sizes), live), live.sum((0, 1))

    return lower(Lowering.NATIVE, native, pure)


def _outer_backward(saved: Any, cotangents: Any) -> tuple[Array | None, ...]:
    x, sizes, y = saved
    return (
        _product(True, y, sizes, cotangents[0], None),
        None,
        _product(False, x, sizes, *cotangents),
    )


_product.defvjp(lambda flag, *given: (_product(flag, *given), given), _product_backward)
_outer.defvjp(lambda *given: (_outer(*given), given), _outer_backward)
