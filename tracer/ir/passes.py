"""Rewrites of a Block that hold on every platform."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tracer.ir.block import Block, Op, Value
from tracer.ir.sizes import Dim, free_in, names_in


def live_ops(ops: Sequence[Op], outputs: Iterable[Value]) -> tuple[list[Op], set[Value]]:
    """The ops that `outputs` depend on, in order, and every value that is needed.

    An op that declares a free size stays if a type or an attribute has that size.
    """
    needed = set(outputs)
    has_declarations = any(op.type == "free_size" for op in ops)
    sizes = {name for x in needed for dim in free_in(x.shape) for name in names_in(dim)}
    kept = []
    for op in reversed(ops):
        declares = op.type == "free_size" and str(op.attrs["dim"]) in sizes
        if declares or not needed.isdisjoint(op.outputs):
            if op.type in ("cond", "while", "scan"):
                op = _pruned(op, [value in needed for value in op.outputs])
            kept.append(op)
            needed.update([x for x in op.inputs if type(x) is Value])
            if has_declarations:
                sizes.update([name for dim in free_sizes_of(op) for name in names_in(dim)])
    kept.reverse()
    return kept, needed


def free_sizes_of(op: Op) -> Iterator[Dim]:
    """Those in its types and attributes, and in the ops of its Blocks."""
    for each in (op, *[inner for block in op.blocks.values() for inner in block.walk()]):
        values = [x for x in (*each.inputs, *each.outputs) if type(x) is Value]
        yield from free_in([*[x.shape for x in values if x.type.is_free], *each.attrs.values()])


def remove_dead_code(
    inputs: Sequence[Value], ops: Sequence[Op], outputs: Sequence[Value]
) -> tuple[Block, list[int]]:
    """A Block without the ops and inputs that nothing needs, and the positions of those kept."""
    kept, needed = live_ops(ops, outputs)
    positions = [i for i, value in enumerate(inputs) if value in needed]
    return Block([inputs[i] for i in positions], kept, outputs), positions


def outline_segments(block: Block) -> Block:
    """`block` with one `recompute` op for the ops of each outermost segment."""
    if not any(op.segments for op in block.ops):
        return block
    last_use = {x: i for i, op in enumerate(block.ops) for x in op.inputs if type(x) is Value}
    last_use.update(dict.fromkeys(block.outputs, len(block.ops)))
    tables = {op.inputs[1] for op in block.walk() if op.type == "sparse_embedding"}

    def outermost(op: Op) -> Sequence[object]:
        """What passes a table its gradient stays outside, where that can be sparse."""
        is_sparse = (op.type == "sparse_embedding" or op.blocks) and not tables.isdisjoint(
            op.inputs
        )
        return (
            () if is_sparse or (op.type == "tie" and op.outputs[0] in tables) else op.segments[:1]
        )

    ops: list[Op] = []
    end = 0
    for segment, members in itertools.groupby(block.ops, outermost):
        group = [replace(op, segments=op.segments[1:]) for op in members]
        end += len(group)
        if not segment or not any(op.diff for op in group):
            ops += [replace(op, segments=()) for op in group]
            continue
        made = dict.fromkeys(x for op in group for x in op.outputs)
        used = dict.fromkeys(x for op in group for x in op.inputs if type(x) is Value)
        inputs = tuple(x for x in used if x not in made)
        outputs = tuple(x for x in made if last_use.get(x, 0) >= end)
        flowing = {x for op in group for x in itertools.compress(op.inputs, op.diff)}
        attrs = {"body": Block(inputs, group, outputs)}
        ops.append(Op("recompute", inputs, outputs, attrs, tuple(x in flowing for x in inputs)))
    return Block(block.inputs, ops, block.outputs)


def _chosen(items: Sequence[object], mask: Sequence[bool]) -> tuple:  # type: ignore[type-arg]
    return tuple(item for item, keep in zip(items, mask) if keep)


def _pruned(op: Op, outputs: list[bool]) -> Op:
    """Drop the outputs of a control-flow op that nobody reads, and what only they need.

    Its blocks take its operands (a cond's, after the condition). In a loop the first are carried,
    and one that the body reads has to stay an output too.
    """
    blocks = op.blocks
    carried = 0 if op.type == "cond" else op.attrs["carried"]
    if op.type == "while":
        outputs[0] = True  # the condition
    while True:
        results = {
            name: live_ops(block.ops, _chosen(block.outputs, outputs))
            for name, block in blocks.items()
        }
        inputs = [
            any(block.inputs[i] in results[name][1] for name, block in blocks.items())
            for i in range(len(next(iter(blocks.values())).inputs))
        ]
        carry = [a or b for a, b in zip(inputs[:carried], outputs)]
        if carry == outputs[:carried]:
            break
        outputs[:carried] = carry
    inputs[:carried] = outputs[:carried]
    attrs = dict(op.attrs)
    for name, block in blocks.items():
        ops = results[name][0]
        attrs[name] = Block(_chosen(block.inputs, inputs), ops, _chosen(block.outputs, outputs))
    if op.type != "cond":
        attrs["carried"] = sum(outputs[:carried])
    if op.type == "scan":
        attrs["scanned"] = sum(inputs[carried : carried + op.attrs["scanned"]])
    operands = [True, *inputs] if op.type == "cond" else inputs
    return replace(
        op,
        inputs=_chosen(op.inputs, operands),
        outputs=_chosen(op.outputs, outputs),
        attrs=attrs,
        diff=_chosen(op.diff, operands),
    )
