"""The ops that hold Blocks, without what their kernels do for gradients and for XLA."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jax import Array, lax

from tracer.ir.block import Block
from tracer.onnx.nodes import OPS, rule, run_block
from tracer.runtime.lowering import scan_for
from tracer.sizes.extents import Dim


@rule(OPS, "cond")
def _cond(test: Array, *xs: Array, then: Block, otherwise: Block) -> Any:
    return lax.cond(test, lambda: run_block(then, *xs), lambda: run_block(otherwise, *xs))


@rule(OPS, "while")
def _while(*xs: Array, body: Block, carried: int) -> Sequence[Array]:
    def step(state: list[Array]) -> list[Array]:
        return run_block(body, *state, *xs[carried:])

    return lax.while_loop(lambda state: state[0], step, list(xs[:carried]))


@rule(OPS, "scan")
def _scan(*xs: Array, body: Block, carried: int, scanned: int, length: Dim) -> Sequence[Array]:
    def step(state: list[Array], rows: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        outputs = run_block(body, *state, *rows, *xs[carried + scanned :])
        return outputs[:carried], outputs[carried:]

    state, stacked = scan_for(length, step, list(xs[:carried]), xs[carried : carried + scanned])
    return [*state, *stacked]


OPS["recompute"] = lambda *xs, body: run_block(body, *xs)
