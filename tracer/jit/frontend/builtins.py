"""The short list of built-in and NumPy functions that a trace can do without effects."""

from __future__ import annotations

import ast
import copy
import functools
import itertools
import math
import operator
import typing
from collections.abc import Callable, Sequence
from enum import Enum
from types import FunctionType, GeneratorType, MethodType, UnionType
from typing import Any, NoReturn

import numpy as np

from tracer.core.tensor import Tensor
from tracer.jit.errors import Unsupported
from tracer.jit.frontend import attributes, calls, containers, folds, iterators, operators, text
from tracer.jit.frontend.state import Closure, Trace
from tracer.jit.guards.conditions import Equals, Is, IsTrue
from tracer.jit.guards.sources import USER_CODE, Call, Constant, Field, Item, call_of
from tracer.jit.kinds import UNBOUND, is_atom
from tracer.jit.symbolic.numbers import (
    DeviceNumber,
    HostNumber,
    Number,
    Truth,
    are_sizes,
    convert,
    extreme,
    kind_of,
    on_host,
    rounded,
)
from tracer.jit.symbolic.readback import LateNumber

Handler = Callable[..., Any]
_NUMPY = """allclose amax amin any all arange argmax argmin argsort array array_equal asarray
    ascontiguousarray clip concatenate cumprod cumsum diag diff dot expand_dims eye finfo full iinfo
    isscalar linspace max mean meshgrid min ndim ones ones_like outer prod repeat reshape round
    shape size sort squeeze stack sum tile transpose tril triu where zeros zeros_like"""
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_ITERTOOLS: dict[str, int | None] = {  # how many of the arguments are iterables; None for all
    **dict.fromkeys(("product", "zip_longest")),
    **dict.fromkeys(("islice", "pairwise", "cycle", "combinations", "permutations"), 1),
    "repeat": 0,
}


def _pure(function: Callable[..., object]) -> Handler:
    return lambda trace, *args, **kwargs: calls.pure(trace, function, list(args), kwargs)


_ROUNDINGS: dict[object, str] = {int: "trunc", math.trunc: "trunc", round: "rint"}
_ROUNDINGS |= {math.floor: "floor", math.ceil: "ceil"}


def _traced(name: str) -> Handler:
    return lambda trace, /, *args, **kwargs: calls.prelude_call(trace, name, *args, **kwargs)


def numeric(function: Callable[..., object], method: str | None = None) -> Handler:
    """A function of numbers, which the guards can compute when the numbers vary."""

    def apply(trace: Trace, *args: object, **kwargs: object) -> Any:
        kinds = set(map(type, args))
        only_numbers = not kwargs and all(kind_of(x) and not isinstance(x, Enum) for x in args)
        if only_numbers and are_sizes(args) and (found := _of_sizes(function, *args)) is not None:
            return found
        if only_numbers and trace.guarded and _is_for_later(function, args):
            return trace.readback.number(function, *args)
        if only_numbers and HostNumber in kinds and DeviceNumber not in kinds:
            return on_host(function, *args)
        if len(args) == 1 and DeviceNumber in kinds:
            return _of_device_number(function, args[0])
        if (
            method
            and args
            and not (
                attributes.is_inert(trace, args[0], method)
                or isinstance(args[0], Number | np.ndarray)
            )
        ):
            if (own := attributes.special(trace, args[0], method)) is not UNBOUND:
                return calls.call(trace, own, list(args[1:]), kwargs)
        return calls.pure(trace, function, list(args), kwargs)

    return apply


def _power(trace: Trace, base: object, exp: object, mod: object = None) -> object:
    if mod is None:
        return operators.binary(trace, ast.Pow(), base, exp)
    return numeric(pow)(trace, base, exp, mod)


def _of_sizes(function: Any, first: Any, *rest: Any) -> object:
    """The result, if it is a size too."""
    if rest and function in (max, min):
        return functools.reduce(functools.partial(extreme, function), rest, first)
    if rest:
        return None
    if function is abs:
        return abs(first)
    return first if function in (*_ROUNDINGS, operator.index) else None


def _is_for_later(function: object, args: Sequence[object]) -> bool:
    """Whether the host has to compute this after the call, rather than the Program."""
    kinds = set(map(type, args))
    if LateNumber in kinds or DeviceNumber not in kinds:
        return LateNumber in kinds
    keeps_its_value = function is int and kind_of(args[0]) is not float
    return not keeps_its_value and function not in (float, abs, math.sqrt)


