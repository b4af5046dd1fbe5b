"""Attention on padded batches through the native CPU kernel, which has first derivatives only."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tracer_ops.attention.dense import dense_attention
from tracer_ops.attention.native import native_backward, native_forward
from tracer_ops.backend import SEQUENCES, Lowering, lower
from tracer_ops.dropout import Dropout
from tracer_ops.matrix import default_precision
from tracer_ops.matrix.rows import true_sizes

_LEAST_QUERIES = 8  # the kernel's vectors span queries


def padded_attention(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None = None,
    *,
    scale: float,
    causal: bool = False,
    dropout: Dropout | None = None,
) -> Array:
    """`dense_attention`. Symbolic sizes must be run at a capacity, not exported."""
    arrays = [q, k, v] if bias is None else [q, k, v, bias]
    has_few = type(q.shape[1]) is int and q.shape[1] < _LEAST_QUERIES
    has_fixed_heads = all(type(size) is int for x in (q, k, v) for size in x.shape[2:])
    if has_few or not has_fixed_heads or not SEQUENCES.suits(*arrays, at_capacity=True):
        return dense_attention(q, k, v, bias, scale=scale, causal=causal, dropout=dropout)
    k, v = (jnp.repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    y: Array = _attention(scale, causal, (q, k, v), bias, dropout)
    return y


@default_precision()
def _pure(scale: float, causal: bool, dropout: Dropout | None, qkv: Any, bias: Any) -> Array:
    q, k, v = qkv
    return dense_attention(q, k, v, bias, scale=scale, causal=causal, dropout=dropout)


def _results(scale: float, causal: bool, qkv: Any, bias: Any, dropout: Any) -> tuple[Array, Array]:
    def native() -> tuple[Array, Array]:
        return native_forward(scale, causal, qkv, list(map(true_sizes, qkv[:2])), dropout, bias)

    def pure() -> tuple[Array, Array]:
        y = _pure(scale, causal, dropout, qkv, bias)
        return y, jnp.zeros((*y.shape[:3], 2), np.float32)

    return lower(Lowering.NATIVE, native, pure)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _attention(scale: float, causal: bool, qkv: Any, bias: Any, dropout: Any) -> Array:
    return _results(scale, causal, qkv, bias, dropout)[0]


def _forward(scale: float, causal: bool, *primals: Any) -> tuple[Array, Any]:
    """The kernel gives no gradient for the bias, so if that is wanted the saved results are empty.

    They are not None, since JAX wants the same tree either way.
    """
    given = jax.custom_derivatives.custom_vjp_primal_tree_values(primals)
    results = _results(scale, causal, *given)
    is_wanted = primals[1] and primals[1].perturbed
    return results[0], (*given, tuple(x[..., :0] if is_wanted else x for x in results))


def _backward(scale: float, causal: bool, saved: Any, dy: Array) -> tuple[Any, ...]:
    qkv, bias, dropout, results = saved
    if isinstance(dy, jax.custom_derivatives.SymbolicZero):
        return None, None, None

    def pure() -> Any:
        return jax.vjp(partial(_pure, scale, causal, dropout), qkv, bias)[1](dy)

    def native() -> tuple[Array, ...]:
        sizes = list(map(true_sizes, qkv[:2]))
        return native_backward(scale, causal, qkv, sizes, dropout, results, dy, bias)

    if results[1].shape[-1] == 0:
        return (*pure(), None)
    return lower(Lowering.NATIVE, native, lambda: pure()[0]), None, None


_attention.defvjp(_forward, _backward, symbolic_zeros=True)
