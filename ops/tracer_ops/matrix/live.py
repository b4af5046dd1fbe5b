"""A linear layer on the live rows of an array, whose number only the device may know.

XLA would multiply the spare rows too, and they may be half of all. On the CPU, native kernels skip
them, and also the rows whose gradient is zero, as that of padding is. There is no forward mode.
"""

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
# With no spare rows, the kernel beats XLA for a tiny matrix, or with enough rows to repay packing.
_TINY, _ENOUGH_ROWS = 1 << 14, 32


def live_linear(x: Array, count: Array | None, weight: Array, bias: Array | None) -> Array:
    """`x[:count] @ weight + bias`, then finite rows. The other rows of `x` may hold anything."""
    rows, sizes = grouped(x, count)
    arrays = [rows, weight] if bias is None else [rows, weight, bias]
    if _repays(rows, count, weight) and SEQUENCES.suits(*arrays, at_capacity=count is None):
        y: Array = _linear(*vary_alike((rows, sizes, weight, bias)))
    else:
        y = multiply(x, weight) if count is None else _live(rows, sizes)[0] @ weight
        y = y if bias is None else y + bias
    return y.reshape(*x.shape[:-1], weight.shape[1])


def _repays(rows: Array, count: Array | None, weight: Array) -> bool:
    if not all(type(n) is int and n >= _LEAST_WIDTH for n in weight.shape):
        return False
    if count is not None or type(rows.size) is not int:
        return True
    return weight.size <= _TINY or rows.shape[1] >= _ENOUGH_ROWS


def _live(rows: Array, sizes: Array) -> Array:
    return jnp.where(is_live(rows, sizes), rows, 0)


@jax.custom_vjp
@default_precision()
def _linear(x: Array, sizes: Array, weight: Array, bias: Array | None) -> Array:
    def native() -> Array:
        shape = (*x.shape[:2], weight.shape[1])
        start = jnp.zeros(shape[2], x.dtype) if bias is None else bias
        return SEQUENCES.compute("live_linear", shape, x, sizes, weight, start)

    def pure() -> Array:
        return _live(x @ weight + (0 if bias is None else bias), sizes)

    return lower(Lowering.NATIVE, native, pure)


@default_precision()
def _pure_gradients(x: Array, sizes: Array, weight: Array, dy: Array) -> tuple[Array, ...]:
    dy = _live(dy, sizes)
    return dy @ weight.T, jnp.einsum("gri,gro->io", _live(x, sizes), dy), dy.sum((0, 1))


@jax.custom_jvp
def _gradients(x: Array, sizes: Array, weight: Array, dy: Array) -> tuple[Array, ...]:
    """Those of `x`, the weight and the bias."""

    def native() -> tuple[Array, ...]:
        shapes = (*x.shape[:2], weight.shape[0]), (x.shape[2], dy.shape[2]), dy.shape[2:]
        types = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
        return tuple(SEQUENCES.call("live_linear_grad", types, x, sizes, weight, dy))

    return lower(Lowering.NATIVE, native, lambda: _pure_gradients(x, sizes, weight, dy))


def _forward(*given: Any) -> tuple[Array, Any]:
    x, sizes, weight, bias = jax.custom_derivatives.custom_vjp_primal_tree_values(given)
    # A weight of no rows says that `x` needs no gradient. JAX wants the same tree either way.
    saved = x, sizes, weight if given[0].perturbed else weight[:0], bias
    return _linear(x, sizes, weight, bias), saved


def _backward(saved: Any, dy: Any) -> tuple[Array | None, ...]:
    if isinstance(dy, jax.custom_derivatives.SymbolicZero):
        return (None,) * 4
    x, sizes, weight, bias = saved
    dx, d_weight, d_bias = _gradients(x, sizes, weight, dy)
    return dx if weight.size else None, None, d_weight, None if bias is None else d_bias


_linear.defvjp(_forward, _backward, symbolic_zeros=True)
_gradients.defjvp(lambda primals, tangents: jax.jvp(_pure_gradients, primals, tangents))
