"""Operators and truth."""

from __future__ import annotations

import ast
import functools
import operator
from collections import deque
from collections.abc import Callable
from types import MethodType, UnionType
from typing import Any

import numpy as np

from tracer.core.dispatch import Composite
from tracer.core.tensor import Tensor
from tracer.jit.errors import Unsupported
from tracer.jit.frontend import attributes, calls, containers, iterators, text
from tracer.jit.frontend.state import Closure, Trace
from tracer.jit.guards.conditions import Is
from tracer.jit.kinds import UNBOUND, own_methods
from tracer.jit.symbolic.branches import resolved
from tracer.jit.symbolic.numbers import (
    DeviceNumber,
    HostNumber,
    Number,
    are_sizes,
    arithmetic,
    is_size,
    kind_of,
    truth_of,
)
from tracer.jit.symbolic.readback import Late, LateNumber, LateText
from tracer.jit.symbolic.templates import Choice

Operator = Callable[[Any, Any], object]

NAMES: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
# A built-in operator takes a subclass of these as well, whatever that overrides.
_BUILT_IN_BASES = (int | float | complex, str, bytes, list, tuple, dict, set | frozenset, deque)


def truth(trace: Trace, item: Any) -> Any:
    """`bool(item)`, as a DeviceNumber if a tensor decides it."""
    kind = type(item)
    if kind is bool:
        return item
    if kind is Choice:
        return resolved(trace.graph, lambda option: truth(trace, option), item)
    if kind is DeviceNumber and item.size is not None:
        return item != 0
    if kind is DeviceNumber or isinstance(item, Tensor):
        return truth_of(item)
    if kind is LateNumber and trace.tests_loop:  # as in `if token.item() == end: break`
        return truth_of(item.in_program())
    if isinstance(item, Late):
        item.pin()
    if kind in (HostNumber, Closure, MethodType) or isinstance(item, iterators.Cursor):
        return bool(item)
    if kind in (np.ndarray, *containers.VIEWS) or attributes.is_inert(
        trace, item, "__bool__", "__len__"
    ):
        return bool(containers.view(trace, item))
    if kind in containers.BUILTIN:
        return not containers.is_empty(trace, item)
    if (method := attributes.special(trace, item, "__bool__")) is not UNBOUND:
        found = calls.call(trace, method, [], {})
        if type(found) is not Choice and found.__class__ is not bool:
            raise TypeError(f"__bool__ should return bool, returned {type(found).__name__}")
        return truth(trace, found)
    if attributes.special(trace, item, "__len__") is not UNBOUND:
        return truth(trace, containers.length(trace, item))
    return True


def decided(trace: Trace, item: object) -> bool:
    """`bool(item)` as a plain bool. Refuses an item whose truth a tensor decides."""
    found = truth(trace, item)
    if type(found) is DeviceNumber:
        raise Unsupported("a tensor decides which items a comprehension keeps", "Use where().")
    return bool(found)


def _methods(name: str) -> tuple[str, ...]:
    """What an operator may call on either operand."""
    return (f"__{name}__", f"__{_MIRRORED.get(name, 'r' + name)}__", *["__eq__"] * (name == "ne"))


def _is_value(trace: Trace, item: object, name: str) -> bool:
    """Whether this operator is built in for `item`, and runs no traced code by itself."""
    kind = type(item)
    return (
        attributes.is_inert(trace, item, *_methods(name))
        or isinstance(item, Number)
        or kind in (np.ndarray, slice, containers.Identity)
    )


def _is_container(trace: Trace, item: object, name: str) -> bool:
    if type(item) in containers.VIEWS or type(item) in containers.BUILTIN:
        return True
    is_inherited = containers.is_builtin(trace, item, f"__{name}__")
    return is_inherited and own_methods(type(item)).isdisjoint(_methods(name))


def unary(trace: Trace, op: ast.AST, item: object) -> object:
    name = f"__{NAMES[type(op)]}__"
    if type(item) is Choice:
        return resolved(trace.graph, lambda option: unary(trace, op, option), item)
    if isinstance(item, Number) and name != "__invert__":
        return getattr(item, name)()
    if _is_value(trace, item, NAMES[type(op)]):
        return calls.pure(trace, getattr(operator, name), [item], {})
    return calls.call(trace, attributes.get_attribute(trace, item, name), [], {})


