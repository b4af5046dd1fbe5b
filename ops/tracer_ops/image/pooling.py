"""Max pooling of [batch, height, width, channels]. XLA's gradient for it is slow on the CPU."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from tracer_ops.backend import LAYERS, Lowering, lower
from tracer_ops.image.convolution import Steps


def max_pool(images: Array, window: tuple[int, ...], steps: Steps) -> Array:
    """Each window's maximum. The first of equal cells gets the whole gradient."""
    return (_with_native_gradient if LAYERS.suits(images) else _pool)(window, steps, images)


def lowest(dtype: Any) -> Any:
    """What padding counts as."""
    return np.array(np.iinfo(dtype).min if np.dtype(dtype).kind in "iu" else -np.inf, dtype)


def _pool(window: tuple[int, ...], steps: Steps, images: Array) -> Array:
    windows = (1, *window, 1), (1, *steps.stride, 1), ((0, 0), *steps.padding, (0, 0))
    pooled: Array = lax.reduce_window(images, lowest(images.dtype), lax.max, *windows)
    return pooled


def _forward(window: tuple[int, ...], steps: Steps, images: Array) -> tuple[Array, Any]:
    pooled = _with_native_gradient(window, steps, images)
    return pooled, (images, pooled)


def _backward(window: tuple[int, ...], steps: Steps, saved: Any, cotangent: Array) -> tuple[Array]:
    return (_unpool(window, steps, *saved, cotangent),)


_with_native_gradient = jax.custom_vjp(_pool, nondiff_argnums=(0, 1))
_with_native_gradient.defvjp(_forward, _backward)


def _pure_unpool(window: tuple[int, ...], steps: Steps, images: Array, cotangent: Array) -> Array:
    gradient: Array = jax.vjp(partial(_pool, window, steps), images)[1](cotangent)[0]
    return gradient


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _unpool(
    window: tuple[int, ...], steps: Steps, images: Array, pooled: Array, cotangent: Array
) -> Array:
    sizes = {"steps": steps.flat(), "rows": window[0], "columns": window[1]}
    operands = (images, pooled, cotangent)
    return lower(
        Lowering.NATIVE,
        lambda: LAYERS.compute("max_pool_images", images.shape, *operands, **sizes),
        lambda: _pure_unpool(window, steps, images, cotangent),
    )


@_unpool.defjvp
def _unpool_jvp(window: tuple[int, ...], steps: Steps, primals: Any, tangents: Any) -> Any:
    return _unpool(window, steps, *primals), _pure_unpool(window, steps, primals[0], tangents[2])
