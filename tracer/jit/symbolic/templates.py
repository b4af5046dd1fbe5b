"""Merging the values that a variable can have after a branch, or from one iteration to the next.

A Template describes a family of Python values by a fixed list of tensors. A Describer gives the
template of one value, and `unify` one that covers two. `pack` turns a value into the tensors that a
Block returns, and `unpack` turns an op's outputs back into a value.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tracer.core.autograd.node import SPENT
from tracer.core.dispatch import Composite
from tracer.core.ranges import intervals
from tracer.core.tensor import Tensor
from tracer.core.views import root_of
from tracer.ir.sizes import Dim, names_in
from tracer.ir.types import TensorType
from tracer.jit.guards.outputs import GraphState
from tracer.jit.kinds import Marker, TraceOnly, is_atom, is_builtin_class, is_trace_only, same_atom
from tracer.jit.symbolic.fitting import resized
from tracer.jit.symbolic.graph import GraphBuilder
from tracer.jit.symbolic.growth import Growth
from tracer.jit.symbolic.links import Liveness
from tracer.jit.symbolic.locations import Contained, Zeros
from tracer.jit.symbolic.numbers import (
    DeviceNumber,
    HostNumber,
    kind_of,
    scalar,
    select,
    stored_type,
)
from tracer.jit.symbolic.speculation import LOST, UNUSED, Region, Shaped

MAX_OPTIONS = 4  # possible values of an int that are kept track of


class Choice(TraceOnly):
    """One of several values that no one template covers, such as None or a tensor."""

    def __init__(self, index: DeviceNumber, options: list[Any]) -> None:
        self.index = index
        self.options = options


class Leaf(NamedTuple):
    """One tensor of a template. `live` ones pass gradients on."""

    type: TensorType
    live: bool = False
    is_tag: bool = False
    is_number: bool = False
    variable: Dim | None = None  # of a loop's Growth, if this is the size of such an axis


class Template:
    """Templates with the same `key` unify without a Choice."""

    @property
    def key(self) -> Hashable:
        raise NotImplementedError

    def leaves(self) -> list[Leaf]:
        return []

    def merge(self, other: Any) -> Template:
        return self

    def keeps_apart(self, graph: GraphBuilder, choice: Choice) -> bool:
        """Whether each option has leaves of its own. Two dicts that were told apart by identity
        share theirs once the region that made them ends."""
        return False

    def pack(self, graph: GraphBuilder, value: object, pack: Pack) -> list[Tensor]:
        """The tensor for each leaf. `pack` does the same for a part, which may be a Choice."""
        return []

    def unpack(self, graph: GraphBuilder, tensors: Iterator[Tensor], known: Template) -> Any:
        """`known` is this template, or a narrower one that the value is sure to fit."""
        raise NotImplementedError


Pack = Callable[[GraphBuilder, Template, object], list[Tensor]]


@dataclass(eq=False)
class Same(Template):
    """Exactly this object. If it meets another, it merges as `wide`, where there is one."""

    item: Any
    wide: Template | None = None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Same):
            return False
        return self.item is other.item or (is_atom(self.item) and same_atom(self.item, other.item))

    @property
    def key(self) -> Any:
        if self.wide is not None:
            return self.wide.key
        return (type(self.item), repr(self.item)) if is_atom(self.item) else id(self.item)

    def unpack(self, graph: GraphBuilder, tensors: Iterator[Tensor], known: Template) -> Any:
        return self.item


@dataclass
class NumberTemplate(Template):
    kind: type
    options: frozenset[int] | None

    @property
    def key(self) -> Hashable:
        return self.kind

    def leaves(self) -> list[Leaf]:
        return [Leaf(stored_type(self.kind), is_number=True)]

    def merge(self, other: NumberTemplate) -> Template:
        options = self.options and other.options and self.options | other.options
        return NumberTemplate(
            self.kind, options if options and len(options) <= MAX_OPTIONS else None
        )

    def pack(self, graph: GraphBuilder, value: object, pack: Pack) -> list[Tensor]:
        return [scalar(value, self.kind)]

    def unpack(self, graph: GraphBuilder, tensors: Iterator[Tensor], known: Template) -> Any:
        return DeviceNumber(next(tensors), self.options)


@dataclass
class TensorTemplate(Template):
    """Tensors of one type, whose graph is in one of `states`.

    `candidates` are the tensors that it may be, as in `aliases`. It is None where a tensor is
    written in place: only its contents are merged, and it stays the object that it was.
    """

    type: TensorType
    states: frozenset[GraphState]
    candidates: frozenset[Hashable] | None
    bounds: intervals.Range | None
    bases: frozenset[Hashable] = frozenset()
    outdated: bool = False
    growth: Growth | None = None  # if `type` may have its variables
    exact: TensorType | None = None  # in that case the tensors' own type, if they have only one

    @property
    def key(self) -> Hashable:
        return self.type if self.growth is None else self.exact or _any_shape(self.type)

    def _variables(self) -> list[tuple[int, Dim]]:
        return [] if self.growth is None else self.growth.variables_of(self.type)

    def _stored(self) -> TensorType:
        return self.type if self.growth is None else self.growth.stored(self.type)

    def leaves(self) -> list[Leaf]:
        found = [Leaf(self._stored(), "live" in self.states)]
        found += [Leaf(stored_type(int), variable=dim) for _, dim in self._variables()]
        found += [Leaf(stored_type(int), is_tag=True)] if self.candidates is not None else []
        return found + ([Leaf(stored_type(bool))] if len(self.states) > 1 else [])

    def merge(self, other: TensorTemplate) -> Template:
        states = self.states | other.states
        if {"live", "spent"} <= states:
            return Same(LOST)
        candidates = self.candidates
        if candidates is not None and other.candidates is not None:
            candidates |= other.candidates
        bounds = self.bounds if self.bounds == other.bounds else None
        bases, outdated = self.bases | other.bases, self.outdated or other.outdated
        type = self.type if self.growth is None else self.growth.joined(self.type, other.type)
        return TensorTemplate(
            type, states, candidates, bounds, bases, outdated, self.growth, self.exact
        )

    def pack(self, graph: GraphBuilder, value: Any, pack: Pack) -> list[Tensor]:
        tensor = value.tensor if type(value) is Contained else value._refresh()
        found = [resized(tensor, self._stored().shape)]
        found += [scalar(tensor.shape[axis] + 1, int) for axis, _ in self._variables()]
        found += [] if self.candidates is None else [graph.aliases.tag_of(tensor)]
        if len(self.states) > 1:
            flag = graph.tracked(tensor)
            found.append(scalar(not tensor._stop, bool) if flag is None else flag)
        return found

    def unpack(self, graph: GraphBuilder, tensors: Iterator[Tensor], known: Template) -> Any:
        sure = known.wide if isinstance(known, Same) else known
        sure = sure if isinstance(sure, TensorTemplate) else self
        tensor = resized(next(tensors), self.type.shape)
        for _ in self._variables():  # `growth.declared` has read these
            next(tensors)
        tensor._bounds = sure.bounds
        if "live" not in sure.states:
            spent = "spent" in sure.states
            tensor._edge, tensor._stop = (SPENT, 0) if spent else None, not spent
        if self.candidates is not None:
            found = graph.aliases.mark(tensor, next(tensors), sure.candidates or self.candidates)
            found.bases, found.outdated = sure.bases, sure.outdated
        if len(self.states) > 1:
            flag = next(tensors)
            if len(sure.states) > 1:
                graph.links.flags[tensor._data.value] = flag
        return tensor if self.candidates is not None else Contained(tensor)


@dataclass
class Structure(Template):
    """A tuple, a Ragged, or a container or object that was made under the condition."""

    layout: Hashable
    parts: list[Template]
    build: Callable[[list[Any]], Any] = field(compare=False)

    @property
    def key(self) -> Hashable:
        return self.layout

    def leaves(self) -> list[Leaf]:
        return [leaf for part in self.parts for leaf in part.leaves()]

    def merge(self, other: Structure) -> Template:
        return replace(self, parts=[unify(a, b) for a, b in zip(self.parts, other.parts)])

    def pack(self, graph: GraphBuilder, value: object, pack: Pack) -> list[Tensor]:
        items = _taken_apart(graph, value)[1]
        return [x for part, item in zip(self.parts, items) for x in pack(graph, part, item)]

    def unpack(self, graph: GraphBuilder, tensors: Iterator[Tensor], known: Template) -> Any:
        sure = known.parts if isinstance(known, Structure) else self.parts
        items = [part.unpack(graph, tensors, narrow) for part, narrow in zip(self.parts, sure)]
        if any(item is LOST for item in items):
            return LOST
        return self.build(items)


class ByValue(Structure):
    """A list or dict that each iteration replaces, as it does a cache. It may have several names.

    Each name gets a copy, so from then on neither those nor the original may change.
    """

    def pack(self, graph: GraphBuilder, value: object, pack: Pack) -> list[Tensor]:
        graph.speculation.frozen[id(value)] = value
        return super().pack(graph, value, pack)

    def unpack(self, graph: GraphBuilder, tensors: Iterator[Tensor], known: Template) -> Any:
        made = super().unpack(graph, tensors, known)
        graph.speculation.frozen[id(made)] = made
        return made


@dataclass
class OneOf(Template):
    """Values of different kinds: an index, and leaves for every option. It unpacks to a Choice."""

    options: list[Template]

    def leaves(self) -> list[Leaf]:
        return [Leaf(stored_type(int)), *[x for option in self.options for x in option.leaves()]]

    def _places(self, graph: GraphBuilder, items: list[object]) -> list[int]:
        keys = [option.key for option in self.options]
        return [keys.index(_key_among(graph, item, keys)) for item in items]

    def keeps_apart(self, graph: GraphBuilder, choice: Choice) -> bool:
        return len(set(self._places(graph, choice.options))) == len(choice.options)

    def pack(self, graph: GraphBuilder, value: Any, pack: Pack) -> list[Tensor]:
        items = value.options if type(value) is Choice else [value]
        places = self._places(graph, items)
        index = scalar(places[0], int)
        for position, place in enumerate(places[1:], 1):
            index = select(value.index == position, place, DeviceNumber(index))
        given = dict(zip(places, items))
        packed = [
            pack(graph, option, given.get(i, UNUSED)) for i, option in enumerate(self.options)
        ]
        return [index, *[tensor for part in packed for tensor in part]]

    def unpack(self, graph: GraphBuilder, tensors: Iterator[Tensor], known: Template) -> Any:
        index = DeviceNumber(next(tensors), frozenset(range(len(self.options))))
        single = None if isinstance(known, OneOf) else known.key
        items = [x.unpack(graph, tensors, known if x.key == single else x) for x in self.options]
        keys = [option.key for option in self.options]
        return items[keys.index(single)] if single in keys else Choice(index, items)


def unify(a: Template, b: Template) -> Template:
    if a == b or b == Same(UNUSED) or a == Same(LOST):
        return a
    if a == Same(UNUSED) or b == Same(LOST):
        return b
    options = list(a.options) if isinstance(a, OneOf) else [a]
    for new in b.options if isinstance(b, OneOf) else [b]:
        keys = [option.key for option in options]
        if new.key not in keys:
            options.append(new)
        elif (old := options[keys.index(new.key)]) != new:
            merged = options[keys.index(new.key)] = _widened(old).merge(_widened(new))
            if merged == Same(LOST):
                return merged
    return options[0] if len(options) == 1 else OneOf(options)


def _any_shape(type: TensorType) -> Hashable:
    return type.dtype, len(type.shape), type.weak


def has_two_shapes(template: Template) -> bool:
    """Whether it chooses between values that differ only in the sizes of their tensors."""
    if isinstance(template, OneOf):
        kinds = [
            tuple(_any_shape(x.type) for x in _widened(option).leaves())
            for option in template.options
        ]
        return len({kind for kind in kinds if kind}) < sum(map(bool, kinds))
    return isinstance(template, Structure) and any(map(has_two_shapes, template.parts))


def _widened(template: Template) -> Template:
    return template.wide or template if isinstance(template, Same) else template


def _taken_apart(
    graph: GraphBuilder, item: Any
) -> tuple[Any, Sequence[object], Callable[[list[Any]], object]]:
    """A structure's layout, its parts, and how to build another like it."""
    kind = type(item)
    if kind is Shaped:
        layout = item.layout
        return (kind, layout), list(item.items), lambda parts: Shaped(layout, tuple(parts))
    if isinstance(item, Composite):
        tensors = list(item._parts())
        return (kind, *[tensor._type for tensor in tensors]), tensors, kind._from_parts
    if isinstance(item, tuple):
        return (kind, len(item)), list(item), lambda parts: tuple.__new__(kind, parts)
    if kind is list:
        return (kind, len(item)), item, lambda parts: graph.speculation.fresh(list(parts))
    is_table = kind in (dict, OrderedDict)
    keys = tuple(item if is_table else vars(item))

    def build(parts: list[Any]) -> Any:
        made = graph.speculation.fresh(kind() if is_table else object.__new__(kind))
        (made if is_table else graph.speculation.fresh(vars(made))).update(zip(keys, parts))
        return made

    return (kind, keys), list((item if is_table else vars(item)).values()), build


