"""Everything that existed before the call. Tracking an object guards what the trace knows of it.

Traced code holds outside objects as they are, except that tensors become stand-ins and tuples are
rebuilt. Objects are guarded by class, not identity, so a fresh batch or a second instance needs no
new trace. Their attributes and items are reached only through the `overlay`.
"""

from __future__ import annotations

import operator
import re
import reprlib
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, cast

import numpy as np

from tracer.core import views
from tracer.core.autograd.gradients import CLEARED, CLEARED_SPARSE, Gradient
from tracer.core.autograd.node import Edge, Parent
from tracer.core.autograd.tape import is_hooked
from tracer.core.dtypes import DTypeLike
from tracer.core.element_count import ElementCount
from tracer.core.modes import ModeScope
from tracer.core.ranges.measures import range_of
from tracer.core.recorder import Lazy
from tracer.core.tensor import Parameter, Tensor, from_host, wrap
from tracer.ir.block import Value
from tracer.ir.sizes import is_free
from tracer.ir.types import TensorType, tensor_type
from tracer.jit.errors import Retry, Unsupported
from tracer.jit.guards.builder import Guards
from tracer.jit.guards.conditions import (
    AreApart,
    AreDistinct,
    Equals,
    HasType,
    Is,
    IsAnyOf,
    IsTrue,
    Refresh,
)
from tracer.jit.guards.sources import (
    NONE,
    Attribute,
    Call,
    Constant,
    Field,
    RawAttribute,
    Source,
    call_of,
)
from tracer.jit.kinds import (
    CONTAINERS,
    UNBOUND,
    describe,
    hidden_override,
    is_atom,
    is_disguised,
    is_permanent,
)
from tracer.jit.symbolic.free_sizes import FreeSizes
from tracer.jit.symbolic.links import Boundary, Links
from tracer.jit.symbolic.number_inputs import NumberInputs
from tracer.jit.symbolic.numbers import HostNumber, kind_of
from tracer.jit.symbolic.profile import Profile
from tracer.jit.symbolic.range_guards import InputRange
from tracer.jit.symbolic.row_capacities import DoesNotFit, parts_at, shared_capacity
from tracer.jit.symbolic.set_orders import SetOrders
from tracer.jit.symbolic.size_profile import Obstacle, Place
from tracer.jit.symbolic.speculation import Speculation
from tracer.ragged.base import RaggedBase

_PARTS = ("rows", "offsets", "inner offsets")  # of a Ragged, as paths name them
_TABLE_ITEM = re.compile(r"\._(?:sublayer|parameter|buffer)_table\['([^']*)'\]")  # of a Layer
MAX_ITEMS = 10_000  # in a container whose contents are guarded

UNREAD_GRADIENT = Gradient(None)  # a stand-in's `_grad` while it is whatever the original's is


@dataclass(eq=False)
class Tracked:
    """An outside object, and what traced code holds in its place.

    `path` is how messages name it. `keys` are the attribute names and dict keys that it was found
    under, with None for any other way of getting to it.
    """

    original: Any
    source: Source
    path: str
    stand_in: Any
    keys: set[Hashable] = field(default_factory=set, kw_only=True)


@dataclass(eq=False)
class TensorInput(Tracked):
    """An outside tensor, with what its stand-in had on entry."""

    lazy: Lazy
    edge: Edge | None
    stop: bool
    gradient: Gradient | None = UNREAD_GRADIENT
    is_reshaped: bool = False  # so it matters to a write whether it is contiguous


def own_attribute(owner: Tracked, name: str) -> Source:
    """A source for an attribute such as `__dict__`, which passes by the user's own hook."""
    cls = type(owner.original)
    if type(cls.__getattribute__) is FunctionType:
        return RawAttribute(owner.source, name, object)
    return Attribute(owner.source, name)


