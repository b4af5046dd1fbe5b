"""Speculation: both sides of a tensor branch are traced, so each one's writes must be undone.

Each side, and each pass over a loop's body, runs in a Region. Before something older than the
region is first written, the region saves what it held. A logical clock tells old from new, so that
what a region makes for itself is neither saved nor merged.
"""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from tracer.core.modes import modes
from tracer.core.recorder import Lazy
from tracer.core.tensor import Tensor
from tracer.ir.block import Op, Value
from tracer.jit.errors import Unsupported
from tracer.jit.kinds import UNBOUND, Marker, TraceOnly, builtin_base
from tracer.jit.symbolic.facts import Count, Fact

T = TypeVar("T")
MAX_DEPTH = 16  # of tensor branches and loops inside each other

UNREAD = Marker("not read yet")
LOST = Marker("a value made under a tensor condition that cannot be carried out of it")
UNUSED = Marker("a value that nothing will read")


class Location:
    """Something that traced code can write.

    `raw` and `restore` save and put back its exact state. `get` and `set` deal in values that can
    be merged.
    """

    key: Hashable
    holder: object  # the object whose age decides whether a region has to undo a write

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

    def __init__(self, created: int, value: Any = UNBOUND, load: Callable[[], Any] | None = None):
        self.key = id(self)
        self.created = created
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
        base: Any = builtin_base(type(self.container))  # a subclass may override these
        base.clear(self.container)
        (base.extend if base in (list, deque) else base.update)(self.container, raw)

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


Snapshot = dict[Hashable, tuple[Location, Any]]  # some locations by key, each with a raw state


class Region:
    """The ops of the Program, of a branch or of a loop body, and the older state that it wrote.

    `compute` gives the numbers of one of its tensors, if Python asks for them.
    """

    def __init__(self, started: int, compute: Callable[[Lazy], object]) -> None:
        self.started = started
        self.compute = compute
        self.is_branch = False  # whether it is one side of a tensor condition
        self.takes_counts = True  # False in a scan, whose rows have one size
        self.repeats = False  # whether it is the body of a loop
        self.consumer: object = None  # an iterator from before it that it may advance
        self.ops: list[Op] = []
        self.facts: list[Fact] = []  # about sizes, which hold from here to the region's end
        self.counts: list[Count] = []  # the sizes that it declares
        self.before: Snapshot = {}

    def define(self, value: Value) -> Lazy:
        return Lazy(value, self)

    def undo(self) -> Snapshot:
        """Put back the state from before the region, and return what it had become."""
        after = {key: (place, place.raw()) for key, (place, _) in self.before.items()}
        for place, raw in self.before.values():
            place.restore(raw)
        return after


class Speculation:
    """The regions that are open, outermost first, and the age of every mutable object."""

    def __init__(self, compute: Callable[[Lazy], object]) -> None:
        self.clock = 0
        self.root = Region(0, compute)
        self.regions = [self.root]
        self.append_only: set[Hashable] = set()  # ids of the lists that a scan is filling
        self.rebuilt: dict[int, object] = {}  # made under a tensor condition, and copied out of it
        self.frozen: dict[int, object] = {}  # containers that a loop carries as copies
        self._created: dict[int, tuple[int, object]] = {}  # holding the object keeps its id unique

    @property
    def active(self) -> bool:
        return len(self.regions) > 1

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def new_region(self) -> Region:
        if len(self.regions) > MAX_DEPTH:
            raise Unsupported(
                f"tensor conditions nest more than {MAX_DEPTH} deep",
                "If this is recursion on a tensor's value, write it as a `while` loop.",
            )
        return Region(self.tick(), self.root.compute)

    @contextlib.contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        outer = modes.grad, modes.amp
        self.regions.append(region)
        try:
            yield
            if (modes.grad, modes.amp) != outer:
                raise Unsupported("the gradient or AMP mode is left changed by a tensor branch")
        finally:
            self.regions.pop()
            modes.grad, modes.amp = outer

    def fresh(self, item: T) -> T:
        """Note a mutable object as new, so that the current region need not undo writes to it."""
        if self.active:
            self._created[id(item)] = self.clock, item
        return item

    def created(self, item: object) -> int:
        """When a mutable object was made; 0 if that was under no tensor condition."""
        return self._created.get(id(item), (0,))[0]

    def predates(self, item: object, region: Region) -> bool:
        if isinstance(item, Tensor):
            is_saved = (id(item), "data") in region.before or (id(item), "view") in region.before
            return is_saved or item._data.owner is not region
        return self.created(item) < region.started

    def must_undo(self, item: object) -> bool:
        """Whether a write to `item` now is one that the current region has to undo."""
        return self.active and self.predates(item, self.regions[-1])

    def require_current(self, item: object) -> None:
        """Refuse the original of a rebuilt object, to which a bound method or a view may lead."""
        if id(item) in self.rebuilt:
            raise Unsupported(
                f"a {type(item).__name__} made under a tensor condition has two names"
            )

    def save(self, place: Location) -> None:
        """Remember what `place` holds, before the current region first writes to it."""
        before = self.regions[-1].before
        if self.active and place.key not in before:
            before[place.key] = place, place.raw()

    def assign(self, variable: Variable, value: object) -> None:
        if variable.created < self.regions[-1].started:
            self.save(variable)
        variable.value = value

    def require_thawed(self, container: object) -> None:
        if id(container) in self.frozen:
            name = type(container).__name__
            raise Unsupported(f"a {name} that a loop replaces is also changed", "Make a new one.")

    def will_mutate(self, container: object) -> None:
        self.require_thawed(container)
        if self.must_undo(container):
            self.save(Contents(container))

    def store(self, place: Location, value: object) -> None:
        """Give `place` its merged value."""
        if isinstance(place, Variable):
            self.assign(place, value)
            return
        if value is LOST:
            raise Unsupported("state that a tensor branch or loop changes cannot be merged")
        if self.must_undo(place.holder):
            self.save(place)
        place.set(value)
