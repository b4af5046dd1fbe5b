"""JAX's own generator, bit for bit, so that a seed gives the file and the model the same draws.

It is Threefry-2x32, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import threefry_prng_impl as threefry

from tracer.onnx.nodes import PRIMITIVES, Lacking, mapped, rule
from tracer.sizes.extents import Shape

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def _halves(x: Array) -> list[Array]:
    return [(x >> 32).astype(np.uint32), x.astype(np.uint32)]


@rule(PRIMITIVES, "random_wrap")
def _wrap(words: Array, *, impl: Any) -> Array:
    if impl is not threefry:
        raise Lacking(f"the random generator {impl.name}", "Use JAX's default, threefry2x32.")
    wide = words.astype(np.uint64)
    return (wide[..., 0] << 32) | wide[..., 1]


@rule(PRIMITIVES, "random_unwrap")
def _unwrap(keys: Array) -> Array:
    return jnp.stack(_halves(keys), -1)


def _for_each(function: Any, *operands: Array) -> Array:
    for _ in range(operands[0].ndim - 1):
        function = jax.vmap(function)
    found: Array = function(*operands)
    return found


@rule(PRIMITIVES, "random_seed")
def _seed(seeds: Array, *, impl: Any) -> Array:
    return _wrap(jnp.vectorize(threefry.seed, signature="()->(k)")(seeds), impl=impl)


@rule(PRIMITIVES, "random_bits")
def _bits(keys: Array, *, bit_width: int, shape: Shape, **_: object) -> Array:
    return _for_each(lambda key: threefry.random_bits(key, bit_width, shape), _unwrap(keys))


@rule(PRIMITIVES, "random_split")
def _split(keys: Array, *, shape: Shape, **_: object) -> Array:
    return _wrap(_for_each(lambda key: threefry.split(key, shape), _unwrap(keys)), impl=threefry)


@rule(PRIMITIVES, "random_fold_in")
def _fold_in(keys: Array, numbers: Array) -> Array:
    fold = jnp.vectorize(threefry.fold_in, signature="(k),()->(k)")
    return _wrap(fold(_unwrap(keys), numbers), impl=threefry)


@rule(PRIMITIVES, "iota_2x32_shape")
def _counters(*, shape: Shape, **_: object) -> list[Array]:
    return _halves(lax.iota(np.uint64, math.prod(shape)).reshape(shape))


@rule(PRIMITIVES, "threefry2x32")
def _threefry(first: Array, second: Array, x: Array, y: Array) -> list[Array]:
    def shifted(bits: Array, amount: int, direction: str) -> Array:
        return mapped("BitShift", bits, jnp.uint32(amount), direction=direction)

    keys = (first, second, first ^ second ^ _PARITY)
    x, y = x + first, y + second
    for turn in range(1, 6):
        for amount in _ROTATIONS[1 - turn % 2]:
            x = x + y
            y = x ^ (shifted(y, amount, "LEFT") | shifted(y, 32 - amount, "RIGHT"))
        x, y = x + keys[turn % 3], y + keys[(turn + 1) % 3] + np.uint32(turn)
    return [x, y]
