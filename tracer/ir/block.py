"""Values, ops and blocks: SSA over typed tensors."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tracer.ir.types import TensorType

# Functions that give a better name to show for a file, or None if they do not know it.
FILE_TITLES: list[Callable[[str], str | None]] = []


class Source(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        titles = (title(self.file) for title in FILE_TITLES)
        return f"{next(filter(None, titles), self.file)}:{self.line}"


class Value:
    """One tensor, defined once. `name` is a hint for readers and means nothing."""

    __slots__ = ("name", "type")

    def __init__(self, type: TensorType, name: str = "") -> None:
        self.type = type
        self.name = name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    def __repr__(self) -> str:
        return f"Value({self.name + ': ' if self.name else ''}{self.type})"


# A number is a literal; None is an optional operand that was left out.
Operand = Value | bool | int | float | None


class Constant:
    """An array as an attribute: immutable, and compared by content."""

    __slots__ = ("_key", "array")

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        data = array.tobytes()
        self.array = np.frombuffer(data, array.dtype).reshape(array.shape)
        self._key = (array.shape, array.dtype, data)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key == other._key

    def __repr__(self) -> str:
        return str(self.array.tolist()) if self.array.size <= 8 else "..."


@dataclass(slots=True, eq=False)
class Op:
    """One application of a registered op.

    `diff` says which inputs a gradient flows to, and is empty if it flows to none. `scope` is the
    path of layers that was running, outermost first. `segments` numbers the calls of `recompute`
    that it was in, outermost first.
    """

    type: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Value, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    diff: tuple[bool, ...] = ()
    source: Source | None = None
    scope: tuple[str, ...] = ()
    segments: tuple[int, ...] = ()

    @property
    def blocks(self) -> dict[str, Block]:
        """The nested blocks of a `cond`, `while` or `scan`, by role."""
        return {name: item for name, item in self.attrs.items() if isinstance(item, Block)}


class Block:
    """Ops that compute `outputs` from `inputs` and read nothing else. Never changed once built.

    Blocks are equal when they compute the same thing in the same way, whatever their names and
    source lines. That is what executables are cached by.
    """

    def __init__(self, inputs: Sequence[Value], ops: Sequence[Op], outputs: Sequence[Value]):
        self.inputs = tuple(inputs)
        self.ops = tuple(ops)
        self.outputs = tuple(outputs)

    def walk(self) -> Iterator[Op]:
        """Every op, those of nested blocks included."""
        for op in self.ops:
            yield op
            for block in op.blocks.values():
                yield from block.walk()

    def structure(self, literals: bool = True) -> Hashable:
        """All that defines the computation; with `literals` off, only the type of each number."""
        index: dict[Any, int] = {value: i for i, value in enumerate(self.inputs)}
        rows: list[Any] = [tuple(value.type for value in self.inputs)]
        for op in self.ops:
            # repr tells 1 from 1.0 and 0.0 from -0.0, and makes NaN equal itself.
            operands = [
                index[x] if type(x) is Value else repr(x) if literals else type(x)
                for x in op.inputs
            ]
            attrs = [
                (name, item.structure(False) if not literals and isinstance(item, Block) else item)
                for name, item in op.attrs.items()
            ]
            rows.append((op.type, *operands, *attrs, op.diff, op.segments))
            for value in op.outputs:
                index[value] = len(index)
        rows.append(tuple(index[value] for value in self.outputs))
        return tuple(rows)

    @cached_property
    def _key(self) -> tuple[int, Hashable]:
        structure = self.structure()
        return hash(structure), structure

    def __hash__(self) -> int:
        return self._key[0]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Block) and self._key == other._key)
