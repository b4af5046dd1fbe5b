"""The recorder of the whole tier.

A trace is a rehearsal: it runs on stand-ins for outside tensors and writes only to its own copies
of outside state. So it can be given up at any point, and nothing has happened.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from tracer.core.checks import first_outside, out_of_range
from tracer.core.dispatch import any_exists
from tracer.core.gradients import MaybeGradient
from tracer.core.modes import modes
from tracer.core.node import Node, Parent
from tracer.core.recorder import Lazy, Recorder
from tracer.core.registry import Kernel, lookup
from tracer.core.tensor import Tensor, wrap
from tracer.ir.block import Block, Constant, Op, Value
from tracer.ir.passes import live_ops
from tracer.ir.types import number_type
from tracer.jit.distances import constant_distance
from tracer.jit.errors import Retry, Unsupported
from tracer.jit.flow.aliases import Aliases
from tracer.jit.flow.branches import distribute
from tracer.jit.flow.links import Boundary, Links
from tracer.jit.free_sizes import sizes_from, unknown_size
from tracer.jit.guards import Guards
from tracer.jit.journal import (
    LOST,
    UNREAD,
    Contents,
    Gradient,
    Location,
    Numbers,
    Region,
    Spent,
    Variable,
)
from tracer.jit.numbers import DeviceNumber, HostNumber
from tracer.jit.outside import Input, Outside
from tracer.runtime.lowering import evaluate
from tracer.runtime.ops import constant, first_failure, in_range

MAX_DEPTH = 16  # of tensor branches and loops inside each other
MAX_PINS = {int: 8, float: 2}  # traces that may differ only in one number that Python needs


@dataclass
class Lessons:
    """What earlier traces of one function have shown. Numbers and arrays go by their path."""

    seen: dict[str, str] = field(default_factory=dict)
    changing: set[str] = field(default_factory=set)
    pins: dict[str, set[str]] = field(default_factory=dict)  # the values that Python needed
    unrolled: set[Any] = field(default_factory=set)
    exact_gradients: bool = False

    def has_changed(self, path: str, text: str) -> bool:
        if self.seen.setdefault(path, text) != text:
            self.changing.add(path)
        return path in self.changing


class Trace(Recorder):
    """With `insist`, it never gives up merely because the function would be traced often. Unless
    `guarded`, the Program will run with no guards, so it has to make every check itself."""

    whole = True

    def __init__(self, lessons: Lessons, insist: bool, guarded: bool = True) -> None:
        self.lessons = lessons
        self.insist = insist
        self.guarded = guarded
        self.guards = Guards()
        self.clock = 0
        self.root = Region(self, 0)
        self.regions = [self.root]
        self.outer = Outside(self)
        self.links = Links(self)
        self.aliases = Aliases(self)
        self.scope: tuple[str, ...] = ()
        self.numbers: dict[str, tuple[HostNumber, Lazy]] = {}
        self.pinned: dict[str, str] = {}
        self.failure = Variable(0, 0)  # 1 + the position in `errors` of the first failed check
        self.errors: list[BaseException] = []
        self.births: dict[int, tuple[int, Any]] = {}
        self.rolled: list[Any] = []  # loops that became one op though they could be unrolled
        self.append_only: set[int] = set()
        self.rebuilt: dict[int, Any] = {}  # made under a tensor condition, and copied out of it
        self.rows: dict[Value, tuple[Tensor, int]] = {}  # what a scan's list items are rows of
        # The interpreter's own state.
        self.generators: set[Any] = set()  # paused where they have cleanup to do
        self.closures: dict[int, Any] = {}
        self.class_attributes: dict[tuple[int, str, int], Any] = {}
        self.members: dict[int, tuple[Any, dict[str, Variable]]] = {}  # `__slots__` of new objects
        self.handling: list[BaseException] = []
        self._genuine: list[Exception] = []
        self.raised: tuple[int, Any] = (0, None)  # the id of the latest exception, and its line

    def close(self) -> None:
        """Let go of the user's objects now, rather than when the cycle collector next runs."""
        vars(self.outer).clear()
        vars(self).clear()

    # Speculation

    @property
    def speculating(self) -> bool:
        return len(self.regions) > 1

    def new_region(self) -> Region:
        if len(self.regions) > MAX_DEPTH:
            raise Unsupported(
                f"tensor conditions nest more than {MAX_DEPTH} deep",
                "If this is recursion on a tensor's value, write it as a `while` loop.",
            )
        return Region(self, self.tick())

    def tick(self) -> int:
        self.clock += 1
        return self.clock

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

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        modes.recorder = None
        try:
            yield
        finally:
            modes.recorder = self

    distribute = distribute  # for templates, which branches are built on

    def born(self, container: Any) -> Any:
        """Note a mutable object as new, so that the current region need not undo writes to it."""
        if self.speculating:
            self.births[id(container)] = self.clock, container
        return container

    def is_old(self, item: Any, region: Region) -> bool:
        if isinstance(item, Tensor):
            return item._data.owner is not region or (id(item), "data") in region.before
        return self.births.get(id(item), (0,))[0] < region.started

    def require_current(self, item: Any) -> None:
        """A bound method, a view or the like may still lead to the original of a rebuilt object."""
        if id(item) in self.rebuilt:
            raise Unsupported(
                f"a {type(item).__name__} made under a tensor condition has two names"
            )

    def touch(self, place: Location) -> None:
        before = self.regions[-1].before
        if self.speculating and place.key not in before:
            before[place.key] = place, place.raw()

    def assign(self, variable: Variable, value: Any) -> None:
        if variable.born < self.regions[-1].started:
            self.touch(variable)
        variable.value = value

    def will_mutate(self, container: Any) -> None:
        if self.speculating and self.is_old(container, self.regions[-1]):
            self.touch(Contents(container))

    def store(self, place: Location, value: Any) -> None:
        """Give `place` its merged value."""
        if isinstance(place, Variable):
            self.assign(place, value)
            return
        if value is LOST:
            raise Unsupported("state that a tensor branch or loop changes cannot be merged")
        if self.is_old(place.holder, self.regions[-1]):
            self.touch(place)
        place.set(value)

    # What dispatch and the tape report

    def record(
        self, kernel: Kernel, operands: list[Any], parents: list[Parent] | None
    ) -> list[Any]:
        diff: tuple[bool, ...] = ()
        flag = None
        if parents is not None:
            _require_second_derivative(kernel)
            self.born(parents)  # which dates their node
            diff = tuple([parent is not None for parent in parents])
            flags = [self.links.flags.get(x.value) for x in itertools.compress(operands, diff)]
            flag = any_exists(flags) if flags and kernel.op.reverse is None else None
            for i in itertools.compress(range(len(diff)), diff):
                operands[i] = self.links.link(operands[i], parents[i])
        outputs = self.append(kernel, operands, diff)
        if flag is not None:
            self.links.flags.update({lazy.value: flag for lazy in outputs})
        return outputs

    def append(self, kernel: Kernel, operands: Sequence[Any], diff: tuple[bool, ...]) -> list[Lazy]:
        inputs = tuple([self.visible(x).value if type(x) is Lazy else x for x in operands])
        outputs = tuple(map(Value, kernel.outputs))
        region = self.regions[-1]
        item = Op(kernel.op.name, inputs, outputs, kernel.attrs, diff, self.source, self.scope)
        region.ops.append(item)
        return [Lazy(value, region) for value in outputs]

    def visible(self, data: Any) -> Lazy:
        if type(data) is not Lazy or data.owner not in self.regions:
            raise Unsupported("a tensor is used that the trace cannot account for")
        return data

    def snapshot(self, tensor: Tensor) -> Any:
        return self.visible(tensor._data)

    def constant(self, array: np.ndarray[Any, Any]) -> Any:
        return constant(value=Constant(array))._data

    def sizes(self, tensor: Tensor) -> Any:
        return self.constant_value(self.snapshot(tensor), as_sizes=True)

    def _history(self, values: list[Value]) -> tuple[list[Op], bool]:
        """The ops that compute `values`, and whether they depend on an input."""
        ops, needed = live_ops([item for r in self.regions for item in r.ops], values)
        return ops, bool(needed.difference(*[item.outputs for item in ops]))

    def constant_value(self, lazy: Lazy, as_sizes: bool = False) -> Any:
        """The numbers of a tensor that depends on no input."""
        ops, varies = self._history([lazy.value])
        if varies:
            raise Unsupported(
                "Python needs the value of a tensor",
                "Keep it a tensor, and return it if the caller needs the number.",
            )
        if any(item.type == "dimension" for item in ops):
            if not as_sizes:
                raise unknown_size()
            return sizes_from(ops, lazy.value)
        if ops[-1].type == "constant":
            return ops[-1].attrs["value"].array
        with jax.ensure_compile_time_eval():  # `to_jax` traces inside the user's `jax.jit`
            return np.asarray(evaluate(Block((), ops, [lazy.value]), ())[0])

    def distance(self, start: Any, stop: Any) -> int | None:
        ends = [x.tensor if type(x) is DeviceNumber else x for x in (start, stop)]
        if not all(isinstance(x, Tensor) and x._type.size == 1 for x in ends):
            return None
        values = [self.snapshot(x).value for x in ends]
        ops, varies = self._history(values)
        return constant_distance(ops, *values) if varies or type(start) is DeviceNumber else None

    def number_input(self, number: HostNumber) -> Tensor:
        if number.expression not in self.numbers:
            if number.kind is int:
                if abs(number.value) >= 2**31:
                    raise Unsupported(f"{number.path} is too wide an integer for a Program")
                self.guards.require(f"-2147483648 < {number.expression} < 2147483648")
            value = Value(number_type(number.kind), number.path)
            self.numbers[number.expression] = number, self.root.define(value)
        lazy = self.numbers[number.expression][1]
        tensor: Tensor = wrap(lazy, lazy.value.type)
        return tensor

    def will_pin(self, number: HostNumber) -> None:
        # Each value is a trace of its own, told apart by the first thing that it pins.
        value = self.pinned.setdefault(number.path, repr(number.value))
        earlier = self.lessons.pins.get(number.path, set()) - {value}
        if len(earlier) >= MAX_PINS[number.kind] and not self.insist:
            raise Unsupported(f"Python needs the value of {number.path}, which keeps changing")
        self.guards.note(f"the value of {number.path}", repr(number.value))

    def outside(self, tensor: Tensor, name: str) -> Tensor:
        found: Tensor = self.outer.track(tensor, self.guards.constant(tensor), name)
        return found

    def require_python(self, reason: str) -> None:
        raise Unsupported(reason)

    def will_assign(self, tensor: Tensor, result: Tensor) -> None:
        self.aliases.write_through(tensor, result)
        self.will_overwrite(tensor, result)

    def will_overwrite(self, tensor: Tensor, result: Tensor) -> None:
        if result._stop and (flag := self.tracked(tensor)) is not None:
            self.links.flags[result._data.value] = flag  # the tensor keeps its place on the tape
        self.outer.will_write_tensor(tensor)
        self.links.settle(tensor)
        if self.speculating and self.is_old(tensor, self.regions[-1]):
            self.aliases.identity(tensor)  # dated now, while its value still shows its age
            self.touch(Numbers(tensor))

    def will_change(self, tensor: Tensor, field: str) -> None:
        self.outer.will_write_tensor(tensor, field)
        self.aliases.require_separate(tensor)
        old = self.speculating and self.is_old(tensor, self.regions[-1])
        if field == "_stop" and (old or tensor._data.value in self.links.flags):
            raise Unsupported("stop_gradient is set under a tensor condition")
        if old:
            self.touch(Gradient(self, tensor))

    def will_walk(self, nodes: Sequence[Node], ends: Sequence[Parent], targets: Any) -> None:
        for node in nodes:
            if type(node) is Boundary and set(targets or [None]) != {(node, 0)}:
                raise Unsupported(
                    "a backward pass reaches a graph that was built before this function or loop",
                    "Detach the tensor, or call backward() outside.",
                )
        for leaf in ends:
            if isinstance(leaf, Tensor):
                self.outer.require_no_hooks(leaf)
        self.aliases.check_targets(nodes, targets or ())

    def release(self, node: Node, outputs: Sequence[int]) -> None:
        if self.is_old(node.parents, self.regions[-1]):
            self.touch(Spent(node))
        node.spent = True

    def stop_gradient(self, tensor: Tensor) -> Any:
        flag = self.tracked(tensor)
        return tensor._stop if flag is None else DeviceNumber(self, flag) ^ True  # type: ignore[operator]

    def tracked(self, tensor: Tensor) -> Tensor | None:
        return None if tensor._stop else self.links.flags.get(tensor._data.value)

    def gradient(self, tensor: Tensor, exact: bool) -> Any:
        self.aliases.require_separate(tensor)
        state = tensor._grad
        if state is UNREAD:
            return self.outer.first_gradient(tensor, exact or self.lessons.exact_gradients)
        if exact and type(state) is MaybeGradient:
            if not self.lessons.exact_gradients:
                self.lessons.exact_gradients = True
                raise Retry
            raise Unsupported("a tensor branch decides whether this .grad is None")
        return state

    # Exceptions

    def genuine(self, error: Exception) -> Exception:
        """Note that the real call would raise `error` too."""
        self._genuine.append(error)
        return error

    def will_catch(self, error: Exception) -> None:
        """A handler must not hide an error that only tracing causes."""
        modelled = (AttributeError, LookupError, NameError, ArithmeticError, StopIteration)
        if not isinstance(error, modelled) and not any(error is x for x in self._genuine):
            raise Unsupported(f"{error!r} is caught", "Test for the case instead.")

    # Errors that depend on values

    def check(self, ok: Tensor, error: BaseException) -> None:
        """Where `ok` is false the call's results are thrown away, and the Python runs instead."""
        self.errors.append(error.with_traceback(None))
        failure = first_failure(self.failure.value, ok, code=len(self.errors))
        self.assign(self.failure, DeviceNumber(self, failure))

    def check_index(self, index: Tensor, limits: tuple[int, int, int | None], what: str) -> bool:
        low, high, allow = limits
        bounds = index._bounds
        if not jax.export.is_symbolic_dim(high):
            if type(bounds) is tuple and low <= bounds[0] and bounds[1] < high:
                return True
            if type(bounds) is Input and bounds.original._data is not None and self.guarded:
                culprit = first_outside(bounds.original, *limits)
                test = (
                    f"{self.guards.constant(first_outside)}({bounds.name}, {low}, {high}, {allow})"
                )
                self.guards.require(f"{test} is {'None' if culprit is None else 'not None'}")
                self.guards.note(f"the range of {bounds.path}", "bad" if culprit else "good")
                if culprit is None:
                    return True
                if index._data is bounds.lazy:
                    raise out_of_range(what, culprit, low, high)
        self.check(in_range(index, low, high, allow), out_of_range(what, None, low, high))
        return True


def _require_second_derivative(kernel: Kernel) -> None:
    """For an op that joins the tape: if it is the gradient of control flow, can that be done?"""
    name = kernel.op.name
    if name.startswith(("cond_grad", "while_grad", "scan_grad")):
        attrs = dict(kernel.attrs["forward"])
        blocks = [item for item in attrs.values() if isinstance(item, Block)]
        rule = lookup(name.removesuffix("_grad")).reverse
        reaches = rule.dependence(attrs, len(kernel.attrs["wrt"])) if rule else ()
        wanted = sum(1 << i for i, on in enumerate(kernel.attrs["wrt"]) if on)
        unsure = any(
            (r.may ^ r.must) & wanted for r in itertools.compress(reaches, kernel.attrs["given"])
        )
        if (
            name == "while_grad"
            or unsure
            or any(x.type == "while" for b in blocks for x in b.walk())
        ):
            raise Unsupported(
                "create_graph=True meets a tensor loop, or a branch that may cut the gradient",
                "Use a loop of fixed length and where().",
            )
