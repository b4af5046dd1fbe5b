"""Runs a Block through dispatch, op by op, so that its ops land on the tape or in a recorder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.core.dispatch import copy_of, execute, parent_of
from tracer.core.modes import modes
from tracer.core.tensor import Tensor
from tracer.ir.block import Block, Op, Value
from tracer.ir.substitution import Substitution
from tracer.padding import is_free
from tracer.runtime.lowering import kernel_of


def replay(block: Block, inputs: Sequence[Tensor], unroll: bool = False) -> list[Tensor]:
    """The outputs of `block`, with gradients flowing where they did when it was recorded.

    With `unroll`, branches and data-dependent loops run in Python, as they do eagerly.
    """
    known: dict[Any, Any] = dict(zip(block.inputs, inputs, strict=True))
    sizes: dict[str, Any] = {}  # that values have decided
    substitution = Substitution(sizes)
    for original in block.ops:
        operands: list[Any] = [known[x] if type(x) is Value else x for x in original.inputs]
        item = substitution.op(original) if sizes and original.type != "free_size" else original
        if item.type == "free_size" and is_free(item.attrs["dim"]):
            most = substitution.size(item.attrs["capacity"])
            sizes[str(item.attrs["dim"])], results = _counted(operands[0], most), operands
        elif unroll and item.type in ("cond", "while"):
            results = _unrolled(item, operands)
        else:
            results = _dispatched(item, operands)
        known.update(zip(original.outputs, results))
    return [known[value] for value in block.outputs]


def _counted(count: Tensor, most: Any) -> Any:
    recorder = modes.recorder
    if recorder is not None and recorder.can_count(count):
        return recorder.counted(count, most)
    return int(count)


def _dispatched(item: Op, operands: list[Any]) -> list[Tensor]:
    data = [x._snapshot() if isinstance(x, Tensor) else x for x in operands]
    if modes.recorder is None:
        data = [x._fetch() if isinstance(x, Tensor) else x for x in operands]
    parents = [parent_of(x) if on else None for x, on in zip(operands, item.diff)]
    tracked = modes.grad and any(parent is not None for parent in parents)
    return execute(kernel_of(item), data, parents if tracked else None, modes.recorder)


def _unrolled(item: Op, operands: list[Any]) -> list[Tensor]:
    flows = item.diff or [False] * len(operands)
    xs = [x if on else copy_of(x) for x, on in zip(operands, flows)]
    if item.type == "cond":
        return replay(item.attrs["then" if xs[0] else "otherwise"], xs[1:], True)
    carried = item.attrs["carried"]
    while xs[0]:
        xs[:carried] = replay(item.attrs["body"], xs, True)
    return xs[:carried]
