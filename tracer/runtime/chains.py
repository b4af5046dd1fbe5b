"""Cuts long chains of ops, so that the time to compile stays linear.

Two steps of XLA for the CPU are quadratic. It fuses a chain of element-wise ops into one loop,
however long. And it compares every two kernels of a computation, to find which can run at once. It
drops barriers before either step, but a conditional limits both, so each cut is one that always
takes the same branch.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from tracer.core.autograd.sparse import LOOKUP
from tracer.core.registry import forward_name, lookup
from tracer.ir.block import Block, Value

MAX_CHAIN = 128  # ops
# A piece's results may be copied, so the limit is well above the train steps of common models.
MAX_UNSPLIT = 3000
PIECE = 500

T = TypeVar("T")


class Chains:
    """Counts, for each value, the ops on the longest path that could be fused into it."""

    def __init__(self) -> None:
        self._lengths: dict[Hashable, int] = {}

    def extend(self, name: str, operands: Iterable[Hashable], results: Iterable[Hashable]) -> bool:
        """Note an op called `name`, and say whether its results are to be `cut`."""
        op = lookup(forward_name(name))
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


def pieces_of(block: Block) -> list[Block]:
    """Blocks to run in turn in place of a very long one. Otherwise none."""
    if len(block.ops) <= MAX_UNSPLIT or jax.default_backend() != "cpu":
        return []
    # A large table would be copied, and a free size is declared for the whole Block.
    if any(op.type in (LOOKUP, "free_size") for op in block.ops):
        return []
    needed, pieces = set(block.outputs), []
    for start in reversed(range(0, len(block.ops), PIECE)):
        ops = block.ops[start : start + PIECE]
        made = dict.fromkeys(x for op in ops for x in op.outputs)
        used = dict.fromkeys(x for op in ops for x in op.inputs if type(x) is Value)
        pieces.append(
            Block([x for x in used if x not in made], ops, [x for x in made if x in needed])
        )
        needed.update(used)
    return pieces[::-1]


def apart(run: Callable[[], list[jax.Array]], outputs: Sequence[Value]) -> list[jax.Array]:
    """`run()`, as a computation of its own."""

    def zero(x: Value) -> jax.Array:
        if x.type.weak:
            return jnp.asarray(0.0 if x.type.inexact else 0)
        return jnp.zeros(x.shape, x.dtype)

    results: list[jax.Array] = lax.cond(
        lax.optimization_barrier(True), run, lambda: list(map(zero, outputs))
    )
    return results
