"""Closes traced regions into Blocks, and records the op that holds them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.core.autograd.node import Parent
from tracer.core.dispatch import execute
from tracer.core.recorder import Lazy
from tracer.core.registry import lookup
from tracer.core.tensor import Tensor
from tracer.ir.block import Block, Value
from tracer.ir.passes import live_ops
from tracer.jit.symbolic.graph import GraphBuilder
from tracer.jit.symbolic.speculation import Region
from tracer.jit.symbolic.templates import Leaf
from tracer.runtime import control as control  # registers the ops
from tracer.runtime.reverse import dependence


def export(graph: GraphBuilder, tensors: Sequence[Tensor], leaves: Sequence[Leaf]) -> list[Value]:
    """The values that the current region returns for `tensors`."""
    pairs = zip(tensors, leaves, strict=True)
    return [graph.exported(tensor, leaf.live) for tensor, leaf in pairs]


def close(
    own: Sequence[Value], regions: Sequence[tuple[Region, Sequence[Value]]]
) -> tuple[list[Block], list[Value]]:
    """A Block for each region and its outputs. All take `own`, then what any of them captures."""
    bodies = [live_ops(region.ops, outputs)[0] for region, outputs in regions]
    captured: dict[Value, None] = {}
    for ops, (_, outputs) in zip(bodies, regions):
        defined = {*own, *[value for op in ops for value in op.outputs]}
        used = [*[x for op in ops for x in op.inputs], *outputs]
        captured.update({x: None for x in used if type(x) is Value and x not in defined})
    blocks = [Block([*own, *captured], ops, outputs) for ops, (_, outputs) in zip(bodies, regions)]
    return blocks, list(captured)


def emit(
    graph: GraphBuilder,
    name: str,
    first: Sequence[tuple[Tensor, bool]],
    captured: Sequence[Value],
    attrs: dict[str, Any],
    differentiable: bool,
) -> list[Tensor]:
    """Record a control-flow op. `first` are its leading operands, each with whether it is live."""
    reached = 0
    blocks = [item for item in attrs.values() if isinstance(item, Block)]
    for block in blocks if differentiable else ():
        for reach in dependence(block):
            reached |= reach.may >> (len(block.inputs) - len(captured))
    parents: list[Parent] = [
        (tensor._edge or tensor) if live and not tensor._stop else None for tensor, live in first
    ]
    parents += [
        graph.links.parents.get(value) if reached >> i & 1 else None
        for i, value in enumerate(captured)
    ]
    data = [graph.data_of(tensor) for tensor, _ in first]
    data += [Lazy(value, graph.speculation.root) for value in captured]
    kernel = lookup(name).kernel([lazy.value.type for lazy in data], attrs)
    results = execute(kernel, data, parents if differentiable else None, graph)
    # The kernel's attributes are equal to these, but its Blocks may have other source lines.
    graph.speculation.regions[-1].ops[-1].attrs = attrs
    return results
