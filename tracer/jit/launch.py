"""Chooses the executable for a Plan's one XLA call, and says what it is given."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

from tracer.core.registry import is_wide
from tracer.ir.block import Block, Op, Operand, Value
from tracer.jit.guards.outputs import Output, TupleOf, apply
from tracer.jit.guards.sources import Constant, Field, Source
from tracer.jit.plan import Plan
from tracer.jit.symbolic.tracker import TensorInput
from tracer.runtime.executable import executables_for
from tracer.runtime.numbers import lift_changing, pack_numbers
from tracer.runtime.partial import PartialProgram
from tracer.runtime.reverse import dependence
from tracer.runtime.state import StatefulCall


@dataclass(frozen=True)
class DataOf:
    """A tensor's array, fetched from wherever it is kept."""

    tensor: Source


Input = DataOf | Output


@dataclass(frozen=True)
class Launch:
    """A call that takes `inputs` and gives the Program's outputs at the positions `outputs`."""

    inputs: list[Input]
    outputs: list[int]


@dataclass(frozen=True)
class PlainLaunch(Launch):
    """If there is one output, `executable` returns it bare: JAX does that faster than a tuple."""

    executable: Callable[..., object]


@dataclass(frozen=True)
class StatefulLaunch(Launch):
    """`call` overwrites the tensors of `state` itself, reusing their memory."""

    call: StatefulCall
    state: list[TensorInput]


@dataclass(frozen=True)
class DifferentiableLaunch(Launch):
    """The call becomes one node of the tape, whose gradients go to `parents`."""

    program: PartialProgram
    parents: list[Source]


def choose_launch(plan: Plan, donate: bool) -> Launch | None:
    """None if there is nothing to compute. A Program that may fail cannot donate its inputs."""
    block, inputs = _with_inputs(plan)
    if plan.live:
        return _differentiable(plan, block, inputs)
    if donate and not plan.may_fail and (state := _state(plan, block)):
        return _stateful(plan, block, inputs, state)
    if not block.outputs:
        return None
    executables, outputs = executables_for(block), list(range(len(block.outputs)))
    executable = executables.single if len(outputs) == 1 else executables.plain
    return PlainLaunch([inputs[value] for value in block.inputs], outputs, executable)


def _with_inputs(plan: Plan) -> tuple[Block, dict[Value, Input]]:
    block: Block = plan.program
    inputs: dict[Value, Input] = {x.lazy.value: DataOf(x.source) for x in plan.tensors}
    if plan.numbers:
        numbers = TupleOf(tuple([apply(x.kind, x.source) for x in plan.numbers]))
        inputs[block.inputs[-1]] = apply(pack_numbers, numbers)
    if plan.has_pins:
        block, packed = lift_changing(block)
        if packed is not None:
            inputs[block.inputs[-1]] = Constant(packed)
    return block, inputs


def _state(plan: Plan, block: Block) -> list[TensorInput]:
    """The tensors to keep in a Store, in the order that their successors are computed."""
    order = {value: i for i, value in enumerate(v for op in block.ops for v in op.outputs)}
    state = [
        x
        for x in plan.overwrites
        if x.original.persistable and x.stand_in._type is x.lazy.value.type
        if not is_wide(x.stand_in._type)
    ]
    return sorted(state, key=lambda x: order.get(block.outputs[plan.overwrites[x]], -1))


def _stateful(
    plan: Plan, block: Block, inputs: dict[Value, Input], state: list[TensorInput]
) -> Launch:
    first = dict.fromkeys(tracked.lazy.value for tracked in state)
    others = [value for value in block.inputs if value not in first]
    successors = [plan.overwrites[tracked] for tracked in state]
    wanted = sorted(plan.uses - collections.Counter(successors))
    outputs = [block.outputs[i] for i in (*successors, *wanted)]
    call = StatefulCall(executables_for(Block([*first, *others], block.ops, outputs)), len(state))
    return StatefulLaunch([inputs[value] for value in others], wanted, call, state)


def _differentiable(plan: Plan, block: Block, inputs: dict[Value, Input]) -> Launch:
    live = [block.outputs[i] for i in plan.live]
    block = Block(block.inputs, _only_towards(block.ops, live), block.outputs)
    reaches, reached = dependence(block), 0
    for position in plan.live:
        reached |= reaches[position].may
    wrt = {
        i: x
        for i, x in enumerate(plan.tensors)
        if reached >> i & 1 and x.lazy.value in plan.on_tape
    }
    return DifferentiableLaunch(
        [inputs[value] for value in block.inputs],
        list(range(len(block.outputs))),
        PartialProgram(block, list(wrt)),
        [Field(x.source, "_edge") if x.edge else x.source for x in wrt.values()],
    )


def _only_towards(ops: tuple[Op, ...], outputs: list[Value]) -> list[Op]:
    """`ops`, with gradients flowing only through those that lead to `outputs`."""
    needed: set[Operand] = set(outputs)
    kept = []
    for op in reversed(ops):
        if op.diff and needed.isdisjoint(op.outputs):
            op = replace(op, diff=())
        needed.update(itertools.compress(op.inputs, op.diff))
        kept.append(op)
    return kept[::-1]
