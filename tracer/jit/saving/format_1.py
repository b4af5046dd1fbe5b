"""Rewrites a Program of format 1 as one of format 2, which is all that other modules know.

Unless the file says `x64`, format 1 kept `int64` in 32 bits: "int32" stands for `int64`, and a true
`int32` is a type marked "wraps" or the attribute "i4". Python numbers had 32 bits too. Here each
value gets the type that its own stood for, and a cast goes wherever a kernel gives another.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from tracer.core.dispatch import op
from tracer.ir.block import Op, Value
from tracer.ir.document import Reader, expect
from tracer.jit.saving.translated import inferred
from tracer.runtime.ops import COMPARISONS
from tracer.storage.tensor_file import Array

Node = Any  # a part of the JSON document
_ATTRIBUTES = {"int32": "int64", "i4": "int32"}
_FAMILIES = ({"int32", "int64"}, {"uint32", "uint64"}, {"float32", "float64"})


def upgraded(document: Node, arrays: Mapping[str, Array]) -> tuple[Node, dict[str, Array]]:
    """The document and the arrays of a file."""
    narrow, arrays = not expect(document["x64"], bool), dict(arrays)
    for entry in document["state"]:
        array = arrays[entry["array"]]
        if narrow and array.dtype == "int32" and not entry.get("wraps"):
            arrays[entry["array"]] = array.astype("int64")
    state = [arrays[entry["array"]].dtype.name for entry in document["state"]]
    return upgraded_document(document, arrays, state, narrow), arrays


def upgraded_document(
    document: Node, constants: Mapping[str, Array], state: Sequence[str], narrow: bool
) -> Node:
    """`state` has the dtype of each weight. `narrow` says that "int32" stands for `int64`."""
    modes = {
        name: _Rewriter(document[name], constants, narrow).mode(state)
        for name in ("eval", "train")
        if type(document[name]) is dict
    }
    dtypes = iter([rows[0] for rows, *_ in modes["eval"]["inputs"]])
    arguments = [[name, _argument(item, dtypes)] for name, item in document["arguments"]]
    return document | modes | {"arguments": arguments}


def _argument(item: Node, dtypes: Iterator[str]) -> Node:
    match item:
        case ["spec", shape, dtype, *rest]:
            return ["spec", shape, next(dtypes, dtype), *rest]
        case ["list" | "tuple" as kind, *parts]:
            return [kind, *[_argument(part, dtypes) for part in parts]]
        case ["dict", *pairs]:
            return ["dict", *[[key, _argument(part, dtypes)] for key, part in pairs]]
    return item


class _NewBlock:
    """A block that is being written. `types` has the type of each value."""

    def __init__(self, inputs: list[Node]) -> None:
        self.inputs, self.types = inputs, list(inputs)
        self.ops: list[Node] = []

    def add(self, node: Node) -> range:
        self.ops.append(node)
        self.types += node["out"]
        return range(len(self.types) - len(node["out"]), len(self.types))

    def converted(self, value: int, wanted: Node) -> int:
        if self.types[value] == wanted:
            return value
        strong = wanted[:2]
        flows = [0] if "float" in wanted[0] and wanted == strong else []
        cast = {"op": "cast", "in": [value], "out": [strong], "diff": flows}
        (value,) = self.add(cast | {"attrs": {"dtype": wanted[0]}})
        if wanted != strong:
            (value,) = self.add(cast | {"op": "weak", "in": [value], "out": [wanted], "attrs": {}})
        return value

    def finished(self, outputs: list[int]) -> Node:
        return {"inputs": self.inputs, "ops": self.ops, "outputs": outputs}


class _Rewriter:
    """Rewrites one mode. Kernels are asked for their types at its example sizes."""

    def __init__(self, node: Node, constants: Mapping[str, Array], narrow: bool) -> None:
        self.node, self.narrow = node, narrow
        self.reader = Reader(constants, {k: expect(n, int) for k, n in node["example"].items()})
        self.reader.block(node["block"])  # checks its form and its limits

    def mode(self, state: Sequence[str]) -> Node:
        node = self.node
        inputs = [
            [self.type(rows), *[["int32", level[1]] for level in levels]]
            for rows, *levels in node["inputs"]
        ]
        dtypes = dict(enumerate([*[type[0] for type in itertools.chain(*inputs)], *state]))
        given = {i: dtypes.get(place) for i, place in enumerate(node["places"])}
        block, outputs = self.block(node["block"], given)

        def output_as(output: int, dtype: str | None) -> int:
            """An output of its own, since another part of the result may share this one."""
            value = outputs[output]
            outputs.append(block.converted(value, _stored_as(block.types[value], dtype)))
            return len(outputs) - 1

        def with_int32_offsets(result: Node) -> Node:
            match result:
                case ["ragged", ["tensor", *_] as rows, *levels]:
                    levels = [[tag, output_as(i, "int32"), live] for tag, i, live in levels]
                    return ["ragged", rows, *levels]
                case ["value", _]:
                    return result
            return list(map(with_int32_offsets, result)) if type(result) is list else result

        result = with_int32_offsets(node["result"])
        writes = [[place, output_as(i, dtypes.get(place))] for place, i in node["writes"]]
        changed = {"inputs": inputs, "result": result, "writes": writes}
        return node | changed | {"block": block.finished(outputs)}

    def type(self, node: Node) -> Node:
        dtype, shape, *marks = node
        if marks == ["weak"]:
            return [{"int32": "int64", "float32": "float64"}.get(dtype, dtype), shape, "weak"]
        return ["int64" if self.narrow and dtype == "int32" and not marks else dtype, shape]

    def block(self, node: Node, given: Mapping[int, str | None]) -> tuple[_NewBlock, list[int]]:
        """`given` has the dtypes in which inputs arrive, where the caller decides that."""
        types = list(map(self.type, node["inputs"]))
        block = _NewBlock([_stored_as(type, given.get(i)) for i, type in enumerate(types)])
        values = [block.converted(i, type) for i, type in enumerate(types)]
        for old in node["ops"]:
            new = old | {
                "in": [x if type(x) is dict else values[x] for x in old["in"]],
                "out": list(map(self.type, old["out"])),
                "attrs": {name: self.attribute(name, x) for name, x in old["attrs"].items()},
            }
            values += self.add(block, _replaced(new, block.types))
        return block, [values[i] for i in node["outputs"]]

    def attribute(self, name: str, node: Node) -> Node:
        match name, node:
            case "dtype" | "index_dtype", str() if self.narrow:
                return _ATTRIBUTES.get(node, node)
            case "forward", list():
                return [[key, self.attribute(key, item)] for key, item in node]
            case _, {"block": inner}:
                block, outputs = self.block(inner, {})
                return {"block": block.finished(outputs)}
        return node

    def add(self, block: _NewBlock, node: Node) -> list[int]:
        """Add an op, and return its outputs in the types that it declares."""
        wanted = node["out"]
        found = self.outputs(node, block.types)
        if any((a[0], b[0]) == ("float64", "float32") for a, b in zip(wanted, found)):
            # With `x64`, integers and mixed floats gave float64, where they give float32 now.
            values = [x for x in node["in"] if type(x) is int]
            values = [x for x in values if block.types[x][0] == "float32"] or values
            wide = {x: block.converted(x, ["float64", block.types[x][1]]) for x in values}
            other = node | {"in": [wide.get(x, x) if type(x) is int else x for x in node["in"]]}
            if self.outputs(other, block.types, []) == wanted:
                node, found = other, wanted
        return list(map(block.converted, block.add(node | {"out": found}), wanted))

    def outputs(self, node: Node, types: list[Node], otherwise: Node = None) -> list[Node]:
        """The op's output types, with the widths that its kernel gives."""
        read = self.reader
        operands = [
            Value(read.type(types[x])) if type(x) is int else read.attribute(x["literal"])
            for x in node["in"]
        ]
        attrs = {name: read.attribute(item) for name, item in node["attrs"].items()}
        declared = tuple([Value(read.type(type)) for type in node["out"]])
        try:
            found = inferred(Op(node["op"], tuple(operands), declared, attrs))
            return [
                _stored_as(type[:2], x.dtype.name) + ["weak"] * x.weak
                for type, x in zip(node["out"], found, strict=True)
            ]
        except (ValueError, LookupError):  # `verify` reports a real fault
            kept: list[Node] = node["out"] if otherwise is None else otherwise
            return kept


