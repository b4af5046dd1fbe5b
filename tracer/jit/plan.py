"""Turns a finished trace into a Program, with the Outputs and Effects that go around it."""

from __future__ import annotations

import collections
import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np

from tracer.core.autograd.gradients import CLEARED, CLEARED_SPARSE, Gradient
from tracer.core.dispatch import Composite, copy_of
from tracer.core.modes import ModeScope
from tracer.core.ranges.intervals import sure
from tracer.core.tensor import Tensor
from tracer.core.views import read_only, write_back
from tracer.ir.block import Block, Value
from tracer.ir.passes import remove_dead_code
from tracer.ir.types import TensorType
from tracer.jit.errors import Unsupported
from tracer.jit.frontend.state import Trace
from tracer.jit.guards import replay
from tracer.jit.guards.effects import (
    Assign,
    AssignOrDelete,
    Delete,
    Effect,
    Emit,
    Invoke,
    MoveOnTape,
)
from tracer.jit.guards.outputs import (
    Apply,
    Array,
    Chosen,
    Construction,
    DictOf,
    Made,
    Make,
    MakeTensor,
    Output,
    Require,
    Reuse,
    Scalar,
    TapePlace,
    TupleOf,
    apply,
)
from tracer.jit.guards.sources import NONE, Constant, Field, Source
from tracer.jit.kinds import CONTAINERS, UNBOUND, builtin_base, is_atom, is_trace_only
from tracer.jit.linking import link_views
from tracer.jit.results import ResultBuilder
from tracer.jit.symbolic.links import ancestors
from tracer.jit.symbolic.locations import Contained
from tracer.jit.symbolic.numbers import HostNumber
from tracer.jit.symbolic.overlay import Appended, OutsideVariable, Report, WorkingCopy, Write
from tracer.jit.symbolic.readback import Late, Slot
from tracer.jit.symbolic.speculation import LOST
from tracer.jit.symbolic.templates import Choice
from tracer.jit.symbolic.tracker import UNREAD_GRADIENT, TensorInput
from tracer.runtime.lowering import declarations
from tracer.runtime.numbers import with_number_input
from tracer.runtime.program import Program


@dataclass
class Plan:
    """What a call does once its guards have passed. Numbers are positions of Program outputs."""

    program: Program
    tensors: list[TensorInput]  # the Program's inputs...
    numbers: list[HostNumber]  # ...and these, packed in one more, if there are any
    sizes: list[HostNumber]  # the variables of its free sizes that the host knows
    largest: tuple[int, ...]  # of each of those, on the calls that were traced
    live: list[int]  # the outputs that a gradient flows through
    on_tape: set[Value]  # the values that a gradient can flow to
    has_pins: bool  # whether its literals may be all that tells it from another trace's Program
    uses: collections.Counter[int]  # how often the fields below refer to each output
    failure: int | None  # if this output is not 0, the call stops here and runs the Python
    constructions: list[Construction | Invoke]
    result: Output
    overwrites: dict[TensorInput, int]  # outside tensors that take over an output, all at once
    effects: list[Effect]

    @property
    def is_free(self) -> bool:
        return bool(self.sizes or declarations(self.program))

    @property
    def may_fail(self) -> bool:
        """Whether a call may have to run the Python after all, on the inputs that it was given."""
        return self.failure is not None or any(type(x) is Require for x in self.constructions)


def make_plan(trace: Trace, result: object) -> Plan:
    return _Planner(trace).plan(result)


