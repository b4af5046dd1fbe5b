"""A Block's forward and backward passes, as the two functions that `Residuals` compiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from tracer.ir.block import Block
from tracer.runtime.lookups import Rows, plus
from tracer.runtime.lowering import declarations, evaluate
from tracer.runtime.reverse import dependence, sweep
from tracer.sizes import declare, run_at_capacity
from tracer.sizes.extents import Shape, positions

Passes = tuple[Callable[..., Any], Callable[..., Any]]
Key = tuple[Sequence[int], Sequence[int]]  # the outputs that have cotangents, and the inputs wanted


def both_passes(block: Block) -> Passes:
    reaches = dependence(block)

    def forward(*inputs: ArrayLike) -> Any:
        saved: list[Any] = []
        return evaluate(block, inputs, saved=saved), saved

    def backward(saved: Any, cotangents: Sequence[jax.Array], key: Key) -> Any:
        given, wanted = key
        seeds = dict(zip(given, cotangents))
        flows = sweep(
            block,
            saved,
            [(seeds[i], True) if i in seeds else None for i in range(len(reaches))],
        )
        found = [flows[i] or (None, True) for i in wanted]
        if onto := cotangents[len(given) :]:
            pairs = zip(found, onto)
            return [None if x is None else plus(old, x) for (x, _), old in pairs], {}
        flags = {i: exists for i, (_, exists) in enumerate(found) if exists is not True}
        return [gradient for gradient, _ in found], flags

    return forward, backward


def padded_passes(block: Block) -> Passes:
    """The same at a capacity. The true sizes are saved too, and the backward pass declares them."""
    declared, count = declarations(block, inner=False), len(block.outputs)
    sizes = [op.outputs[0] for op in declared]
    forward, backward = both_passes(Block(block.inputs, block.ops, [*block.outputs, *sizes]))
    saved_shapes: list[Shape] = []

    def padded_forward(*inputs: ArrayLike) -> Any:
        (outputs, saved), shapes = run_at_capacity(forward, inputs, [x.shape for x in block.inputs])
        saved_shapes[:] = shapes[count:]
        return outputs[:count], (outputs[count:], saved)

    def padded_backward(saved: Any, cotangents: Sequence[jax.Array], key: Key) -> Any:
        def counted(sizes: Sequence[jax.Array], saved: Any, cotangents: Any) -> Any:
            for op, size in zip(declared, sizes, strict=True):
                declare(size, **op.attrs)
            gradients, flags = backward(saved, cotangents, key)
            rows = [jnp.asarray(x.ids.size) if type(x) is Rows else None for x in gradients]
            return gradients, flags, rows

        shapes = [block.outputs[i].shape for i in key[0]]
        shapes += [x.shape for x in cotangents[len(shapes) :]]
        found, _ = run_at_capacity(counted, (*saved, cotangents), saved_shapes + shapes)
        tables = [block.inputs[i].shape for i in key[1]]
        return list(map(_without_spare_rows, found[0], found[2], tables)), found[1]

    return padded_forward, padded_backward


def _without_spare_rows(gradient: Any, count: jax.Array | None, table: Shape) -> Any:
    """A sparse gradient stays at its capacity, where an id past the table stands for no row."""
    if count is None:
        return gradient
    live = positions(len(gradient.ids)) < count
    return Rows(jnp.where(live, gradient.ids, table[0]), jnp.where(live, gradient.values.T, 0).T)
