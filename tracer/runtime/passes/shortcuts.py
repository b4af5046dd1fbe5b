"""Keeps XLA on the CPU from recomputing a residual network's shortcuts.

In `x = relu(f(x) + x)`, block after block, XLA finds each step cheap and fuses all the earlier ones
into every later one, forward and backward. The time then grows with the square of the depth.
"""

from __future__ import annotations

from dataclasses import replace

import jax
import jax.numpy as jnp

from tracer.core.dispatch import op
from tracer.ir.block import Block, Op, Operand
from tracer_ops.image import convolves_natively

MIN_ELEMENTS = 2**16


@op("kept_relu")
def _kept_relu(x: jax.Array) -> jax.Array:
    """ReLU of NCHW images, written to memory with channels last, as convolutions read them."""
    if not convolves_natively(x):
        return jax.nn.relu(x)
    kept = jax.lax.optimization_barrier(jax.nn.relu(jnp.moveaxis(x, 1, -1)))
    return jnp.moveaxis(kept, -1, 1)


def keep_shortcuts(block: Block) -> Block:
    """`block` with a `kept_relu` for each ReLU of a sum that goes to a sum and to a convolution."""
    sums = {item.outputs[0] for item in block.ops if item.type == "add"}
    added = {x for item in block.ops if item.type == "add" for x in item.inputs}
    convolved = {item.inputs[0] for item in block.ops if _is_nchw_convolution(item)}
    chosen: set[Operand] = {
        item.inputs[0]
        for item in block.ops
        if item.type == "relu" and item.inputs[0] in sums
        if (y := item.outputs[0]) in added and y in convolved
        if type(y.type.size) is int and y.type.size >= MIN_ELEMENTS
    }
    if not chosen:
        return block
    ops = [
        replace(item, type=f"kept_{item.type}")
        if item.type in ("relu", "relu_grad") and item.inputs[0] in chosen
        else item
        for item in block.ops
    ]
    return Block(block.inputs, ops, block.outputs)


def _is_nchw_convolution(item: Op) -> bool:
    return item.type == "conv2d" and not item.attrs["channel_last"]
