"""A copy-on-write layer over outside state, with a log of what the function wrote.

Traced code never changes a user's object. A write to one attribute, item or cell goes to an
OutsideVariable, an append to a buffer, and anything else to a working copy of the container.
`jit.plan` turns the log into the Effects that every call replays.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

import numpy as np

from tracer.core.errors import is_library_file
from tracer.jit.errors import Unsupported
from tracer.jit.guards.conditions import LacksKey
from tracer.jit.guards.effects import Place
from tracer.jit.guards.replay import Site
from tracer.jit.guards.sources import Attribute, Constant, Item, RawAttribute, Source, call_of
from tracer.jit.kinds import UNBOUND, builtin_base, member_of
from tracer.jit.symbolic.speculation import UNREAD, Speculation, Variable
from tracer.jit.symbolic.tracker import Tracked, Tracker, own_attribute, shown


class OutsideVariable(Variable):
    """One attribute, item or cell of an outside object. It is guarded only if it is read.

    `name` is the attribute's name or the item's key, and `first` what it held on entry.
    """

    def __init__(self, load: Callable[[], object], place: Place, name: Hashable, path: str) -> None:
        super().__init__(0, load=self._load_once)
        self._load, self.place, self.name, self.path = load, place, name, shown(path)
        self.first: object = UNREAD
        self.reads = 0

    def get(self) -> Any:
        self.reads += 1
        return super().get()

    def _load_once(self) -> object:
        if self.first is UNREAD:
            self.first = self._load()
        return self.first

    @property
    def is_changed(self) -> bool:
        return self.value is not UNREAD and self.value is not self.first


@dataclass(eq=False)
class Appended:
    """Items for the end of an outside list, which needs no guard on what the list holds."""

    target: Tracked
    items: list[object]


@dataclass(eq=False)
class WorkingCopy:
    """An outside container that was read whole: `contents` is what it holds now."""

    target: Tracked
    contents: Any
    first: Any

    @property
    def is_changed(self) -> bool:
        now, first = self.contents, self.first
        if isinstance(now, set):
            return bool(now != first)
        pairs = [*zip(now, first)]
        if isinstance(now, dict):
            pairs += zip(now.values(), first.values())
        return len(now) != len(first) or any(a is not b for a, b in pairs)


@dataclass(eq=False)
class Report:
    """A call such as `print`, to be made if `reached` ends true. Its arguments no longer change."""

    function: Callable[..., object]
    args: Sequence[object]
    kwargs: Mapping[str, object]
    sites: list[Site]
    reached: Variable


Write = OutsideVariable | Appended | WorkingCopy | Report


def _has_no_fallback(cls: type, name: str, is_slot: bool) -> bool:
    """Whether `instance.name` runs no code of the user's, even once the attribute is deleted."""
    hooks = (getattr(cls, hook, None) for hook in ("__getattribute__", "__getattr__"))
    if any(type(x) is FunctionType and not is_library_file(x.__code__.co_filename) for x in hooks):
        return False
    kinds = [type(vars(base)[name]) for base in cls.__mro__ if name in vars(base)]
    return is_slot or all(kind is FunctionType or not hasattr(kind, "__get__") for kind in kinds)


