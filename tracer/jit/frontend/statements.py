"""Statements. Compound ones are generators, so that a traced generator can pause inside them.

`break`, `continue` and `return` set the frame's `exit`. When a tensor decides it, the statements
that follow run in a branch on `exit == RUNNING`.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Generator, Sequence
from typing import Any

from tracer.jit.errors import SideExit, Unsupported
from tracer.jit.frontend import (
    attributes,
    calls,
    containers,
    expressions,
    functions,
    iterators,
    operators,
    patterns,
    repetition,
)
from tracer.jit.frontend.frames import BREAK, CONTINUE, RETURN, RUNNING, Frame, analyse
from tracer.jit.guards.sources import Constant, Item
from tracer.jit.kinds import UNBOUND
from tracer.jit.symbolic.branches import branch
from tracer.jit.symbolic.numbers import DeviceNumber
from tracer.jit.symbolic.speculation import UNUSED

Steps = Generator[object, object, Any]


def finish(steps: Steps) -> object:
    """Run statements that must not yield."""
    try:
        next(steps)
    except StopIteration as end:
        return end.value
    raise Unsupported("a generator yields under a tensor condition or in a tensor loop")


def body(frame: Frame, nodes: Sequence[ast.stmt]) -> Steps:
    yield from block(frame, [*nodes, _RETURN_NONE])
    return frame.result.value


_RETURN_NONE = ast.Return(None)


def block(frame: Frame, nodes: Sequence[ast.stmt]) -> Steps:
    for position, node in enumerate(nodes):
        if type(frame.exit.value) is DeviceNumber:
            rest = nodes[position:]
            unless_exited(frame, lambda: finish(block(frame, rest)))  # noqa: B023
            return
        if frame.exit.value != RUNNING:
            return
        if node is not _RETURN_NONE:
            frame.at(node)
        kind = type(node)
        if kind is ast.If:
            if (yield from _if(frame, node, nodes[position + 1 :])):  # type: ignore[arg-type]
                return
        elif isinstance(getattr(node, "value", None), ast.Yield | ast.YieldFrom):
            yield from _yielding(frame, node)
        elif kind in _SIMPLE:
            _SIMPLE[kind](frame, node)
        elif kind in _COMPOUND:
            yield from _COMPOUND[kind](frame, node)
        else:
            raise Unsupported(f"a {kind.__name__} statement is not traced")


def unless_exited(
    frame: Frame, run: Callable[[], object], exited: Callable[[], object] | None = None
) -> object:
    """`run()` on the paths that have not left the block, and `exited()` on the others."""
    trace, state = frame.trace, frame.exit.value

    def running() -> object:
        trace.speculation.assign(frame.exit, RUNNING)
        return run()

    def left() -> Any:
        if type(state) is DeviceNumber:
            trace.speculation.assign(
                frame.exit, narrowed(state, (state.options or frozenset()) - {RUNNING})
            )
        if frame.exit.value is RETURN:
            _forget_locals(frame)
        return exited and exited()

    return branch(trace.graph, state == RUNNING, running, left)


def narrowed(state: DeviceNumber, options: frozenset[int]) -> int | DeviceNumber:
    return min(options) if len(options) == 1 else DeviceNumber(state.tensor, options)


def _always_leaves(nodes: Sequence[ast.stmt]) -> bool:
    last = nodes[-1] if nodes else None
    if isinstance(last, ast.If):
        return _always_leaves(last.body) and _always_leaves(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


def ending_condition(frame: Frame, node: ast.expr) -> Any:
    """A condition that may end a loop, and so tell how long it runs."""
    trace = frame.trace
    outer, trace.tests_loop = trace.tests_loop, trace.loops > 0 and frame.file is not None
    try:
        return expressions.condition(frame, node)
    finally:
        trace.tests_loop = outer


class Sequel(ast.stmt):
    """Not the user's: calls `run` on the paths that come to the end of a block."""

    run: Callable[[], None]