def _key_among(graph: GraphBuilder, item: Any, keys: list[Hashable]) -> Any:
    if isinstance(item, Tensor | Contained):
        type = (item.tensor if isinstance(item, Contained) else item)._type
        return type if type in keys else _any_shape(type)
    if (alone := Same(item).key) in keys:
        return alone
    layout: Hashable = kind_of(item) or _taken_apart(graph, item)[0]
    return layout


def _is_plain_object(item: object) -> bool:
    bases = type(item).__mro__[:-1]
    has_hidden_state = any(is_builtin_class(c) or vars(c).get("__slots__") for c in bases)
    return not has_hidden_state and not is_trace_only(item)


class Describer:
    """Describes values as they are at the end of `region`.

    In a loop, `loop` is the time at which it began. Tensors made in the body are then
    named by where they come in the description, which is the same on every pass.
    """

    def __init__(
        self, graph: GraphBuilder, region: Region, loop: int | None, growth: Growth | None = None
    ) -> None:
        self.graph, self.growth = graph, growth
        self.region = region
        self.loop = loop
        self.liveness = Liveness()
        self.names: dict[Hashable, Hashable] = {}
        self.count = 0

    def __call__(self, item: Any) -> Template:
        graph, kind = self.graph, type(item)
        wide: Template
        if kind is Zeros:
            zeros = TensorTemplate(item.type, frozenset(["none"]), frozenset(), None)
            return Same(Zeros, self._in_growth(zeros))
        if kind is Contained:
            return self._tensor(item.tensor, None)
        if isinstance(item, Tensor):
            old = graph.speculation.predates(item._refresh(), self.region)
            if not old and not item._stop and item._edge is None:
                return Same(LOST)  # a new leaf, whose .grad would be left behind
            wide = self._tensor(item, graph.aliases.identity(item).candidates)
            return Same(item, wide) if old else wide
        if kind is DeviceNumber:
            number = NumberTemplate(item.kind, item.options)
            if item.is_symbolic:
                is_old = not self._ends_here(item.fact.size if item.fact else item.size)
            else:
                is_old = graph.speculation.predates(item.tensor, self.region)
            return Same(item, number) if is_old else number
        if kind in (bool, int, float) or (kind is HostNumber and item.__class__ is item.kind):
            if kind is int and abs(item) >= 2**63:
                return Same(item)
            options = frozenset([item]) if kind is int else None
            return Same(item, NumberTemplate(kind_of(item) or kind, options))
        if kind is Choice:
            template: Template = Same(UNUSED)
            for option in item.options:
                template = unify(template, self(option))
            return template
        if kind in (list, dict) and self.growth and graph.growing:
            if not graph.tracker.tracks(item):
                graph.speculation.require_current(item)
                layout, parts, build = _taken_apart(graph, item)
                wide = ByValue(layout, [self(part) for part in parts], build)
                return Same(item, wide) if graph.speculation.predates(item, self.region) else wide
        if kind is not Shaped and not isinstance(item, tuple | Composite):
            if is_atom(item) or kind is Marker or graph.speculation.predates(item, self.region):
                return Same(item)
            if kind not in (list, dict, OrderedDict) and not _is_plain_object(item):
                return Same(item if self.loop is None and kind is not set else LOST)
            graph.speculation.require_current(item)
            for part in (item,) if kind in (list, dict, OrderedDict) else (item, vars(item)):
                graph.speculation.rebuilt[id(part)] = part
        layout, parts, build = _taken_apart(graph, item)
        return Structure(layout, [self(part) for part in parts], build)

    def _ends_here(self, dim: Dim) -> bool:
        """Whether a size has a variable that the region declares."""
        return any(str(count.dim) in names_in(dim) for count in self.region.counts)

    def _tensor(self, tensor: Tensor, candidates: frozenset[Hashable] | None) -> Template:
        states: set[GraphState] = {self.liveness.of(tensor)}
        if self.graph.tracked(tensor) is not None:
            states.add("none")
        self.count += 1
        bounds, aliases = intervals.sure(tensor._bounds), self.graph.aliases
        if candidates is None:
            return self._in_growth(TensorTemplate(tensor._type, frozenset(states), None, bounds))
        template = TensorTemplate(
            tensor._type,
            frozenset(states),
            self._named(candidates, "tensor"),
            bounds,
            self._named(aliases.bases_of(tensor), "base"),
            aliases.is_outdated(root_of(tensor)),
        )
        return self._in_growth(template)

    def _in_growth(self, template: TensorTemplate) -> Template:
        if (growth := self.growth) is None:
            return template
        exact = None if growth.is_loose else template.type
        return replace(template, type=growth.described(template.type), growth=growth, exact=exact)

    def _named(self, serials: frozenset[Hashable], role: str) -> frozenset[Hashable]:
        if self.loop is None:
            return serials
        name = (self.loop, self.count, role)
        return frozenset(self.names.setdefault(c, name) if self._is_new(c) else c for c in serials)

    def _is_new(self, candidate: Any) -> bool:
        created = self.graph.aliases.created[candidate] if type(candidate) is int else candidate[0]
        return bool(created >= self.region.started)
