"""Lets the layers and the optimizer of a compiled Program use the native CPU kernels.

Those kernels skip the spare rows of a capacity, but lack forward-mode and some second derivatives.
So an op uses them only when it is given `native=True`, which neither eager mode nor `to_jax` does.
"""

from __future__ import annotations

from dataclasses import replace

from tracer.core.registry import forward_name, lookup
from tracer.ir.block import Block, Op


def use_native_layers(block: Block) -> Block:
    """`block` with `native=True` on its top-level ops that take it, and on their gradients."""
    return Block(block.inputs, list(map(_marked, block.ops)), block.outputs)


def _marked(op: Op) -> Op:
    name = forward_name(op.type)
    if not lookup(name).native or op.type not in (name, f"{name}_grad"):
        return op
    if name == op.type:
        return replace(op, attrs={**op.attrs, "native": True})
    forward = (*op.attrs["forward"], ("native", True))
    return op if op.diff else replace(op, attrs={**op.attrs, "forward": forward})
