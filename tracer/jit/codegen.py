"""Writes the function that replaces a user's Python. Nothing else in tracer writes code.

It is one flat function, since every Python call would cost as much as several guards:

    def entry(function, args, kwargs):
        try:
            [v0] = args                                     # reads and guards
            if not (type(v0) is k3): return MISS
        except Exception as error: ...
        d0 = v0._data                                       # one XLA call
        o0 = k5(d0, )
        r0 = new(k3); r0._data = o0; ...                    # results
        result = r0
        v7.extend((r0, ), )                                 # effects
        return result

`inspect.getsource(entry)` shows it, and so do tracebacks and debuggers.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import keyword
import linecache
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, assert_never

from tracer.core.autograd.node import SPENT
from tracer.core.storage import INDIRECT
from tracer.core.views import are_apart
from tracer.jit.frontend.state import Args, Kwargs
from tracer.jit.guards import conditions, effects, outputs, sources
from tracer.jit.guards.builder import Guards, Read, Step, Unpack
from tracer.jit.guards.outputs import Output, TapePlace
from tracer.jit.guards.replay import FAILED
from tracer.jit.guards.sources import Constant, Source
from tracer.jit.kinds import UNBOUND, Marker, same_atom
from tracer.jit.launch import (
    DataOf,
    DifferentiableLaunch,
    FreeDifferentiableLaunch,
    Input,
    Launch,
    PlainLaunch,
    StatefulLaunch,
)
from tracer.jit.plan import Plan
from tracer.runtime.partial import ProgramNode

MISS = Marker("a guard failed")
DEFER = Marker("run the Python")

# `entry(function, args, kwargs)` gives the call's result, MISS or DEFER.
Entry = Callable[[object, Args, Kwargs], Any]

_NAMES = {
    "MISS": MISS,
    "DEFER": DEFER,
    "UNBOUND": UNBOUND,
    "FAILED": FAILED,
    "INDIRECT": INDIRECT,
    "SPENT": (SPENT, 0),
    "DATA": itertools.repeat("_data"),
    "ProgramNode": ProgramNode,
    "same_atom": same_atom,
    "are_apart": are_apart,
    "new": object.__new__,
    "exhaust": collections.deque(maxlen=0).extend,
}
_serials = itertools.count(1)


def compile_guards(name: str, guards: Guards, result: Output) -> Entry:
    """An entry that gives `result` if the guards pass, and runs no Program."""
    writer = _Writer(guards)
    writer.emit(f"return {writer.value(result)}")
    return writer.compile(name)


def compile_plan(name: str, guards: Guards, plan: Plan, launch: Launch | None) -> Entry:
    writer = _Writer(guards)
    stored = set(launch.state) if isinstance(launch, StatefulLaunch) else set()
    for x in plan.overwrites:
        if x not in stored or not x.stand_in._type.inexact:  # floats in a Store have no range
            writer.emit(f"{writer.source(x.source)}._bounds = None")
    overwritten = {x.source: i for x, i in plan.overwrites.items() if x not in stored}

    def compute() -> None:
        if launch is not None:
            writer.launch(launch)
        if plan.failure is not None:
            writer.emit(f"if o{plan.failure}.item(): return DEFER")
        writer.statements(plan.constructions)
        writer.emit(f"result = {writer.value(plan.result)}")

    has_state = bool(plan.overwrites)
    can_raise = has_state or any(isinstance(x, effects.Emit) for x in plan.effects)
    if can_raise:
        writer.emit("raised = []")
    if has_state:
        writer.whole_step(compute, overwritten, plan.effects)
    else:
        compute()
        writer.statements(plan.effects)
    if can_raise:
        writer.emit("if raised: raise raised.pop()")
    writer.emit("return result")
    return writer.compile(name)


def _tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def _is_plain(name: str) -> bool:
    """Whether `x.name` can be written. Python would normalise a name that is not ASCII."""
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


class _Writer:
    """Names: `k` constants, `v` reads, `d` input arrays, `o` output arrays, `r` new objects."""

    def __init__(self, guards: Guards) -> None:
        self.lines = ["def entry(function, args, kwargs):"]
        self._indent = "    "
        self.constants: dict[Constant, str] = {}
        self.misses: dict[int, sources.Errors] = {}  # by line: the errors that mean a miss
        self._raises: set[type[Exception]] = set()  # of the line that is being written
        self.emit("try:")
        for step in guards.steps:
            self.emit(f"    {self.step(step)}")
            if self._raises:
                self.misses[len(self.lines)] = tuple(self._raises)
                self._raises.clear()
        self.emit("except Exception as error:")
        self.emit("    if isinstance(error, MISSES.get(error.__traceback__.tb_lineno, ())):")
        self.emit("        return MISS")
        self.emit("    raise")

    def emit(self, line: str) -> None:
        self.lines.append(f"{self._indent}{line}")

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.emit(head)
        self._indent += "    "
        yield
        self._indent = self._indent[4:]

    def compile(self, name: str) -> Entry:
        file, lines = f"<tracer {next(_serials)}: {name}>", [f"{line}\n" for line in self.lines]
        namespace: dict[str, Any] = {**_NAMES, "MISSES": self.misses}
        namespace.update({variable: x.value for x, variable in self.constants.items()})
        exec(compile("".join(lines), file, "exec"), namespace)
        entry: Entry = namespace.pop("entry")
        # An entry with no time stamp is one that `linecache.checkcache` leaves alone.
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
        weakref.finalize(entry, linecache.cache.pop, file, None)
        return entry

    # Expressions

    def constant(self, item: object) -> str:
        return self.source(Constant(item))

    def source(self, source: Source) -> str:
        self._raises.update(source.raises)
        match source:
            case sources.Local(index):
                return f"v{index}"
            case Constant(value) if source.is_literal:
                return f"({value!r})" if type(value) is int else repr(value)
            case Constant():
                return self.constants.setdefault(source, f"k{len(self.constants)}")
            case sources.Field(base, name) | sources.Attribute(base, name):
                owner = self.source(base)
                return f"{owner}.{name}" if _is_plain(name) else f"getattr({owner}, {name!r})"
            case sources.Item(base, key):
                return f"{self.source(base)}[{self.source(key)}]"
            case sources.Call(function, args):
                return self.source(function) + self.values(args)
            case sources.RawAttribute(base, name, cls):
                return f"{self.constant(cls)}.__getattribute__({self.source(base)}, {name!r})"
            case sources.Argument(name):
                return name
        raise TypeError(f"There is no code for {source!r}.")

    def value(self, output: Output) -> str:
        match output:
            case Source():
                return self.source(output)
            case outputs.Made(index):
                return f"r{index}"
            case outputs.Scalar(position):
                return f"o{position}.item()"
            case outputs.Array(position):
                return f"o{position}"
            case outputs.TupleOf(items):
                return self.values(items)
            case outputs.DictOf(pairs):
                return "{" + ", ".join(f"{self.value(k)}: {self.value(v)}" for k, v in pairs) + "}"
            case outputs.Chosen(options, index):
                return f"{self.values(options)}[{self.value(index)}]"
            case outputs.Apply(function, args):
                return self.value(function) + self.values(args)
        assert_never(output)

    def values(self, items: Iterable[Output]) -> str:
        return _tuple(map(self.value, items))

    # Guards

    def step(self, step: Step) -> str:
        if isinstance(step, Read):
            return f"{self.source(step.target)} = {self.source(step.source)}"
        if isinstance(step, Unpack):
            self._raises.add(ValueError)  # for another length
            return f"[{', '.join(map(self.source, step.targets))}] = {self.source(step.source)}"
        self._raises.update(step.raises)
        return f"if not ({self.condition(step)}): return MISS"

    def condition(self, guard: conditions.Guard) -> str:
        code = self.source
        match guard:
            case conditions.Is(source, other, expected):
                return f"{code(source)} {'is' if expected else 'is not'} {code(other)}"
            case conditions.HasType(source, cls):
                return f"type({code(source)}) is {code(cls)}"
            case conditions.IsTrue(source, expected):
                return code(source) if expected else f"not {code(source)}"
            case conditions.HasValue(source, atom):
                return self._has_value(code(source), atom)
            case conditions.IsAnyOf(source, options):
                return " or ".join(f"{code(source)} is {code(option)}" for option in options)
            case conditions.Equals(source, value):
                return f"{code(source)} == {code(value)}"
            case conditions.Between(source, low, high):
                return f"{low} < {code(source)} < {high}"
            case conditions.HasKeys(source, keys):
                return f"[*{code(source)}] == {self.constant(list(keys))}"
            case conditions.LacksKey(source, key):
                return f"{key!r} not in {code(source)}"
            case conditions.Refresh(source):
                return f"{code(source)}._view is None or {code(source)}._refresh() is not None"
            case conditions.AreApart(tensors, bases):
                plain = " and ".join(f"{code(x)}._view is None" for x in tensors)
                return f"{plain} or are_apart({self.values(tensors)}, {self.values(bases)})"
            case conditions.AreDistinct(items, hashed_by_identity):
                listed = ", ".join(
                    code(x) if hashed_by_identity else f"id({code(x)})" for x in items
                )
                return f"len({{{listed}}}) == {len(items)}"
        raise TypeError(f"There is no code for {guard!r}.")

    def _has_value(self, found: str, atom: Constant) -> str:
        value, expected = atom.value, self.source(atom)
        is_ordinary_float = type(value) is float and value != 0 and not math.isnan(value)
        if is_ordinary_float or type(value) in (int, str, bytes):  # for these, == is exact
            return f"type({found}) is {type(value).__name__} and {found} == {expected}"
        return f"{found} is {expected} or same_atom({found}, {expected})"

    # The XLA call

    def launch(self, launch: Launch) -> None:
        inputs = _tuple(itertools.starmap(self._input, enumerate(launch.inputs)))
        results = _tuple(f"o{position}" for position in launch.outputs)
        if isinstance(launch, PlainLaunch):
            target = "o0" if launch.is_bare else results
            self.emit(f"{target} = {self.constant(launch.executable)}{inputs}")
        elif isinstance(launch, StatefulLaunch):
            tensors = [self.source(tracked.source) for tracked in launch.state]
            state = f"{_tuple(tensors)}, [{', '.join(f'{tensor}._data' for tensor in tensors)}]"
            self.emit(f"{results} = {self.constant(launch.call)}({state}, {inputs}, done)")
        elif isinstance(launch, FreeDifferentiableLaunch):
            call, parents = self.constant(launch.call), self.values(launch.parents)
            self.emit(f"node, {results} = {call}({parents}, *{inputs})")
        else:
            assert isinstance(launch, DifferentiableLaunch)
            program, parents = self.constant(launch.program), self.values(launch.parents)
            self.emit(f"inputs = {inputs}")
            self.emit(f"arrays = {self.constant(launch.program.forward)}(*inputs)")
            self.emit(f"{results} = arrays[:{len(launch.outputs)}]")
            self.emit(f"node = ProgramNode({program}, inputs + arrays, {parents})")

    def _input(self, position: int, item: Input) -> str:
        if not isinstance(item, DataOf):
            return self.value(item)
        name, tensor = f"d{position}", self.source(item.tensor)
        self.emit(f"{name} = {tensor}._data")
        self.emit(f"if type({name}) in INDIRECT: {name} = {tensor}._fetch()")
        return name

    def overwrite(self, positions: Mapping[Source, int]) -> None:
        """One chain of C calls, so that Ctrl-C finds all of the tensors changed or none."""
        if positions:
            arrays = _tuple(f"o{position}" for position in positions.values())
            self.emit(f"exhaust(map(setattr, {self.values(positions)}, DATA, {arrays}))")

    # Results and effects

    def whole_step(
        self,
        compute: Callable[[], None],
        overwritten: Mapping[Source, int],
        log: Iterable[effects.Effect],
    ) -> None:
        """Once the tensors have changed, Ctrl-C waits for the effects, such as a schedule's step.

        An interrupted stage is run again, unless it is a call, which must not happen twice.
        """
        self.emit("done, stage = [], 0")
        with self.block("while True:"):
            with self.block("try:"):
                with self.block("if stage == 0:"):
                    compute()
                    self.emit("done, stage = True, 1")
                stage = 1
                self.overwrite(overwritten)
                calls = (effects.Invoke, effects.Emit)
                for is_call, run in itertools.groupby(log, lambda x: isinstance(x, calls)):
                    for group in [[x] for x in run] if is_call else [list(run)]:
                        with self.block(f"if stage == {stage}:"):
                            stage += 1
                            self.statements([] if is_call else group)
                            self.emit(f"stage = {stage}")
                            self.statements(group if is_call else [])
                self.emit("break")
            with self.block("except (KeyboardInterrupt, SystemExit) as error:"):
                self.emit("if raised or not done: raise")
                self.emit("raised.append(error)")

    def statements(self, statements: Iterable[outputs.Construction | effects.Effect]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, statement: outputs.Construction | effects.Effect) -> None:
        match statement:
            case outputs.Make(target, value):
                self.emit(f"{self.value(target)} = {self.value(value)}")
            case outputs.MakeTensor(target, cls, kind, place, bounds):
                name = self.value(target)
                self.emit(f"{name} = new({self.constant(cls)})")
                self.emit(f"{name}._data = o{place.position}; {name}._type = {self.value(kind)}")
                self.emit(f"{name}._bounds = {self.source(bounds)}")
                self.emit(f"{name}._grad = {name}._view = None")
                self._move_on_tape(name, place)
            case outputs.Reuse(target, same, other):
                self.emit(f"if {self.value(same)}: {self.value(target)} = {self.value(other)}")
            case outputs.Require(value, reached):
                self.emit(
                    f"if {self.value(value)} is FAILED and {self.value(reached)}: return DEFER"
                )
            case effects.Emit(call, reached):
                self.emit(f"try: not raised and {self.value(reached)} and {self.value(call)}")
                self.emit("except BaseException as error: raised.append(error)")
            case effects.Assign(place, value):
                self.emit(self._assign(place, value))
            case effects.Delete(place):
                self.emit(self._delete(place))
            case effects.AssignOrDelete(place, value, existed):
                self.emit(f"if {self.value(value)} is not UNBOUND: {self._assign(place, value)}")
                if existed:
                    self.emit(f"else: {self._delete(place)}")
            case effects.Invoke(call):
                self.emit(self.value(call))
            case effects.MoveOnTape(tensor, place):
                self._move_on_tape(self.source(tensor), place)
            case _:
                assert_never(statement)

    def _move_on_tape(self, tensor: str, place: TapePlace) -> None:
        edge = {"none": "None", "spent": "SPENT", "live": f"(node, {place.position})"}[place.graph]
        stop = repr(place.stop)
        if place.tracked is not None:
            tracked = self.value(place.tracked)
            edge, stop = f"({edge} if {tracked} else None)", f"not {tracked}"
        self.emit(f"{tensor}._edge = {edge}; {tensor}._stop = {stop}")

    def _assign(self, place: effects.Place, value: Output) -> str:
        if isinstance(place, sources.RawAttribute):
            setter = f"{self.constant(place.cls)}.__setattr__"
        elif isinstance(place, sources.Item) or _is_plain(place.name):
            return f"{self.source(place)} = {self.value(value)}"
        else:
            setter = "setattr"
        return f"{setter}({self.source(place.base)}, {place.name!r}, {self.value(value)})"

    def _delete(self, place: effects.Place) -> str:
        if isinstance(place, sources.Item):
            return f"del {self.source(place)}"
        deleter = "delattr"
        if isinstance(place, sources.RawAttribute):
            deleter = f"{self.constant(place.cls)}.__delattr__"
        return f"{deleter}({self.source(place.base)}, {place.name!r})"
