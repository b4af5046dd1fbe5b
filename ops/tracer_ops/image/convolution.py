"""2-D convolution of [batch, height, width, channels] by [outputs, channels, rows, columns].

XLA's own convolution serves GPUs and TPUs. On the CPU its gradients are several times slower than a
matrix product of the same size, so there it gives way to the native kernels or to simpler ops.
"""

import itertools
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tracer_ops.backend import LAYERS, Lowering, lower
from tracer_ops.sharding import vary_alike


class Steps(NamedTuple):
    """How the window moves. Each field is for (down, across)."""

    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...] = (1, 1)

    def flat(self) -> list[int]:
        return [*self.stride, *[before for before, _ in self.padding], *self.dilation]


def convolve(images: Array, filters: Array, steps: Steps, groups: int = 1) -> Array:
    """The cross-correlation. With the native kernels it has no forward-mode derivative."""
    if groups == 1 and LAYERS.suits(images, filters):
        result = jax.eval_shape(partial(_general, steps, 1), images, filters)
        shapes = (images.shape, filters.shape, result.shape)
        return _contract(steps, shapes, 2, *vary_alike((images, filters)))
    pointwise = groups == 1 and filters.shape[2:] == (1, 1)
    depthwise = groups == images.shape[3] == filters.shape[0] > 1
    general = partial(_general, steps, groups)
    if not (pointwise or depthwise) or filters.shape[2] * filters.shape[3] > 49:
        return general(images, filters)
    by_taps = partial(_by_taps, steps, depthwise)
    chosen: Array = lax.platform_dependent(images, filters, cpu=by_taps, default=general)
    return chosen


def convolves_natively(images: Array) -> bool:
    """Whether a native kernel would read these images."""
    return LAYERS.suits(images)


def _general(steps: Steps, groups: int, images: Array, filters: Array) -> Array:
    layout = ("NHWC", "OIHW", "NHWC")
    return lax.conv_general_dilated(
        images, filters, steps.stride, steps.padding, None, steps.dilation, layout, groups
    )


def _by_taps(steps: Steps, depthwise: bool, images: Array, filters: Array) -> Array:
    """One product for each cell of the window."""
    padded = jnp.pad(images, ((0, 0), *steps.padding, (0, 0)))
    _, height, width, channels = padded.shape
    rows, columns = filters.shape[2:]
    down, across = steps.dilation
    total: Any = 0
    for i, j in itertools.product(range(rows), range(columns)):
        stop = (height - (rows - 1 - i) * down, width - (columns - 1 - j) * across)
        start, limit = (0, i * down, j * across, 0), (padded.shape[0], *stop, channels)
        cells, tap = lax.slice(padded, start, limit, (1, *steps.stride, 1)), filters[:, :, i, j]
        wide = jnp.promote_types(images.dtype, jnp.float32)
        total += cells.astype(wide) * tap[:, 0] if depthwise else cells @ tap.T
    return jnp.asarray(total, images.dtype)


_KERNELS = ("convolution_images", "convolution_filters", "convolution")


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _contract(steps: Steps, shapes: Any, wanted: int, a: Array, b: Array) -> Array:
    """The gradient of sum(convolve(images, filters) * cotangent) for one of the three.

    `wanted` is its position, and `a` and `b` are the other two. The sum is linear in each, so the
    convolution, its gradients and all their gradients are this one function.
    """

    def native() -> Array:
        shape = shapes[wanted]
        if wanted != 1:
            return LAYERS.compute(_KERNELS[wanted], shape, a, b, steps=steps.flat())
        shape = (shape[0], *shape[2:], shape[1])
        return LAYERS.compute(_KERNELS[1], shape, a, b, steps=steps.flat()).transpose(0, 3, 1, 2)

    def pure() -> Array:
        if wanted == 2:
            return _general(steps, 1, a, b)
        zeros = vary_alike((jnp.zeros(shapes[wanted], a.dtype), a))[0]
        pullback = jax.vjp(lambda x: _general(steps, 1, *((a, x) if wanted else (x, a))), zeros)[1]
        gradient: Array = pullback(b)[0]
        return gradient

    return lower(Lowering.NATIVE, native, pure)


def _forward(steps: Steps, shapes: Any, wanted: int, a: Array, b: Array) -> tuple[Array, Any]:
    return _contract(steps, shapes, wanted, a, b), (a, b)


def _backward(steps: Steps, shapes: Any, wanted: int, saved: Any, cotangent: Array) -> Any:
    three = [*saved[:wanted], cotangent, *saved[wanted:]]
    others = [i for i in range(3) if i != wanted]
    return tuple(_contract(steps, shapes, i, *three[:i], *three[i + 1 :]) for i in others)


_contract.defvjp(_forward, _backward)