class Overlay:
    """`log` has one entry for each place, in the order that they were first written or copied,
    and one for each Report.

    An entry holds the place's latest value, which tensor branches undo and merge like any other.
    The other tables find entries by the id of the outside object.
    """

    def __init__(self, tracker: Tracker, speculation: Speculation) -> None:
        self.tracker, self.guards, self.speculation = tracker, tracker.guards, speculation
        self.log: dict[Write, None] = {}
        self.variables: dict[tuple[int, Hashable], OutsideVariable] = {}
        self.written: dict[tuple[int, Hashable], OutsideVariable] = {}
        self.appended: dict[int, Appended] = {}
        self.copies: dict[int, WorkingCopy] = {}
        self.watched: set[OutsideVariable] = set()  # read by a custom backward that is yet to run
        self.arrays: dict[int, np.ndarray] = {}  # read-only copies
        self._owners: dict[
            tuple[int, int], object
        ] = {}  # by the ids of a `__dict__` and its object

    def variable(
        self, holder: object, key: Hashable, load: Callable[[], object], place: Place, path: str
    ) -> OutsideVariable:
        """The one variable for `key` in `holder`."""
        found = self.variables.get((id(holder), key))
        if found is None:
            found = self.variables[id(holder), key] = OutsideVariable(load, place, key, path)
        return found

    def item(self, table: dict[Any, object], key: Hashable, path: str = "") -> OutsideVariable:
        if (found := self.variables.get((id(table), key))) is not None:
            return found
        tracker = self.tracker
        place = Item(tracker.source(table), Constant(key))
        path = path or f"{tracker.path(table)}[{key!r}]"

        def load() -> object:
            item = dict.get(table, key, UNBOUND)
            quick = type(table) is dict and item is not UNBOUND
            source = place if quick else call_of(dict.get, place.base, place.key, Constant(UNBOUND))
            return tracker.track(item, source, path, key)

        return self.variable(table, key, load, place, path)

    def attribute(self, owner: object, holder: Any, name: str) -> OutsideVariable:
        """`holder` is the owner's `__dict__`, or the owner itself for a `__slots__` entry."""
        if holder is not owner:
            self._owners[id(holder), id(owner)] = owner
        if (found := self.variables.get((id(holder), name))) is not None:
            return found
        tracked = self.tracker.tracked[id(owner)]
        base, cls, path = tracked.source, type(tracked.original), f"{tracked.path}.{name}"

        def load() -> object:
            item = member_of(owner, name) if holder is owner else holder.get(name, UNBOUND)
            if item is UNBOUND and holder is not owner:
                self.guards.require(LacksKey(own_attribute(tracked, "__dict__"), name))
                self.guards.note(path.lstrip("."), "not set on the instance")
                return item
            source: Source
            if item is not UNBOUND and _has_no_fallback(cls, name, holder is owner):
                source = Attribute(base, name)
            elif holder is owner:
                source = call_of(member_of, base, Constant(name))
            else:
                source = Item(own_attribute(tracked, "__dict__"), Constant(name))
            changing = name in getattr(cls, "_changing", ())
            return self.tracker.track(item, source, path, name, changing)

        return self.variable(holder, name, load, RawAttribute(base, name, builtin_base(cls)), path)

    def cell(self, cell: CellType, source: Source, path: str) -> OutsideVariable:
        tracker, source = self.tracker, self.guards.read(source)
        if tracker.tracks(cell):
            tracker.track(cell, source, path)
        else:
            tracker.tracked[id(cell)] = Tracked(cell, source, path, cell)
        place = Attribute(source, "cell_contents")

        def load() -> object:
            item = member_of(cell, place.name)
            if_empty = call_of(member_of, source, Constant(place.name))
            return tracker.track(item, if_empty if item is UNBOUND else place, path)

        return self.variable(cell, None, load, place, path)

    def write(self, owner: object, holder: object, key: Hashable, value: object) -> None:
        """Set the variable made for `holder` and `key`, which belongs to `owner`."""
        variable = self.written[id(holder), key] = self.variables[id(holder), key]
        self.log[variable] = None
        if variable in self.watched:
            raise Unsupported(f"{variable.path} is changed, though a custom backward reads it")
        if id(holder) in self.copies:
            raise Unsupported(f"{key} is assigned after its whole namespace has been read")
        if value is UNBOUND:
            variable.get()
        self.tracker.distinct.add(type(owner))
        self.speculation.assign(variable, value)

    def has_written(self, holder: object) -> bool:
        return any(at == id(holder) for at, _ in self.written)

    def append_buffer(self, target: list[object]) -> list[object]:
        """The list that takes what is appended to an outside one."""
        self.tracker.distinct.add(list)
        if id(target) not in self.appended:
            entry = self.appended[id(target)] = Appended(self.tracker.tracked[id(target)], [])
            self.log[entry] = None
        return self.appended[id(target)].items

    def adopt_copy(self, container: object, contents: Any) -> None:
        """Have `contents` stand for a container from now on, with the writes so far made to it."""
        entry = WorkingCopy(self.tracker.tracked[id(container)], contents, contents.copy())
        self.copies[id(container)], self.log[entry] = entry, None
        for at, key in [place for place in self.written if place[0] == id(container)]:
            variable = self.written.pop((at, key))
            del self.log[variable]
            if variable.value is UNBOUND:
                contents.pop(key, None)
            elif variable.value is not UNREAD:
                contents[key] = variable.value
        if (appended := self.appended.pop(id(container), None)) is not None:
            del self.log[appended]
            contents.extend(appended.items)

    def require_distinct(self) -> None:
        """`Tracker.require_distinct`, given that a dict may turn out to be an object's own."""
        tracker, written = self.tracker, {holder for holder, _ in self.written}
        every = dict in tracker.distinct
        for owner in [x for (at, _), x in self._owners.items() if every or at in written]:
            tracker.namespace(owner, "__dict__")
            tracker.distinct.add(dict)
        tracker.require_distinct()
