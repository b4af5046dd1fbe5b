"""A branch on a tensor: trace both sides, undo each, and merge what they wrote."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tracer.jit.errors import SideExit
from tracer.jit.flow.blocks import close, emit, export
from tracer.jit.flow.templates import Choice, Describer, pack, unify
from tracer.jit.numbers import DeviceNumber

if TYPE_CHECKING:
    from tracer.jit.trace import Trace

Thunk = Callable[[], Any]


def nothing() -> None:
    return None


class _Side:
    """One side of a branch, traced and then undone. It ends in `value` or in `error`."""

    def __init__(self, trace: Trace, run: Thunk) -> None:
        self.trace = trace
        self.region = trace.new_region()
        self.value: Any = None
        self.error: BaseException | None = None
        with trace.inside(self.region):
            try:
                self.value = run()
            except RecursionError:
                raise
            except (Exception, SideExit) as error:
                self.error = error
        self.after = self.region.undo()

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        for place, raw in self.after.values():
            place.restore(raw)
        with self.trace.inside(self.region):
            yield
        self.region.undo()


def branch(trace: Trace, test: Any, then: Thunk, otherwise: Thunk = nothing) -> Any:
    """`then() if test else otherwise()`, where `test` is a bool or a boolean DeviceNumber.

    A side that raises is left out of the Program, behind a check: when it is taken, the call is
    done again in Python, which raises the real exception after the real effects.
    """
    if type(test) is not DeviceNumber:
        return then() if test else otherwise()
    source = trace.source
    first = _Side(trace, then)
    trace.source = source
    if first.error is not None:
        trace.check((test ^ True).tensor, first.error)  # type: ignore[operator]
        return otherwise()
    second = _Side(trace, otherwise)
    trace.source = source
    if second.error is not None:
        trace.check(test.tensor, second.error)
        return then()
    return _merge(trace, test, (first, second))


def _merge(trace: Trace, test: DeviceNumber, sides: Sequence[_Side]) -> Any:
    places = [*{key: place for side in sides for key, (place, _) in side.after.items()}.values()]
    values, described = [], []
    for side in sides:
        with side.resumed():
            values.append([side.value, *[place.get() for place in places]])
            described.append(list(map(Describer(trace, side.region, None), values[-1])))
    templates = [unify(a, b) for a, b in zip(*described)]
    leaves = [leaf for template in templates for leaf in template.leaves()]
    results = []
    if leaves:
        ends = []
        for side, items in zip(sides, values):
            with side.resumed():
                tensors = [x for pair in zip(templates, items) for x in pack(trace, *pair)]
                ends.append((side.region, export(trace, tensors, leaves)))
        blocks, captured = close((), ends)
        attrs = {"then": blocks[0], "otherwise": blocks[1]}
        live = any(leaf.live for leaf in leaves)
        results = emit(trace, "cond", [(test.tensor, False)], captured, attrs, live)
    outputs = iter(results)
    value, *merged = [template.unpack(trace, outputs, template) for template in templates]
    for place, item in zip(places, merged):
        trace.store(place, item)
    return value


def distribute(trace: Trace, choice: Choice, function: Callable[[Any], Any]) -> Any:
    """`function(choice)`, as a branch over what the choice can be."""

    def among(low: int, high: int) -> Any:
        if high - low == 1:
            return function(choice.options[low])
        middle = (low + high) // 2
        test = choice.index < middle  # type: ignore[operator]
        return branch(trace, test, lambda: among(low, middle), lambda: among(middle, high))

    return among(0, len(choice.options))


def resolved(trace: Trace, function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` with no Choice among the arguments."""
    for i, arg in enumerate(args):
        if type(arg) is Choice:
            return distribute(
                trace,
                arg,
                lambda x, i=i: resolved(trace, function, *args[:i], x, *args[i + 1 :]),  # type: ignore[misc]
            )
    return function(*args)
