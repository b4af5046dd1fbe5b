"""`for` and `while`: unrolled while Python can decide them, and otherwise one op."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Generator
from typing import Any

from tracer.jit.errors import Unsupported
from tracer.jit.frontend import expressions, iterators, statements
from tracer.jit.frontend.frames import BREAK, CONTINUE, RUNNING, Frame, own_nodes
from tracer.jit.symbolic import loops
from tracer.jit.symbolic.branches import distribute
from tracer.jit.symbolic.numbers import DeviceNumber, Truth, select
from tracer.jit.symbolic.speculation import Variable
from tracer.jit.symbolic.templates import Choice
from tracer.tensor.indexing import row

MAX_UNROLLED = 32  # a longer loop over a range or a tensor's rows is tried as one op first
MAX_ITERATIONS = 100_000  # of a loop that Python decides
MAX_UNCERTAIN = 256  # unrolled iterations that a tensor may skip; each is a branch
Steps = Generator[object, object, None]


def _absorb(frame: Frame, code: int) -> None:
    """Reset the frame's exit from `code`, BREAK or CONTINUE, to RUNNING: its target is reached."""
    state = frame.exit.value
    if type(state) is int:
        frame.trace.speculation.assign(frame.exit, RUNNING if state == code else state)
    elif state.options and code in state.options:
        changed = DeviceNumber(select(state == code, RUNNING, state))
        frame.trace.speculation.assign(
            frame.exit, statements.narrowed(changed, state.options - {code} | {RUNNING})
        )


def _iteration(frame: Frame, node: ast.For | ast.While, item: object = None) -> Steps:
    if isinstance(node, ast.For):
        statements.assign(frame, node.target, item)
    yield from statements.block(frame, node.body)
    _absorb(frame, CONTINUE)
    frame.at(node)


def _whole_iteration(frame: Frame, node: ast.For, item: object) -> None:
    statements.finish(_iteration(frame, node, item))


def _after(frame: Frame, node: ast.For | ast.While) -> Steps:
    """End a loop: run its `else` block, in which a `break` belongs to an outer loop."""
    if frame.exit.value is RUNNING:
        yield from statements.block(frame, node.orelse)
    elif node.orelse:
        statements.unless_exited(
            frame,
            lambda: statements.finish(statements.block(frame, node.orelse)),
            lambda: _absorb(frame, BREAK),
        )
    else:
        _absorb(frame, BREAK)


def _has_left(frame: Frame) -> bool:
    return (frame.exit.value == RUNNING) is False


def _roll(
    frame: Frame, test: Truth, iteration: Callable[[], Steps], again: Callable[[], Truth]
) -> None:
    def step() -> Any:
        frame.trace.speculation.assign(frame.exit, RUNNING)
        statements.finish(iteration())
        return statements.unless_exited(frame, again, lambda: False)

    loops.while_loop(frame.trace.graph, test, step)


def while_loop(frame: Frame, node: ast.While) -> Steps:
    def test() -> Truth:
        return expressions.condition(frame, node.test)

    for _ in range(MAX_ITERATIONS):
        going = statements.unless_exited(frame, test, lambda: False)
        if type(going) is DeviceNumber:
            _roll(frame, going, lambda: _iteration(frame, node), test)
        if going is not True:
            yield from _after(frame, node)
            return
        yield from _iteration(frame, node)
    raise Unsupported(f"a loop runs more than {MAX_ITERATIONS} times")


def for_loop(frame: Frame, node: ast.For) -> Steps:
    trace = frame.trace
    began = trace.speculation.tick()
    iterable = expressions.evaluate(frame, node.iter)
    if type(iterable) is Choice:
        distribute(trace.graph, iterable, lambda x: statements.finish(_over(frame, node, x, began)))
    else:
        yield from _over(frame, node, iterable, began)


def _over(frame: Frame, node: ast.For, iterable: object, began: int) -> Steps:
    trace = frame.trace
    cursor = iterators.iterate(trace, iterable)
    private = cursor.created >= began and cursor.pure  # so nobody can tell if it runs to its end
    rows = cursor.rows if private else None
    site = (frame.function.origin.__code__, node.lineno, node.col_offset)
    if rows is not None and type(rows.length) is int:
        endless = rows.length == iterators.ENDLESS and not _leaves_early(node)
        if rows.length <= MAX_UNROLLED or site in trace.profile.unrolled or endless:
            rows = None
        else:
            trace.rolled.append(site)
    if rows is not None:
        _counted(frame, node, rows)
    uncertain = 0
    for count, item in enumerate(cursor if rows is None else ()):
        if count == MAX_ITERATIONS:
            raise Unsupported(f"a loop runs more than {MAX_ITERATIONS} times")
        if frame.exit.value is RUNNING:
            yield from _iteration(frame, node, item)
        elif (uncertain := uncertain + 1) > MAX_UNCERTAIN:
            raise Unsupported(
                f"a tensor may end an unrolled loop at more than {MAX_UNCERTAIN} places",
                "Write it as a `while` loop on the tensor.",
            )
        else:
            statements.unless_exited(frame, functools.partial(_whole_iteration, frame, node, item))
        if _has_left(frame):
            break
        if frame.exit.value is not RUNNING and not private:
            raise Unsupported(
                "a tensor decides how far an iterator is consumed", "Loop over a list."
            )
    yield from _after(frame, node)


def _leaves_early(node: ast.For) -> bool:
    return any(isinstance(x, ast.Break | ast.Return) for x in own_nodes(node.body))


def _counted(frame: Frame, node: ast.For, rows: iterators.Rows) -> None:
    trace = frame.trace
    if not _leaves_early(node) and type(rows.length) is not DeviceNumber:
        loops.scan(
            trace.graph,
            rows.length,
            rows.tensors,
            lambda i, items: _whole_iteration(frame, node, rows.item(i, iter(items))),
        )
        return
    counter = Variable(trace.speculation.clock, 0)
    span = (0, rows.length - 1 if type(rows.length) is int else 2**31 - 2)

    def iteration() -> Steps:
        position = DeviceNumber(select(True, counter.value, 0), span=span)
        trace.speculation.assign(counter, position + 1)
        items = [row(tensor, position) for tensor in rows.tensors]
        yield from _iteration(frame, node, rows.item(position, iter(items)))

    _roll(frame, rows.length > 0, iteration, lambda: counter.value < rows.length)