def _of_device_number(function: object, number: Any) -> object:
    if function in _ROUNDINGS:
        return rounded(number, _ROUNDINGS[function])
    if function is float:
        return convert(number, float)
    if function is math.sqrt:
        return number**0.5
    return abs(number) if function is abs else number.pin()


def _are_for_the_host(args: Sequence[object]) -> bool:
    kinds = set(map(type, args))
    allowed = {int, float, HostNumber} | (
        {LateNumber, DeviceNumber} if LateNumber in kinds else set()
    )
    return kinds <= allowed or are_sizes(args)


def _extreme(function: Callable[..., object]) -> Handler:
    def apply(trace: Trace, *args: object, **kwargs: object) -> Any:
        if len(args) > 1 and not kwargs and _are_for_the_host(args):
            return numeric(function)(trace, *args)
        if not args or kwargs.keys() - ({"key", "default"} if len(args) == 1 else {"key"}):
            raise TypeError(f"{function.__name__}() is given the wrong arguments")
        items = args if len(args) > 1 else iterators.each(trace, args[0], "key" in kwargs)
        items = tuple(items) if type(items) is list else items
        return calls.prelude_call(trace, "extreme", function is max, items, **kwargs)

    return apply


def _bool(trace: Trace, item: object = False) -> Truth:
    found: Truth = bool(item) if isinstance(item, Tensor) else operators.truth(trace, item)
    return found


def _is_subclass(trace: Trace, cls: type, spec: Any) -> bool:
    tracker, guards = trace.tracker, trace.guards
    if type(spec) is UnionType and tracker.tracks(spec):
        guards.require(Equals(tracker.source(spec), Constant(spec)))
    if type(spec) in (tuple, UnionType):
        return any(_is_subclass(trace, cls, part) for part in getattr(spec, "__args__", spec))
    test = getattr(type(spec), "__instancecheck__", None)
    if type(test) is not FunctionType:
        return issubclass(cls, spec)
    known = test.__module__.partition(".")[0] in ("abc", "typing", "jax", "jaxlib")
    if not known or getattr(spec, "_is_protocol", False):
        raise Unsupported(f"{spec.__name__} has an isinstance test of its own")
    found = issubclass(cls, spec)
    if isinstance(spec, type):  # an abstract class can adopt others at any time
        classes = tracker.track_class(cls), tracker.track_class(spec)
        guards.require(IsTrue(call_of(issubclass, *classes, raises=USER_CODE), found))
    return found


def is_instance(trace: Trace, item: object, spec: object) -> bool:
    if type(item) is iterators.Cursor or type(item) is iterators.DynamicRange:
        raise Unsupported("the class of an iterator is tested")
    answers = {_is_subclass(trace, cls, spec) for cls in attributes.classes_of(trace, item)}
    if len(answers) > 1:
        raise Unsupported("a tensor branch decides the class of a tensor")
    if False in answers:
        attributes.require_own_class(trace, item)
    return answers.pop()


def _callable(trace: Trace, item: object) -> bool:
    if type(item) in (Closure, MethodType):
        return True
    cls = attributes.class_of(trace, item)
    return attributes.class_attribute(trace, cls, "__call__") is not UNBOUND


def _type(trace: Trace, *args: Any) -> type:
    if len(args) != 1:
        raise Unsupported("a class is made")
    return attributes.class_of(trace, args[0])


def get_attr(
    trace: Trace, item: object, name: object, default: object = UNBOUND, optional: bool = False
) -> Any:
    try:
        return attributes.get_attribute(trace, item, containers.plain(trace, name))
    except AttributeError:
        if default is UNBOUND and not optional:
            raise
        return default


def _sorted(
    trace: Trace, items: object, /, *, key: object = None, reverse: object = False
) -> object:
    listed = list(iterators.each(trace, items, in_order=key is not None))
    keys = listed if key is None else [calls.call(trace, key, [item], {}) for item in listed]
    keys = containers.plain(trace, keys, tensors=True)
    order = sorted(
        range(len(keys)), key=keys.__getitem__, reverse=operators.decided(trace, reverse)
    )
    return trace.fresh([listed[i] for i in order])