def _if(frame: Frame, node: ast.If, rest: Sequence[ast.stmt]) -> Steps:
    """Run an `if`. Returns True if `rest`, the statements after it, went into one of its sides."""
    may_end = any(x and isinstance(x[-1], ast.Break | ast.Return) for x in (node.body, node.orelse))
    test = (ending_condition if may_end else expressions.condition)(frame, node.test)
    if type(test) is not DeviceNumber:
        yield from block(frame, node.body if test else node.orelse)
        return False
    then, otherwise = list(node.body), list(node.orelse)
    takes_rest = _always_leaves(then) or _always_leaves(otherwise)
    if takes_rest:  # one cond rather than two
        (otherwise if _always_leaves(then) else then).extend(rest)
    branch(frame.trace.graph, test, _side(frame, then), _side(frame, otherwise))
    return takes_rest


def _side(frame: Frame, nodes: Sequence[ast.stmt]) -> Callable[[], None]:
    def run() -> None:
        try:
            finish(block(frame, nodes))
        except Unsupported as problem:
            # Python takes over for a side that raises, so it does not matter what else it does.
            if not isinstance(nodes[-1], ast.Raise) or _may_leave(nodes):
                raise
            raise SideExit(f"An exception is raised at {problem.source}.") from None

    return run


def _may_leave(nodes: Sequence[ast.stmt]) -> bool:
    leaving = ast.Return | ast.Break | ast.Continue
    return any(isinstance(item, leaving) for node in nodes for item in ast.walk(node))


def _assert(frame: Frame, node: ast.Assert) -> None:
    def fail() -> None:
        try:
            message = [] if node.msg is None else [expressions.evaluate(frame, node.msg)]
        except Unsupported:
            raise SideExit(f"An assertion fails at {frame.trace.graph.source}.") from None
        raise frame.trace.genuine(AssertionError(*message))

    if __debug__:
        branch(frame.trace.graph, expressions.condition(frame, node.test), lambda: None, fail)


def _raise(frame: Frame, node: ast.Raise) -> None:
    trace = frame.trace
    if node.exc is None and not trace.handling:
        raise Unsupported("an exception from outside is raised again")
    error = trace.handling[-1] if node.exc is None else expressions.evaluate(frame, node.exc)
    if isinstance(error, type):
        error = calls.call(trace, error, [], {})
    if node.cause is not None:
        expressions.evaluate(frame, node.cause)
    if not isinstance(error, Exception) or trace.tracker.tracks(error):
        raise Unsupported(f"a {type(error).__name__} is raised")
    raise iterators.carried(trace.genuine(error))


def _return(frame: Frame, node: ast.Return) -> None:
    value = None if node.value is None else expressions.evaluate(frame, node.value)
    frame.trace.speculation.assign(frame.result, value)
    frame.trace.speculation.assign(frame.exit, RETURN)
    if frame.trace.speculation.active:
        _forget_locals(frame)


def _forget_locals(frame: Frame) -> None:
    """Mark the locals as dead after a `return`, so that they are not merged with another path's."""
    analysis = analyse(frame.function.node)
    if not analysis.has_cleanup and not analysis.defines_scopes:
        for variable in frame.scope.variables.values():
            if variable is not None and variable.value is not UNUSED:
                frame.trace.speculation.assign(variable, UNUSED)


def assign(frame: Frame, target: ast.expr, value: object) -> None:
    trace = frame.trace
    if isinstance(target, ast.Name):
        frame.store(target.id, value)
    elif isinstance(target, ast.Attribute):
        attributes.set_attribute(
            trace, expressions.evaluate(frame, target.value), target.attr, value
        )
    elif isinstance(target, ast.Subscript):
        holder = expressions.evaluate(frame, target.value)
        index = expressions.evaluate(frame, target.slice)
        frame.at(target)
        containers.set_item(trace, holder, index, value)
    else:
        parts = target.elts  # type: ignore[attr-defined]
        items = iterators.unpacked(
            trace, value, len(parts), [type(x) is ast.Starred for x in parts]
        )
        for part, item in zip(parts, items):
            assign(frame, part.value if type(part) is ast.Starred else part, item)


