"""A Block as JSON data, and back. docs/formats.md describes the format."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tracer.ir.block import Block, Constant, Op, Operand, Value
from tracer.ir.sizes import SCOPE, evaluate_size, is_free, loses_zero, names_in, variable
from tracer.ir.types import TensorType, tensor_type

MAX_OPS = 200_000
MAX_DEPTH = 64  # of blocks and attributes inside each other
MAX_RANK = 32
MAX_AXIS = 2**31 - 1
MAX_ELEMENTS = 2**40
T = TypeVar("T")

_DTYPES = {"bfloat16": np.dtype(jnp.bfloat16)} | {
    name: np.dtype(name)
    for name in ("bool", "float16", "float32", "float64", "complex64", "complex128")
    + tuple(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))
}


class Unwritable(ValueError):
    """An attribute has no place in the format. `op` is the op that has it, if any."""

    op: Op | None = None


class Writer:
    """Turns Blocks into JSON data. The numbers of their constants collect in `arrays`."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray[Any, Any]] = {}
        self._names: dict[Constant, str] = {}

    def block(self, block: Block) -> dict[str, Any]:
        index = {value: i for i, value in enumerate(block.inputs)}
        ops = []
        for op in block.ops:
            try:
                attrs = {name: self.attribute(item) for name, item in op.attrs.items()}
            except Unwritable as error:
                error.op = error.op or op
                raise
            operands = [
                index[x] if isinstance(x, Value) else {"literal": self.attribute(x)}
                for x in op.inputs
            ]
            outputs = [self.type(value.type) for value in op.outputs]
            diff = [i for i, on in enumerate(op.diff) if on]
            ops.append(
                {"op": op.type, "in": operands, "out": outputs, "attrs": attrs, "diff": diff}
            )
            for value in op.outputs:
                index[value] = len(index)
        inputs = [self.type(value.type) for value in block.inputs]
        return {"inputs": inputs, "ops": ops, "outputs": [index[x] for x in block.outputs]}

    def type(self, type: TensorType) -> list[Any]:
        shape = [str(n) if jax.export.is_symbolic_dim(n) else n for n in type.shape]
        return [type.dtype.name, shape, *["weak"] * type.weak]

    def attribute(self, item: Any) -> Any:
        if isinstance(item, np.generic):
            item = item.item()
        if type(item) is float and not math.isfinite(item):
            return {"float": str(item)}
        if item is None or type(item) in (bool, int, float, str):
            return item
        if isinstance(item, tuple):
            return [self.attribute(part) for part in item]
        if jax.export.is_symbolic_dim(item):
            return {"size": str(item)}
        if isinstance(item, Block):
            return {"block": self.block(item)}
        if isinstance(item, Constant):
            name = self._names.setdefault(item, f"#constant{len(self._names)}")
            self.arrays[name] = item.array
            return {"constant": name}
        raise Unwritable(repr(item))


def expect(item: Any, kind: type[T]) -> T:
    """`item`, if it is exactly of this JSON type."""
    if type(item) is not kind:
        raise ValueError(f"there is {item!r:.40} where a {kind.__name__} belongs")
    return item


def at(items: Any, position: Any) -> Any:
    """`items[position]`, for a position from a file."""
    if not 0 <= expect(position, int) < len(items):
        raise ValueError(f"it refers to item {position} of {len(items)}")
    return items[position]


class Reader:
    """Builds Blocks for the given `sizes`. It checks form and limits; `verify` checks the types.

    Malformed data raises ValueError, TypeError or LookupError.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray[Any, Any]], sizes: Mapping[str, Any]):
        self._arrays = arrays
        self._given, self._sizes = sizes, dict(sizes)
        self._constants: dict[str, Constant] = {}
        self._ops = 0
        self.loses_zero = False  # whether some size is wrong for a count of 0

    def block(self, node: Any, depth: int = 0) -> Block:
        inputs = [Value(self.type(x)) for x in expect(node["inputs"], list)]
        self._ops += len(expect(node["ops"], list))
        if self._ops > MAX_OPS:
            raise ValueError(f"it has more than {MAX_OPS:,} ops")
        values, ops = list(inputs), []
        for entry in node["ops"]:
            ops.append(self._op(entry, values, depth))
            values += ops[-1].outputs
        return Block(inputs, ops, [at(values, i) for i in expect(node["outputs"], list)])

    def _op(self, node: Any, values: list[Value], depth: int) -> Op:
        name = expect(node["op"], str)
        if len(name) > 64:
            raise ValueError(f"there is no op {name[:64]!r}...")
        operands = tuple([self._operand(x, values) for x in expect(node["in"], list)])
        flowing = {i: at(operands, i) for i in expect(node["diff"], list)}
        if not all(type(x) is Value and x.type.inexact for x in flowing.values()):
            raise ValueError(f"a gradient of {name} flows to something that is not a float tensor")
        diff = tuple([i in flowing for i in range(len(operands))]) if flowing else ()
        if name == "free_size":
            self._declare(expect(node["attrs"]["dim"]["size"], str))
        attrs = {k: self.attribute(x, depth + 1) for k, x in expect(node["attrs"], dict).items()}
        outputs = tuple([Value(self.type(x)) for x in expect(node["out"], list)])
        return Op(name, operands, outputs, attrs, diff)

    def _declare(self, name: str) -> None:
        """A size that values decide stays symbolic, under a name that no caller's size has."""
        if name in self._given or names_in(name) != (name,):
            raise ValueError(f"it cannot declare the size {name[:60]!r}")
        if name in self._sizes:  # in a loop's body, and again after it
            return
        scopes = [x.scope for x in self._sizes.values() if jax.export.is_symbolic_dim(x)]
        self._sizes[name] = variable(f"saved{len(self._sizes)}", scopes[0] if scopes else SCOPE)

    def _operand(self, node: Any, values: list[Value]) -> Operand:
        operand: Operand = (
            self.attribute(node["literal"]) if type(node) is dict else at(values, node)
        )
        if type(operand) is int and abs(operand) >= 2**63:
            raise ValueError("an integer operand does not fit in 64 bits")
        return operand

    def _size(self, text: str) -> Any:
        size = evaluate_size(text, self._sizes)
        if len(self._sizes) > len(self._given) and not any(map(is_free, self._given.values())):
            self.loses_zero = self.loses_zero or loses_zero(text, self._given)
        return size

    def type(self, node: Any) -> TensorType:
        dtype, sizes, *marks = expect(node, list)
        if len(expect(sizes, list)) > MAX_RANK:
            raise ValueError(f"a tensor has more than {MAX_RANK} axes")
        shape = [self._size(n) if type(n) is str else expect(n, int) for n in sizes]
        known = [n for n in shape if type(n) is int]
        if not all(0 <= n <= MAX_AXIS for n in known) or math.prod(known) > MAX_ELEMENTS:
            raise ValueError(f"a tensor would have the shape {shape!r:.80}")
        return tensor_type(shape, _DTYPES[dtype], marks == ["weak"])

    def attribute(self, node: Any, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if type(node) is list:
            return tuple([self.attribute(part, depth + 1) for part in node])
        if type(node) is not dict:
            return node
        ((tag, body),) = node.items()
        match tag:
            case "float":
                return float(expect(body, str))
            case "size":
                return self._size(expect(body, str))
            case "block":
                return self.block(body, depth)
            case "constant":
                if body not in self._constants:
                    self._constants[body] = Constant(self._arrays[body])
                return self._constants[body]
        raise KeyError(tag)