def binary(trace: Trace, op: ast.AST, left: object, right: object) -> Any:
    if type(left) is Choice or type(right) is Choice:
        return resolved(trace.graph, lambda a, b: binary(trace, op, a, b), left, right)
    name = NAMES[type(op)]
    function = getattr(operator, f"__{name}__")
    if all(kind_of(x) and _is_value(trace, x, name) for x in (left, right)):
        return _numeric(trace, name, function, left, right)
    if name == "mod" and type(left) is str:
        return text.made_by(trace, operator.mod, [left, right], {})
    if name == "add" and LateText in (type(left), type(right)):
        return text.joined(trace, [left, right])
    if name == "or" and all(_joins_a_union(trace, x) for x in (left, right)):
        return function(left, right)
    are_built_in = [
        _is_value(trace, x, name) or _is_container(trace, x, name) for x in (left, right)
    ]
    if all(are_built_in):
        return _built_in(trace, name, function, left, right)
    if any(isinstance(x, Tensor | Composite) for x in (left, right)):
        left, right = (_as_operand(trace, x) for x in (left, right))
    reflected = f"__{_MIRRORED.get(name, 'r' + name)}__"
    attempts = [(left, f"__{name}__", right), (right, reflected, left)]
    if type(left) is not type(right) and isinstance(right, type(left)):
        own = [attributes.raw_attribute(type(x), reflected) for x in (left, right)]
        if name in _MIRRORED or own[0] is not own[1]:
            attempts.reverse()
    for owner, method_name, other in attempts:
        if _is_value(trace, owner, name) or _is_container(trace, owner, name):
            if type(owner) is np.ndarray and not isinstance(other, Tensor | Composite):
                raise Unsupported(f"a NumPy array is combined with a {type(other).__name__}")
            if name in ("mul", "mod") and isinstance(owner, str | list | tuple | deque):
                raise Unsupported(f"a sequence is combined with a {type(other).__name__}")
            if any(isinstance(owner, x) and isinstance(other, x) for x in _BUILT_IN_BASES):
                raise Unsupported(f"a built-in value is combined with a {type(other).__name__}")
            continue
        method = attributes.special(trace, owner, method_name)
        result = NotImplemented if method is UNBOUND else calls.call(trace, method, [other], {})
        if result is not NotImplemented:
            return result
    if name in ("eq", "ne"):
        return same(trace, left, right) ^ (name == "ne")
    raise TypeError(f"unsupported operands for {name}: {type(left)} and {type(right)}")


def _joins_a_union(trace: Trace, item: object) -> bool:
    """Whether `|` only makes a union of `item`, as in `isinstance(x, list | tuple)`."""
    if type(item) is UnionType:
        return not trace.tracker.tracks(item)
    if not issubclass(type(item), type):
        return item is None
    return all(
        attributes.class_attribute(trace, type(item), name) is vars(type)[name]
        for name in ("__or__", "__ror__")
    )


def _as_operand(trace: Trace, item: Any) -> object:
    is_input = type(item) is np.ndarray and trace.tracker.tracks(item)
    return trace.tracker.converted(item) if is_input else item


def _numeric(trace: Trace, name: str, function: Operator, left: object, right: object) -> Any:
    if name in ("lshift", "rshift", "matmul"):
        return calls.pure(trace, function, [left, right], {})
    if isinstance(left, Number) or isinstance(right, Number):
        return arithmetic(name + "_" * (name in ("and", "or")), left, right)
    return function(left, right)


def _built_in(trace: Trace, name: str, function: Operator, left: object, right: object) -> object:
    if name in _MIRRORED and not any(isinstance(x, np.ndarray | np.generic) for x in (left, right)):
        left, right = containers.plain(trace, (left, right), tensors=True, objects=True)
        if all(map(_is_shape, (left, right))) and DeviceNumber in map(type, (*left, *right)):
            return _compare_shapes(trace, name, left, right)
        return function(left, right)
    sequences = [
        isinstance(x, containers.BUILTIN) or type(x) in containers.VIEWS for x in (left, right)
    ]
    if any(sequences) and not any(isinstance(x, str | np.ndarray) for x in (left, right)):
        left, right = (
            x.pin() if isinstance(x, Number) else containers.view(trace, x) for x in (left, right)
        )
        return trace.fresh(trace.tracker.set_orders.derived(function(left, right), left, right))
    return calls.pure(trace, function, [left, right], {})


def _is_shape(item: Any) -> bool:
    return type(item) in (list, tuple) and all(kind_of(x) is int for x in item)


def _compare_shapes(trace: Trace, name: str, left: Any, right: Any) -> object:
    """As one condition, where a list would need the truth of each pair."""
    if type(left) is not type(right) or len(left) != len(right) or name not in ("eq", "ne"):
        return getattr(operator, name)(left, right)
    equal = True
    for pair in zip(left, right):
        equal = equal & _numeric(trace, "eq", operator.eq, *pair)
    return equal ^ (name == "ne")


