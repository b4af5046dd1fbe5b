"""Speculation: both sides of a tensor branch are traced, so each one's writes must be undone."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from tracer.core.gradients import ZERO, MaybeGradient
from tracer.core.modes import modes
from tracer.core.node import Node
from tracer.core.recorder import Lazy
from tracer.core.tensor import Tensor, wrap
from tracer.ir.block import Op, Value
from tracer.ir.types import TensorType
from tracer.jit.errors import Unsupported
from tracer.jit.guards import UNBOUND, Marker, TraceOnly
from tracer.jit.numbers import DeviceNumber

if TYPE_CHECKING:
    from tracer.jit.trace import Trace

UNREAD = Marker("not read yet")
LOST = Marker("a value made under a tensor condition that cannot be carried out of it")
UNUSED = Marker("a value that nothing will read")


class Region:
    """The ops of the Program, of a branch or of a loop body, and the older state that it wrote."""

    def __init__(self, trace: Trace, started: int) -> None:
        self.trace = trace
        self.started = started
        self.ops: list[Op] = []
        self.before: dict[Hashable, tuple[Location, Any]] = {}

    def define(self, value: Value) -> Lazy:
        return Lazy(value, self)

    def compute(self, lazy: Lazy) -> Any:
        if modes.recorder is not self.trace:
            raise RuntimeError(
                "This tensor only stood in for a real one while a function was traced."
            )
        return self.trace.constant_value(lazy)

    def undo(self) -> dict[Hashable, tuple[Location, Any]]:
        """Put back the state from before the region, and return what it had become."""
        after = {key: (place, place.raw()) for key, (place, _) in self.before.items()}
        for place, raw in self.before.values():
            place.restore(raw)
        return after


class Location:
    """Something that traced code can write. `raw` and `restore` are exact; `get` and `set` deal in
    values that can be merged."""

    key: Hashable
    holder: Any  # what must be older than a region for the region to have to undo a write

    def raw(self) -> Any:
        raise NotImplementedError

    def restore(self, raw: Any) -> None:
        raise NotImplementedError

    def get(self) -> Any:
        return self.raw()

    def set(self, value: Any) -> None:
        self.restore(value)


class Variable(Location):
    """A local variable, or one attribute, item or cell of an outside object, read on demand."""

    def __init__(self, born: int, value: Any = UNBOUND, load: Callable[[], Any] | None = None):
        self.key = id(self)
        self.born = born
        self.value: Any = UNREAD if load else value
        self.load = load

    def raw(self) -> Any:
        return self.value

    def restore(self, raw: Any) -> None:
        self.value = raw

    def get(self) -> Any:
        return self.load() if self.value is UNREAD and self.load else self.value


class Contents(Location):
    """What a list, deque, dict or set holds. Its length and keys cannot depend on a tensor."""

    def __init__(self, container: Any) -> None:
        self.key = id(container)
        self.container = self.holder = container

    def raw(self) -> Any:
        container = self.container
        return dict(container) if isinstance(container, dict) else tuple(container)

    def restore(self, raw: Any) -> None:
        self.container.clear()
        sequence = isinstance(self.container, list | deque)
        (self.container.extend if sequence else self.container.update)(raw)

    def get(self) -> Any:
        container = self.container
        if isinstance(container, dict):
            return Shaped(tuple(container), tuple(container.values()))
        if isinstance(container, set):
            return Shaped(frozenset(container), ())
        return Shaped(len(container), tuple(container))

    def set(self, value: Any) -> None:
        if type(value) is not Shaped:
            raise Unsupported(
                f"the size of a {type(self.container).__name__} depends on a tensor's value",
                "Write into a tensor of fixed size instead.",
            )
        if isinstance(self.container, dict):
            self.restore(dict(zip(value.layout, value.items)))
        else:
            self.restore(value.layout if isinstance(self.container, set) else value.items)


class Shaped(TraceOnly):
    """Items that merge one by one with those of another Shaped of the same layout."""

    def __init__(self, layout: Any, items: tuple[Any, ...]) -> None:
        self.layout = layout
        self.items = items


class Contained(TraceOnly):
    """A tensor's numbers and place on the tape, without its identity."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


class Numbers(Location):
    """The numbers of a tensor that is changed in place."""

    def __init__(self, tensor: Tensor) -> None:
        self.key = (id(tensor), "data")
        self.tensor = self.holder = tensor

    def raw(self) -> Any:
        tensor = self.tensor
        return tensor._data, tensor._type, tensor._edge, tensor._stop, tensor._bounds

    def restore(self, raw: Any) -> None:
        tensor = self.tensor
        tensor._data, tensor._type, tensor._edge, tensor._stop, tensor._bounds = raw

    def get(self) -> Any:
        copy = wrap(None, self.tensor._type)
        Numbers(copy).restore(self.raw())
        copy._stop = copy._stop or copy._edge is None  # a leaf stays the leaf that it is
        return Contained(copy)

    def set(self, value: Any) -> None:
        if type(value) is not Contained:
            raise Unsupported("a tensor changes shape in place under a tensor condition")
        tensor, new = self.tensor, value.tensor
        tensor._data, tensor._type, tensor._bounds = new._data, new._type, new._bounds
        if not new._stop:
            tensor._edge, tensor._stop = new._edge, False


class Zeros(TraceOnly):
    """A gradient that is not stored. It becomes a tensor only if it has to merge with one."""

    def __init__(self, type: TensorType) -> None:
        self.type = type


class Gradient(Location):
    """A leaf's `.grad`, as a value and whether it is there."""

    def __init__(self, trace: Trace, tensor: Tensor) -> None:
        self.key = (id(tensor), "grad")
        self.trace = trace
        self.tensor = self.holder = tensor

    def raw(self) -> Any:
        return self.tensor._grad

    def restore(self, raw: Any) -> None:
        self.tensor._grad = raw

    def get(self) -> Any:
        state = self.trace.gradient(self.tensor, False)
        present: Any = state is not None
        if type(state) is MaybeGradient:
            present = DeviceNumber(self.trace, state.present)
            state = state.value
        return state if isinstance(state, Tensor) else Zeros(self.tensor._type), present

    def set(self, value: Any) -> None:
        gradient, present = value[0] if isinstance(value[0], Tensor) else None, value[1]
        if type(present) is DeviceNumber:
            self.tensor._grad = MaybeGradient(gradient, present.tensor)
        else:
            self.tensor._grad = None if not present else ZERO if gradient is None else gradient


class Spent(Location):
    """Whether a backward pass has gone through a node. If it may have, it counts as having."""

    def __init__(self, node: Node) -> None:
        self.key = id(node)
        self.node, self.holder = node, node.parents

    def raw(self) -> Any:
        return self.node.spent

    def restore(self, raw: Any) -> None:
        self.node.spent = raw

    def get(self) -> Any:
        return None

    def set(self, value: Any) -> None:
        self.node.spent = True
