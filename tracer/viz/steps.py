"""A Program as the flat list of steps that a reader cares about, each with its phase and path."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tracer.ir.block import Block, Op, Value

Phase = Literal["forward", "backward", "update"]

# Ops that only hand their first operand on, and ops that serve checks, aliasing or random state.
_TRANSPARENT = frozenset(
    "weak truth integer tie gate ragged_fill ragged_gate ragged_mask ragged_resize".split()
)
_BOOKKEEPING = frozenset("number check in_range same_tag age_tag either random_next".split())
_CONTROL = {"cond": "if", "while": "while", "scan": "for"}
_ROLES = {"otherwise": "else"}


class Box(NamedTuple):
    """One level of a step's path. `serial` tells apart the boxes of different ops."""

    title: str
    kind: Literal["layer", "control", "repeat", "chunk"] = "layer"
    serial: int = 0


@dataclass(eq=False)
class Step:
    """An op, or with no `op` an argument. `weights` are the stored tensors that it reads."""

    title: str
    results: Sequence[Value]
    op: Op | None = None
    phase: Phase = "forward"
    path: tuple[Box, ...] = ()
    after: list[Step] = field(default_factory=list)
    weights: list[Value] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)


Origins = dict[Value, Sequence[Step | Value]]


def steps_of(program: Block) -> list[Step]:
    """The Program's steps, ordered so that each follows those that it comes `after`."""
    steps: list[Step] = []
    origins: Origins = {}
    stored = _stored(program)
    for position, value in enumerate(program.inputs):
        if value in stored:
            origins[value] = [value]
        else:
            steps.append(Step(value.name or f"input {position}", [value]))
            origins[value] = steps[-1:]
    _add_block(program, origins, steps, (), 0)
    for position, value in enumerate(program.outputs):
        for step in origins[value]:
            if isinstance(step, Step) and not _is_new_state(value):
                step.outputs.append(position)
    return steps


def _stored(program: Block) -> set[Value]:
    """The inputs that layers, optimizers and tracer hold, as against data such as `batch.image`."""
    owners = {name.rpartition(" (")[0] for op in program.walk() for name in op.scope} | {"self"}
    updated = {x for op in program.ops if _is_optimizer(op) for x in op.inputs}

    def is_stored(value: Value) -> bool:
        *path, _ = value.name.split(".")
        if not path:
            return value.name in ("random_state", "Python numbers")
        return value in updated or "._" in value.name or not owners.isdisjoint(path)

    return set(filter(is_stored, program.inputs))


def _is_optimizer(op: Op) -> bool:
    return "parts" in op.attrs or op.type == "optax"


def _is_new_state(value: Value) -> bool:
    return value.name.startswith("new ")


def _add_block(
    block: Block, origins: Origins, steps: list[Step], path: tuple[Box, ...], depth: int
) -> None:
    """`path` leads to the block, and accounts for the first `depth` layers of its ops' scopes."""
    checks: set[Value] = set()
    for op in block.ops:
        operands = [x for x in op.inputs if isinstance(x, Value)]
        name = op.type.removesuffix("_grad")
        on_checks = name == "calculate" and not checks.isdisjoint(operands)
        if name == "check" or on_checks:
            checks.update(op.outputs)
        if name == op.type or name not in _TRANSPARENT:
            sources = [source for x in operands for source in origins[x]]
        else:
            sources = list(origins[operands[-1]])
        if name in _BOOKKEEPING or (not sources and not any(x.shape for x in op.outputs)):
            origins.update(dict.fromkeys(op.outputs, ()))
        elif op.type in _TRANSPARENT or (op.type == "detach" and op.outputs[0] in block.outputs):
            origins.update(dict.fromkeys(op.outputs, origins[operands[0]]))
        elif name in _TRANSPARENT or name == "accumulate" or on_checks:  # their edges just meet
            origins.update(dict.fromkeys(op.outputs, list(dict.fromkeys(sources))))
        else:
            step = _step(op, sources, (*path, *map(Box, op.scope[depth:])))
            if op.type in _CONTROL:
                _add_nested(step, op, origins, steps)
            steps.append(step)
            for value in op.outputs:
                origins[value] = [step]


def _step(op: Op, sources: Sequence[Step | Value], path: tuple[Box, ...]) -> Step:
    step = Step(op.attrs["name"] if op.type == "calculate" else op.type, op.outputs, op, path=path)
    _read(step, sources)
    from_gradients = any(earlier.phase == "backward" for earlier in step.after)
    if op.type.endswith("_grad"):
        step.phase = "backward"
    elif _is_optimizer(op):
        step.phase = "update"
    elif from_gradients:
        step.phase = "update" if any(map(_is_new_state, op.outputs)) else "backward"
    return step


def _read(step: Step, sources: Sequence[Step | Value]) -> None:
    unique = dict.fromkeys(sources)
    step.after = [source for source in unique if isinstance(source, Step)]
    step.weights = [source for source in unique if isinstance(source, Value)]


def _add_nested(step: Step, op: Op, origins: Origins, steps: list[Step]) -> None:
    """Put the blocks of a control-flow op in a box, which ends with `step` collecting results."""
    given = [origins[x] if isinstance(x, Value) else () for x in op.inputs]
    sources = list(given.pop(0)) if op.type == "cond" else []
    title = _CONTROL[op.type] + (f" ×{op.attrs['length']}" if op.type == "scan" else "")
    step.path += (Box(title, "control", id(op)),)
    for role, block in op.blocks.items():
        inner: Origins = dict(zip(block.inputs, given))
        own = (Box(_ROLES.get(role, role), "control"),) if op.type == "cond" else ()
        _add_block(block, inner, steps, step.path + own, len(op.scope))
        sources += [source for value in block.outputs for source in inner[value]]
    if op.type == "while":
        sources += given[0]
    _read(step, sources)
