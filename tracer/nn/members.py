"""The dicts through which Paddle programs read and change what a Layer holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from tracer.core.modes import require_python
from tracer.core.tensor import Parameter, Tensor


class Members(MutableMapping[str, Any]):
    """A layer's `_sub_layers` or `_parameters`. Its items are the layer's attributes."""

    def __init__(self, layer: Any, table: dict[str, Any], add: Callable[..., object]) -> None:
        self._layer, self._table, self._add = layer, table, add

    def _contents(self) -> dict[str, Any]:
        return self._table

    def __getitem__(self, name: str) -> Any:
        return self._contents()[name]

    def __setitem__(self, name: str, member: Any) -> None:
        self._add(name, member)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._layer._remove_member(name)

    def __contains__(self, name: object) -> bool:
        return name in self._contents()

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents())

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._contents())

    def __len__(self) -> int:
        return len(self._contents())

    def keys(self) -> Any:
        return self._contents().keys()

    def values(self) -> Any:
        return self._contents().values()

    def items(self) -> Any:
        return self._contents().items()

    def copy(self) -> dict[str, Any]:
        return dict(self._contents())

    def popitem(self, last: bool = True) -> tuple[str, Any]:
        if not self:
            raise KeyError("popitem(): there is nothing to remove")
        name = list(self)[-1 if last else 0]
        return name, self.pop(name)

    def move_to_end(self, key: str, last: bool = True) -> None:
        for name in [key] if last else [key, *[other for other in self._table if other != key]]:
            self._table[name] = self._table.pop(name)

    def replace(self, members: Any) -> None:
        """Hold exactly these."""
        new = dict(members)
        self.clear()
        self.update(new)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy belongs to no layer."""
        return dict, (self.copy(),)

    def __repr__(self) -> str:
        return repr(self._contents())


class Buffers(Members):
    """A layer's `_buffers`: those that were registered, and every other tensor attribute.

    The latter are looked for here, so that assigning one costs a compiled call nothing more.
    """

    def _contents(self) -> dict[str, Any]:
        assigned = {
            name: item
            for name, item in vars(self._layer).items()
            if name in self._table or (isinstance(item, Tensor) and not isinstance(item, Parameter))
        }
        return {**assigned, **self._table}


class Hooks(MutableMapping[int, Callable[..., Any]]):
    """A layer's `_forward_pre_hooks` or `_forward_post_hooks`, which share one table."""

    def __init__(self, table: dict[int, tuple[Any, ...]], when: str) -> None:
        self._table, self._when = table, when

    def __getitem__(self, key: int) -> Callable[..., Any]:
        if self._table[key][0] != self._when:
            raise KeyError(key)
        hook: Callable[..., Any] = self._table[key][1]
        return hook

    def __setitem__(self, key: int, hook: Callable[..., Any]) -> None:
        require_python("a forward hook is registered")
        self._table[key] = (self._when, hook)

    def __delitem__(self, key: int) -> None:
        if key not in self:
            raise KeyError(key)
        del self._table[key]

    def __iter__(self) -> Iterator[int]:
        return iter([key for key, (when, *_) in self._table.items() if when == self._when])

    def __len__(self) -> int:
        return len(list(iter(self)))