def _stored_as(type: Node, dtype: str | None) -> Node:
    """`type` in `dtype`, if the two differ only in width."""
    return [dtype, *type[1:]] if {dtype, type[0]} in _FAMILIES else type


def _replaced(node: Node, types: list[Node]) -> Node:
    """The op of today that does the work of this one."""
    match node["op"], node["in"]:
        case "to_int64" | "to_int32", _:
            return node | {"op": "cast", "attrs": {"dtype": "int64"}, "diff": []}
        case "fits_int32", _:
            attrs = {"shape": [], "dtype": "bool"}
            return node | {"op": "full", "in": [{"literal": True}], "attrs": attrs}
        case "calculate", [int(first), _] if types[first][0] == "float32":
            return node | {"op": "calculate_float32"}
    return node


@op("calculate_float32", differentiable=False)
def _calculate(a: jax.Array, b: jax.Array, *, name: str) -> tuple[jax.Array, jax.Array]:
    """`operator.<name>(a, b)`, and whether Python's 64-bit floats are sure to agree."""
    value = getattr(operator, name)(a, b)
    if name in COMPARISONS:
        zeros = (a == 0) & (b == jnp.round(b))
        return value, zeros | ~(jnp.abs(a - b) <= 1e-4 * jnp.abs(a)) | jnp.isinf(a)
    if name in ("floordiv", "mod"):
        return value, jnp.abs(a / b - jnp.round(a / b)) > 1e-3
    size = jnp.abs(value)
    return value, (size < 1e30) & ((size > 1e-30) | (value == 0))
