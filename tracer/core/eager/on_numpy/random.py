"""Rules for random bits, which are the very ones that JAX draws."""

from __future__ import annotations

import math
from typing import Any

import jax
import numpy as np

from tracer.core.eager.on_numpy.translation import KEY, Equation, NoRule, rule
from tracer.core.eager.on_numpy.values import Value, apply

# Times one of these, a 32-bit word has its rotation in the upper half. That is one call, not three.
_ROTATIONS = [
    [np.asarray((2**32 + 1 << count) % 2**64, np.uint64) for count in counts]
    for counts in ((13, 15, 26, 6), (17, 29, 16, 24))
]
_partitionable: Any = jax.threefry_partitionable


def _threefry(key: Any, count: int) -> tuple[Any, Any]:
    """The two words of Threefry-2x32 (Salmon et al., 2011) for each position below `count`."""
    first, second = key.tolist()
    words = [first, second, first ^ second ^ 0x1BD11BDA]
    added = [(words[(i + 1) % 3], (words[(i + 2) % 3] + i + 1) % 2**32) for i in range(5)]
    wide, product = np.arange(count, dtype="<u8"), np.empty(count, "<u8")
    a, b, rotated = np.empty(count, np.uint32), wide.view("<u4")[::2], product.view("<u4")[1::2]
    a.fill(first)
    b += second
    add, multiply, xor = np.add, np.multiply, np.bitwise_xor
    for i, (to_a, to_b) in enumerate(added):
        for factor in _ROTATIONS[i % 2]:
            add(a, b, a)
            multiply(wide, factor, product)
            xor(rotated, a, b)
        a += to_a
        b += to_b
    return a, b


def _drawn(finish: Any, eqn: Equation, key: Value, count: int) -> Value:
    if key.shape != (2,) or count >= 2**32 or not _partitionable.value:
        raise NoRule("random_bits")
    shape = eqn.shape

    def draw(key: Any) -> Any:
        return finish(*_threefry(key, count)).reshape(shape)

    return apply(draw, [key], shape, eqn.dtype, 30 * count, 70)


@rule("random_wrap", "u")
def _wrap(eqn: Equation, words: Value, **_: Any) -> Value:
    return words


@rule("random_bits", KEY)
def _bits(eqn: Equation, key: Value, *, bit_width: int, **_: Any) -> Value:
    dtype = eqn.dtype

    def finish(a: Any, b: Any) -> Any:
        return a.astype(dtype) << 32 | b if bit_width == 64 else (a ^ b).astype(dtype, copy=False)

    return _drawn(finish, eqn, key, math.prod(eqn.shape))


@rule("random_split", KEY)
def _split(eqn: Equation, key: Value, **_: Any) -> Value:
    return _drawn(lambda a, b: np.stack([a, b], -1), eqn, key, math.prod(eqn.shape[:-1]))