def shown(path: str) -> str:
    """A path as the user would write it: `self.fc` for `self._sublayer_table['fc']`."""
    return _TABLE_ITEM.sub(r".\1", path).lstrip(".")


def _shown_type(kind: TensorType, tensor: Tensor) -> str:
    sizes = ["any" if is_free(dim) else str(dim) for dim in kind.shape]
    return str(kind) if kind is tensor._type else f"{kind.dtype.name}[{', '.join(sizes)}]"


def require_plain_container(cls: type) -> None:
    if (name := hidden_override(cls)) is not None:
        raise Unsupported(f"{cls.__name__} overrides {name}", "Use the base class.")


class Tracker:
    def __init__(
        self,
        numbers: NumberInputs[HostNumber],
        speculation: Speculation,
        links: Links,
        profile: Profile,
    ) -> None:
        self.guards: Guards = numbers.guards
        self.tracked: dict[int, Tracked] = {}  # by the id of the original and of the stand-in
        self.inputs: list[TensorInput] = []
        self.distinct: set[type] = set()  # classes whose instances must not turn out to be one
        self.set_orders = SetOrders()
        self.sizes = FreeSizes(numbers, speculation, profile.sizes)
        self._ragged_parts: dict[str, int] = {}  # by path: 0 for rows, and the level plus 1
        self._refitted: set[Source] = set()  # Raggeds' rows that are copies at another capacity
        self._numbers, self._root, self._links, self._profile = (
            numbers,
            speculation.root,
            links,
            profile,
        )
        self._namesakes: dict[str, dict[Source, int]] = {}

    def tracks(self, item: object) -> bool:
        return id(item) in self.tracked

    def source(self, item: object) -> Source:
        return self.tracked[id(item)].source

    def path(self, item: object) -> str:
        return self.tracked[id(item)].path

    def track(
        self, item: object, source: Source, path: str, key: Hashable = None, changing: bool = False
    ) -> Any:
        """Guard `item`, which `source` gave, and return what traced code should hold.

        A number that is `changing` is an input from the first trace on.
        """
        guards, kind, path = self.guards, type(item), shown(path)
        if is_disguised(kind):
            guards.require(HasType(guards.read(source), self.track_class(kind)))
            raise Unsupported(f"{path} is a proxy, a {kind.__name__}", "Use the object itself.")
        if kind is ElementCount:  # what `x.size` gave, which traced code holds as a plain int
            guards.require(HasType(guards.read(source), self.track_class(kind)))
            item, source = int(cast(int, item)), call_of(int, guards.read(source))
        if is_atom(item):
            return self._atom(item, source, path, changing)
        if item is UNBOUND:
            guards.require_same(source, Constant(UNBOUND))
            guards.note(path, "not set")
            return item
        if (tracked := self.tracked.get(id(item))) is not None:
            if guards.read(source) != tracked.source:
                guards.require_same(guards.read(source), tracked.source)
                tracked.keys.add(key)
                if tracked.path != path:
                    guards.note(path, f"the same object as {tracked.path}")
            return tracked.stand_in
        if (fixed := self._by_identity(item)) is not None:
            guards.require_same(source, fixed)
            guards.note(path, describe(item))
            self.tracked[id(item)] = Tracked(item, fixed, path, item)
            return item
        source = guards.read(source)
        guards.require(HasType(source, self.track_class(kind)))
        if isinstance(item, Tensor):
            return self._tensor(item, source, path, key)
        guards.note(path, describe(item))
        stand_in = self._rebuilt(item, source, path)
        tracked = self.tracked[id(stand_in)] = Tracked(item, source, path, stand_in)
        if kind is not MethodType and kind is not BuiltinFunctionType and kind is not tuple:
            self.tracked[id(item)] = tracked
        return stand_in

    def track_constant(self, item: object, path: str) -> Any:
        """`track` for an object that is the same on every call."""
        return self.track(item, Constant(item), path)

    def track_class(self, cls: type) -> Source:
        if id(cls) not in self.tracked:
            source = Constant(cls) if is_permanent(cls) else self.guards.weak(cls)
            self.tracked[id(cls)] = Tracked(cls, source, cls.__name__, cls)
        return self.source(cls)

    def track_items(
        self, items: Collection[object], source: Source, path: str, keys: Sequence[str] = ()
    ) -> list[Any]:
        if len(items) > MAX_ITEMS:
            raise Unsupported(f"{path} has more than {MAX_ITEMS} items to guard", "Use a tensor.")
        sources = self.guards.unpack(source, len(items))
        self.guards.note(f"len({path})", str(len(items)))
        fields = [f".{name}" for name in getattr(type(items), "_fields", ())]
        steps = fields or [f"[{key}]" for key in keys or range(len(items))]
        return [self.track(x, at, path + step) for x, at, step in zip(items, sources, steps)]

    def field(self, owner: object, name: str) -> Any:
        """An attribute of a built-in object that nobody assigns, such as a property's getter."""
        source = Attribute(self.source(owner), name)
        return self.track(getattr(owner, name), source, f"{self.path(owner)}.{name}")

    def namespace(self, owner: object, name: str) -> dict[str, object]:
        """The `__dict__` of an object or module, or the `__globals__` of a function."""
        tracked = self.tracked[id(owner)]
        table: dict[str, object] = object.__getattribute__(tracked.original, name)
        lasting = isinstance(tracked.source, Constant)
        source: Source = Constant(table)
        if not lasting:
            source = self.guards.read(own_attribute(tracked, name))
        new = Tracked(table, source, f"vars({tracked.path})", table)
        self.guards.require_same(source, self.tracked.setdefault(id(table), new).source)
        return table

    def require_distinct(self) -> None:
        """Objects that were traced as separate, where it mattered, have to be separate."""
        entries = dict.fromkeys(self.tracked.values())
        for cls in self.distinct:
            sources = dict.fromkeys(x.source for x in entries if isinstance(x.original, cls))
            if len(sources) > 1:
                self.guards.require(AreDistinct(tuple(sources), hashed_by_identity=cls is Tensor))

    def _by_identity(self, item: object) -> Source | None:
        """For what is guarded by identity, a source for that very object."""
        if is_permanent(item):
            return Constant(item)
        return self.guards.weak(item) if isinstance(item, type) else None

    def _atom(self, item: object, source: Source, path: str, changing: bool) -> object:
        guards = self.guards
        namesakes = self._namesakes.setdefault(path, {})  # such as the defaults of two `forward`s
        if position := namesakes.setdefault(source, len(namesakes)):
            path = f"{path} ({position + 1})"
        plain = type(item) in (int, float) or isinstance(item, np.number)
        if plain and kind_of(item) and (self._profile.has_changed(path, repr(item)) or changing):
            source = guards.read(source)
            guards.require(HasType(source, Constant(type(item))))
            guards.note(path, f"a variable {type(item).__name__}")
            return self._number(item, source, path)
        guards.require_value(source, item)
        guards.note(path, reprlib.repr(item))
        return item

    def _number(self, item: Any, source: Source, path: str) -> object:
        if type(item) is int:
            self._numbers.integers.add(path)
            if path in self._profile.sizes.numbers:
                if (name := self.sizes.group_of(Place(path), item, True)) is not None:
                    return self.sizes.number(self.sizes.bind(name, source, item))
        return HostNumber(self._numbers, source, item, path)

    def _ragged(self, item: RaggedBase, source: Source, path: str) -> object:
        self._ragged_parts.update({f"{path}[{name}]": i for i, name in enumerate(_PARTS)})
        capacity = shared_capacity(self._profile.sizes, path, item)
        if capacity is None:
            parts, tensors = Call(Field(source, "_parts")), item._parts()
        else:
            parts = call_of(parts_at, source, Constant(capacity), raises=(DoesNotFit,))
            with ModeScope("recorder", None):
                tensors = parts_at(item, capacity)
            self.sizes.looseness += 1
        stand_ins = self.track_items(tensors, parts, path, _PARTS)
        self._refitted.update([self.source(stand_ins[0])] if capacity else [])
        return item._from_parts(stand_ins)

    def _rebuilt(self, item: Any, source: Source, path: str) -> object:
        """An immutable object with stand-ins for what it holds. Any other stays as it is."""

        def part(name: str, path: str) -> Any:
            return self.track(getattr(item, name), Field(source, name), path)

        kind = type(item)
        if kind is tuple or (isinstance(item, tuple) and hasattr(kind, "_fields")):
            require_plain_container(kind)
            return tuple.__new__(kind, self.track_items(item, source, path))
        if kind is slice:
            return slice(*[part(name, f"{path}.{name}") for name in ("start", "stop", "step")])
        if kind is frozenset:
            members = self.track_items(item, source, path)
            made = frozenset(members)
            self.set_orders.note(made, members)
            return made
        if kind is MethodType:
            owner = part("__self__", f"{path}.__self__" if path else "self")
            return MethodType(part("__func__", path + "()"), owner)
        if kind is BuiltinFunctionType and type(item.__self__) in CONTAINERS:
            self.guards.require_value(Field(source, "__name__"), item.__name__)
            owner = part("__self__", f"{path}.__self__")
            return MethodType(getattr(type(owner), item.__name__), owner)
        if isinstance(item, RaggedBase):
            return self._ragged(item, source, path)
        if kind is np.ndarray:
            self.guards.require(Equals(Field(source, "ndim"), Constant(item.ndim)))
            self.guards.require(Equals(Field(source, "dtype"), Constant(item.dtype)))
        return item

    # Tensors

    def _tensor(self, tensor: Tensor, source: Source, path: str, key: Hashable) -> Tensor:
        guards = self.guards
        if not isinstance(tensor, Parameter):  # which is never a view
            guards.require(Refresh(source))
            with ModeScope("recorder", None):
                tensor._refresh()
        kind = self._type(tensor, source, path)
        guards.require(IsTrue(Field(source, "_stop"), tensor._stop))
        role = "" if tensor._stop else " leaf" if tensor._edge is None else " result"
        role += role and " with stop_gradient=False"
        guards.note(path, _shown_type(kind, tensor) + role)
        lazy = self._root.define(Value(kind, path))
        stand_in: Tensor = wrap(lazy, kind, type(tensor))
        stand_in._stop, stand_in._grad = tensor._stop, UNREAD_GRADIENT
        if not tensor._stop:
            guards.require(Is(Field(source, "_edge"), NONE, tensor._edge is None))
            stand_in._edge = None if tensor._edge is None else (Boundary(()), 0)
        tracked = TensorInput(
            tensor, source, path, stand_in, lazy, stand_in._edge, tensor._stop, keys={key}
        )
        stand_in._bounds = InputRange(range_of, source, tensor, path, lazy)
        self.tracked[id(tensor)] = self.tracked[id(stand_in)] = tracked
        self.inputs.append(tracked)
        self._links.bind(stand_in)
        return stand_in

    def _type(self, tensor: Tensor, source: Source, path: str) -> TensorType:
        """The type of a tensor's stand-in, guarded. Weights and other state have no free size."""
        guards, kind, part = self.guards, tensor._type, self._ragged_parts.get(path)
        extra = int(bool(part))  # there is one offset more than there are sequences
        names: list[str | None] = [None] * len(kind.shape)
        if not tensor.persistable and self._numbers.guarded:
            for axis in range(part == 0, len(names)):  # rows have a capacity of their own
                names[axis] = self.sizes.group_of(Place(path, axis), kind.shape[axis] - extra)
        if not any(names):
            guards.require(Is(Field(source, "_type"), Constant(kind)))
            return kind
        own = guards.read(Field(source, "_type"))
        guards.require(Equals(Field(own, "dtype"), Constant(kind.dtype)))
        guards.require(IsTrue(Field(own, "weak"), kind.weak))
        shape = []
        for name, size, at in zip(
            names, kind.shape, guards.unpack(Field(own, "shape"), len(names))
        ):
            if name is None:
                guards.require(Equals(at, Constant(size)))
            shape.append(size if name is None else self.sizes.bind(name, at, size - extra, extra))
        return tensor_type(shape, kind.dtype, kind.weak)

    def shape_of(self, array: np.ndarray) -> tuple[int, ...]:
        """That of a NumPy array, whose sizes vary as any outside ints do."""
        if not self.tracks(array):
            return array.shape
        source, path = Field(self.source(array), "shape"), f"{self.path(array)}.shape"
        return tuple(self.track_items(array.shape, source, path))

    def converted(self, array: np.ndarray, dtype: DTypeLike = None) -> Tensor:
        """An outside NumPy array as an input that is copied anew on every call."""
        bad_contents = (OverflowError, ValueError, TypeError, RuntimeWarning)
        source = call_of(from_host, self.source(array), Constant(dtype), raises=bad_contents)
        with ModeScope("recorder", None):
            tensor = from_host(array, dtype)
        stand_in: Tensor = self.track(tensor, source, f"{self.path(array)} as a tensor")
        return stand_in

    def will_write_tensor(self, tensor: Tensor, field: str = "_data") -> None:
        tracked = self.tracked.get(id(tensor))
        if tracked is None:
            return
        if tracked.source in self._refitted:
            self._profile.sizes.fixed[Place(tracked.path, 0)] = Obstacle("it is written to", None)
            raise Retry
        self.distinct.add(Tensor)
        if field == "_data":
            if not isinstance(tracked.original, Parameter):
                self._require_unset(tracked, "_read_only", "it cannot be written to")
        elif field == "_stop":
            self._require_unset(tracked, "_edge", "its stop_gradient is set though it is no leaf")

    def require_unshared(self, tensor: Tensor) -> None:
        if (tracked := self.tracked.get(id(tensor))) is not None:
            if self._guarded(views.is_shared, tracked):
                raise Unsupported(f"{tracked.path} gets new memory, and shares its old")

    def is_contiguous(self, tensor: Tensor) -> bool:
        tracked = self.tracked.get(id(tensor))
        return tracked is None or self._guarded(views.is_contiguous, tracked)

    def _guarded(self, test: Callable[..., bool], tracked: Tracked, *more: bool) -> bool:
        with ModeScope("recorder", None):
            answer = test(tracked.original, *more)
        self.guards.require(IsTrue(call_of(test, tracked.source, *map(Constant, more)), answer))
        self.guards.note(f"{test.__name__}({tracked.path})", repr(answer))
        return answer

    def require_apart(self) -> None:
        """An input that is written to must share memory with no other. They were traced apart."""
        written = [x for x in self.inputs if x.stand_in._data is not x.lazy]
        for tracked in written:
            if not isinstance(tracked.original, Parameter):
                is_view = tracked.original._view is not None
                self.guards.require(IsTrue(Field(tracked.source, "_view"), is_view))
                self.guards.note(f"{tracked.path} is a view", repr(is_view))
                if is_view:
                    self._require_writable_view(tracked)
        read = [x for x in self.inputs if x.stand_in._data is x.lazy]
        read = [x for x in read if not isinstance(x.original, Parameter)]
        bases = {id(x.original) for x in written}
        for tracked in read:
            if id(root := views.root_of(tracked.original)) in bases:
                base = self.tracked[id(root)]
                self.guards.require(Is(call_of(views.root_of, tracked.source), base.source))
                raise Unsupported(f"{tracked.path} is a view of {base.path}, which is written to")
        if written and read:
            sources = [tuple([x.source for x in group]) for group in (read, written)]
            self.guards.require(AreApart(*sources))

    def _require_writable_view(self, tracked: TensorInput) -> None:
        others = [x for x in self.inputs if x is not tracked]
        on_tape = tracked.stand_in._edge != tracked.edge
        if not self._guarded(views.is_writable, tracked, on_tape):
            raise Unsupported(f"{tracked.path} is a view of a tensor that cannot be written to")
        if tracked.is_reshaped and not self._guarded(views.is_contiguous, tracked):
            raise Unsupported(f"{tracked.path} is reshaped and written to, and is not contiguous")
        is_alone = views.is_alone(tracked.original, *[x.original for x in others])
        found = call_of(views.is_alone, tracked.source, *[x.source for x in others])
        self.guards.require(IsTrue(found, is_alone))
        if not is_alone:
            raise Unsupported(f"{tracked.path} is written to, and shares memory with another input")

    def require_no_hooks(self, leaf: Tensor) -> None:
        if id(leaf) in self.tracked:
            tracked = self.tracked[id(leaf)]
            if leaf._hooks:  # DataParallel's, of which a traced forward pass has made twins
                count = len(tracked.original._hooks or ())
                found = call_of(len, Field(tracked.source, "_hooks"), raises=(TypeError,))
                self.guards.require(Equals(found, Constant(count)))
                if count == len(leaf._hooks):
                    return
            reason = "it has a gradient hook"
            self._require_unset(tracked, "_hooks", reason)

    def will_differentiate(self, targets: Sequence[Parent]) -> None:
        """`grad()` for an outside tensor takes in its every use, and runs its hooks."""
        wanted = set(targets)
        for tracked in self.inputs:
            if not tracked.stop and (tracked.edge or tracked.stand_in) in wanted:
                self.distinct.add(Tensor)
                if tracked.edge is not None:
                    hooked = is_hooked(tracked.original)
                    self.guards.require(IsTrue(call_of(is_hooked, tracked.source), hooked))
                    if hooked:
                        raise Unsupported(f"{tracked.path} has a gradient hook")

    def _require_unset(self, tracked: Tracked, field: str, reason: str) -> None:
        is_set = bool(getattr(tracked.original, field))
        self.guards.require(IsTrue(Field(tracked.source, field), is_set))
        if is_set:
            raise Unsupported(f"{tracked.path} cannot be used so: {reason}")

    def first_gradient(self, stand_in: Tensor, exact: bool) -> Gradient | None:
        """The `.grad` that an outside tensor has on entry."""
        guards, tracked = self.guards, self.tracked[id(stand_in)]
        assert isinstance(tracked, TensorInput)
        state, path = tracked.original._grad, f"{tracked.path}.grad"
        source = guards.read(Field(tracked.source, "_grad"))
        if state is not None and state.value is not None:
            if tracked.gradient is UNREAD_GRADIENT:
                guards.require(Is(source, NONE, expected=False))
                # A sparse gradient's rows have a capacity of their own, as a Ragged's do.
                self._ragged_parts |= {f"{path}.ids": 0, f"{path}.values": 0}
                tracked.gradient = Gradient(self.track(state.value, Field(source, "value"), path))
        elif exact:
            guards.require(Is(source, Constant(state)))
            guards.note(path, "None" if state is None else "cleared")
            tracked.gradient = state
        elif tracked.gradient is UNREAD_GRADIENT:
            # One trace serves both before the first backward pass and after clear_grad().
            guards.require(IsAnyOf(source, (Constant(CLEARED), NONE, Constant(CLEARED_SPARSE))))
            guards.note(path, "None or cleared")
            is_there = call_of(operator.is_, source, Constant(CLEARED))
            present = HostNumber(self._numbers, is_there, state is CLEARED, path)
            tracked.gradient = Gradient(None, present.operand())
        return tracked.gradient
