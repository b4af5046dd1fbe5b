"""Calls. A callee is interpreted, is marked `traceable`, is in `builtins`, or ends the trace."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from tracer.jit.errors import Unsupported
from tracer.jit.frontend import (
    attributes,
    builtins,
    containers,
    functions,
    instances,
    iterators,
    library,
    operators,
    prelude,
    text,
)
from tracer.jit.frontend.state import Args, Closure, Kwargs, Trace
from tracer.jit.kinds import (
    UNBOUND,
    is_atom,
    is_builtin_class,
    is_traceable,
    kept_eager,
    stand_in_for,
)
from tracer.jit.symbolic.branches import branch, distribute, resolved
from tracer.jit.symbolic.numbers import Number, Undecided, is_size
from tracer.jit.symbolic.templates import Choice

_ARRAY_METHODS = {"all", "any", "argmax", "argmin", "argsort", "astype", "copy", "cumsum", "dot"}
_ARRAY_METHODS |= {"flatten", "item", "max", "mean", "min", "prod", "reshape", "std", "sum"}
_ARRAY_METHODS |= {"tolist", "transpose", "squeeze", "ravel", "round"}


def call(trace: Trace, function: Any, args: Args, kwargs: Kwargs) -> Any:
    kind = type(function)
    if kind is MethodType:
        return call(trace, function.__func__, [function.__self__, *args], kwargs)
    if kind is Choice:
        return distribute(trace.graph, function, lambda option: call(trace, option, args, kwargs))
    if kind is Closure:
        return functions.run(trace, function, args, kwargs)
    if kind is FunctionType and not trace.guarded and (inner := kept_eager(function)) is not None:
        # A saved Program has no Python to run, so it holds the function's ops, as Paddle's does.
        return call(trace, trace.tracker.track_constant(inner, function.__name__), args, kwargs)
    handler = builtins.HANDLERS.get(id(function)) or library.HANDLERS.get(id(function))
    if handler is not None and kind is FunctionType and trace.tracker.tracks(function):
        functions.guard_code(trace, function)
    if handler is None and kind is FunctionType and not is_traceable(function):
        if instances.is_dataclass_init(function):
            return instances.initialise_dataclass(trace, function, args, kwargs)
        if (simpler := stand_in_for(function)) is not None:
            function = trace.tracker.track_constant(simpler, function.__qualname__)
        return functions.run(trace, functions.closure_of(trace, function), args, kwargs)
    if handler is None and isinstance(function, type):
        if not is_builtin_class(function):
            return instances.construct(trace, function, args, kwargs)
    elif handler is None and not is_builtin_class(kind) and not is_atom(function):
        if (method := attributes.special(trace, function, "__call__")) is not UNBOUND:
            return call(trace, method, args, kwargs)
    names = list(kwargs)

    def apply(*values: object) -> Any:
        given, named = list(values[: len(args)]), dict(zip(names, values[len(args) :]))
        if handler is not None:
            return handler(trace, *given, **named)
        if kind is FunctionType:
            return run_traceable(trace, function, given, named)
        if isinstance(function, type):
            return instances.construct(trace, function, given, named)
        return _call_c(trace, function, given, named)

    return resolved(trace.graph, apply, *args, *kwargs.values())


def run_traceable(trace: Trace, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Call library code that dispatches ops, and depends on nothing but its arguments."""
    if (choice := _choice_in(trace, [args, list(kwargs.values())])) is not None:
        return distribute(
            trace.graph,
            choice,
            lambda x: run_traceable(trace, function, *_replaced(trace, (args, kwargs), choice, x)),
        )
    given, named = containers.plain(trace, (args, kwargs), tensors=True)
    graph, writes = trace.graph, trace.graph.writes
    try:
        with graph.sizes.in_library():
            result = function(*given, **named)
    except Undecided as question:
        if graph.writes != writes:
            raise
        again = functools.partial(run_traceable, trace, function, args, kwargs)
        return branch(graph, question.test, again, again)
    except Exception as error:
        is_misfit = isinstance(error, TypeError | AttributeError | ValueError)
        if is_misfit and _has_number((given, list(named.values()))):  # perhaps the stand-in's fault
            raise Unsupported(f"{function.__name__}() cannot take a number that varies") from error
        if trace.graph.has_free_sizes:
            trace.doubt(error)
        raise
    if hasattr(result, "__next__"):
        raise Unsupported(f"{function.__name__}() gives an iterator")
    return trace.fresh(result) if type(result) in containers.MUTABLE else result


