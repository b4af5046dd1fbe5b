"""Fuses an embedding with the pooling that follows it, so that the rows looked up never exist.

    rows = embedding(ids, table)                  a, b = lookup_pool(ids, table, offsets)
    a = sequence_pool(rows, offsets)       ->
    b = sequence_pool(rows, offsets)

In a train step the `sequence_pool_grad`s, the `accumulate`s that add them up and the
`embedding_grad` become one `lookup_pool_grad`. Any other use of the rows prevents it.

A sparse gradient is made of the rows' own, so there only the forward pass is fused. A `tie` sends
the gradient to the unfused pooling, whose result nothing reads and XLA does not compute.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from tracer.core.autograd.sparse import LOOKUP
from tracer.core.dispatch import op
from tracer.ir.block import Block, Op, Operand, Value
from tracer.runtime import ops as ops  # registers `tie`
from tracer_ops import lookup_pool

_Users = dict[Operand, list[Op | None]]  # None stands for the Block's outputs


@op("lookup_pool")
def _lookup_pool(
    ids: jax.Array,
    table: jax.Array,
    offsets: jax.Array,
    *,
    modes: tuple[str, ...],
    padding_idx: int | None,
) -> tuple[jax.Array, ...]:
    if padding_idx is not None:
        table = table.at[padding_idx].set(0)
    return lookup_pool(table, ids, offsets, modes)


def fuse_lookups(block: Block) -> Block:
    """`block` with every embedding that is only pooled fused, in nested blocks too."""
    if not any(each.type in ("embedding", LOOKUP) for each in block.walk()):
        return block
    users: _Users = defaultdict(list)
    for each in block.ops:
        for x in each.inputs:
            users[x].append(each)
    for value in block.outputs:
        users[value].append(None)
    changes: dict[Op, Op | None] = {}
    expanded: dict[Op, list[Op]] = {}
    for each in block.ops:
        if each.type == "embedding":
            changes.update(_fused(each, users))
        elif each.type == LOOKUP:
            expanded.update(_fused_forward(each, users))
        elif each.blocks:
            fused = {role: fuse_lookups(inner) for role, inner in each.blocks.items()}
            changes[each] = replace(each, attrs={**each.attrs, **fused})
    found = [x for each in block.ops for x in expanded.get(each, [each])]
    kept = [changes.get(each, each) for each in found]
    return Block(block.inputs, [each for each in kept if each is not None], block.outputs)


def _fused_forward(embedding: Op, users: _Users) -> dict[Op, list[Op]]:
    """What becomes of each pooling of a sparse lookup, unless the rows are needed anyway."""
    ids: Any
    table: Any
    ids, table, _ = embedding.inputs
    uses = users[embedding.outputs[0]]
    pools = [use for use in uses if use and use.type == "sequence_pool"]
    if (
        not all(use and use.type in ("sequence_pool", "sequence_pool_grad") for use in uses)
        or any(pool.attrs["mode"] in ("max", "min") for pool in pools)
        or embedding.attrs["padding_idx"] is not None
        or len(ids.shape) != 1
        or table.dtype != np.float32
    ):
        return {}
    changes = {}
    for pool in pools:
        fused, unfused = (Value(pool.outputs[0].type) for _ in range(2))
        operands = (ids, table, pool.inputs[1])
        attrs = {"modes": (pool.attrs["mode"],), "padding_idx": None}
        diff = (False, True) if pool.diff else ()
        changes[pool] = [
            replace(pool, outputs=(unfused,)),
            replace(
                pool, type="lookup_pool", inputs=operands, outputs=(fused,), attrs=attrs, diff=()
            ),
            replace(pool, type="tie", inputs=(fused, unfused), attrs={}, diff=diff),
        ]
    return changes


def _fused(embedding: Op, users: _Users) -> dict[Op, Op | None]:
    """What becomes of each op of the pattern; empty if the pattern is not there."""
    ids: Any
    table: Any
    ids, table = embedding.inputs
    uses = users[embedding.outputs[0]]
    pools = [use for use in uses if use and use.type == "sequence_pool"]
    backs = [use for use in uses if use and use.type == "sequence_pool_grad" and not use.diff]
    if (
        not uses
        or len(pools) + len(backs) != len(uses)
        or len({use.inputs[1] for use in pools + backs}) > 1
        or len({use.diff for use in pools}) > 1
        or len(ids.shape) != 1
        or table.dtype != np.float32
    ):
        return {}
    if embedding.attrs["padding_idx"] is not None and not backs and not embedding.diff:
        # Zeroing the padding row copies the table, which only a dense gradient also does.
        sizes = table.shape[0], ids.shape[0]
        if any(map(jax.export.is_symbolic_dim, sizes)) or sizes[0] > sizes[1]:
            return {}
    changes: dict[Op, Op | None] = dict.fromkeys([embedding, *pools, *backs])
    sums = _gradient_sums(embedding, backs, users, changes)
    if sums is None:
        return {}

    modes, outputs = [pool.attrs["mode"] for pool in pools], [pool.outputs[0] for pool in pools]
    cotangents = {end: _by_output(terms, modes, outputs) for end, terms in sums.items()}
    operands = (ids, table, (pools + backs)[0].inputs[1])
    attrs = {"modes": tuple(modes), "padding_idx": embedding.attrs["padding_idx"]}
    wrt = (False, True, False)
    if pools:
        diff = wrt if pools[0].diff and embedding.diff else ()
        changes[pools[0]] = replace(
            pools[0],
            type="lookup_pool",
            inputs=operands,
            outputs=tuple(outputs),
            attrs=attrs,
            diff=diff,
        )
    for end, found in cotangents.items():
        given = tuple(i in found for i in range(len(modes)))
        changes[end] = replace(
            end,
            type="lookup_pool_grad",
            inputs=(*operands, *[found[i] for i in sorted(found)]),
            attrs={"forward": tuple(attrs.items()), "wrt": wrt, "given": given},
        )
    return changes


def _gradient_sums(
    embedding: Op, backs: list[Op], users: _Users, changes: dict[Op, Op | None]
) -> dict[Op, list[Op]] | None:
    """For each `embedding_grad`, the ops in `backs` that add up to its cotangent.

    None if their results go anywhere else, or are added to anything else.
    """
    sums: dict[Op, list[Op]] = defaultdict(list)
    additions: set[Op] = set()
    for back in backs:
        step: Op | None = back
        while step is back or (step and step.type == "accumulate"):
            assert step is not None
            following = users[step.outputs[0]]
            if step is not back:
                additions.add(step)
            step = following[0] if len(following) == 1 else None
        if step is None or step.type != "embedding_grad" or step.diff:
            return None
        same = dict(step.attrs["forward"]) == embedding.attrs
        if not same or step.inputs[:2] != embedding.inputs:
            return None
        sums[step].append(back)
    ours = {each.outputs[0] for each in (*backs, *additions)}
    if not all(x in ours for addition in additions for x in addition.inputs):
        return None
    changes.update(dict.fromkeys(additions))
    return sums


def _by_output(terms: list[Op], modes: list[str], outputs: list[Value]) -> dict[int, Operand]:
    """Give each term's cotangent an output of its mode, adding one if none is free."""
    found: dict[int, Operand] = {}
    for term in terms:
        mode, cotangent = dict(term.attrs["forward"])["mode"], term.inputs[2]
        free = [i for i, known in enumerate(modes) if known == mode and i not in found]
        if not free:
            assert isinstance(cotangent, Value)
            modes.append(mode)
            outputs.append(Value(cotangent.type))
        found[free[0] if free else len(modes) - 1] = cotangent
    return found