def in_place(trace: Trace, op: ast.AST, left: object, right: object) -> object:
    name = NAMES[type(op)]
    if type(left) is Choice or type(right) is Choice:
        return resolved(trace.graph, lambda a, b: in_place(trace, op, a, b), left, right)
    if type(left) is np.ndarray:
        calls.write_array(trace, left, getattr(operator, f"i{name}"), [right])
        return left
    if isinstance(left, containers.MUTABLE) and containers.is_builtin(trace, left, f"__i{name}__"):
        if name not in ("add", "or") or isinstance(left, dict | set) != (name == "or"):
            raise Unsupported(f"a {type(left).__name__} is changed by an augmented assignment")
        if name == "add" and (type(right) is np.ndarray or "__radd__" in own_methods(type(right))):
            if type(left) is not list or type(right) is np.ndarray:
                raise Unsupported(f"a {type(right).__name__} is added to a sequence in place")
            # A list has no say until the other operand has declined.
            result = calls.call(trace, attributes.special(trace, right, "__radd__"), [left], {})
            if result is not NotImplemented:
                return result
        if isinstance(left, set) and not isinstance(right, set | frozenset):
            return binary(trace, op, left, right)
        (containers.extend if name == "add" else containers.update)(trace, left, right)
        return left
    immutable = _is_value(trace, left, f"i{name}") or type(left) is LateText
    method = UNBOUND if immutable else attributes.special(trace, left, f"__i{name}__")
    if method is not UNBOUND:
        result = calls.call(trace, method, [right], {})
        if result is not NotImplemented:
            return result
    return binary(trace, op, left, right)


def same(trace: Trace, left: object, right: object) -> Any:
    """`left is right`."""
    if type(left) is Choice or type(right) is Choice:
        return resolved(trace.graph, lambda a, b: same(trace, a, b), left, right)
    if left is right:
        return True
    if isinstance(left, Number) or isinstance(right, Number):
        kinds = {kind_of(left), kind_of(right)}
        if len(kinds) == 1 and kinds != {bool}:
            raise Unsupported("two numbers are compared with `is`", "Use ==.")
        return len(kinds) == 1 and truth(trace, left == right)
    if trace.tracker.tracks(left) and trace.tracker.tracks(right):
        if not (isinstance(left, type) or isinstance(right, type)):
            sources = trace.tracker.source(left), trace.tracker.source(right)
            trace.guards.require(Is(*sources, expected=False))
    return (
        isinstance(left, Tensor)
        and isinstance(right, Tensor)
        and trace.graph.aliases.same(left, right)
    )


def contains(trace: Trace, holder: object, item: object) -> Any:
    if type(holder) is Choice or type(item) is Choice:
        return resolved(trace.graph, lambda a, b: contains(trace, a, b), holder, item)
    if type(holder) in (list, tuple, set, frozenset):
        if are_sizes([item, *(members := containers.view(trace, holder))]):
            return functools.reduce(operator.or_, [item == x for x in members], False)
    if _is_value(trace, holder, "contains"):
        return calls.pure(trace, operator.contains, [holder, item], {})
    if containers.is_builtin(trace, holder, "__contains__"):
        return containers.contains(trace, holder, item)
    if type(holder) not in containers.VIEWS and not isinstance(holder, iterators.Cursor):
        if (method := attributes.special(trace, holder, "__contains__")) is not UNBOUND:
            return truth(trace, calls.call(trace, method, [item], {}))
    return calls.prelude_call(trace, "contains", holder, item)


def _is_limited(op: ast.cmpop, item: Any, limit: Any) -> bool:
    """Whether this comparison may hold a loop's counter, or a size, to an int from outside it."""
    is_counter = type(item) is DeviceNumber and item.kind is int
    is_counter |= isinstance(item, Tensor) and item._type.size == 1 and item.dtype.kind == "i"
    is_order = not isinstance(op, ast.Eq | ast.NotEq)  # a token is compared with those
    is_outside = type(limit) is int or (type(limit) is HostNumber and limit.kind is int)
    return (is_size(item) or (is_counter and is_order)) and (is_outside or is_size(limit))


def compare(trace: Trace, op: ast.cmpop, left: object, right: object) -> Any:
    if isinstance(op, ast.Is | ast.IsNot):
        found = same(trace, left, right)
    elif isinstance(op, ast.In | ast.NotIn):
        found = contains(trace, right, left)
    else:
        if trace.tests_loop:
            trace.limits += [b for a, b in ((left, right), (right, left)) if _is_limited(op, a, b)]
            if isinstance(op, ast.Gt | ast.GtE) and (type(left) is int or is_size(left)):
                trace.greater.append(left)
        return binary(trace, op, left, right)
    return found ^ True if isinstance(op, ast.IsNot | ast.NotIn) else found