class _Planner(ResultBuilder[Output]):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.tracker = trace.tracker
        self.constructions: list[Construction | Invoke] = []
        self.effects: list[Effect] = []
        self.overwrites: dict[TensorInput, int] = {}
        self._made: dict[int, Made] = {}  # by the id of the traced object
        self._names = map(Made, itertools.count())
        self._merged: list[Tensor] = []  # new tensors that a later one may turn out to be
        self._tensors: list[Tensor] = []  # all the new ones

    def plan(self, result: object) -> Plan:
        graph = self.trace.graph
        for late, reached in self.trace.readback.checks:
            if reached.value is not False:
                self.constructions.append(Require(self.build(late), self.build(reached.value)))
        output = self.build(result)
        for write in list(self.trace.overlay.log):
            self._replay(write)
        self.tracker.require_apart()
        for tracked in self.tracker.inputs:
            self._replay_tensor(tracked)
        self.effects += link_views(self.trace, self._tensors, self.build)
        failure = self.failure()
        self._require_nothing_left_open()
        self.trace.overlay.require_distinct()
        program, tensors, numbers = self._program()
        return Plan(
            program,
            tensors,
            numbers,
            sizes=list(graph.sizes.variables.values()),
            largest=graph.sizes.largest(),
            live=[position for (_, live), position in self.outputs.items() if live],
            on_tape=set(graph.links.parents),
            has_pins=bool(graph.numbers.pinned),
            uses=self.uses,
            failure=failure,
            constructions=self.constructions,
            result=output,
            overwrites=self.overwrites,
            effects=self.effects,
        )

    def _require_nothing_left_open(self) -> None:
        leaves = ancestors([tensor._edge for tensor in self.live])[1]
        if any(id(leaf) in self._made for leaf in leaves):
            raise Unsupported(
                "a leaf made in the function is returned along with results that depend on it",
                "Make the leaf outside, or call backward() inside.",
            )
        is_changed = any(x._data is not data for x, data in self.trace.watched.items())
        if is_changed or (self.trace.has_early_backward and self.live):
            raise Unsupported(
                "a custom backward reads outside state, which may change before it runs",
                "Read it in forward and put it on `ctx`, or use save_for_backward.",
            )
        reads_back = any(type(x) is Require for x in self.constructions)
        if self.trace.graph.exchanged and (self.live or reads_back):
            raise Unsupported(
                "processes exchange tensors, and the backward pass or a value's check comes later",
                "Compile the whole step, with its backward(), and read its results outside.",
            )
        if self.trace.generators:
            raise Unsupported("a generator is left inside a `try` or `with`")

    def _program(self) -> tuple[Program, list[TensorInput], list[HostNumber]]:
        graph, outputs = self.trace.graph, [value for value, _ in self.outputs]
        tensors = {tracked.lazy.value: tracked for tracked in self.tracker.inputs}
        numbers = {lazy.value: number for number, lazy in graph.numbers.operands.values()}
        needed = [*outputs, *graph.exchanged]
        block, _ = remove_dead_code([*tensors, *numbers], graph.speculation.root.ops, needed)
        block = Block(block.inputs, block.ops, outputs)
        used = [value for value in block.inputs if value in numbers]
        if used:
            block = with_number_input(block, used)
        for position, path in {i: x.path for x, i in self.overwrites.items()}.items():
            outputs[position].name = outputs[position].name or f"new {path}"
        return (
            Program(block.inputs, block.ops, block.outputs),
            [tensors[value] for value in block.inputs if value in tensors],
            [numbers[value] for value in used],
        )

    # Outputs

    def build(self, item: object) -> Output:
        if id(item) in self._made:
            return self._made[id(item)]
        if type(item) is Slot:
            return self._slot(item)
        if isinstance(item, Late):
            return self._make(item, self._computed(item))
        return self.tracker.source(item) if self.tracker.tracks(item) else super().build(item)

    def _slot(self, slot: Slot) -> Output:
        value, model = slot.variable.value, slot.model
        if type(value) is not Contained or not isinstance(model, Tensor):
            return self.build(value)
        array, cls = Array(self.output(value.tensor)), self.tracker.track_class(type(model))
        kind = _type_of(array, model._type)
        return apply(replay.tensor_of, array, kind, cls, Constant(model._stop))

    def _computed(self, late: Late) -> Output:
        call = Constant(late.function), self._tuple(late.args), self._dict(late.kwargs)
        if late.may_fail:
            return apply(replay.attempt, *call, Constant(late.cls))
        return apply(replay.invoke, *call)

    def _make(self, item: object, value: Output) -> Made:
        made = self._made[id(item)] = next(self._names)
        self.constructions.append(Make(made, value))
        return made

    def _tuple(self, items: Iterable[object]) -> TupleOf:
        return TupleOf(tuple([self.build(item) for item in items]))

    def _dict(self, table: Mapping[Any, object]) -> DictOf:
        return DictOf(tuple([(self.build(key), self.build(x)) for key, x in table.items()]))

    def atom(self, item: object) -> Output:
        return Constant(item)

    def host_number(self, number: HostNumber) -> Output:
        return number.source

    def device_number(self, position: int) -> Output:
        return Scalar(position)

    def choice(self, choice: Choice) -> Output:
        return Chosen(self._tuple(choice.options).items, Scalar(self.output(choice.index.tensor)))

    def composite(self, item: Composite, parts: list[Output]) -> Output:
        from_parts = Field(self.tracker.track_class(type(item)), "_from_parts")
        return self._make(item, Apply(from_parts, (TupleOf(tuple(parts)),)))

    def container(self, item: object) -> Output:
        if item is UNBOUND:
            return Constant(item)
        if isinstance(item, type):
            return self.tracker.track_class(item)
        if type(item) is tuple:
            return self._tuple(item)
        if type(item) is slice:
            return apply(slice, *self._tuple((item.start, item.stop, item.step)).items)
        if type(item) is frozenset:
            return apply(frozenset, self._tuple(item))
        if type(item) is MethodType and self.tracker.tracks(item.__func__):
            return apply(MethodType, self.build(item.__func__), self.build(item.__self__))
        if type(item) is np.ndarray and item.base is None:
            return self._make(item, apply(np.ndarray.copy, Constant(item)))
        if is_trace_only(item):
            raise _escapes(item)
        return self._object(item)

    def _object(self, item: Any) -> Output:
        """It is made empty and then filled, since what it holds may lead back to it."""

        def fill(call: Apply) -> None:
            self.constructions.append(Invoke(call))

        cls = self.tracker.track_class(type(item))
        self.trace.speculation.require_current(item)
        base: Any = builtin_base(type(item))
        if base is tuple:
            return self._make(item, apply(tuple.__new__, cls, self._tuple(item)))
        if base not in (object, SimpleNamespace, *CONTAINERS):
            raise _escapes(item)
        made = self._make(item, apply(base.__new__, cls))
        if issubclass(base, dict):
            factory = [self.build(item.default_factory)] if base is defaultdict else []
            fill(apply(base.__init__, made, *factory, self._dict(dict(base.items(item)))))
        elif base in CONTAINERS:
            limit = [Constant(item.maxlen)] if base is deque else []
            fill(apply(base.__init__, made, self._tuple(base.__iter__(item)), *limit))
        if type(item).__dictoffset__ and (table := object.__getattribute__(item, "__dict__")):
            own = apply(object.__getattribute__, made, Constant("__dict__"))
            fill(apply(dict.update, own, self._dict(table)))
        for name, variable in self.trace.members.get(id(item), (item, {}))[1].items():
            if variable.value is not UNBOUND and base is object:
                fill(apply(object.__setattr__, made, Constant(name), self.build(variable.value)))
        return made

    def tensor(self, tensor: Tensor) -> Output:
        place = self._tape_place(tensor)
        made = self._made[id(tensor)] = next(self._names)
        bounds = self._range(tensor)
        kind = _type_of(Array(place.position), tensor._type)
        self.constructions.append(MakeTensor(made, type(tensor), kind, place, bounds))
        self._tensors.append(tensor)
        if tensor._read_only is not None:
            self.constructions.append(Invoke(apply(read_only, made, Constant(tensor._read_only))))
        if tensor._grad is not None:
            gradient = self._gradient(tensor._grad)
            self.constructions.append(Invoke(apply(setattr, made, Constant("_grad"), gradient)))
        aliases = self.trace.graph.aliases
        for other in (*[tracked.stand_in for tracked in self.tracker.inputs], *self._merged):
            if aliases.may_be_same(tensor, other) and aliases.can_tell(tensor, other):
                same = self.build(aliases.same(tensor, other))
                self.constructions.append(Reuse(made, same, self.build(other)))
        self._merged += [tensor] if aliases.find(tensor) else []
        return made

    def _range(self, tensor: Tensor) -> Source:
        """That of integers is worked out on each call, so that the next need not read them."""
        varies = tensor.dtype.kind == "i"
        bounds = tensor._bounds if varies else sure(tensor._bounds)
        return self.trace.graph.ranges.source(bounds, measure=False)

    def _tape_place(self, tensor: Tensor) -> TapePlace:
        graph = "none" if tensor._edge is None else self.liveness.of(tensor)
        position = self.output(tensor, graph == "live")
        if graph == "none":
            return TapePlace(position, graph, stop=tensor._stop)
        flag = self.trace.graph.tracked(tensor)
        tracked = None if flag is None else Scalar(self.output(flag))
        return TapePlace(position, graph, tracked=tracked)

    def _gradient(self, state: Gradient | None) -> Output:
        if state is None:
            return NONE
        found: Output = Constant(CLEARED_SPARSE if state.no_rows else CLEARED)
        if state.value is not None:  # `Gradient(value)` would run a Python frame for each weight
            fields = self._tuple((state.value, None, False))
            found = apply(tuple.__new__, Constant(Gradient), fields)
        if state.present is None:
            return found
        return Chosen((NONE, found), Scalar(self.output(state.present)))

    # Effects

    def _replay(self, write: Write) -> None:
        if isinstance(write, Report):
            self._report(write)
        elif isinstance(write, Appended):
            self._call_method(write.target.source, "extend", self._tuple(write.items))
        elif write.is_changed and isinstance(write, WorkingCopy):
            self._replay_container(write)
        elif write.is_changed and isinstance(write, OutsideVariable):
            self.effects.append(self._assignment(write))

    def _report(self, report: Report) -> None:
        if report.reached.value is False:  # it is on a side of a branch that was left out
            return
        sites = [TupleOf((Constant(code), self.build(table))) for code, table in report.sites]
        call = Constant(report.function), self._tuple(report.args), self._dict(report.kwargs)
        made = apply(replay.report, TupleOf(tuple(sites)), *call)
        self.effects.append(Emit(made, self.build(report.reached.value)))

    def _call_method(self, owner: Source, name: str, *args: Output) -> None:
        self.effects.append(Invoke(Apply(Field(owner, name), args)))

    def _assignment(self, variable: OutsideVariable) -> Effect:
        value = variable.value
        if value is UNBOUND:
            return Delete(variable.place)
        if type(value) is Choice and any(option is UNBOUND for option in value.options):
            chosen = self._make(value, self.build(value))
            return AssignOrDelete(variable.place, chosen, existed=variable.first is not UNBOUND)
        return Assign(variable.place, self.build(value))

    def _replay_container(self, copy: WorkingCopy) -> None:
        target, now, first = copy.target, copy.contents, copy.first
        if type(target.original) not in CONTAINERS:
            raise Unsupported(f"{target.path}, a {type(target.original).__name__}, is changed")
        if isinstance(now, dict):
            in_order = all(a is b or (is_atom(a) and a == b) for a, b in zip(now, first))
            if in_order and len(now) >= len(first):
                now = {key: x for key, x in now.items() if first.get(key, UNBOUND) is not x}
            else:
                self._call_method(target.source, "clear")
            self._call_method(target.source, "update", self._dict(now))
        else:
            self._call_method(target.source, "clear")
            name = "update" if isinstance(now, set) else "extend"
            self._call_method(target.source, name, self._tuple(now))

    def _replay_tensor(self, tracked: TensorInput) -> None:
        def assign(name: str, value: Output) -> None:
            self.effects.append(Assign(Field(tracked.source, name), value))

        tensor = tracked.stand_in
        has_moved = tensor._edge != tracked.edge
        if tensor._data is not tracked.lazy and tracked.original._view is not None:
            with ModeScope("grad", True):
                value = self.build(copy_of(tensor, keep_gradient=has_moved))
            self.effects.append(
                Invoke(apply(write_back, tracked.source, value, Constant(has_moved)))
            )
        elif tensor._data is not tracked.lazy:
            if has_moved:
                place = self._tape_place(tensor)
                self.effects.append(MoveOnTape(tracked.source, place))
            self.overwrites[tracked] = place.position if has_moved else self.output(tensor)
            if tensor._type is not tracked.lazy.value.type:
                assign("_type", _type_of(Array(self.overwrites[tracked]), tensor._type))
            if not tensor._type.inexact:
                assign("_bounds", self._range(tensor))
        if tensor._stop != tracked.stop and (tensor._stop or not has_moved):
            assign("stop_gradient", Constant(tensor._stop))
        if tensor._grad is not UNREAD_GRADIENT and tensor._grad is not tracked.gradient:
            assign("_grad", self._gradient(tensor._grad))


def _type_of(array: Array, kind: TensorType) -> Output:
    if not kind.is_free:
        return Constant(kind)
    return apply(replay.type_of, array, Constant(kind))


def _escapes(item: object) -> Unsupported:
    what = repr(item) if item is LOST else f"a {type(item).__name__} made in the function"
    return Unsupported(f"{what} outlives the call", "Return tensors and plain containers.")
