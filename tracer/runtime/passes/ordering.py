"""Orders a step's lookups before its sparse update, so that XLA can update the table in place.

XLA copies a buffer before writing to it unless the write depends on every read. It fuses a lookup
into each of its users, and some, such as the loss, do not lead to the update. So the rows looked up
are written to memory once, and the ids of the sparse gradient are made to depend on them.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import jax
import numpy as np
from jax import lax

from tracer.core.autograd.sparse import LOOKUP
from tracer.core.dispatch import op
from tracer.ir.block import Block, Op, Operand, Value


@op("kept", complex=True)
def _kept(x: jax.Array) -> jax.Array:
    kept: jax.Array = lax.optimization_barrier(x)
    return kept


@op("after", differentiable=False, complex=True)
def _after(ids: jax.Array, *reads: jax.Array) -> jax.Array:
    """`ids` plus a zero that XLA has to compute from `reads`: a barrier is removed too early."""
    for read in reads:
        first = read.ravel()[:1].astype(np.float32).sum()
        ids += (first > 1) & (first * first < 0.5)
    return ids


def order_lookups(block: Block) -> Block:
    """`block`, with each sparse gradient after the lookups so far of its table."""
    if not any(item.type == "sparse_rows" for item in block.ops):
        return block
    tables: dict[Operand, list[Operand]] = defaultdict(list)  # by the ids
    for item in block.ops:
        if item.type == LOOKUP:
            tables[item.inputs[0]].append(item.inputs[1])
    sparse = {table for found in tables.values() for table in found}
    fused = {item.inputs[:2] for item in block.ops if item.type == "lookup_pool"}
    reads: dict[Operand, list[Value]] = defaultdict(list)  # by the table
    ops = []
    for item in block.ops:
        is_lookup = item.type in (LOOKUP, "embedding") and item.inputs[:2] not in fused
        if (is_lookup or item.type == "lookup_pool") and item.inputs[1] in sparse:
            results = tuple(Value(x.type) for x in item.outputs)
            ops.append(replace(item, outputs=results))
            for result, kept in zip(results, item.outputs):
                diff = (True,) if item.diff else ()
                ops.append(Op("kept", (result,), (kept,), diff=diff, segments=item.segments))
            reads[item.inputs[1]] += item.outputs
        elif item.type == "sparse_rows":
            earlier = [x for table in tables[item.inputs[0]] for x in reads.pop(table, ())]
            ids = Value(item.outputs[0].type)
            ops.append(replace(item, outputs=(ids, item.outputs[1])))
            ops.append(Op("after", (ids, *earlier), item.outputs[:1], source=item.source))
        else:
            ops.append(item)
    return Block(block.inputs, ops, block.outputs)
