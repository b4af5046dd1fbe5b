"""Cuts long chains of element-wise ops, so that the time to compile stays linear.

XLA for the CPU fuses such a chain into one loop, however long, and the time that it takes to
compile a loop grows with the square of its length. It drops barriers before it fuses, but it does
not fuse across a conditional.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from tracer.core.registry import lookup

MAX_CHAIN = 128  # ops

T = TypeVar("T")


class Chains:
    """Counts, for each value, the ops on the longest path that could be fused into it."""

    def __init__(self) -> None:
        self._lengths: dict[Hashable, int] = {}

    def extend(self, name: str, operands: Iterable[Hashable], results: Iterable[Hashable]) -> bool:
        """Note an op called `name`, and say whether its results are to be `cut`."""
        op = lookup(name.split("_grad")[0])
        if op.amp == "low" or op.saves or op.infer is not None:  # products and loops end a fusion
            return False
        length = 1 + max([self._lengths.get(x, 0) for x in operands], default=0)
        for result in results:
            self._lengths[result] = max(length % MAX_CHAIN, self._lengths.get(result, 0))
        return length == MAX_CHAIN


def cut(x: T) -> T:
    """`x`, computed in full before it is used."""

    if not isinstance(x, jax.Array) or jax.typeof(x).weak_type or jax.default_backend() != "cpu":
        return x
    result: T = lax.cond(lax.optimization_barrier(True), lambda x: x, jnp.zeros_like, x)
    return result
