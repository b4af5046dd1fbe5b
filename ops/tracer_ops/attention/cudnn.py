"""cuDNN's fused attention, for half precision on a GPU.

It has a first derivative only. Further ones come from the pure-XLA lowering, as pooling's do.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
from jax import Array

_Attention: TypeAlias = Callable[[Array, Array, Array], Array]
_Arrays: TypeAlias = tuple[Array, ...]

DTYPES = ("bfloat16", "float16")


def takes(q: Array, k: Array, v: Array, causal: bool) -> bool:
    """Whether cuDNN has a kernel for these [batch, steps, heads, size]."""
    size = q.shape[3]
    return (
        q.dtype == k.dtype == v.dtype
        and k.shape == v.shape
        and all(type(n) is int for n in q.shape + k.shape)
        and size % 8 == 0
        and size <= 128
        and q.shape[1] % 2 == k.shape[1] % 2 == 0  # JAX has no gradient for odd lengths
        and (not causal or q.shape[1] == k.shape[1])
    )


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def attention(scale: float, causal: bool, pure: _Attention, q: Array, k: Array, v: Array) -> Array:
    """Attention with no mask or dropout. `pure(q, k, v)` is the same in plain JAX."""
    return jax.nn.dot_product_attention(
        q, k, v, scale=scale, is_causal=causal, implementation="cudnn"
    )


def _forward(scale: float, causal: bool, pure: _Attention, *qkv: Array) -> tuple[Array, Any]:
    y, pullback = _run_forward(scale, causal, pure, qkv)
    return y, (qkv, pullback)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _run_forward(scale: float, causal: bool, pure: _Attention, qkv: _Arrays) -> tuple[Array, Any]:
    return jax.vjp(partial(attention.fun, scale, causal, pure), *qkv)


@_run_forward.defjvp
def _forward_jvp(
    scale: float, causal: bool, pure: _Attention, primals: tuple[_Arrays], tangents: tuple[_Arrays]
) -> tuple[Any, Any]:
    y, pullback = _run_forward(scale, causal, pure, *primals)
    # `_backward_jvp` starts again from q, k and v, so what cuDNN saved needs no tangent.
    unused = jax.tree.map(jax.custom_derivatives.zero_from_primal, pullback)
    return (y, pullback), (jax.jvp(pure, *primals, *tangents)[1], unused)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _backward(scale: float, causal: bool, pure: _Attention, saved: Any, dy: Array) -> _Arrays:
    return tuple(saved[1](dy))


@_backward.defjvp
def _backward_jvp(
    scale: float, causal: bool, pure: _Attention, primals: Any, tangents: Any
) -> tuple[_Arrays, _Arrays]:
    def gradients(qkv: _Arrays, dy: Array) -> _Arrays:
        return tuple(jax.vjp(pure, *qkv)[1](dy))

    (saved, dy), (d_saved, d_dy) = primals, tangents
    change = jax.jvp(gradients, (saved[0], dy), (d_saved[0], d_dy))[1]
    return _backward(scale, causal, pure, saved, dy), change


attention.defvjp(_forward, _backward)
