"""Runs a Block through dispatch, op by op, so that its ops land on the tape or in a recorder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tracer.core.dispatch import copy_of, execute, parent_of
from tracer.core.modes import modes
from tracer.core.storage import as_dims
from tracer.core.tensor import Tensor
from tracer.ir.block import Block, Op, Value
from tracer.ir.substitution import Substitution
from tracer.runtime.lowering import declarations, kernel_of
from tracer.sizes import is_free


def replay(
    block: Block,
    inputs: Sequence[Tensor],
    unroll: bool = False,
    given: Mapping[str, Any] | None = None,
) -> list[Tensor]:
    """The outputs of `block`, with gradients flowing where they did when it was recorded.

    With `unroll`, Python runs branches and loops and reads counts, as it does eagerly. `given` has
    the values of the sizes that the Block does not declare.
    """
    known: dict[Any, Any] = dict(zip(block.inputs, inputs, strict=True))
    sizes = dict(given or {})
    substitution = Substitution(sizes)
    for original in block.ops:
        operands: list[Any] = [known[x] if type(x) is Value else x for x in original.inputs]
        in_python = original.type in ("cond", "while") and (unroll or _needs_python(original))
        is_kept = not sizes or in_python or original.type == "free_size"
        item = original if is_kept else substitution.op(original)
        if item.type == "free_size" and is_free(item.attrs["dim"]):
            most = substitution.size(item.attrs["capacity"])
            sizes[str(item.attrs["dim"])], results = _counted(operands[0], most, unroll), operands
        elif in_python:
            results = _unrolled(item, operands, sizes)
        else:
            results = _dispatched(item, operands)
        known.update(zip(original.outputs, results))
    return [known[value] for value in block.outputs]


def _needs_python(item: Op) -> bool:
    """Only a whole Program can run a Block that declares sizes."""
    is_whole = modes.recorder is not None and modes.recorder.whole
    return not is_whole and any(map(declarations, item.blocks.values()))


def _counted(count: Tensor, most: Any, unroll: bool) -> Any:
    recorder = modes.recorder
    if not unroll and recorder is not None and recorder.can_count(count):
        return as_dims(recorder.counted(count, recorder.size(most)))
    return int(count)


def _dispatched(item: Op, operands: list[Any]) -> list[Tensor]:
    data = [x._snapshot() if isinstance(x, Tensor) else x for x in operands]
    if modes.recorder is None:
        data = [x._fetch() if isinstance(x, Tensor) else x for x in operands]
    parents = [parent_of(x) if on else None for x, on in zip(operands, item.diff)]
    tracked = modes.grad and any(parent is not None for parent in parents)
    return execute(kernel_of(item), data, parents if tracked else None, modes.recorder)


def _unrolled(item: Op, operands: list[Any], sizes: Mapping[str, Any]) -> list[Tensor]:
    flows = item.diff or [False] * len(operands)
    xs = [x if on else copy_of(x) for x, on in zip(operands, flows)]
    if item.type == "cond":
        return replay(item.attrs["then" if xs[0] else "otherwise"], xs[1:], True, sizes)
    carried = item.attrs["carried"]
    while xs[0]:
        xs[:carried] = replay(item.attrs["body"], xs, True, sizes)
    return xs[:carried]
