"""Dropout whose draws are a hash of each cell's place, so that any part can be drawn again."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Dropout(NamedTuple):
    """Drops each cell with `probability`. `key` is two uint32 words."""

    probability: Array
    key: Array

    def apply(
        self, x: Array, place: Array, stream: Array | None = None, upscale: bool = True
    ) -> Array:
        """Drop cells of `x`. Those of one uint32 `place` and `stream` share their draw.

        XLA fuses these draws into their use. On the CPU, JAX's own take a loop each.
        """
        second = self.key[1] if stream is None else self.key[1] ^ _mix(stream)
        bits = _mix(_mix(place ^ self.key[0]) + _mix(second))
        p = jnp.asarray(self.probability, jnp.promote_types(x.dtype, jnp.float32))
        if upscale:
            x = x * jnp.where(p < 1, 1 / (1 - p), 0).astype(x.dtype)
        return jnp.where((bits >> 8).astype(jnp.float32) * 2.0**-24 >= p.astype(jnp.float32), x, 0)


def _mix(x: Array) -> Array:
    """MurmurHash3's finaliser: each bit of `x` flips each bit of the result half of the time."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return jnp.bitwise_xor(x, x >> 16)