def _frozenset(trace: Trace, items: object = (), /) -> frozenset[object]:
    members = containers.members_of(trace, items)
    return trace.tracker.set_orders.derived(frozenset(members), members)


def _copy(trace: Trace, item: object) -> object:
    if type(item) in containers.BUILTIN:
        contents = containers.view(trace, item)
        return trace.fresh(trace.tracker.set_orders.derived(copy.copy(contents), contents))
    if not is_atom(item) and not isinstance(item, Number):
        raise Unsupported(f"a {type(item).__name__} is copied")
    return item


def _as_array(function: Callable[..., Any]) -> Handler:
    def apply(trace: Trace, *args: Any, **kwargs: Any) -> object:
        given, named = containers.plain(trace, (args, kwargs))
        result = function(*given, **named)
        if type(result) in (np.finfo, np.iinfo):
            return trace.tracker.track_constant(result, repr(result.dtype))
        return result

    return apply if function in (np.finfo, np.iinfo) else numeric(function)


def _partial(trace: Trace, function: Any, *args: Any, **kwargs: Any) -> object:
    if type(function) is functools.partial:
        raise Unsupported("a partial is made of a partial")
    return trace.fresh(functools.partial(function, *args, **kwargs))


def _operator(node: ast.AST) -> Handler:
    apply = operators.unary if isinstance(node, ast.unaryop) else operators.binary
    return lambda trace, *args: apply(trace, node, *args)


def _in_place(node: ast.AST) -> Handler:
    return lambda trace, left, right: operators.in_place(trace, node, left, right)


def _concatenation(apply: Handler) -> Handler:
    def concatenate(trace: Trace, left: object, right: object) -> object:
        if type(left) is not type(right) or type(left) not in (list, tuple, str):
            raise Unsupported(f"a {type(left).__name__} is concatenated", "Use +.")
        return apply(trace, left, right)

    return concatenate


def _getter(cls: type) -> Handler:
    """Makes an `itemgetter` or the like, which only holds its arguments until it is called."""
    return lambda trace, /, *args: trace.fresh(cls(*args))


def _call_getter(trace: Trace, getter: Any, item: object, /) -> object:
    maker, keys = getter.__reduce__()
    if trace.tracker.tracks(getter):
        reduced = trace.guards.read(Call(Field(trace.tracker.source(getter), "__reduce__")))
        is_plain = maker is type(getter)  # or else a `methodcaller` with keywords
        trace.guards.require(Is(Item(reduced, Constant(0)), Constant(type(getter)), is_plain))
        keys = trace.tracker.track(keys, Item(reduced, Constant(1)), trace.tracker.path(getter))
    if maker is not type(getter):
        raise Unsupported("a methodcaller has keywords")
    return calls.prelude_call(trace, maker.__name__, item, *keys)


def _wraps(trace: Trace, wrapped: object, *rest: object, **options: object) -> NoReturn:
    raise Unsupported("functools.wraps is used inside the function")


