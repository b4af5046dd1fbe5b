"""Everything that existed before the call: reading it adds guards, writing it leaves it alone.

Traced code holds outside objects as they are, except that tensors become stand-ins and tuples are
rebuilt. Their attributes and items are reached only through here. Objects are guarded by class,
not identity, so a fresh batch or a second instance needs no new trace.
"""

from __future__ import annotations

import keyword
import re
import reprlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import BuiltinFunctionType, CellType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.core.dispatch import Composite
from tracer.core.gradients import ZERO, MaybeGradient
from tracer.core.recorder import Lazy
from tracer.core.tensor import Tensor, from_host, wrap
from tracer.ir.block import Value
from tracer.jit.errors import Unsupported
from tracer.jit.flow.links import Boundary
from tracer.jit.guards import UNBOUND, is_atom
from tracer.jit.journal import UNREAD, Variable
from tracer.jit.kinds import CONTAINERS, describe, is_builtin_class, is_permanent, member_of
from tracer.jit.numbers import HostNumber, kind_of

if TYPE_CHECKING:
    from tracer.jit.trace import Trace

_PARTS = ("rows", "offsets", "inner offsets")  # of a Ragged, as paths name them
_TABLE_ITEM = re.compile(r"\._(?:sub_layers|parameters|buffers)\['([^']*)'\]")  # of a Layer
MAX_ITEMS = 10_000  # in a container whose contents are guarded


@dataclass(eq=False)
class Known:
    """An outside object, its variable in the guards, and what traced code holds in its place."""

    original: Any
    name: str
    path: str
    stand_in: Any


@dataclass(eq=False)
class Input(Known):
    """An outside tensor. `before` is its stand-in's first (edge, stop_gradient)."""

    lazy: Lazy
    before: tuple[Any, bool]
    gradient: Any = UNREAD


class Slot(Variable):
    """One attribute, item or cell. `store` and `delete` are statements for the call's effects."""

    def __init__(self, load: Callable[[], Any], store: Callable[[str], str], delete: str) -> None:
        super().__init__(0, load=self._load_once)
        self._load, self.store, self.delete = load, store, delete
        self.first = UNREAD

    def _load_once(self) -> Any:
        if self.first is UNREAD:
            self.first = self._load()
        return self.first


