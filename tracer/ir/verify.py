"""Checks that a Block is well formed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracer.ir.block import Block, Op, Value
from tracer.ir.types import TensorType


class WrongOutputs(ValueError):
    """An op declares other output types than it gives for its operands."""


def verify(block: Block, infer: Callable[[Op], Sequence[TensorType]]) -> None:
    """Raise ValueError unless every value is defined once, before its uses, with the type that
    `infer` gives for its op."""
    defined = set(block.inputs)
    if len(defined) != len(block.inputs):
        raise ValueError("The Program lists an input twice.")
    for position, op in enumerate(block.ops):
        where = f"Op {position} ({op.type})"
        for operand in op.inputs:
            if type(operand) is Value:
                if operand not in defined:
                    raise ValueError(f"{where} reads a value that is not defined before it.")
            elif operand is not None and type(operand) not in (bool, int, float):
                raise ValueError(f"{where} has the operand {operand!r}, which is not a number.")
        if op.diff and len(op.diff) != len(op.inputs):
            raise ValueError(f"{where} marks {len(op.diff)} of {len(op.inputs)} operands.")
        for nested in op.blocks.values():
            verify(nested, infer)
        try:
            declared, inferred = [value.type for value in op.outputs], list(infer(op))
        except KeyError as error:
            raise ValueError(f"{where} needs {error}, which is not known.") from None
        if declared != inferred:
            raise WrongOutputs(f"{where} declares the outputs {declared} but gives {inferred}.")
        for value in op.outputs:
            if value in defined:
                raise ValueError(f"{where} defines a value a second time.")
            defined.add(value)
    if not defined.issuperset(block.outputs):
        raise ValueError("The Program returns a value that it does not define.")