def _choice_in(trace: Trace, item: object) -> Any:
    if type(item) in (list, tuple):
        parts = (_choice_in(trace, part) for part in containers.view(trace, item))
        return next((found for found in parts if found is not None), None)
    return item if type(item) is Choice else None


def _replaced(trace: Trace, item: Any, old: Any, new: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(_replaced(trace, x, old, new) for x in containers.view(trace, item))
    if type(item) is dict and not trace.tracker.tracks(item):
        return {name: _replaced(trace, value, old, new) for name, value in item.items()}
    return new if item is old else item


def _has_number(item: Any) -> bool:
    if type(item) is slice:
        item = (item.start, item.stop, item.step)
    if type(item) in (list, tuple):
        return any(map(_has_number, item))
    return isinstance(item, Number) and not is_size(item)


def pure(trace: Trace, function: Callable[..., object], args: Args, kwargs: Kwargs) -> Any:
    """Call C code that only computes, on plain values."""
    if "out" in kwargs or (type(function) is np.ufunc and len(args) > function.nin):
        raise Unsupported("NumPy writes to an `out` array")
    given, named = containers.plain(trace, (args, kwargs))
    try:
        result = function(*given, **named)
    except Exception as error:
        trace.genuine(error)
        raise
    return trace.fresh(result) if type(result) in (list, dict, np.ndarray) else result


def write_array(trace: Trace, array: Any, function: Any, args: list[Any]) -> None:
    if trace.tracker.tracks(array) or not array.flags.writeable or trace.speculation.active:
        raise Unsupported("a NumPy array is changed in place")
    function(array, *containers.plain(trace, args))


def _call_c(trace: Trace, function: Any, args: Sequence[Any], kwargs: Kwargs) -> Any:
    owner, name = getattr(function, "__objclass__", None), getattr(function, "__name__", "")
    if owner is not None and args:
        if name == "__init__":
            return instances.initialise_builtin(trace, owner, args, kwargs)
        if name in ("__setattr__", "__delattr__"):
            return attributes.set_plain_attribute(trace, *args)
        if name == "__getattribute__":
            return attributes.plain_attribute(trace, *args)
        if owner in containers.BUILTIN:
            return containers.method(trace, function, args[0], args[1:], kwargs)
        if owner is object and name in ("__eq__", "__lt__", "__le__", "__gt__", "__ge__"):
            same = name == "__eq__" and operators.decided(trace, operators.same(trace, *args))
            return True if same else NotImplemented
        if owner is object and name == "__ne__":
            return prelude_call(trace, "not_equal", *args)
        if owner is str and name == "join":
            return text.made_by(trace, function, [args[0], iterators.listed(trace, args[1])], {})
        if function is str.format:
            return text.made_by(trace, function, args, kwargs)
        if owner is np.ndarray and name in _ARRAY_METHODS:
            return pure(trace, function, args, kwargs)
        if is_atom(args[0]) and not isinstance(args[0], enum.Enum | re.Pattern):
            return pure(trace, function, args, kwargs)
    if name == "__new__" and args and isinstance(getattr(function, "__self__", None), type):
        return instances.allocate(trace, args[0], args[1:], kwargs)
    if type(function) is np.ufunc:
        return builtins.numeric(function)(trace, *args, **kwargs)
    if (handler := builtins.BY_CLASS.get(type(function))) is not None:
        return handler(trace, function, *args, **kwargs)
    if name == "fromkeys" and getattr(function, "__self__", None) is dict:
        keys = [containers.key(trace, x) for x in iterators.listed(trace, args[0])]
        return trace.fresh(dict.fromkeys(keys, *args[1:]))
    if not callable(function):
        raise TypeError(f"{type(function).__name__!r} object is not callable")
    owner = owner or type(getattr(function, "__self__", None))
    place = getattr(function, "__module__", None) or f"{owner.__module__}.{owner.__name__}"
    shown = f"{place}.{name}".removeprefix("builtins.") if name else type(function).__name__
    raise Unsupported(f"{shown}() is not known to be free of effects")


def prelude_call(trace: Trace, name: str, /, *args: object, **kwargs: object) -> object:
    function = trace.tracker.track_constant(getattr(prelude, name), name)
    return call(trace, function, list(args), kwargs)
