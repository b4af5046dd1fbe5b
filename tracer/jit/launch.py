"""Chooses the executable for a Plan's one XLA call, and says what it is given."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tracer.ir.block import Block, Op, Operand, Value
from tracer.jit.guards.outputs import Output, TupleOf, apply
from tracer.jit.guards.sources import Constant, Field, Source
from tracer.jit.plan import Plan
from tracer.jit.symbolic.tracker import TensorInput
from tracer.runtime.executable import executables_for
from tracer.runtime.free import (
    FreeBlock,
    Listener,
    call_differentiable,
    call_plain,
    call_stateful,
    require_rules_for,
)
from tracer.runtime.numbers import Packer, lift_changing
from tracer.runtime.partial import PartialProgram
from tracer.runtime.reverse import dependence
from tracer.runtime.stages import has_exchanges, plain_call, stateful_call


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
    """If `is_bare`, `executable` returns its one output as it is, which JAX does faster."""

    executable: Callable[..., object]
    is_bare: bool = False


@dataclass(frozen=True)
class StatefulLaunch(Launch):
    """`call` overwrites the tensors of `state` itself, reusing their memory."""

    call: Callable[..., object]
    state: list[TensorInput]


@dataclass(frozen=True)
class DifferentiableLaunch(Launch):
    """The call becomes one node of the tape, whose gradients go to `parents`."""

    program: PartialProgram
    parents: list[Source]


@dataclass(frozen=True)
class FreeDifferentiableLaunch(Launch):
    """The same for free sizes. `call` takes the parents too, and gives the node and the outputs."""

    call: Callable[..., object]
    parents: list[Source]


def choose_launch(plan: Plan, donate: bool, listener: Listener | None = None) -> Launch | None:
    """None if there is nothing to compute. A Program that may fail cannot donate its inputs.

    `listener` hears what becomes of free sizes.
    """
    block, inputs = _with_inputs(plan)
    free = _Free(plan, listener or Listener()) if plan.is_free else None
    if plan.live:
        return _differentiable(plan, block, inputs, free)
    if donate and not plan.may_fail and (state := _state(plan, block)):
        return _stateful(plan, block, inputs, state, free)
    if not block.outputs and not has_exchanges(block):
        return None
    given, outputs = [inputs[value] for value in block.inputs], list(range(len(block.outputs)))
    if free is not None:
        call = free.call(call_plain, block, partial(plain_call, failure=plan.failure))
        return PlainLaunch([free.sizes, *given], outputs, call)
    if len(outputs) == 1 and not has_exchanges(block):
        return PlainLaunch(given, outputs, executables_for(block).single, is_bare=True)
    return PlainLaunch(given, outputs, plain_call(block, plan.failure))


def require_capacities(plan: Plan) -> None:
    """Raise if a plan with free sizes, or its gradient, cannot run at a capacity."""
    require_rules_for(_towards_live(plan, plan.program) if plan.live else plan.program, plan.live)


@dataclass(frozen=True)
class _Free:
    plan: Plan
    listener: Listener

    @property
    def sizes(self) -> Output:
        return TupleOf(tuple([number.source for number in self.plan.sizes]))

    def call(
        self, function: Callable[..., object], block: Block, make: Callable[[Block], object]
    ) -> Callable[..., object]:
        dims = [number.size for number in self.plan.sizes]
        return partial(function, FreeBlock(block, dims, self.plan.largest, make, self.listener))


def _with_inputs(plan: Plan) -> tuple[Block, dict[Value, Input]]:
    block: Block = plan.program
    inputs: dict[Value, Input] = {
        x.lazy.value: x.source if x.lazy.value.type.is_free else DataOf(x.source)
        for x in plan.tensors
    }
    if plan.numbers:
        numbers = TupleOf(tuple([apply(x.kind, x.source) for x in plan.numbers]))
        inputs[block.inputs[-1]] = apply(Packer(), numbers)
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
    ]
    return sorted(state, key=lambda x: order.get(block.outputs[plan.overwrites[x]], -1))


def _stateful(
    plan: Plan,
    block: Block,
    inputs: dict[Value, Input],
    state: list[TensorInput],
    free: _Free | None,
) -> Launch:
    first = dict.fromkeys(tracked.lazy.value for tracked in state)
    others = [value for value in block.inputs if value not in first]
    successors = [plan.overwrites[tracked] for tracked in state]
    wanted = sorted(plan.uses - collections.Counter(successors))
    outputs = [block.outputs[i] for i in (*successors, *wanted)]
    block, given = Block([*first, *others], block.ops, outputs), [inputs[x] for x in others]
    make = partial(stateful_call, count=len(state))
    if free is None:
        return StatefulLaunch(given, wanted, make(block), state)
    return StatefulLaunch(
        [free.sizes, *given], wanted, free.call(call_stateful, block, make), state
    )


def _differentiable(
    plan: Plan, block: Block, inputs: dict[Value, Input], free: _Free | None
) -> Launch:
    block = _towards_live(plan, block)
    reaches, reached = dependence(block), 0
    for position in plan.live:
        reached |= reaches[position].may
    wrt = {
        i: x
        for i, x in enumerate(plan.tensors)
        if reached >> i & 1 and x.lazy.value in plan.on_tape
    }
    given, outputs = [inputs[value] for value in block.inputs], list(range(len(block.outputs)))
    parents = [Field(x.source, "_edge") if x.edge else x.source for x in wrt.values()]
    make = partial(PartialProgram, wrt=list(wrt))
    if free is None:
        return DifferentiableLaunch(given, outputs, make(block), parents)
    call = free.call(call_differentiable, block, make)
    return FreeDifferentiableLaunch([free.sizes, *given], outputs, call, parents)


def _towards_live(plan: Plan, block: Block) -> Block:
    live = [block.outputs[i] for i in plan.live]
    return Block(block.inputs, _only_towards(block.ops, live), block.outputs)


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
