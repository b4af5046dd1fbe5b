"""`for` and `while`: unrolled while Python can decide them, and otherwise one op."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import jax

from tracer.core.storage import as_dims
from tracer.core.tensor import Tensor
from tracer.ir.sizes import Dim, is_free
from tracer.jit.errors import Retry, Unsupported
from tracer.jit.frontend import expressions, iterators, statements
from tracer.jit.frontend.frames import BREAK, CONTINUE, RUNNING, Frame, own_nodes
from tracer.jit.symbolic import loops
from tracer.jit.symbolic.branches import branch, distribute
from tracer.jit.symbolic.growth import Grows
from tracer.jit.symbolic.numbers import DeviceNumber, Truth, select
from tracer.jit.symbolic.speculation import Location, Variable
from tracer.jit.symbolic.templates import Choice
from tracer.tensor.indexing import row

MAX_UNROLLED = 32  # a longer loop over a range or a tensor's rows is tried as one op first
MAX_ITERATIONS = 100_000  # of a loop that Python decides
MAX_GUARDED = 2  # iterations of a `while` on a free size, each of which is a guard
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


def _iteration(
    frame: Frame, node: ast.For | ast.While, body: Sequence[ast.stmt], item: object = None
) -> Steps:
    if isinstance(node, ast.For):
        statements.assign(frame, node.target, item)
    yield from statements.block(frame, body)
    _absorb(frame, CONTINUE)
    frame.at(node)


def _whole_iteration(frame: Frame, node: ast.For, item: object) -> None:
    statements.finish(_iteration(frame, node, node.body, item))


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


class _Site:
    """A loop of the source, for one time that it runs.

    One in which a tensor grows has its first iteration traced apart, since that often differs: it
    reads a whole prompt, and has no cache. The others become one op, on the path that gets there.
    """

    def __init__(self, frame: Frame, node: ast.For | ast.While) -> None:
        self.frame, self.node, profile = frame, node, frame.trace.profile
        self.key = (frame.function.origin.__code__, node.lineno, node.col_offset)
        may_grow = self.key not in profile.unrolled and frame.trace.graph.counts.can_declare()
        self.grows = may_grow and (self.key in profile.growing or None)
        self._two_shapes = frame.trace.graph.two_shapes

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        trace = self.frame.trace
        outer, trace.limits = trace.limits, []
        trace.loops += 1
        growing, trace.graph.growing = trace.graph.growing, trace.graph.growing + bool(self.grows)
        trace.rolled += [self.key] if self.grows else []
        try:
            yield
        except Grows:
            trace.profile.growing.add(self.key)
            raise Retry from None
        except loops.Unbounded:
            trace.rolled.clear()  # unrolling would not help
            raise
        finally:
            trace.limits, trace.loops = outer, trace.loops - 1
            trace.graph.growing = growing

    def watch_shapes(self) -> None:
        """After an iteration that a tensor may have ended, or skipped."""
        if self.grows is None and self.frame.trace.graph.two_shapes > self._two_shapes:
            raise Grows

    def course(self, trips: Dim | None = None) -> loops.Course:
        return loops.Course(self.grows, self._limit if trips is None else lambda: trips, self._name)

    def _limit(self) -> Dim | None:
        trace = self.frame.trace
        sizes = as_dims(tuple(trace.limits)) if self.grows else ()
        outside = [x for x in sizes if not trace.graph.counts.has_any([x])]
        return functools.reduce(jax.core.max_dim, outside, 0) + 1 if outside else None

    def _name(self, place: Location) -> str:
        for name, variable in self.frame.scope.variables.items():
            held = variable and (variable, variable.value)
            if held and any(x is place or x is getattr(place, "holder", place) for x in held):
                return f"`{name}`"
        return f"`{path}`" if (path := getattr(place, "path", None)) else "a variable"

    def roll(
        self,
        test: Truth,
        iteration: Callable[[Sequence[ast.stmt]], Steps],
        again: Callable[[], Truth],
        trips: Dim | None = None,
    ) -> None:
        frame, node, graph = self.frame, self.node, self.frame.trace.graph

        def step() -> Any:
            frame.trace.speculation.assign(frame.exit, RUNNING)
            statements.finish(iteration(node.body))
            return statements.unless_exited(frame, again, lambda: False)

        def rest(test: Truth) -> None:
            if test is not False:
                loops.while_loop(graph, test, step, self.course(trips))

        if not self.grows or any(isinstance(x, ast.Continue) for x in own_nodes(node.body)):
            return rest(test)
        sequel = ast.copy_location(statements.Sequel(), node)
        sequel.run = lambda: rest(again())
        branch(graph, test, lambda: statements.finish(iteration([*node.body, sequel])))


def while_loop(frame: Frame, node: ast.While) -> Steps:
    site = _Site(frame, node)
    with site.running():
        yield from _while(site, node)
    yield from _after(frame, node)


def _while(site: _Site, node: ast.While) -> Steps:
    frame = site.frame

    def test() -> Any:
        return statements.ending_condition(frame, node.test)

    for count in range(MAX_ITERATIONS):
        frame.trace.limits.clear()
        frame.trace.greater.clear()
        going: Any = statements.unless_exited(frame, test, lambda: False)
        if type(going) is DeviceNumber or site.grows:
            if frame.exit.value is not RUNNING:
                site.watch_shapes()
            frame.trace.limits += frame.trace.greater  # as in `while left > 0`
            return site.roll(going, lambda body: _iteration(frame, node, body), test)
        if going is not True:
            return
        if count > MAX_GUARDED and site.grows is None and frame.trace.limits:
            raise Grows  # a free size decides how long it runs
        yield from _iteration(frame, node, node.body)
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
    site = _Site(frame, node)
    with site.running():
        yield from _for(site, node, iterators.iterate(frame.trace, iterable), began)
    yield from _after(frame, node)


def _for(site: _Site, node: ast.For, cursor: iterators.Cursor, began: int) -> Steps:
    frame, trace = site.frame, site.frame.trace
    private = cursor.created >= began and cursor.pure  # so nobody can tell if it runs to its end
    rows = cursor.rows if private else None
    site.grows = rows is not None and site.grows
    if rows is not None and type(rows.length) is int and not site.grows:
        endless = rows.length == iterators.ENDLESS and not _leaves_early(node)
        if rows.length <= MAX_UNROLLED or site.key in trace.profile.unrolled or endless:
            rows = None
        else:
            trace.rolled.append(site.key)
    if rows is not None:
        return _counted(site, node, rows)
    uncertain = 0
    for count, item in enumerate(cursor):
        if count == MAX_ITERATIONS:
            raise Unsupported(f"a loop runs more than {MAX_ITERATIONS} times")
        if frame.exit.value is RUNNING:
            yield from _iteration(frame, node, node.body, item)
        elif (uncertain := uncertain + 1) > MAX_UNCERTAIN:
            raise Unsupported(
                f"a tensor may end an unrolled loop at more than {MAX_UNCERTAIN} places",
                "Write it as a `while` loop on the tensor.",
            )
        else:
            statements.unless_exited(frame, functools.partial(_whole_iteration, frame, node, item))
        if _has_left(frame):
            break
        if frame.exit.value is not RUNNING:
            site.watch_shapes()
            if not private:
                raise Unsupported(
                    "a tensor decides how far an iterator is consumed", "Loop over a list."
                )


def _leaves_early(node: ast.For) -> bool:
    return any(isinstance(x, ast.Break | ast.Return) for x in own_nodes(node.body))


def _counted(site: _Site, node: ast.For, rows: iterators.Rows) -> None:
    frame, trace = site.frame, site.frame.trace
    if not _leaves_early(node) and not site.grows and type(rows.length) is not DeviceNumber:

        def step(position: DeviceNumber, items: list[Tensor]) -> None:
            items = items or [row(tensor, position) for tensor in rows.tensors]
            _whole_iteration(frame, node, rows.item(position, iter(items)))

        scanned = [] if trace.profile.indexes_rows else rows.tensors
        loops.scan(trace.graph, rows.length, scanned, step, site.course())
        return
    counter, length = Variable(trace.speculation.clock, 0), rows.length
    length = trace.graph.size(length) if is_free(length) else length
    span = (0, rows.length - 1 if type(rows.length) is int else 2**31 - 2)

    def iteration(body: Sequence[ast.stmt]) -> Steps:
        position = DeviceNumber(select(True, counter.value, 0), span=span)
        trace.speculation.assign(counter, position + 1)
        items = [row(tensor, position) for tensor in rows.tensors]
        yield from _iteration(frame, node, body, rows.item(position, iter(items)))

    def goes_on() -> Any:
        test = counter.value < length
        return test if type(test) is DeviceNumber else bool(test)

    trips = rows.length.ceiling if type(rows.length) is DeviceNumber else rows.length
    site.roll(goes_on(), iteration, goes_on, None if trips == iterators.ENDLESS else trips)
