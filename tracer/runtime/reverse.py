"""The backward pass of a Block, op by op.

`jax.vjp` of the whole Block would treat a gradient that does not exist as zeros. That is wrong
twice over: `.grad` must stay None for a layer in a branch not taken, and 0 * inf is NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from tracer.core.autograd.reach import Reach
from tracer.core.autograd.sparse import LOOKUP, entries, looked_up
from tracer.core.registry import lookup, pull
from tracer.ir.block import Block, Op, Operand, Value
from tracer.ir.passes import outline_segments
from tracer.runtime.chains import Chains, cut
from tracer.runtime.lookups import Rows, as_array, ids_kernel, plus
from tracer.runtime.lowering import evaluate, kernel_of

# A gradient and whether it exists: True, or a traced boolean. It is zeros when it does not.
Flow = tuple[jax.Array, jax.Array | bool]
SparseFlow = tuple[jax.Array | Rows, jax.Array | bool]


@functools.lru_cache(maxsize=256)
def dependence(block: Block) -> list[Reach]:
    """The Reach of each output."""
    none = Reach()
    known: dict[Operand, Reach] = {x: Reach(1 << i, 1 << i) for i, x in enumerate(block.inputs)}
    for op in block.ops:
        if op.diff:
            operands = [known.get(x, none) if on else none for x, on in zip(op.inputs, op.diff)]
            rule = lookup(op.type).reverse
            if rule is None:
                reaches = [Reach(-1, -1).through(operands)] * len(op.outputs)
            else:
                reaches = [r.through(operands) for r in rule.dependence(op.attrs, len(operands))]
            known.update(zip(op.outputs, reaches))
    return [known.get(x, none) if x.type.inexact else none for x in block.outputs]


def either(a: jax.Array | bool, b: jax.Array | bool) -> jax.Array | bool:
    return True if a is True or b is True else a if a is b else jnp.logical_or(a, b)


def sweep(
    block: Block, saved: Sequence[Any], seeds: Sequence[Flow | None]
) -> list[SparseFlow | None]:
    """The Flow of each input, given that of each output and what `evaluate` saved."""
    flows: dict[Operand, SparseFlow] = {}

    def send(value: Operand, flow: SparseFlow) -> None:
        old = flows.get(value)
        flows[value] = flow if old is None else (plus(old[0], flow[0]), either(old[1], flow[1]))

    for value, seed in zip(block.outputs, seeds, strict=True):
        if seed is not None:
            send(value, seed)
    chains = Chains()
    active = [op for op in block.ops if op.diff]
    for op, kept in zip(reversed(active), reversed(saved), strict=True):
        arrived = [flows.pop(value, None) for value in op.outputs]
        if any(arrived):
            targets = [x for x, on in zip(op.inputs, op.diff) if on]
            is_long = chains.extend(op.type, op.outputs, targets)
            for target, result in zip(targets, _step_back(op, kept, arrived), strict=True):
                if result is not None:
                    send(target, (cut(result[0]), result[1]) if is_long else result)
    return [flows.get(value) for value in block.inputs]


def _step_back(op: Op, kept: Any, flows: list[SparseFlow | None]) -> Sequence[SparseFlow | None]:
    """The Flows of the operands that `op.diff` marks."""
    if op.type == "tie" and op.diff == (False, True):
        return flows
    arrived = [flow and (as_array(flow[0], x), flow[1]) for flow, x in zip(flows, op.outputs)]
    if (rule := lookup(op.type).reverse) is not None:
        results: list[SparseFlow | None] = rule.flows(kept, arrived, op.diff, op.attrs)
        for i, position in enumerate([i for i, on in enumerate(op.diff) if on]):
            flow: Any = results[i]
            if flow and (finder := ids_kernel(kernel_of(op), position)):
                results[i] = Rows(finder.call(*kept)[0], flow[0]), flow[1]
        return results
    present = [flow for flow in arrived if flow is not None]
    exists = functools.reduce(either, [flag for _, flag in present])
    if op.type == LOOKUP:
        table: Any = op.inputs[1]
        ids = looked_up(kept[0], kept[1], table.shape[0], op.attrs["padding_idx"], exists)
        return [(Rows(ids, entries(ids, present[0][0], table.shape[0])), exists)]
    given = [flow is not None for flow in arrived]
    gradients = pull(kept, op.outputs, [gradient for gradient, _ in present], given)
    return [(g if exists is True else jnp.where(exists, g, 0), exists) for g in gradients]


def pull_block(
    block: Block, inputs: Sequence[jax.Array], seeds: Sequence[Flow | None], wanted: Sequence[int]
) -> list[Flow]:
    """Run `block` forward and back. The Flows of the `wanted` inputs come as arrays throughout."""
    block = outline_segments(block)
    saved: list[Any] = []
    evaluate(block, inputs, guarded=True, saved=saved)
    flows = sweep(block, saved, seeds)
    return [dense(flows[i], block.inputs[i]) for i in wanted]


def dense(flow: SparseFlow | None, value: Value) -> Flow:
    if flow is None:
        return jnp.zeros(value.shape, value.dtype), jnp.asarray(False)
    return as_array(flow[0], value), jnp.asarray(flow[1])