class Outside:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.guards = trace.guards
        self.known: dict[int, Known] = {}  # by the id of the original and of the stand-in
        self.paths: dict[str, dict[str, int]] = {}
        self.inputs: list[Input] = []
        self.slots: dict[tuple[int, Hashable], Slot] = {}
        self.written: dict[tuple[int, Hashable], Slot] = {}
        self.copies: dict[int, tuple[Any, Any]] = {}  # a container's working copy, and first state
        self.appended: dict[int, list[Any]] = {}
        self.owners: dict[tuple[int, int], Any] = {}  # by the ids of a `__dict__` and its object
        self.distinct: set[type] = set()  # classes whose instances must not turn out to be one

    def holds(self, item: Any) -> bool:
        return id(item) in self.known

    def name(self, item: Any) -> str:
        return self.known[id(item)].name

    def path(self, item: Any) -> str:
        return self.known[id(item)].path

    def track(self, item: Any, expression: str, path: str, changing: bool = False) -> Any:
        """Guard `item`, which `expression` gave, and return what traced code should hold."""
        guards, kind, path = self.guards, type(item), _TABLE_ITEM.sub(r".\1", path).lstrip(".")
        if is_atom(item):
            return self._atom(item, expression, path, changing)
        if item is UNBOUND:
            guards.require(f"{expression} is UNBOUND")
            guards.note(path, "not set")
            return item
        if (known := self.known.get(id(item))) is not None:
            if guards.read(expression) != known.name:
                guards.require(f"{guards.read(expression)} is {known.name}")
                if known.path != path:
                    guards.note(path, f"the same object as {known.path}")
            return known.stand_in
        if (fixed := self._fixed(item)) is not None:
            if fixed != expression:
                guards.require(f"{expression} is {fixed}")
            guards.note(path, describe(item))
            self.known[id(item)] = Known(item, fixed, path, item)
            return item
        name = guards.read(expression)
        cls = self.track_class(kind)
        guards.require(f"type({name}) is {cls}")
        if isinstance(item, Tensor):
            return self._tensor(item, name, path)
        guards.note(path, describe(item))
        stand_in = self._rebuilt(item, name, path)
        if kind is not MethodType and kind is not BuiltinFunctionType and kind is not tuple:
            self.known[id(item)] = Known(item, name, path, stand_in)
        self.known[id(stand_in)] = Known(item, name, path, stand_in)
        return stand_in

    def track_class(self, cls: type) -> str:
        if id(cls) not in self.known:
            self.known[id(cls)] = Known(cls, self._fixed(cls) or "", cls.__name__, cls)
        return self.name(cls)

    def _fixed(self, item: Any) -> str | None:
        """For what is guarded by identity, an expression for it."""
        if is_permanent(item):
            return self.guards.constant(item)
        return self.guards.weak(item) if isinstance(item, type) else None

    def _atom(self, item: Any, expression: str, path: str, changing: bool) -> Any:
        guards = self.guards
        namesakes = self.paths.setdefault(path, {})  # such as the defaults of two `forward`s
        if position := namesakes.setdefault(expression, len(namesakes)):
            path = f"{path} ({position + 1})"
        if kind_of(item) in (int, float) and isinstance(item, int | float | np.number):
            plain = type(item) in (int, float) or isinstance(item, np.number)
            if plain and (self.trace.lessons.has_changed(path, repr(item)) or changing):
                name = guards.read(expression)
                guards.require(f"type({name}) is {guards.constant(type(item))}")
                guards.note(path, f"a variable {type(item).__name__}")
                return HostNumber(self.trace, name, item, path)
        guards.require_value(expression, item)
        guards.note(path, reprlib.repr(item))
        return item

    def _rebuilt(self, item: Any, name: str, path: str) -> Any:
        kind = type(item)
        if kind is tuple or (isinstance(item, tuple) and hasattr(kind, "_fields")):
            return tuple.__new__(kind, self.items(item, name, path))
        if kind is slice:
            fields = ("start", "stop", "step")
            return slice(
                *[self.track(getattr(item, f), f"{name}.{f}", f"{path}.{f}") for f in fields]
            )
        if kind is frozenset:
            return frozenset(self.items(item, name, path))
        if kind is MethodType:
            shown = f"{path}.__self__" if path else "self"
            owner = self.track(item.__self__, f"{name}.__self__", shown)
            return MethodType(self.track(item.__func__, f"{name}.__func__", path + "()"), owner)
        if kind is BuiltinFunctionType and type(item.__self__) in CONTAINERS:
            self.guards.require_value(f"{name}.__name__", item.__name__)
            owner = self.track(item.__self__, f"{name}.__self__", f"{path}.__self__")
            return MethodType(getattr(type(owner), item.__name__), owner)
        if isinstance(item, Composite):
            return item._from_parts(self.items(item._parts(), f"{name}._parts()", path, _PARTS))
        if kind is np.ndarray:
            dtype = self.guards.constant(item.dtype)
            self.guards.require(f"{name}.shape == {item.shape} and {name}.dtype == {dtype}")
        return item

    def items(self, sequence: Any, expression: str, path: str, keys: Any = None) -> list[Any]:
        if len(sequence) > MAX_ITEMS:
            raise Unsupported(f"{path} has more than {MAX_ITEMS} items to guard", "Use a tensor.")
        names = self.guards.unpack(expression, len(sequence))
        self.guards.note(f"len({path})", str(len(sequence)))
        fields = [f".{field}" for field in getattr(type(sequence), "_fields", ())]
        steps = fields or [f"[{key}]" for key in keys or range(len(names))]
        return [self.track(x, name, path + step) for x, name, step in zip(sequence, names, steps)]

    # Tensors

    def _tensor(self, tensor: Tensor, name: str, path: str) -> Tensor:
        guards = self.guards
        guards.require(f"{name}._type is {guards.constant(tensor._type)}")
        guards.require(f"not {name}._stop" if not tensor._stop else f"{name}._stop")
        role = "" if tensor._stop else " leaf" if tensor._edge is None else " result"
        guards.note(path, f"{tensor._type}{role}{role and ' with stop_gradient=False'}")
        lazy = self.trace.root.define(Value(tensor._type, path))
        stand_in: Tensor = wrap(lazy, tensor._type, type(tensor))
        stand_in._stop, stand_in._grad = tensor._stop, UNREAD
        if not tensor._stop:
            guards.require(f"{name}._edge is {'None' if tensor._edge is None else 'not None'}")
            stand_in._edge = None if tensor._edge is None else (Boundary(()), 0)
        known = Input(tensor, name, path, stand_in, lazy, (stand_in._edge, tensor._stop))
        stand_in._bounds = None if tensor._type.inexact else known
        self.known[id(tensor)] = self.known[id(stand_in)] = known
        self.inputs.append(known)
        self.trace.links.settle(stand_in)
        return stand_in

    def converted(self, array: np.ndarray[Any, Any], dtype: Any = None) -> Tensor:
        """An outside NumPy array as an input that is copied anew on every call."""
        guards, recorder = self.guards, self.trace
        expression = f"{guards.constant(from_host)}({self.name(array)}, {guards.constant(dtype)})"
        with recorder.suspended():
            tensor = from_host(array, dtype)
        stand_in: Tensor = self.track(tensor, expression, f"to_tensor({self.path(array)})")
        return stand_in

    def will_write_tensor(self, tensor: Tensor, field: str = "_data") -> None:
        known = self.known.get(id(tensor))
        if known is None:
            return
        self.distinct.add(Tensor)
        if field == "_data":
            self._require_unset(known, "_on_write", "it is another tensor's .data or .grad")
        elif field == "_stop":
            self._require_unset(known, "_edge", "its stop_gradient is set though it is no leaf")

    def require_no_hooks(self, leaf: Tensor) -> None:
        if id(leaf) in self.known:
            self._require_unset(self.known[id(leaf)], "_hooks", "it has a gradient hook")

    def _require_unset(self, known: Known, field: str, reason: str) -> None:
        is_set = bool(getattr(known.original, field))
        self.guards.require(f"{'' if is_set else 'not '}{known.name}.{field}")
        if is_set:
            raise Unsupported(f"{known.path} cannot be used so: {reason}")

    def first_gradient(self, stand_in: Tensor, exact: bool) -> Any:
        """The `.grad` that an outside tensor has on entry."""
        known = self.known[id(stand_in)]
        assert isinstance(known, Input)
        state, path = known.original._grad, f"{known.path}.grad"
        name = self.guards.read(f"{known.name}._grad")
        if isinstance(state, Tensor):
            known.gradient = self.track(state, name, path)
        elif exact:
            self.guards.require(f"{name} is {self.guards.constant(state)}")
            self.guards.note(path, repr(state))
            known.gradient = state
        elif known.gradient is UNREAD:
            # One trace serves both before the first backward pass and after clear_grad().
            self.guards.require(f"{name} is {self.guards.constant(ZERO)} or {name} is None")
            self.guards.note(path, "None or cleared")
            present = HostNumber(self.trace, f"({name} is not None)", state is ZERO, path)
            known.gradient = MaybeGradient(None, present.operand())
        return known.gradient

    # Attributes, items and cells

    def slot(self, holder: Any, key: Hashable, load: Callable[[], Any], target: str) -> Slot:
        """The variable for one place in `holder`. `target` is how the guards would assign to it."""
        found = self.slots.get((id(holder), key))
        if found is None:
            found = self.slots[id(holder), key] = Slot(
                load, lambda x: f"{target} = {x}", f"del {target}"
            )
        return found

    def item_slot(self, table: dict[Any, Any], key: Hashable, path: str | None = None) -> Slot:
        name, text = self.name(table), self.guards.constant(key)

        def load() -> Any:
            item = dict.get(table, key, UNBOUND)
            quick = type(table) is dict and item is not UNBOUND
            expression = f"{name}[{text}]" if quick else f"dict.get({name}, {text}, UNBOUND)"
            return self.track(item, expression, path or f"{self.path(table)}[{key!r}]")

        return self.slot(table, key, load, f"{name}[{text}]")

    def attribute_slot(self, owner: Any, holder: Any, key: str) -> Slot:
        """`holder` is the owner's `__dict__`, or the owner itself for a `__slots__` entry."""
        if holder is not owner:
            self.owners[id(holder), id(owner)] = owner
        found = self.slots.get((id(holder), key))
        if found is not None:
            return found
        known, guards = self.known[id(owner)], self.guards
        name, cls = known.name, type(known.original)

        def load() -> Any:
            path = f"{known.path}.{key}".lstrip(".")
            item = member_of(owner, key) if holder is owner else holder.get(key, UNBOUND)
            if item is UNBOUND and holder is not owner:
                guards.require(f"{key!r} not in {name}.__dict__")
                guards.note(path, "not set on the instance")
                return item
            plain = type(cls.__getattribute__) is not FunctionType and key.isidentifier()
            if plain and item is not UNBOUND and not keyword.iskeyword(key):
                expression = f"{name}.{key}"
            elif holder is owner:
                expression = f"{guards.constant(member_of)}({name}, {key!r})"
            else:
                expression = f"object.__getattribute__({name}, {key!r})"
            return self.track(item, expression, path, key in getattr(cls, "_changing", ()))

        maker = guards.constant(next(base for base in cls.__mro__ if is_builtin_class(base)))
        found = self.slots[id(holder), key] = Slot(
            load,
            lambda value: f"{maker}.__setattr__({name}, {key!r}, {value})",
            f"{maker}.__delattr__({name}, {key!r})",
        )
        return found

    def cell_slot(self, cell: CellType, expression: str, path: str) -> Slot:
        guards = self.guards
        name = guards.read(expression)
        if id(cell) in self.known:
            self.track(cell, name, path)
        else:
            self.known[id(cell)] = Known(cell, name, path, cell)

        def load() -> Any:
            item = member_of(cell, "cell_contents")
            empty = f"{guards.constant(member_of)}({name}, 'cell_contents')"
            return self.track(item, empty if item is UNBOUND else f"{name}.cell_contents", path)

        return self.slot(cell, None, load, f"{name}.cell_contents")

    def field(self, owner: Any, name: str) -> Any:
        """An attribute of a built-in object that nobody assigns, such as a property's getter."""
        item = getattr(owner, name)
        return self.track(item, f"{self.name(owner)}.{name}", f"{self.path(owner)}.{name}")

    def namespace(self, owner: Any, name: str) -> Any:
        """The `__dict__` of an object or module, or the `__globals__` of a function."""
        known, guards = self.known[id(owner)], self.guards
        table = object.__getattribute__(known.original, name)
        lasting = guards.is_constant(known.name)
        expression = guards.constant(table) if lasting else guards.read(f"{known.name}.{name}")
        first = self.known.setdefault(
            id(table), Known(table, expression, f"vars({known.path})", table)
        )
        if first.name != expression:
            guards.require(f"{expression} is {first.name}")
        return table

    def write(self, owner: Any, holder: Any, key: Hashable, value: Any) -> None:
        """Set the slot made for `holder` and `key`, which belongs to `owner`."""
        slot = self.written.setdefault((id(holder), key), self.slots[id(holder), key])
        if id(holder) in self.copies:
            raise Unsupported(f"{key} is assigned after its whole namespace has been read")
        if value is UNBOUND:
            slot.get()
        self.distinct.add(type(owner))
        self.trace.assign(slot, value)

    def require_distinct(self) -> None:
        """Objects that were traced as separate, where it mattered, have to be separate."""
        # A dict may also turn out to be an object's `__dict__`.
        written = {holder for holder, _ in self.written}
        every = dict in self.distinct
        exposed = [owner for (at, _), owner in self.owners.items() if every or at in written]
        for owner in exposed:
            self.namespace(owner, "__dict__")
            self.distinct.add(dict)
        entries = dict.fromkeys(self.known.values())
        for cls in self.distinct:
            names = {e.name: None for e in entries if isinstance(e.original, cls)}
            if len(names) > 1:
                listed = ", ".join(name if cls is Tensor else f"id({name})" for name in names)
                self.guards.require(f"len({{{listed}}}) == {len(names)}")
