"""What a function returns, as nested tuples that refer to a Program's outputs.

("tensor", output, live)          `live` if gradients flow through it
("number", output)                a Python number that the Program computes
("value", constant)
("list" | "tuple" | "ragged", *parts)
("dict" | "object", (key, part), ...)
("fields", name, (field, part), ...)      a named tuple
("choice", output, *options)      a tensor branch decides which
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np

from tracer.core.tensor import Tensor
from tracer.jit.errors import Unsupported
from tracer.jit.flow.templates import Choice
from tracer.jit.interpreter import attributes, containers
from tracer.jit.numbers import DeviceNumber, HostNumber
from tracer.jit.trace import Trace
from tracer.ragged import Ragged

Result = tuple[Any, ...]


def describe(trace: Trace, item: Any, output: Callable[[Tensor], tuple[int, bool]]) -> Result:
    """The Result for a traced value. `output` makes a tensor an output of the Program."""

    def part(item: Any) -> Result:
        return describe(trace, item, output)

    kind = type(item)
    if kind is DeviceNumber:
        return "number", output(item.tensor)[0]
    if kind is Choice:
        return "choice", output(item.index.tensor)[0], *map(part, item.options)
    if isinstance(item, Tensor):
        return "tensor", *output(item)
    if isinstance(item, Ragged):
        return "ragged", *map(part, item._parts())
    if isinstance(item, tuple) and hasattr(kind, "_fields"):
        return "fields", kind.__name__, *zip(kind._fields, map(part, item))
    if isinstance(item, list | tuple):
        return "list" if isinstance(item, list) else "tuple", *map(
            part, containers.view(trace, item)
        )
    if isinstance(item, dict):
        pairs = containers.view(trace, item).items()
        return "dict", *[(_constant(key), part(x)) for key, x in pairs]
    if kind is SimpleNamespace or dataclasses.is_dataclass(kind):
        names = (
            vars(item) if kind is SimpleNamespace else [f.name for f in dataclasses.fields(kind)]
        )
        return "object", *[(x, part(attributes.get_attribute(trace, item, x))) for x in names]
    return "value", _constant(item)


def _constant(item: Any) -> Any:
    item = item.pin() if type(item) is HostNumber else item
    item = item.item() if isinstance(item, np.number | np.bool_) else item
    if type(item) is tuple:
        return tuple(map(_constant, item))
    if item is None or type(item) in (bool, int, float, str) or jax.export.is_symbolic_dim(item):
        return item
    raise Unsupported(
        f"it returns a {type(item).__name__}", "Return tensors, numbers and plain containers."
    )


def texts_in(result: Any) -> list[str]:
    if type(result) is tuple:
        return [text for part in result for text in texts_in(part)]
    return [result] if type(result) is str else []


@functools.cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)


class Builder:
    """Puts a Result together. A subclass says what its leaves become."""

    def tensor(self, output: int, live: bool) -> Any:
        raise NotImplementedError

    def number(self, output: int) -> Any:
        raise NotImplementedError

    def choice(self, output: int, options: list[Any]) -> Any:
        raise NotImplementedError

    def ragged(self, parts: list[Any]) -> Any:
        return Ragged._from_parts(parts)

    def record(self, name: str | None, fields: dict[str, Any]) -> Any:
        """A named tuple, or with no name an object with attributes."""
        if name is None:
            return SimpleNamespace(**fields)
        return _named_tuple(name, tuple(fields))(*fields.values())

    def build(self, result: Result) -> Any:
        match result:
            case ("tensor", output, bool(live)):
                return self.tensor(output, live)
            case ("number", output):
                return self.number(output)
            case ("value", constant):
                return constant
            case ("list", *parts):
                return list(map(self.build, parts))
            case ("tuple", *parts):
                return tuple(map(self.build, parts))
            case ("ragged", *parts):
                return self.ragged(list(map(self.build, parts)))
            case ("dict", *pairs):
                return self._table(pairs)
            case ("object", *pairs):
                return self.record(None, self._table(pairs))
            case ("fields", str(name), *pairs):
                return self.record(name, self._table(pairs))
            case ("choice", output, *options):
                return self.choice(output, list(map(self.build, options)))
        raise ValueError(f"its result {result!r:.60} has no meaning")

    def _table(self, pairs: list[Any]) -> dict[Any, Any]:
        return {key: self.build(part) for key, part in pairs}
