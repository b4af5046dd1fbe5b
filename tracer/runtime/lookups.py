"""Sparse gradients inside a Block.

A branch or a loop gives a table a dense gradient, since all its paths must agree on a shape. The
rows that count are then found by running it again, with only what the ids depend on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tracer.core.autograd.sparse import LOOKUP, looked_up, scattered
from tracer.core.dispatch import op
from tracer.core.registry import Kernel, lookup
from tracer.ir.block import Block, Op, Operand, Value
from tracer.runtime.lowering import evaluate, scan_for


class Rows(NamedTuple):
    """IndexedRows as arrays."""

    ids: jax.Array
    values: jax.Array


def as_array(gradient: jax.Array | Rows, table: Value) -> jax.Array:
    if not isinstance(gradient, Rows):
        return gradient
    return scattered(*gradient, jnp.zeros(table.shape, table.dtype))


def plus(a: jax.Array | Rows, b: jax.Array | Rows) -> jax.Array | Rows:
    """The sum of two gradients. It is sparse only if both are."""
    if not isinstance(a, Rows):
        return scattered(*b, a) if isinstance(b, Rows) else a + b
    if not isinstance(b, Rows):
        return scattered(*a, b)
    return Rows(jnp.concatenate([a.ids, b.ids]), jnp.concatenate([a.values, b.values]))


def ids_kernel(control: Kernel, position: int) -> Kernel | None:
    """If a `cond`, `while` or `scan` looks up the operand at `position`, what finds the ids.

    It takes the same operands, and gives an id for each row of the dense gradient.
    """
    if not _looks_up(control.op.name, control.attrs, position):
        return None
    attrs = {"name": control.op.name, "forward": tuple(control.attrs.items()), "position": position}
    return lookup("ids_looked_up").kernel(control.signature, attrs)


def _uses(block: Block, position: int) -> list[tuple[Op, int]]:
    """Each op that sends a gradient to this input, and the operand that it goes to."""
    table: set[Operand] = {block.inputs[position]}
    uses = []
    for item in block.ops:
        places = [i for i, on in enumerate(item.diff) if on and item.inputs[i] in table]
        if places and item.type == "tie":
            table.update(item.outputs)
        else:
            uses += [(item, i) for i in places]
    return uses


def _looks_up(name: str, attrs: Mapping[str, Any], position: int) -> bool:
    if name == "cond":
        blocks, position = [attrs["then"], attrs["otherwise"]], position - 1
    elif name in ("while", "scan") and position >= attrs["carried"] + attrs.get("scanned", 0):
        blocks = [attrs["body"]]
    else:
        return name == LOOKUP
    uses = [use for block in blocks for use in _uses(block, position)]
    return any(_looks_up(item.type, item.attrs, i) for item, i in uses)


@op("ids_looked_up", differentiable=False)
def _ids(*xs: jax.Array, name: str, forward: Sequence[tuple[str, Any]], position: int) -> jax.Array:
    size = xs[position].shape[0]
    seen = _mark(name, dict(forward), xs, position, jnp.zeros(size, bool))
    return jnp.where(seen, lax.iota(np.int32, size), size)


def _mark(
    name: str, attrs: Mapping[str, Any], xs: Sequence[Any], position: int, seen: jax.Array
) -> jax.Array:
    """`seen`, with the rows that one op uses. A dense use counts as one of every row."""
    if not _looks_up(name, attrs, position):
        return jnp.ones_like(seen)
    if name == LOOKUP:
        ids = looked_up(xs[0], xs[2], seen.shape[0], attrs["padding_idx"])
        return seen.at[ids].set(True, mode="drop")
    if name == "cond":
        seen = lax.cond(
            xs[0],
            lambda: _run(attrs["then"], xs[1:], position - 1, seen)[1],
            lambda: _run(attrs["otherwise"], xs[1:], position - 1, seen)[1],
        )
        return seen
    carried, end = attrs["carried"], attrs["carried"] + attrs.get("scanned", 0)

    def step(loop: Any, row: Sequence[jax.Array] = ()) -> Any:
        outputs, marked = _run(attrs["body"], [*loop[0], *row, *xs[end:]], position, loop[1])
        return outputs[:carried], marked

    start = list(xs[:carried]), seen
    if name == "while":
        return lax.while_loop(lambda loop: loop[0][0], step, start)[1]
    (_, seen), _ = scan_for(attrs["length"], lambda *a: (step(*a), None), start, xs[carried:end])
    return jnp.asarray(seen)


def _run(
    block: Block, inputs: Sequence[jax.Array], position: int, seen: jax.Array
) -> tuple[list[jax.Array], jax.Array]:
    uses = _uses(block, position)
    wanted = [*block.outputs, *[x for item, _ in uses for x in item.inputs if type(x) is Value]]
    arrays = evaluate(Block(block.inputs, block.ops, wanted), inputs)
    known: dict[Operand, Any] = dict(zip(wanted, arrays))
    for item, i in uses:
        seen = _mark(item.type, item.attrs, [known.get(x, x) for x in item.inputs], i, seen)
    return arrays[: len(block.outputs)], seen
