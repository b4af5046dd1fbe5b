"""`sum`, `any` and `all`, which take one item at a time, as the built-ins do."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Sequence
from typing import Any

from tracer.jit.errors import Unsupported
from tracer.jit.frontend import builtins, iterators, operators
from tracer.jit.frontend.state import Trace
from tracer.jit.symbolic.branches import branch
from tracer.jit.symbolic.numbers import DeviceNumber, Number, Truth, kind_of
from tracer.jit.symbolic.readback import LateNumber


def sum_(trace: Trace, items: object, /, start: object = 0) -> object:
    """Numbers are added up together, since from Python 3.12 on `sum` corrects their rounding."""
    if isinstance(start, str | bytes):
        raise TypeError("sum() cannot add text")
    rest, numbers = iter(iterators.each(trace, items, in_order=False)), [start]
    for item in rest if kind_of(start) else ():
        if not kind_of(item):
            numbers = [operators.binary(trace, ast.Add(), _total(trace, numbers), item)]
            break
        numbers.append(item)
    return _in_turn(trace, _total(trace, numbers), rest)


def _in_turn(trace: Trace, start: object, items: Any) -> object:
    return functools.reduce(lambda a, b: operators.binary(trace, ast.Add(), a, b), items, start)


def _total(trace: Trace, numbers: Sequence[Any]) -> object:
    floats = sum(kind_of(x) is float for x in numbers)
    if sys.version_info < (3, 12) or floats < 2 or len(numbers) < 3:
        return _in_turn(trace, numbers[0], numbers[1:])
    if not any(isinstance(x, Number) for x in numbers):
        return _sum_of(*numbers)
    if not trace.guarded and any(type(x) in (DeviceNumber, LateNumber) for x in numbers):
        return _in_turn(trace, numbers[0], numbers[1:])  # in 32 bits there is nothing to correct
    return builtins.numeric(_sum_of)(trace, *numbers)


def _sum_of(start: Any, *numbers: Any) -> Any:
    return sum(numbers, start)


def reaches(trace: Trace, items: object, answer: bool) -> Truth:
    """Whether the truth of some item is `answer`: `any`, or with False the opposite of `all`.

    Once a tensor may have given the answer, each further item is taken in a branch, so that the
    effects of making it happen only where they would. How far the iterator got is then unknown.
    """
    cursor, done = iter(iterators.each(trace, items, in_order=False)), False
    found: Truth = False

    def look() -> Truth:
        nonlocal done
        done = True  # also if this raises
        for item in cursor:
            holds: Truth = operators.truth(trace, item) ^ (not answer)
            done = holds is True
            return holds
        return False

    def look_further() -> Truth:
        trace.speculation.regions[-1].consumer = cursor
        return look()

    while not done:
        if type(found) is not DeviceNumber:
            found = look()
            continue
        if cursor in trace.generators:
            raise Unsupported("a tensor decides whether a generator is left inside a `try`")
        found = branch(trace.graph, found, lambda: True, look_further)
        done = done or found is True
    return found
