"""A branch on a tensor: trace both sides, undo each, and merge what they wrote.

The side that runs is not known until the Program does, so both are traced from the same state,
each in a Region that is then undone. For every location that either side wrote, and for the
branch's own value, there are now two Python values. A Template that covers both reduces each to the
same list of tensors. Those are the outputs of one `cond` op, and the template turns its results
back into a single value, which is stored. This is SSA's phi function, for Python values:

    if x.sum() > 0:                  n, y = cond(test, lambda: (1, x * 2), lambda: (0, y))
        n, y = 1, x * 2      ->      # n is now a DeviceNumber

Values of different kinds, such as None and a tensor, merge into a Choice, and each later use of it
is a branch in turn. What cannot be merged becomes LOST, and ends the trace only if it is read.

Limits: a container's size cannot depend on the branch, an iterator cannot be advanced in it, and
conditions nest at most `speculation.MAX_DEPTH` deep.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tracer.core.dispatch import filled
from tracer.core.tensor import Tensor
from tracer.jit.errors import SideExit
from tracer.jit.symbolic.blocks import close, emit, export
from tracer.jit.symbolic.graph import GraphBuilder
from tracer.jit.symbolic.growth import Growth, declared
from tracer.jit.symbolic.locations import Zeros
from tracer.jit.symbolic.numbers import DeviceNumber, Truth, scalar
from tracer.jit.symbolic.speculation import UNUSED
from tracer.jit.symbolic.templates import Choice, Describer, Template, has_two_shapes, unify

Thunk = Callable[[], Any]


def nothing() -> None:
    return None


class _Side:
    """One side of a branch, traced and then undone. It ends in `value` or in `error`."""

    def __init__(self, graph: GraphBuilder, run: Thunk, test: DeviceNumber, holds: bool) -> None:
        self.graph = graph
        self.region = graph.speculation.new_region()
        self.region.is_branch = True
        self.value: Any = None
        self.error: BaseException | None = None
        with graph.speculation.inside(self.region):
            graph.sizes.assume(test.fact, holds)
            try:
                self.value = run()
                graph.counts.finish()
            except RecursionError:
                raise
            except (Exception, SideExit) as error:
                self.error = error
        self.after = self.region.undo()

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        for place, raw in self.after.values():
            place.restore(raw)
        with self.graph.speculation.inside(self.region):
            yield
        self.region.undo()


def branch(graph: GraphBuilder, test: Truth, then: Thunk, otherwise: Thunk = nothing) -> Any:
    """`then() if test else otherwise()`, where `test` is a bool or a boolean DeviceNumber.

    A side that raises is left out of the Program, behind a check: when it is taken, the call is
    done again in Python, which raises the real exception after the real effects.
    """
    if type(test) is DeviceNumber and test.fact is not None:
        test = graph.sizes.truth(test.fact)
    if type(test) is not DeviceNumber:
        return then() if test else otherwise()
    source = graph.source
    first = _Side(graph, then, test, True)
    graph.source = source
    if first.error is not None:
        graph.check(scalar(test ^ True, bool), first.error)
        graph.sizes.assume(test.fact, False)
        return otherwise()
    second = _Side(graph, otherwise, test, False)
    graph.source = source
    if second.error is not None:
        graph.check(test.tensor, second.error)
        graph.sizes.assume(test.fact, True)
        return then()
    return _merge(graph, test, (first, second))


def _merge(graph: GraphBuilder, test: DeviceNumber, sides: Sequence[_Side]) -> object:
    places = [*{key: place for side in sides for key, (place, _) in side.after.items()}.values()]
    is_loose = (graph.growing > 0 or graph.merges_shapes) and graph.counts.can_declare()
    has_counts = any(side.region.counts for side in sides)
    growth = Growth(graph, is_loose) if is_loose or has_counts else None
    values, described = [], []
    for side in sides:
        with side.resumed():
            values.append([side.value, *[place.get() for place in places]])
            described.append(list(map(Describer(graph, side.region, None, growth), values[-1])))
    templates = [unify(a, b) for a, b in zip(*described)]
    graph.two_shapes += any(map(has_two_shapes, templates))
    if growth is not None:
        graph.two_shapes += graph.merges_shapes and growth.has_changes
        growth.settle([leaf.variable for template in templates for leaf in template.leaves()])
    leaves = [leaf for template in templates for leaf in template.leaves()]
    results: list[Tensor] = []
    if leaves:
        ends = []
        for side, items in zip(sides, values):
            with side.resumed():
                tensors = [x for pair in zip(templates, items) for x in pack(graph, *pair)]
                ends.append((side.region, export(graph, tensors, leaves)))
        blocks, captured = close((), ends)
        attrs = {"then": blocks[0], "otherwise": blocks[1]}
        live = any(leaf.live for leaf in leaves)
        results = emit(graph, "cond", [(test.tensor, False)], captured, attrs, live)
    outputs = iter(results)
    with declared(growth, [leaf.variable for leaf in leaves], results):
        value, *merged = [template.unpack(graph, outputs, template) for template in templates]
        for place, item in zip(places, merged):
            graph.speculation.store(place, item)
    return value


def distribute(graph: GraphBuilder, choice: Choice, function: Callable[[object], object]) -> Any:
    """`function(choice)`, as a branch over what the choice can be."""

    def among(low: int, high: int) -> object:
        if high - low == 1:
            return function(choice.options[low])
        middle = (low + high) // 2
        test = choice.index < middle
        return branch(graph, test, lambda: among(low, middle), lambda: among(middle, high))

    return among(0, len(choice.options))


def resolved(graph: GraphBuilder, function: Callable[..., object], *args: object) -> object:
    """`function(*args)` with no Choice among the arguments."""
    for i, arg in enumerate(args):
        if type(arg) is Choice:
            return distribute(
                graph,
                arg,
                lambda x, i=i: resolved(graph, function, *args[:i], x, *args[i + 1 :]),  # type: ignore[misc]
            )
    return function(*args)


def pack(graph: GraphBuilder, template: Template, value: object) -> list[Tensor]:
    """The tensors that stand for `value`, one for each of the template's leaves."""
    if value is UNUSED or type(value) is Zeros:
        return [filled(leaf.type, 0) for leaf in template.leaves()]
    if type(value) is Choice and not template.keeps_apart(graph, value):
        return list(distribute(graph, value, lambda item: tuple(pack(graph, template, item))))
    return template.pack(graph, value, pack)
