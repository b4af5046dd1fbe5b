"""Gives a Block's symbolic sizes values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tracer.ir.block import Block, Op, Operand, Value
from tracer.ir.sizes import substituted
from tracer.ir.types import TensorType, tensor_type


class Substitution:
    """Replaces the variables that `sizes` names. Others stay symbolic."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._values: dict[Operand, Value] = {}

    def size(self, size: Any) -> Any:
        return substituted(size, self._sizes)

    def type(self, kind: TensorType) -> TensorType:
        return tensor_type(map(self.size, kind.shape), kind.dtype, kind.weak)

    def block(self, block: Block) -> Block:
        inputs = list(map(self._value, block.inputs))
        return Block(inputs, list(map(self.op, block.ops)), list(map(self._value, block.outputs)))

    def op(self, op: Op) -> Op:
        return replace(
            op,
            inputs=tuple([self._value(x) if type(x) is Value else x for x in op.inputs]),
            outputs=tuple(map(self._value, op.outputs)),
            attrs={name: self._attribute(item) for name, item in op.attrs.items()},
        )

    def _value(self, value: Value) -> Value:
        if value not in self._values:
            self._values[value] = Value(self.type(value.type), value.name)
        return self._values[value]

    def _attribute(self, item: object) -> object:
        if isinstance(item, tuple):
            return tuple.__new__(type(item), map(self._attribute, item))
        if isinstance(item, TensorType):
            return self.type(item)
        if not isinstance(item, Block):
            return self.size(item)
        # A loop's body has its own value of a size that grows, unless there is no room for any.
        own = [op.attrs for op in item.ops if op.type == "free_size"]
        hidden = {str(x["dim"]) for x in own if self.size(x["capacity"]) != 0}
        return Substitution({k: x for k, x in self._sizes.items() if k not in hidden}).block(item)
