"""The generated function that replaces a user's Python: guards, one XLA call, results, effects."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tracer.core.gradients import ZERO
from tracer.core.node import SPENT
from tracer.core.storage import INDIRECT
from tracer.ir.block import Block, Op, Value
from tracer.jit.outside import Input
from tracer.jit.plan import Plan
from tracer.runtime.executable import executables_for
from tracer.runtime.numbers import lift_changing, pack_numbers
from tracer.runtime.partial import PartialProgram, ProgramNode
from tracer.runtime.reverse import dependence
from tracer.runtime.state import StatefulCall

Arguments = dict[Value, str]  # the code for each of a Block's inputs

_NAMES = {
    "INDIRECT": INDIRECT,
    "SPENT": (SPENT, 0),
    "ZERO": ZERO,
    "ProgramNode": ProgramNode,
    "new": object.__new__,
    "pack_numbers": pack_numbers,
    "exhaust": collections.deque(maxlen=0).extend,
    "DATA": itertools.repeat("_data"),
}


def compile_entry(plan: Plan, donate: bool) -> Any:
    """`entry(function, args, kwargs)`, which gives the result, MISS or DEFER."""
    block, arguments = _with_arguments(plan)
    state = _state(plan, block) if donate and not plan.live and plan.failure is None else []
    stored = {known for known, _ in state}
    lines = []
    for i, known in enumerate(plan.tensors):
        if known not in stored:
            lines.append(f"d{i} = {known.name}._data")
            lines.append(f"if type(d{i}) in INDIRECT: d{i} = {known.name}._fetch()")
    if state:
        lines += _stateful_call(plan, block, arguments, state)
    elif plan.live:
        lines += _differentiable_call(plan, block, arguments)
    elif block.outputs:
        lines += _plain_call(plan, block, arguments)
    if plan.failure is not None:
        lines.append(f"if {plan.failure}.item(): return DEFER")
    lines += [*plan.building, f"result = {plan.result}"]
    rest = [(known.name, data) for known, data in plan.overwritten if known not in stored]
    if rest:  # one chain of C calls, so that Ctrl-C finds all of them changed or none
        names, arrays = map(_tuple, zip(*rest))
        lines.append(f"exhaust(map(setattr, {names}, DATA, {arrays}))")
    plan.guards.namespace.update(_NAMES)
    return plan.guards.compile([*lines, *plan.effects, "return result"])


def _tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def _outputs(positions: Iterable[int]) -> str:
    return _tuple(f"o{i}" for i in positions)


def _with_arguments(plan: Plan) -> tuple[Block, Arguments]:
    block: Block = plan.program
    arguments = {known.lazy.value: f"d{i}" for i, known in enumerate(plan.tensors)}
    if plan.numbers:
        numbers = _tuple(f"{x.kind.__name__}({x.expression})" for x in plan.numbers)
        arguments[block.inputs[-1]] = f"pack_numbers({numbers})"
    if plan.trace.pinned:
        block, packed = lift_changing(block)
        if packed is not None:
            arguments[block.inputs[-1]] = plan.guards.constant(packed)
    return block, arguments


def _state(plan: Plan, block: Block) -> list[tuple[Input, int]]:
    """The tensors to keep in a Store, with their outputs, in the order that they are computed."""
    order = {value: i for i, value in enumerate(v for op in block.ops for v in op.outputs)}
    state = [
        (known, int(data[1:]))
        for known, data in plan.overwritten
        if known.original.persistable and known.stand_in._type is known.lazy.value.type
    ]
    return sorted(state, key=lambda entry: order.get(block.outputs[entry[1]], -1))


def _plain_call(plan: Plan, block: Block, arguments: Arguments) -> list[str]:
    executables, inputs = executables_for(block), _tuple(arguments[x] for x in block.inputs)
    if len(block.outputs) == 1:
        return [f"o0 = {plan.guards.constant(executables.single)}{inputs}"]
    outputs = _outputs(range(len(block.outputs)))
    return [f"{outputs} = {plan.guards.constant(executables.plain)}{inputs}"]


def _stateful_call(
    plan: Plan, block: Block, arguments: Arguments, state: list[tuple[Input, int]]
) -> list[str]:
    first = dict.fromkeys(known.lazy.value for known, _ in state)
    others = [value for value in block.inputs if value not in first]
    kept_only = collections.Counter(i for _, i in state)
    wanted = [i for i in range(len(block.outputs)) if plan.uses[i] > kept_only[i]]
    outputs = [block.outputs[i] for i in (*[i for _, i in state], *wanted)]
    call = StatefulCall(executables_for(Block([*first, *others], block.ops, outputs)), len(state))
    tensors = _tuple(known.name for known, _ in state)
    data = _tuple(f"{known.name}._data" for known, _ in state)
    inputs = _tuple(arguments[value] for value in others)
    return [f"{_outputs(wanted)} = {plan.guards.constant(call)}({tensors}, {data}, {inputs})"]


def _differentiable_call(plan: Plan, block: Block, arguments: Arguments) -> list[str]:
    live = [value for value, is_live in plan.outputs if is_live]
    block = Block(block.inputs, _only_towards(block.ops, live), block.outputs)
    reached = 0
    for (_, is_live), reach in zip(plan.outputs, dependence(block)):
        reached |= reach.may if is_live else 0
    links = plan.trace.links.parents
    wrt = {i: x for i, x in enumerate(plan.tensors) if reached >> i & 1 and x.lazy.value in links}
    parents = _tuple(f"{x.name}._edge" if x.before[0] else x.name for x in wrt.values())
    program, constant = PartialProgram(block, list(wrt)), plan.guards.constant
    return [
        f"inputs = {_tuple(arguments[value] for value in block.inputs)}",
        f"arrays = {constant(program.forward)}(*inputs)",
        f"{_outputs(range(len(plan.outputs)))} = arrays[:{len(plan.outputs)}]",
        f"node = ProgramNode({constant(program)}, inputs + arrays, {parents})",
    ]


def _only_towards(ops: tuple[Op, ...], outputs: list[Value]) -> list[Op]:
    """`ops`, with gradients flowing only through those that lead to `outputs`."""
    needed: set[Any] = set(outputs)
    kept = []
    for op in reversed(ops):
        if op.diff and needed.isdisjoint(op.outputs):
            op = replace(op, diff=())
        needed.update(itertools.compress(op.inputs, op.diff))
        kept.append(op)
    return kept[::-1]
