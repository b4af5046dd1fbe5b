"""Expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import MethodType
from typing import Any, TypeVar

from tracer.core.element_count import size_along
from tracer.core.tensor import Parameter, Tensor
from tracer.ir.sizes import is_free
from tracer.jit.errors import Unsupported
from tracer.jit.frontend import (
    attributes,
    calls,
    containers,
    functions,
    iterators,
    operators,
    statements,
    text,
)
from tracer.jit.frontend.frames import Frame, parameter_names
from tracer.jit.symbolic import loops
from tracer.jit.symbolic.branches import branch
from tracer.jit.symbolic.numbers import Truth

T = TypeVar("T")
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def evaluate(frame: Frame, node: ast.expr) -> Any:
    handler = _HANDLERS.get(type(node))
    if handler is None:
        raise Unsupported(f"a {type(node).__name__} expression is not traced")
    return handler(frame, node)


def condition(frame: Frame, node: ast.expr) -> Truth:
    """The truth of an expression: a bool, or a DeviceNumber if a tensor decides it."""
    if isinstance(node, ast.BoolOp):
        found: Truth = _short_circuit(frame, node, node.values, condition)
    else:
        found = operators.truth(frame.trace, evaluate(frame, node))
    return found


def _short_circuit(
    frame: Frame, node: ast.BoolOp, operands: Sequence[ast.expr], value_of: Callable[..., object]
) -> Any:
    value = value_of(frame, operands[0])
    if len(operands) == 1:
        return value
    goes_on = isinstance(node.op, ast.And)
    stop = (lambda: not goes_on) if value_of is condition else (lambda: value)
    sides = (lambda: _short_circuit(frame, node, operands[1:], value_of), stop)
    return branch(
        frame.trace.graph, operators.truth(frame.trace, value), *(sides if goes_on else sides[::-1])
    )


def _compare(frame: Frame, node: ast.Compare) -> object:
    def chain(left: object, position: int) -> object:
        right = evaluate(frame, node.comparators[position])
        value = operators.compare(frame.trace, node.ops[position], left, right)
        if position == len(node.ops) - 1:
            return value
        test = operators.truth(frame.trace, value)
        return branch(frame.trace.graph, test, lambda: chain(right, position + 1), lambda: value)

    return chain(evaluate(frame, node.left), 0)


def _conditional(frame: Frame, node: ast.IfExp) -> object:
    test = condition(frame, node.test)
    return branch(
        frame.trace.graph,
        test,
        lambda: evaluate(frame, node.body),
        lambda: evaluate(frame, node.orelse),
    )


def _unary(frame: Frame, node: ast.UnaryOp) -> object:
    if isinstance(node.op, ast.Not):
        return condition(frame, node.operand) ^ True
    return operators.unary(frame.trace, node.op, evaluate(frame, node.operand))


def _binary(frame: Frame, node: ast.BinOp) -> object:
    left = evaluate(frame, node.left)
    return operators.binary(frame.trace, node.op, left, evaluate(frame, node.right))


def _items(frame: Frame, nodes: Sequence[ast.expr]) -> list[Any]:
    items = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items += iterators.listed(frame.trace, evaluate(frame, node.value))
        else:
            items.append(evaluate(frame, node))
    return items


def _callee(frame: Frame, node: ast.expr) -> object:
    if type(node) is not ast.Attribute or node.attr != "size":
        return evaluate(frame, node)
    owner = evaluate(frame, node.value)
    frame.at(node)
    if type(owner) in (Tensor, Parameter):  # in a trace, their `size` is a number and no more
        return MethodType(size_along, attributes.get_attribute(frame.trace, owner, "shape"))
    return attributes.get_attribute(frame.trace, owner, node.attr)


def _call(frame: Frame, node: ast.Call) -> object:
    trace = frame.trace
    function = _callee(frame, node.func)
    args = _items(frame, node.args)
    kwargs: dict[str, Any] = {}
    for keyword in node.keywords:
        value = evaluate(frame, keyword.value)
        added = {keyword.arg: value} if keyword.arg else containers.mapping(trace, value)
        if not kwargs.keys().isdisjoint(added):
            raise TypeError("got multiple values for a keyword argument")
        kwargs.update(added)
    if function is super and not args:
        args = [frame.load("__class__"), frame.load(parameter_names(frame.function.node)[0])]
    frame.at(node)
    return calls.call(trace, function, args, kwargs)


def _dict(frame: Frame, node: ast.Dict) -> dict[object, object]:
    table: dict[object, object] = frame.trace.fresh({})
    for key, value in zip(node.keys, node.values):
        if key is None:
            table.update(containers.mapping(frame.trace, evaluate(frame, value)))
        else:
            name = containers.key(frame.trace, evaluate(frame, key))
            table[name] = evaluate(frame, value)
    return table


def _comprehend(frame: Frame, node: Comprehension, make: Callable[[Frame], T]) -> Iterator[T]:
    """The first iterable is evaluated at once, and the rest as items are asked for.

    A list over a free length is made by one loop, and has a single item that stands for them all.
    """
    trace, clauses = frame.trace, node.generators
    targets = [item for clause in clauses for item in ast.walk(clause.target)]
    inner = frame.nested(item.id for item in targets if isinstance(item, ast.Name))

    def loop(depth: int, cursor: iterators.Cursor) -> Iterator[T]:
        clause = clauses[depth]
        for item in cursor:
            is_last = depth + 1 == len(clauses)
            with trace.running(None):
                statements.assign(inner, clause.target, item)
                if not all(operators.decided(trace, condition(inner, x)) for x in clause.ifs):
                    continue
                made: Any = make(inner) if is_last else evaluate(inner, clauses[depth + 1].iter)
            if is_last:
                yield made
            else:
                yield from loop(depth + 1, iterators.iterate(trace, made))

    def scanned(rows: iterators.Rows) -> Iterator[T]:
        def step(position: object, items: list[Tensor]) -> None:
            with trace.running(None):
                statements.assign(inner, clauses[0].target, rows.item(position, iter(items)))
                containers.append(trace, made, make(inner))

        made: list[T] = trace.fresh([])
        loops.scan(trace.graph, rows.length, rows.tensors, step)
        return iter(made)

    first = iterators.iterate(trace, evaluate(frame, clauses[0].iter))
    is_plain = isinstance(node, ast.ListComp) and len(clauses) == 1 and not clauses[0].ifs
    if is_plain and first.pure and first.rows is not None and is_free(first.rows.length):
        return scanned(first.rows)
    return loop(0, first)


def _elements(
    frame: Frame, node: ast.ListComp | ast.SetComp | ast.GeneratorExp
) -> Iterator[object]:
    return _comprehend(frame, node, lambda inner: evaluate(inner, node.elt))


def _dict_comprehension(frame: Frame, node: ast.DictComp) -> dict[object, object]:
    def pair(inner: Frame) -> tuple[Any, Any]:
        return containers.key(frame.trace, evaluate(inner, node.key)), evaluate(inner, node.value)

    return frame.trace.fresh(dict(_comprehend(frame, node, pair)))


def _set(frame: Frame, items: Iterable[object]) -> set[object]:
    return frame.trace.fresh({containers.key(frame.trace, item) for item in items})


def _set_display(frame: Frame, node: ast.Set) -> set[object]:
    made = _set(frame, _items(frame, node.elts))
    # The compiler builds constants ahead of time, and `*` adds a set at once. Only small integers
    # have the same order however they got there.
    kinds = {type(part) for part in ast.walk(node)}
    is_stepwise = ast.Name in kinds and ast.Starred not in kinds
    if not is_stepwise and not all(type(x) is int and 0 <= x < 8 for x in made):
        frame.trace.tracker.set_orders.note(made, None)
    return made


def _formatted(frame: Frame, node: ast.FormattedValue) -> object:
    value = text.unified(frame.trace, evaluate(frame, node.value))
    if node.conversion != -1:
        convert = {"r": repr, "s": str, "a": ascii}[chr(node.conversion)]
        value = calls.call(frame.trace, convert, [value], {})
    spec = "" if node.format_spec is None else evaluate(frame, node.format_spec)
    return calls.call(frame.trace, format, [value, spec], {})


def _joined(frame: Frame, node: ast.JoinedStr) -> object:
    parts = [text.unified(frame.trace, evaluate(frame, part)) for part in node.values]
    return text.joined(frame.trace, parts)


def _walrus(frame: Frame, node: ast.NamedExpr) -> object:
    value = evaluate(frame, node.value)
    frame.store(node.target.id, value)
    return value


def _subscript(frame: Frame, node: ast.Subscript) -> object:
    holder, index = evaluate(frame, node.value), evaluate(frame, node.slice)
    return containers.get_item(frame.trace, holder, index)


def _slice(frame: Frame, node: ast.Slice) -> slice:
    return slice(*[part and evaluate(frame, part) for part in (node.lower, node.upper, node.step)])


def _attribute(frame: Frame, node: ast.Attribute) -> object:
    return attributes.get_attribute(frame.trace, evaluate(frame, node.value), node.attr)


_HANDLERS: dict[type, Callable[[Frame, Any], Any]] = {
    ast.Constant: lambda frame, node: node.value,
    ast.Name: lambda frame, node: frame.load(node.id),
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Call: _call,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: lambda frame, node: _short_circuit(frame, node, node.values, evaluate),
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.NamedExpr: _walrus,
    ast.Lambda: lambda frame, node: functions.define(frame, node),
    ast.Tuple: lambda frame, node: tuple(_items(frame, node.elts)),
    ast.List: lambda frame, node: frame.trace.fresh(_items(frame, node.elts)),
    ast.Set: _set_display,
    ast.Dict: _dict,
    ast.ListComp: lambda frame, node: frame.trace.fresh(list(_elements(frame, node))),
    ast.SetComp: lambda frame, node: _set(frame, _elements(frame, node)),
    ast.DictComp: _dict_comprehension,
    ast.GeneratorExp: lambda frame, node: iterators.Generator(
        frame.trace, _elements(frame, node), is_real=True
    ),
    ast.JoinedStr: _joined,
    ast.FormattedValue: _formatted,
}
