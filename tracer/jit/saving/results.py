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
from types import SimpleNamespace
from typing import Any

import numpy as np

from tracer.core.dispatch import Composite
from tracer.core.tensor import Tensor
from tracer.jit.errors import Unsupported
from tracer.jit.frontend import attributes, containers
from tracer.jit.results import ResultBuilder
from tracer.jit.symbolic.numbers import HostNumber, is_size
from tracer.jit.symbolic.templates import Choice
from tracer.ragged import Ragged

Result = tuple[Any, ...]


class Describer(ResultBuilder[Result]):
    """Gives the Result for a traced value. It copies what it finds in the user's containers."""

    def build(self, item: Any) -> Result:
        if is_size(item) and not self.trace.graph.counts.has_any([item.size]):
            return "value", item.size
        return super().build(item)

    def atom(self, item: object) -> Result:
        return "value", _constant(item)

    def host_number(self, number: HostNumber) -> Result:
        return self.atom(number.pin())

    def device_number(self, position: int) -> Result:
        return "number", position

    def choice(self, choice: Choice) -> Result:
        return "choice", self.output(choice.index.tensor), *map(self.build, choice.options)

    def tensor(self, tensor: Tensor) -> Result:
        live = self.liveness.of(tensor) == "live"
        return "tensor", self.output(tensor, live), live

    def composite(self, item: Composite, parts: list[Result]) -> Result:
        return "ragged", *parts

    def container(self, item: Any) -> Result:
        trace, kind = self.trace, type(item)
        if isinstance(item, tuple) and hasattr(kind, "_fields"):
            return "fields", kind.__name__, *zip(kind._fields, map(self.build, item))
        if isinstance(item, list | tuple):
            parts = map(self.build, containers.view(trace, item))
            return "list" if isinstance(item, list) else "tuple", *parts
        if isinstance(item, dict):
            pairs = containers.view(trace, item).items()
            return "dict", *[(_constant(key), self.build(x)) for key, x in pairs]
        if kind is SimpleNamespace:
            names = list(vars(item))
        elif dataclasses.is_dataclass(kind):
            names = [field.name for field in dataclasses.fields(kind)]
        else:
            return self.atom(item)  # which refuses it
        return "object", *[(x, self.build(attributes.get_attribute(trace, item, x))) for x in names]


def _constant(item: object) -> object:
    item = item.pin() if type(item) is HostNumber else item
    item = item.item() if isinstance(item, np.number | np.bool_) else item
    if type(item) is tuple:
        return tuple(map(_constant, item))
    if item is None or type(item) in (bool, int, float, str):
        return item
    raise Unsupported(
        f"it returns a {type(item).__name__}", "Return tensors, numbers and plain containers."
    )


@functools.cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)


class Assembler:
    """Puts a Result together. A subclass says what its leaves become."""

    def tensor(self, output: int, live: bool) -> Any:
        raise NotImplementedError

    def number(self, output: int) -> Any:
        raise NotImplementedError

    def choice(self, output: int, options: list[object]) -> Any:
        raise NotImplementedError

    def ragged(self, parts: list[Any]) -> Any:
        return Ragged._from_parts(parts)

    def record(self, name: str | None, fields: dict[str, object]) -> Any:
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