_HANDLERS: dict[object, Handler] = {
    **{f: numeric(f) for name, f in vars(math).items() if callable(f) and name[0] != "_"},
    **{getattr(np, name): _as_array(getattr(np, name)) for name in _NUMPY.split()},
    **{getattr(operator, f"__{n}__"): _operator(node()) for node, n in operators.NAMES.items()},
    **{
        getattr(operator, f"i{name}"): _in_place(node())
        for node, name in operators.NAMES.items()
        if issubclass(node, ast.operator)
    },
    operator.abs: numeric(abs, "__abs__"),
    operator.inv: _operator(ast.Invert()),
    operator.truth: lambda trace, item: operators.truth(trace, item),
    operator.not_: lambda trace, item: operators.truth(trace, item) ^ True,
    operator.is_: lambda trace, a, b: operators.compare(trace, ast.Is(), a, b),
    operator.is_not: lambda trace, a, b: operators.compare(trace, ast.IsNot(), a, b),
    operator.contains: lambda trace, holder, item: operators.contains(trace, holder, item),
    operator.setitem: lambda trace, holder, at, item: containers.set_item(trace, holder, at, item),
    operator.delitem: lambda trace, holder, at: containers.set_item(trace, holder, at, UNBOUND),
    operator.concat: _concatenation(_operator(ast.Add())),
    operator.iconcat: _concatenation(_in_place(ast.Add())),
    **{cls: _getter(cls) for cls in _GETTERS},
    operator.call: lambda trace, f, /, *args, **kwargs: calls.call(trace, f, args, kwargs),
    **{f: _pure(f) for f in (chr, ord, bin, hex, oct, bytes, complex, divmod)},
    abs: numeric(abs, "__abs__"),
    round: numeric(round, "__round__"),
    int: numeric(int, "__int__"),
    float: numeric(float, "__float__"),
    operator.index: numeric(operator.index, "__index__"),
    pow: _power,
    bool: _bool,
    str: lambda trace, *args: text.converted(trace, str, args),
    repr: lambda trace, *args: text.converted(trace, repr, args),
    format: lambda trace, *args: text.converted(trace, format, args),
    min: _extreme(min),
    max: _extreme(max),
    sum: lambda trace, *args, **kwargs: folds.sum_(trace, *args, **kwargs),
    any: lambda trace, items, /: folds.reaches(trace, items, True),
    all: lambda trace, items, /: folds.reaches(trace, items, False) ^ True,
    math.prod: _traced("prod"),
    sorted: _sorted,
    len: lambda trace, item: containers.length(trace, item),
    range: lambda trace, *bounds: iterators.range_of(trace, *bounds),
    slice: lambda trace, *args: slice(*args),
    tuple: lambda trace, items=(): tuple(iterators.listed(trace, items)),
    frozenset: _frozenset,
    iter: lambda trace, item: iterators.iterator_of(trace, item),
    next: lambda trace, *args: iterators.advance(trace, *args),
    zip: lambda trace, *args, **kwargs: iterators.zipped(trace, *args, **kwargs),
    enumerate: lambda trace, *args, **kwargs: iterators.enumerated(trace, *args, **kwargs),
    reversed: lambda trace, item: iterators.reversed_(trace, item),
    map: lambda trace, f, *xs: calls.prelude_call(trace, "map_", f, iterators.zipped(trace, *xs)),
    filter: lambda trace, f, xs: calls.prelude_call(
        trace, "filter_", f, iterators.iterate(trace, xs)
    ),
    isinstance: is_instance,
    issubclass: _is_subclass,
    callable: _callable,
    type: _type,
    id: lambda trace, item: containers.Identity(containers.by_identity(trace, item)),
    super: lambda trace, cls, instance: attributes.Super(cls, instance),
    getattr: get_attr,
    hasattr: lambda trace, item, name: get_attr(trace, item, name, UNBOUND, True) is not UNBOUND,
    setattr: lambda trace, *args: attributes.set_attribute(trace, *args),
    delattr: lambda trace, item, name: attributes.set_attribute(trace, item, name, UNBOUND),
    vars: lambda trace, item: attributes.get_attribute(trace, item, "__dict__"),
    copy.copy: _copy,
    typing.cast: lambda trace, kind, item: item,
    operator.getitem: lambda trace, holder, index: containers.get_item(trace, holder, index),
    functools.reduce: _traced("reduce"),
    functools.partial: _partial,
    functools.wraps: _wraps,
    itertools.chain: lambda trace, *groups: calls.prelude_call(trace, "chain", groups),
    itertools.count: lambda trace, start=0, step=1: iterators.count(trace, start, step),
    itertools.accumulate: lambda trace, items, *args, **kwargs: calls.prelude_call(
        trace, "accumulate", iterators.iterate(trace, items), *args, **kwargs
    ),
    GeneratorType.send: lambda trace, it, value: iterators.resume(trace, it, "send", value),
    GeneratorType.throw: lambda trace, it, *error: iterators.resume(
        trace, it, "throw", iterators.carried(error[len(error) > 1])
    ),
    GeneratorType.close: lambda trace, it: iterators.close(trace, it),
    GeneratorType.__next__: lambda trace, it: iterators.advance(trace, it),
}
for _name, _count in _ITERTOOLS.items():
    _HANDLERS[getattr(itertools, _name)] = iterators.combinator(getattr(itertools, _name), _count)

# By id, since a callable need not be hashable. _HANDLERS keeps the functions alive.
HANDLERS = {id(function): handler for function, handler in _HANDLERS.items()}
BY_CLASS: dict[type, Handler] = {
    functools.partial: _traced("call_partial"),
    **dict.fromkeys(_GETTERS, _call_getter),
}
