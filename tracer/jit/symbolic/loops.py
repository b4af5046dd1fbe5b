"""A loop as one op: trace its body on stand-ins until what it carries stops widening.

What a loop carries is found by a fixed point. The first pass over the body shows which locations
it writes. Each gets a Template that covers its value before the loop and after the body, and the
next pass starts from stand-ins for those templates. A pass that writes nothing new and widens
nothing holds for every iteration, and becomes the body of a `while` or `scan`.

Limits: templates must stop widening within MAX_PASSES, and only a `while` lets a tensor change its
shape; see `growth`. Only a `scan` may append to a list, and it cannot read that list meanwhile.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from tracer.core.modes import ModeScope
from tracer.core.tensor import Tensor, wrap
from tracer.core.views import root_of
from tracer.ir.block import Value
from tracer.ir.sizes import Dim
from tracer.ir.types import TensorType
from tracer.jit.errors import SideExit, Unsupported
from tracer.jit.kinds import TraceOnly
from tracer.jit.symbolic.blocks import close, emit, export
from tracer.jit.symbolic.branches import pack
from tracer.jit.symbolic.graph import GraphBuilder
from tracer.jit.symbolic.growth import Grows, Growth, declared
from tracer.jit.symbolic.links import Boundary
from tracer.jit.symbolic.locations import Spent
from tracer.jit.symbolic.numbers import DeviceNumber, Truth, scalar
from tracer.jit.symbolic.speculation import Contents, Location, Snapshot, Variable
from tracer.jit.symbolic.templates import Describer, Leaf, NumberTemplate, Template, unify
from tracer.runtime.ops import age_tag
from tracer.tensor.indexing import row

MAX_PASSES = 8
MAX_ON_HOST = 256  # iterations of arithmetic on floats that are better left to the guards


class Course(NamedTuple):
    """What the interpreter knows of a loop. `trips` gives a bound on its iterations, or None."""

    grows: bool | None = False  # whether a tensor may change its shape; None to raise Grows then
    trips: Callable[[], Dim | None] = lambda: None
    name_of: Callable[[Location], str] = lambda place: "a variable"


_PLAIN = Course()


class Unbounded(Unsupported):
    """A tensor grows in a loop, and nothing says how far."""


class _Loop:
    """After `converge`, `region` is the body, from the values `inputs` to the values `outputs`."""

    def __init__(
        self, graph: GraphBuilder, scanned: Sequence[Tensor] | None, course: Course
    ) -> None:
        self.graph, self.course = graph, course
        may_grow = graph.counts.can_declare() and course.grows is not False
        self.growth = Growth(graph, is_loose=True) if may_grow else None
        self.began = graph.speculation.clock
        self.scanned = scanned and [x._refresh() for x in scanned]
        self.places: dict[Hashable, Location] = {}
        self.templates: dict[Hashable, Template] = {}
        self.grown: dict[Hashable, list[Any]] = {}  # lists that a scan appends to

    def converge(
        self, body: Callable[[list[Tensor]], None], first: Sequence[Variable] = ()
    ) -> None:
        graph, source = self.graph, self.graph.source
        self.places = {variable.key: variable for variable in first}
        self.templates = {x.key: NumberTemplate(x.value.kind, None) for x in first}
        self.widening: Location = first[0]
        for _ in range(MAX_PASSES):
            if self._trace_body(body):
                graph.source = source
                return
        graph.source = source
        name = self.course.name_of(self.widening)
        raise Unsupported(
            f"{name} changes its shape or type with every iteration of a tensor loop",
            "Write into a tensor of fixed size instead.",
        )

    def _input(self, type: TensorType, live: bool) -> Tensor:
        self.inputs.append(Value(type))
        tensor: Tensor = wrap(self.region.define(self.inputs[-1]), type)
        if live:
            tensor._edge, tensor._stop = (Boundary(()), 0), False
            self.graph.links.bind(tensor)
        return tensor

    def _trace_body(self, body: Callable[[list[Tensor]], None]) -> bool:
        graph = self.graph
        region = self.region = graph.speculation.new_region()
        region.repeats = True
        region.takes_counts = self.growth is not None and self.scanned is None
        self.inputs: list[Value] = []
        self.entering: dict[Hashable, object] = {}  # what each place holds as the body starts
        sealed = set(self.grown) - graph.speculation.append_only
        with graph.speculation.inside(region):
            carried = [self._input(leaf.type, leaf.live) for leaf in self._leaves()]
            with declared(self.growth, self._variables(), carried):
                tensors = iter(carried)
                for key, template in self.templates.items():
                    self.entering[key] = template.unpack(graph, tensors, template)
                    graph.speculation.store(self.places[key], self.entering[key])
            untouched = [(x._data, x._stop, x._grad) for x in carried]
            rows = [
                self._input(x._type.with_shape(x._type.shape[1:]), not x._stop)
                for x in self.scanned or ()
            ]
            for item, x in zip(rows, self.scanned or ()):
                graph.aliases.stands_for_view(item, x)
            graph.speculation.append_only |= sealed
            try:
                body(rows)
                graph.counts.finish()
            finally:
                graph.speculation.append_only -= sealed
                after = region.undo()
            stable = self._note_places(after)
            for place, raw in after.values():
                place.restore(raw)
            describe = Describer(graph, region, self.began, self.growth)
            self.last = {key: place.get() for key, place in self.places.items()}
            self.narrow = {key: describe(value) for key, value in self.last.items()}
            widened = {key: unify(self.templates[key], self.narrow[key]) for key in self.places}
            for key in (key for key in widened if widened[key] != self.templates[key]):
                stable, self.widening = False, self.places[key]
            self.templates = widened
            stable = self._has_room() and stable
            if stable:
                self._export(describe)
                pairs = zip(carried, untouched)
                if self.stacked and any(
                    x._data is not data or x._stop != stop or x._grad is not grad
                    for x, (data, stop, grad) in pairs
                ):
                    raise Unsupported("a long loop changes in place what it may have appended")
        region.undo()
        return stable

    def _leaves(self) -> list[Leaf]:
        return [leaf for template in self.templates.values() for leaf in template.leaves()]

    def _variables(self) -> list[Dim | None]:
        return [leaf.variable for leaf in self._leaves()]

    def _has_room(self) -> bool:
        """Whether this pass had the right capacities for the tensors that change their shapes."""
        if (growth := self.growth) is None:
            return True
        if growth.has_changes and not self.course.grows:
            raise Grows
        growth.trips = self.course.trips()
        if not growth.settle(self._variables()):
            return False
        unbounded = [x for x, capacity in growth.capacities.items() if capacity is None]
        for key, template in self.templates.items():
            if any(leaf.variable in unbounded[:1] for leaf in template.leaves()):
                raise Unbounded(
                    f"{self.course.name_of(self.places[key])} grows in a loop that has no bound",
                    "Limit the loop, as with `for _ in range(100)`, and grow by a fixed amount.",
                )
        return True

    def _note_places(self, after: Snapshot) -> bool:
        """Add the locations that the body wrote to the carried ones. True if none was new."""
        known = len(self.places) + len(self.grown)
        describe = Describer(self.graph, self.region, self.began, self.growth)
        for key, (place, raw) in after.items():
            if type(place) is Spent:
                raise Unsupported("a loop calls backward() again on a graph from before it")
            if any(root_of(x) is getattr(place, "tensor", None) for x in self.scanned or ()):
                raise Unsupported("a loop writes to the tensor that it runs over")
            if key in self.places or key in self.grown:
                continue
            if type(place) is Contents and self.scanned is not None and _extends(raw, place):
                self.grown[key] = place.container
            else:
                self.places[key], self.templates[key] = place, describe(place.get())
        return known == len(self.places) + len(self.grown)

    def _export(self, describe: Describer) -> None:
        graph, created = self.graph, self.graph.aliases.created
        self.leaves = self._leaves()
        tensors = [x for key, it in self.templates.items() for x in pack(graph, it, self.last[key])]
        serials = tuple(i for i, time in enumerate(created) if time >= self.region.started)
        # Each level of nesting ages tags by its own odd step, so that their ages do not coincide.
        stride = 1 + 2 * 509 * (len(graph.speculation.regions) - 2)
        self.leaving = tensors
        tensors = [
            age_tag(x, serials=serials, stride=stride) if leaf.is_tag and serials else x
            for x, leaf in zip(tensors, self.leaves)
        ]
        self.appended = [
            (items, item, describe(item))
            for key, items in self.grown.items()
            for item in items[len(self.region.before[key][1]) :]
        ]
        self.stacked: list[Leaf] = [leaf for *_, it in self.appended for leaf in it.leaves()]
        self.items = [x for _, item, template in self.appended for x in pack(graph, template, item)]
        self._require_known_identities()
        self.outputs = export(graph, tensors + self.items, self.leaves + self.stacked)

    def _require_known_identities(self) -> None:
        """Each row of a stacked output becomes a tensor of its own, so each item has to be one."""
        aliases, whole = self.graph.aliases, [item for _, item, _ in self.appended]
        tensors = {id(x): x for x, leaf in zip(self.items, self.stacked) if aliases.find(x)}
        for key, before in self.entering.items():
            after = self.last[key]
            if isinstance(before, Tensor) and sum(before is x for x in self.items) == 1:
                # `states.append(h); h = step(h)`: a row is what the iteration before it made.
                if any(before is x for x in whole) and self._is_new(after):
                    shared = [
                        x for x in self.leaving if x is after or aliases.may_be_same(x, after)
                    ]
                    if len(shared) == 1 and id(after) not in tensors:
                        tensors[id(before)] = after
        listed = list(tensors.values())
        if not all(map(self._is_new, listed)) or any(
            aliases.may_be_same(a, b) for a, b in itertools.combinations(listed, 2)
        ):
            raise Unsupported("a long loop may append one tensor several times")

    def _is_new(self, item: object) -> bool:
        """Whether `item` is surely a tensor that this iteration has made."""
        aliases = self.graph.aliases
        return isinstance(item, Tensor) and all(
            type(x) is int and aliases.created[x] >= self.region.started
            for x in aliases.identity(item).candidates
        )

    def emit(self, name: str, **attrs: Any) -> list[Tensor]:
        """Record the op and give each place its final value. Returns the stacked outputs."""
        graph = self.graph
        start = [
            x for key, it in self.templates.items() for x in pack(graph, it, self.places[key].get())
        ]
        first = [(tensor, leaf.live) for tensor, leaf in zip(start, self.leaves)]
        first += [(tensor, True) for tensor in self.scanned or ()]
        (body,), captured = close(self.inputs, [(self.region, self.outputs)])
        live = any(leaf.live for leaf in self.leaves + self.stacked)
        attrs = {"body": body, "carried": len(start), **attrs}
        results = emit(graph, name, first, captured, attrs, live)
        outputs = iter(results)
        self.first = {id(self.entering[key]): place.get() for key, place in self.places.items()}
        self.final = {id(x): result for x, result in zip(self.leaving, results)}
        with declared(self.growth, self._variables(), results):
            for key, template in self.templates.items():
                known = template if self.scanned is None else self.narrow[key]  # a scan always runs
                graph.speculation.store(self.places[key], template.unpack(graph, outputs, known))
        return list(outputs)


def _extends(after: Sequence[object], place: Contents) -> bool:
    before = place.container
    longer = type(before) is list and len(after) > len(before)
    return longer and all(a is b for a, b in zip(after, before))


def while_loop(graph: GraphBuilder, test: Truth, step: Callable[[], Truth], course: Course) -> None:
    """`while test: test = step()`."""

    def unless_failed(test: Truth) -> DeviceNumber:
        # After a failed check the numbers mean nothing, and might never end the loop.
        return DeviceNumber(scalar(test & (graph.failure.value == 0), bool))

    going = Variable(graph.speculation.clock, unless_failed(test))
    start = going.value
    loop = _Loop(graph, None, course)
    try:
        loop.converge(lambda _: graph.speculation.assign(going, unless_failed(step())), [going])
    except (Exception, SideExit) as error:
        if len(loop.templates) > 1:
            raise Unsupported(f"a later iteration of a tensor loop may raise {error!r}") from None
        graph.check((start ^ True).tensor, error)
        return
    loop.emit("while")


def scan(
    graph: GraphBuilder,
    length: int,
    scanned: Sequence[Tensor],
    step: Callable[[DeviceNumber, list[Tensor]], None],
    course: Course = _PLAIN,
) -> None:
    """`for i in range(length): step(i, [x[i] for x in scanned])`. Lists may be appended to."""
    counter = Variable(graph.speculation.clock, DeviceNumber(scalar(0, int)))

    def body(rows: list[Tensor]) -> None:
        span = (0, length - 1) if type(length) is int else (0, 2**30)
        position = DeviceNumber(counter.value.tensor, span=span)
        step(position, rows)
        graph.speculation.assign(counter, position + 1)

    loop = _Loop(graph, scanned, course)
    try:
        loop.converge(body, [counter])
    except (Exception, SideExit) as error:
        raise Unsupported(f"the body of a long loop raises {error!r}") from None
    leaves = loop.leaves + loop.stacked
    has_tensors = any(leaf.is_tag or (leaf.type.inexact and not leaf.is_number) for leaf in leaves)
    has_floats = any(leaf.is_number and leaf.type.inexact for leaf in leaves)
    if type(length) is int and not has_tensors and not (has_floats and length > MAX_ON_HOST):
        raise Unsupported("a loop that computes no tensor is better left to Python")
    stacked = loop.emit("scan", scanned=len(scanned), length=length)
    if type(length) is not int:
        _append_stacks(graph, loop, stacked)
    for position in range(length if loop.appended and type(length) is int else 0):
        _append_rows(graph, loop, stacked, position, length)


class Stack(TraceOnly):
    """In a list, all the tensors that a loop of a free length appended. It can only be joined."""

    def __init__(self, rows: Tensor, shared: Iterable[object]) -> None:
        self._rows = rows
        roots = [root_of(x) for x in shared if isinstance(x, Tensor)]
        self._shared = [(x, x._data) for x in roots]

    @property
    def rows(self) -> Tensor:
        if any(tensor._data is not data for tensor, data in self._shared):
            raise Unsupported("a tensor is changed in place after a long loop appended it")
        return self._rows


def _append_stacks(graph: GraphBuilder, loop: _Loop, stacked: list[Tensor]) -> None:
    columns = [column for column, leaf in zip(stacked, loop.stacked) if not leaf.is_tag]
    are_tensors = all(isinstance(item, Tensor) for _, item, _ in loop.appended)
    if not are_tensors or len(loop.appended) != len(loop.grown):
        raise Unsupported(
            "a list grows with a size that is not fixed",
            "Append one tensor to it in each iteration, and stack or concat it afterwards.",
        )
    for (items, item, _), column in zip(loop.appended, columns, strict=True):
        graph.speculation.will_mutate(items)
        items.append(Stack(column, [loop.first.get(id(item)), loop.final.get(id(item))]))
        graph.has_stacks = True


def _append_rows(
    graph: GraphBuilder, loop: _Loop, stacked: list[Tensor], position: int, length: int
) -> None:
    """Append what one iteration did. A tensor that it also carried on stays one object."""
    columns = iter(zip(stacked, loop.stacked, loop.items))
    rows: dict[int, Tensor] = {}  # by the id of the tensor in the body
    for items, original, template in loop.appended:
        tensors: list[Any] = []
        identities = []
        for _, (column, leaf, source) in zip(template.leaves(), columns):
            if not leaf.is_tag and id(source) not in rows:
                row = rows[id(source)] = _row_of(graph, column, position)
                final = loop.final.get(id(source)) if position == length - 1 else None
                if final is not None and graph.aliases.find(final) is not None:
                    graph.rows[final._data.value] = graph.rows[row._data.value]
                    rows[id(source)] = final
            tensors.append(None if leaf.is_tag else rows[id(source)])
            if not leaf.is_tag and (identity := graph.aliases.find(tensors[-1])) is not None:
                identities.append((tensors[-1], identity.tag, identity.candidates))
        item = template.unpack(graph, iter(tensors), template)
        for known in identities:
            graph.aliases.mark(*known)
        if position == 0 and isinstance(original, Tensor) and id(original) in loop.first:
            row, item = item, loop.first[id(original)]
            graph.rows[item._data.value] = graph.rows[row._data.value]
        graph.speculation.will_mutate(items)
        items.append(item)


def _row_of(graph: GraphBuilder, column: Tensor, position: int) -> Tensor:
    with ModeScope("grad", True):
        found = row(column, position)
    found._view = None  # eagerly, each iteration makes a tensor of its own
    graph.rows[found._data.value] = column, position
    return found
