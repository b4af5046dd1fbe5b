"""Turns a finished trace into a Program, and the code that builds its results and effects."""

from __future__ import annotations

import collections
from collections import OrderedDict, defaultdict, deque
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np

from tracer.core.dispatch import Composite
from tracer.core.gradients import ZERO, MaybeGradient
from tracer.core.tensor import Tensor
from tracer.ir.block import Value
from tracer.ir.passes import remove_dead_code
from tracer.jit.copies import is_unchanged
from tracer.jit.errors import Unsupported
from tracer.jit.flow.links import Liveness, ancestors
from tracer.jit.flow.templates import Choice
from tracer.jit.guards import UNBOUND, is_atom, is_trace_only
from tracer.jit.interpreter.instances import builtin_base
from tracer.jit.journal import LOST, UNREAD
from tracer.jit.numbers import DeviceNumber, HostNumber
from tracer.jit.outside import Input
from tracer.jit.trace import Trace
from tracer.runtime.numbers import with_number_input
from tracer.runtime.program import Program


class Plan:
    """Nesting, Python values and repeated tensors are settled here, once, as lines of Python.

    In those lines `o0`, `o1`, ... are the Program's outputs.
    """

    def __init__(self, trace: Trace, result: Any) -> None:
        self.trace, self.guards, self.outer = trace, trace.guards, trace.outer
        self.liveness = Liveness()
        self.outputs: dict[tuple[Value, bool], int] = {}
        self.uses: collections.Counter[int] = collections.Counter()
        self.live: list[Tensor] = []
        self.building: list[str] = []  # makes the results
        self.effects: list[str] = []  # changes outside state
        self.built: dict[int, str] = {}
        self.fresh: list[Tensor] = []
        self.overwritten: list[tuple[Input, str]] = []
        self.result = self.expression(result)
        self._replay_containers()
        for known in self.outer.inputs:  # this list may grow as gradients are looked at
            self._replay_tensor(known)
        failure = trace.failure.value
        self.failure = self.output(failure.tensor) if type(failure) is DeviceNumber else None
        self._check_graph()
        self.outer.require_distinct()
        self._build_program()

    def output(self, tensor: Tensor, live: bool = False) -> str:
        value = self.trace.links.exported(tensor, live).value
        self.live += [tensor] if live else []
        position = self.outputs.setdefault((value, live), len(self.outputs))
        self.uses[position] += 1
        return f"o{position}"

    def _variable(self, item: Any, expression: str) -> str:
        name = self.built[id(item)] = f"r{len(self.built)}"
        self.building.append(f"{name} = {expression}")
        return name

    def expression(self, item: Any) -> str:
        """Code for what `item` is after the call."""
        kind, guards = type(item), self.guards
        if id(item) in self.built:
            return self.built[id(item)]
        if self.outer.holds(item):
            return self.outer.name(item)
        if is_atom(item) or item is UNBOUND:
            return guards.constant(item)
        if kind is HostNumber:
            return str(item.expression)
        if kind is DeviceNumber:
            return f"{self.output(item.tensor)}.item()"
        if isinstance(item, Tensor):
            return self._tensor(item)
        if kind is Choice:
            options = self._listed(item.options)
            return f"({options})[{self.expression(item.index)}]"
        if isinstance(item, type):
            return self.outer.track_class(item)
        if kind is tuple:
            return f"({self._listed(item)})"
        if kind is slice:
            return f"slice({self._listed((item.start, item.stop, item.step))})"
        if kind is frozenset:
            return f"frozenset(({self._listed(item)}))"
        if kind is MethodType and self.outer.holds(item.__func__):
            return f"{guards.constant(MethodType)}({self._listed((item.__func__, item.__self__))})"
        if kind is np.ndarray and item.base is None:
            return self._variable(item, f"{guards.constant(item)}.copy()")
        if is_trace_only(item):
            raise _escapes(item)
        cls = self.outer.track_class(kind)
        if isinstance(item, Composite):
            return self._variable(item, f"{cls}._from_parts(({self._listed(item._parts())}))")
        return self._object(item, cls)

    def _listed(self, items: Any) -> str:
        return "".join(f"{self.expression(item)}, " for item in items)

    def _pairs(self, table: Any) -> str:
        pairs = [f"{self.expression(k)}: {self.expression(v)}" for k, v in dict.items(table)]
        return "{" + ", ".join(pairs) + "}"

    def _object(self, item: Any, cls: str) -> str:
        self.trace.require_current(item)
        base: Any = builtin_base(type(item))
        maker = self.guards.constant(base)
        if base is tuple:
            return self._variable(item, f"tuple.__new__({cls}, ({self._listed(item)}))")
        if base not in (object, SimpleNamespace, list, dict, OrderedDict, defaultdict, set, deque):
            raise _escapes(item)
        name = self._variable(item, f"{maker}.__new__({cls})")
        if issubclass(base, dict):
            factory = f"{self.expression(item.default_factory)}, " if base is defaultdict else ""
            self.building.append(
                f"{maker}.__init__({name}, {factory}{self._pairs(dict(base.items(item)))})"
            )
        elif base in (list, set, deque):
            limit = f", {item.maxlen}" if base is deque else ""
            self.building.append(
                f"{maker}.__init__({name}, ({self._listed(base.__iter__(item))}){limit})"
            )
        if type(item).__dictoffset__ and (table := object.__getattribute__(item, "__dict__")):
            self.building.append(
                f"object.__getattribute__({name}, '__dict__').update({self._pairs(table)})"
            )
        for field, variable in self.trace.members.get(id(item), (item, {}))[1].items():
            if variable.value is not UNBOUND and base is object:
                self.building.append(
                    f"object.__setattr__({name}, {field!r}, {self.expression(variable.value)})"
                )
        return name

    def _graph(self, tensor: Tensor) -> tuple[str, str, str]:
        """Code for a tensor's data, edge and stop_gradient."""
        state = "none" if tensor._edge is None else self.liveness.of(tensor)
        data = self.output(tensor, state == "live")
        if state == "none":
            return data, "None", repr(tensor._stop)
        edge = "SPENT" if state == "spent" else f"(node, {data[1:]})"
        flag = self.trace.tracked(tensor)
        if flag is None:
            return data, edge, "False"
        tracked = f"{self.output(flag)}.item()"
        return data, f"({edge} if {tracked} else None)", f"not {tracked}"

    def _tensor(self, tensor: Tensor) -> str:
        if tensor._on_write is not None:
            raise Unsupported(
                "a tensor's .data, or a cleared .grad, outlives the call", "Clone it."
            )
        data, edge, stop = self._graph(tensor)
        name = self._variable(tensor, f"new({self.guards.constant(type(tensor))})")
        bounds = tensor._bounds if type(tensor._bounds) is tuple else None
        self.building.append(
            f"{name}._data = {data}; {name}._type = {self.guards.constant(tensor._type)}; "
            f"{name}._edge = {edge}; {name}._stop = {stop}; {name}._bounds = {bounds}; "
            f"{name}._grad = None"
        )
        if tensor._grad is not None:
            self.building.append(f"{name}._grad = {self._gradient(tensor._grad)}")
        aliases = self.trace.aliases
        for other in (*[known.stand_in for known in self.outer.inputs], *self.fresh):
            if aliases.may_be_same(tensor, other) and aliases.can_tell(tensor, other):
                same = self.expression(aliases.same(tensor, other))
                self.building.append(f"if {same}: {name} = {self.expression(other)}")
        self.fresh += [tensor] if aliases.find(tensor) else []
        return name

    def _gradient(self, state: Any) -> str:
        if type(state) is MaybeGradient:
            value = "ZERO" if state.value is None else self.expression(state.value)
            return f"({value} if {self.output(state.present)}.item() else None)"
        return "ZERO" if state is ZERO else self.expression(state)

    def _replay_tensor(self, known: Input) -> None:
        tensor, name = known.stand_in, known.name
        if tensor._data is not known.lazy:
            if tensor._edge == known.before[0]:
                data = self.output(tensor)
            else:
                data, edge, stop = self._graph(tensor)
                self.effects.append(f"{name}._edge = {edge}; {name}._stop = {stop}")
            self.overwritten.append((known, data))
            if tensor._type is not known.lazy.value.type:
                self.effects.append(f"{name}._type = {self.guards.constant(tensor._type)}")
            if not tensor._type.inexact:
                self.effects.append(f"{name}._bounds = None")
        if tensor._stop != known.before[1] and (tensor._stop or tensor._edge == known.before[0]):
            self.effects.append(f"{name}._stop = {tensor._stop}")
        if tensor._grad is not UNREAD and tensor._grad is not known.gradient:
            self.effects.append(f"{name}._grad = {self._gradient(tensor._grad)}")

    def _replay_containers(self) -> None:
        outer = self.outer
        for slot in outer.written.values():
            value = slot.value
            if value is UNREAD or value is slot.first:
                continue
            if value is UNBOUND:
                self.effects.append(slot.delete)
            elif type(value) is Choice and any(option is UNBOUND for option in value.options):
                chosen = self._variable(value, self.expression(value))
                self.effects.append(f"if {chosen} is not UNBOUND: {slot.store(chosen)}")
                if slot.first is not UNBOUND:
                    self.effects.append(f"else: {slot.delete}")
            else:
                self.effects.append(slot.store(self.expression(value)))
        for key, items in outer.appended.items():
            self.effects.append(f"{outer.known[key].name}.extend(({self._listed(items)}))")
        for key, (copy, first) in outer.copies.items():
            if copy is not first and not is_unchanged(copy, first):
                known = outer.known[key]
                if type(known.original) not in (list, dict, OrderedDict, defaultdict, set, deque):
                    raise Unsupported(
                        f"{known.path}, a {type(known.original).__name__}, is changed"
                    )
                self.effects.append(self._refill(known.name, copy, first))

    def _refill(self, name: str, copy: Any, first: Any) -> str:
        if isinstance(copy, dict):
            in_order = all(a is b or (is_atom(a) and a == b) for a, b in zip(copy, first))
            if in_order and len(copy) >= len(first):
                changed = {k: v for k, v in copy.items() if first.get(k, UNBOUND) is not v}
                return f"{name}.update({self._pairs(changed)})"
            return f"{name}.clear(); {name}.update({self._pairs(dict(copy))})"
        method = "update" if isinstance(copy, set) else "extend"
        return f"{name}.clear(); {name}.{method}(({self._listed(copy)}))"

    def _check_graph(self) -> None:
        leaves = ancestors([tensor._edge for tensor in self.live])[1]
        if any(id(leaf) in self.built for leaf in leaves):
            raise Unsupported(
                "a leaf made in the function is returned along with results that depend on it",
                "Make the leaf outside, or call backward() inside.",
            )
        if self.trace.generators:
            raise Unsupported("a generator is left inside a `try` or `with`")

    def _build_program(self) -> None:
        """Sets `program`, and what its inputs are: `tensors`, then `numbers` if there are any."""
        trace = self.trace
        outputs = [value for value, _ in self.outputs]
        by_value = {known.lazy.value: known for known in self.outer.inputs}
        numbers = {lazy.value: number for number, lazy in trace.numbers.values()}
        block, _ = remove_dead_code([*by_value, *numbers], trace.root.ops, outputs)
        self.tensors = [by_value[value] for value in block.inputs if value in by_value]
        self.numbers = [numbers[value] for value in block.inputs if value in numbers]
        if self.numbers:
            block = with_number_input(block, [value for value in block.inputs if value in numbers])
        written = {data: known.path for known, data in self.overwritten}
        for position, value in enumerate(outputs):
            if f"o{position}" in written and not value.name:
                value.name = f"new {written[f'o{position}']}"
        self.program = Program(block.inputs, block.ops, block.outputs)


def _escapes(item: Any) -> Unsupported:
    what = repr(item) if item is LOST else f"a {type(item).__name__} made in the function"
    return Unsupported(f"{what} outlives the call", "Return tensors and plain containers.")