def _assign(frame: Frame, node: ast.Assign | ast.AnnAssign, value: object = UNBOUND) -> None:
    if value is UNBOUND and node.value is not None:
        value = expressions.evaluate(frame, node.value)
    if value is not UNBOUND:
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            assign(frame, target, value)


def _augment(frame: Frame, node: ast.AugAssign) -> None:
    trace, target = frame.trace, node.target

    def updated(old: object) -> object:
        return operators.in_place(trace, node.op, old, expressions.evaluate(frame, node.value))

    if isinstance(target, ast.Name):
        frame.store(target.id, updated(frame.load(target.id)))
        return
    holder = expressions.evaluate(frame, target.value)
    if isinstance(target, ast.Attribute):
        value = updated(attributes.get_attribute(trace, holder, target.attr))
        attributes.set_attribute(trace, holder, target.attr, value)
    else:
        key = expressions.evaluate(frame, target.slice)
        value = updated(containers.get_item(trace, holder, key))
        frame.at(target)
        containers.set_item(trace, holder, key, value)


def _delete(frame: Frame, node: ast.Delete | ast.Tuple | ast.List) -> None:
    for target in node.targets if isinstance(node, ast.Delete) else node.elts:
        if isinstance(target, ast.Tuple | ast.List):
            _delete(frame, target)
            continue
        if isinstance(target, ast.Name):
            frame.load(target.id)
        assign(frame, target, UNBOUND)


def _define(frame: Frame, node: ast.FunctionDef) -> None:
    decorators = [expressions.evaluate(frame, item) for item in node.decorator_list]
    function: Any = functions.define(frame, node)
    for decorator in reversed(decorators):
        function = calls.call(frame.trace, decorator, [function], {})
    frame.store(node.name, function)


def _import(frame: Frame, node: ast.Import | ast.ImportFrom) -> None:
    trace = frame.trace

    def module(name: str) -> object:
        if name not in sys.modules or (isinstance(node, ast.ImportFrom) and node.level):
            raise Unsupported(f"{name} is imported", "Import it at the top of the file.")
        return trace.tracker.track(
            sys.modules[name], Item(Constant(sys.modules), Constant(name)), name
        )

    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            found = attributes.get_attribute(trace, module(node.module or "."), alias.name)
            frame.store(alias.asname or alias.name, found)
        else:
            found, root = module(alias.name), alias.name.partition(".")[0]
            frame.store(alias.asname or root, found if alias.asname else module(root))


def _yielding(frame: Frame, node: Any) -> Steps:
    """`yield x` and `yield from x`, alone or as the right side of an assignment."""
    operand = node.value.value
    value = None if operand is None else expressions.evaluate(frame, operand)
    if isinstance(node.value, ast.Yield):
        sent = yield value
    else:
        cursor = iterators.iterate(frame.trace, value)
        for item in cursor:
            if (yield item) is not None:
                raise Unsupported("a value is sent through `yield from`")
        sent = getattr(cursor, "returned", None)
    if isinstance(node, ast.Assign | ast.AnnAssign):
        _assign(frame, node, sent)
    elif not isinstance(node, ast.Expr):
        raise Unsupported("`yield` is used inside an expression")


def _try(frame: Frame, node: ast.Try) -> Steps:
    try:
        try:
            yield from _attempt(frame, node)
        except Exception as raised:
            yield from _handle(frame, node, raised)
        else:
            yield from block(frame, node.orelse)
    except Exception as raised:
        yield from _finally(frame, node)
        if frame.exit.value is RUNNING:
            raise
        frame.trace.will_catch(iterators.uncarried(raised))
    else:
        yield from _finally(frame, node)


def _attempt(frame: Frame, node: ast.Try) -> Steps:
    trace = frame.trace
    trace.catching += bool(node.handlers)
    checks = len(trace.graph.errors)
    try:
        yield from block(frame, node.body)
    except Exception:  # not `finally`, which would also run when a paused generator is collected
        trace.catching -= bool(node.handlers)
        raise
    trace.catching -= bool(node.handlers)
    if not trace.graph.has_guards and frame.file is not None:
        _require_uncaught(frame, node, trace.graph.errors[checks:])


