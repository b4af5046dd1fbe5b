"""The text form of a Block."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

from tracer.ir.block import Block, Op, Operand, Value

_MOST_LISTED = 8


def format_block(block: Block, sources: bool = True) -> str:
    """One line an op; with `sources`, each ends with the user's line where that changes."""
    return "\n".join(_Printer(sources).block("program", block, ""))


class _Printer:
    def __init__(self, sources: bool) -> None:
        self.sources = sources
        self.names: dict[Value, str] = {}
        self.counter = itertools.count()
        self.last_source: object = None

    def define(self, value: Value) -> str:
        self.names[value] = f"%{next(self.counter)}"
        return f"{self.names[value]}: {value.type}"

    def operands(self, items: Sequence[Operand]) -> list[str]:
        return [self.names[x] if isinstance(x, Value) else repr(x) for x in items]

    def block(self, title: str, block: Block, indent: str) -> Iterator[str]:
        if indent:
            yield f"{indent}{title}({', '.join(map(self.define, block.inputs))}):"
        else:
            yield f"{title}("
            for value in block.inputs:
                yield f"    {self.define(value)}," + (f"  # {value.name}" if value.name else "")
            yield "):"
        for op in block.ops:
            yield from self.op(op, indent + "  ")
        yield f"{indent}  return {', '.join(self.operands(block.outputs))}".rstrip()

    def op(self, op: Op, indent: str) -> Iterator[str]:
        arguments = _shortened(self.operands(op.inputs))
        if not op.type.endswith("_grad"):  # a gradient's attributes are its forward op's
            arguments += [
                f"{name}={_attribute(item)}"
                for name, item in op.attrs.items()
                if item is not None and not isinstance(item, Block)
            ]
        results = _shortened([self.define(value) for value in op.outputs])
        line = f"{indent}{', '.join(results)} = {op.type}({', '.join(arguments)})"
        if self.sources and op.source is not None and op.source != self.last_source:
            line += f"  # {os.path.basename(str(op.source))}"
        self.last_source = op.source
        yield line
        for name, block in op.blocks.items():
            outer, self.names = self.names, {}  # a block's inputs may reuse the outer Values
            yield from self.block(name, block, indent + "  ")
            self.names = outer


def _shortened(items: list[str]) -> list[str]:
    return items if len(items) <= _MOST_LISTED else [*items[:4], f"... {len(items) - 4} more"]


def _attribute(item: Any) -> str:
    text = repr(item)
    return text if len(text) <= 48 else text[:44] + " ..."
