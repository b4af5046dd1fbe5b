"""Runs a Block in which processes exchange tensors: one XLA call for each stage between them.

Only the last stage changes the state. The earlier ones hand it on as it is, so an error or Ctrl-C
between two stages finds it all from before the step.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tracer.core.tensor import Tensor
from tracer.ir.block import Block, Op, Operand, Value
from tracer.runtime import exchanges
from tracer.runtime.exchanges import EXCHANGE
from tracer.runtime.executable import executables_for
from tracer.runtime.state import StatefulCall


def plain_call(block: Block, failure: int | None) -> Callable[..., Any]:
    """What gives the outputs of `block`. The one at `failure` is 0 unless a check has failed."""
    if not has_exchanges(block):
        plain: Callable[..., Any] = executables_for(block).plain
        return plain
    stages = _Stages(block, 0)
    calls = [executables_for(stage).plain for stage in stages.blocks]

    def call(*inputs: Any) -> Any:
        received: list[exchanges.Array] = []
        outputs = stages.run(inputs, lambda i, arrays: calls[i](*arrays), received)
        if failure is not None and outputs[failure].item():
            exchanges.received.extend(received)
        return outputs

    return call


def stateful_call(block: Block, count: int) -> Callable[..., Any]:
    """A StatefulCall of `block`, or what stands for one."""
    if not has_exchanges(block):
        return StatefulCall(executables_for(block), count)
    stages = _Stages(block, count)
    calls = [StatefulCall(executables_for(stage), count) for stage in stages.blocks]

    def call(tensors: tuple[Tensor, ...], data: list[Any], inputs: Any, done: list[Any]) -> Any:
        def run_stage(i: int, arrays: list[Any]) -> Any:
            is_last = i == len(calls) - 1
            return calls[i](tensors, [x._data for x in tensors], arrays, done if is_last else [])

        data.clear()  # or it would keep the arrays that a Store replaces
        return done[0][1] if done else stages.run(inputs, run_stage, [])

    return call


def has_exchanges(block: Block) -> bool:
    return any(op.type == EXCHANGE for op in block.ops)


class _Stages:
    """`block`, cut at its exchanges. Its first `count` inputs are state, which every stage has."""

    def __init__(self, block: Block, count: int) -> None:
        self.count, self.inputs = count, block.inputs[count:]
        self.exchanges: list[list[Op]] = []  # those that come before each stage
        self.blocks: list[Block] = []
        state, needed, results = block.inputs[:count], set[Operand](), block.outputs
        for before, ops in reversed(list(_runs(block.ops))):
            made = dict.fromkeys(x for op in ops for x in op.outputs)
            if self.blocks:
                results = (*state, *[x for x in made if x in needed])
            used = [*(x for op in ops for x in op.inputs if type(x) is Value), *results]
            inputs = dict.fromkeys([*state, *[x for x in used if x not in made]])
            self.blocks.insert(0, Block(list(inputs), ops, results))
            self.exchanges.insert(0, before)
            needed.update(inputs, *[op.inputs for op in before])

    def run(
        self, inputs: Sequence[Any], call: Callable[[int, list[Any]], Any], received: list[Any]
    ) -> Any:
        known: dict[Operand, Any] = dict(zip(self.inputs, inputs, strict=True))
        for i, (before, stage) in enumerate(zip(self.exchanges, self.blocks)):
            for op in before:
                (row, failure), (result,) = op.inputs, op.outputs
                if known.get(failure, failure):  # the results will be thrown away
                    known[result] = np.zeros(result.shape, result.dtype)
                else:
                    known[result] = exchanges.exchange(known[row], op.attrs["how"])
                    received.append(known[result])
            outputs = call(i, [known[x] for x in stage.inputs[self.count :]])
            known.update(zip(stage.outputs[self.count :], outputs))
        return outputs


def _runs(ops: Sequence[Op]) -> Iterator[tuple[list[Op], list[Op]]]:
    """Each stage's ops, with the exchanges before it. It declares the earlier free sizes again."""
    before: list[Op] = []
    declared: list[Op] = []
    for is_exchange, members in itertools.groupby(ops, lambda op: op.type == EXCHANGE):
        run = list(members)
        if is_exchange:
            before = run
            continue
        yield before, [*map(_again, declared), *run]
        before = []
        declared += [op for op in run if op.type == "free_size"]
    if before:
        yield before, list(map(_again, declared))


def _again(op: Op) -> Op:
    return replace(op, outputs=tuple(Value(x.type) for x in op.outputs))