def _require_uncaught(frame: Frame, node: ast.Try, errors: Sequence[BaseException]) -> None:
    """A Program that stands alone raises when a check fails, and has no Python to catch that."""
    for handler in node.handlers if errors else ():
        caught: Any = expressions.evaluate(frame, handler.type) if handler.type else Exception
        for error in errors:
            is_vague = type(error) is ArithmeticError
            kinds = (ZeroDivisionError, OverflowError) if is_vague else (type(error),)
            if any(issubclass(kind, caught) for kind in kinds):
                frame.at(handler)
                raise Unsupported(
                    "an `except` may catch an error that only the Program can find",
                    "Test for that case with an `if` instead.",
                )


def _handle(frame: Frame, node: ast.Try, raised: Exception) -> Steps:
    trace, error = frame.trace, iterators.uncarried(raised)
    for handler in node.handlers:
        if handler.type is None or isinstance(error, expressions.evaluate(frame, handler.type)):
            trace.will_catch(error)
            if handler.name:
                frame.store(handler.name, error)
            trace.handling.append(error)
            try:
                yield from block(frame, handler.body)
            finally:
                trace.handling.pop()
            if handler.name:
                frame.store(handler.name, UNBOUND)
            return
    raise raised


def _finally(frame: Frame, node: ast.Try) -> Steps:
    if node.finalbody:
        pending = frame.exit.value
        frame.trace.speculation.assign(frame.exit, RUNNING)
        yield from block(frame, node.finalbody)
        if type(frame.exit.value) is DeviceNumber:
            raise Unsupported("a `finally` block is left under a tensor condition")
        if frame.exit.value == RUNNING:
            frame.trace.speculation.assign(frame.exit, pending)


def _with(frame: Frame, node: ast.With, position: int = 0) -> Steps:
    if position == len(node.items):
        yield from block(frame, node.body)
        return
    trace, item = frame.trace, node.items[position]
    manager = expressions.evaluate(frame, item.context_expr)
    enter, leave = (attributes.special(trace, manager, name) for name in ("__enter__", "__exit__"))
    if enter is UNBOUND or leave is UNBOUND:
        raise TypeError(f"{type(manager).__name__} is not a context manager")
    value = calls.call(trace, enter, [], {})
    try:
        if item.optional_vars is not None:
            assign(frame, item.optional_vars, value)
        yield from _with(frame, node, position + 1)
    except Exception as raised:
        error = iterators.uncarried(raised)
        if not operators.decided(trace, calls.call(trace, leave, [type(error), error, None], {})):
            raise
        trace.will_catch(error)
    else:
        calls.call(trace, leave, [None, None, None], {})


def _leave(code: int) -> Callable[[Frame, ast.stmt], None]:
    return lambda frame, node: frame.trace.speculation.assign(frame.exit, code)


_SIMPLE: dict[type, Callable[[Frame, Any], Any]] = {
    ast.Expr: lambda frame, node: expressions.evaluate(frame, node.value),
    Sequel: lambda frame, node: node.run(),
    ast.Assign: _assign,
    ast.AnnAssign: _assign,
    ast.AugAssign: _augment,
    ast.Delete: _delete,
    ast.Return: _return,
    ast.Break: _leave(BREAK),
    ast.Continue: _leave(CONTINUE),
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.FunctionDef: _define,
    ast.Import: _import,
    ast.ImportFrom: _import,
    **dict.fromkeys((ast.Pass, ast.Global, ast.Nonlocal), lambda frame, node: None),
}
_COMPOUND: dict[type, Callable[[Frame, Any], Steps]] = {
    ast.For: lambda frame, node: repetition.for_loop(frame, node),
    ast.While: lambda frame, node: repetition.while_loop(frame, node),
    ast.Match: lambda frame, node: patterns.match(frame, node),
    ast.Try: _try,
    ast.With: _with,
}
