"""Making objects."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from tracer.core.dispatch import Composite
from tracer.core.tensor import Tensor
from tracer.jit.errors import Unsupported
from tracer.jit.frontend import attributes, calls, containers, functions, iterators
from tracer.jit.frontend.state import Args, Kwargs, Trace
from tracer.jit.guards.sources import Attribute, Constant, Item
from tracer.jit.kinds import UNBOUND, builtin_base, is_disguised, own_methods
from tracer.jit.symbolic.tracker import require_plain_container

_EMPTY_AT_FIRST = (object, list, dict, OrderedDict, defaultdict, set, deque, SimpleNamespace)


def construct(trace: Trace, cls: Any, args: Args, kwargs: Kwargs) -> object:
    """`cls(*args, **kwargs)`."""
    if issubclass(cls, enum.Enum) and (
        len(args) != 1 or "_missing_" in own_methods(cls) or own_methods(type(cls))
    ):
        raise Unsupported(f"{cls.__name__}() runs code of its own")
    if issubclass(cls, np.generic | np.dtype | enum.Enum):
        return calls.pure(trace, cls, args, kwargs)
    if issubclass(cls, Tensor | Composite):
        return calls.run_traceable(trace, cls, args, kwargs)
    meta_call = attributes.class_attribute(trace, type(cls), "__call__")
    if meta_call is not type.__call__:
        raise Unsupported(f"the metaclass of {cls.__name__} makes its instances")
    new = attributes.get_attribute(trace, cls, "__new__")
    if type(new) is FunctionType and "_tuple_new" in new.__globals__:  # a namedtuple
        require_plain_container(cls)
        defaults = functools.partial(functions.default_of, trace, new)
        values = functions.bind(trace, _signature(new), defaults, [cls, *args], kwargs)
        made = tuple.__new__(cls, [values[name] for name in cls._fields])
    elif type(new) is FunctionType:
        made = calls.call(trace, new, [cls, *args], kwargs)
    else:
        made = allocate(trace, cls, args, kwargs)
    if isinstance(made, cls):
        initialise = attributes.special(trace, made, "__init__")
        if initialise.__func__ is not object.__init__ or type(new) is not FunctionType:
            calls.call(trace, initialise, args, kwargs)
    return made


def allocate(trace: Trace, cls: type, args: Args, kwargs: Kwargs) -> Any:
    """The built-in `__new__` of `cls`."""
    base: Any = builtin_base(cls)
    if attributes.class_attribute(trace, cls, "__del__") is not UNBOUND:
        raise Unsupported(f"{cls.__name__} has a __del__ method")
    if is_disguised(cls):
        raise Unsupported(f"{cls.__name__} is a proxy")
    if base in containers.BUILTIN:
        require_plain_container(cls)
    if base is tuple:
        return tuple.__new__(cls, *[iterators.listed(trace, arg) for arg in args])
    if base in _EMPTY_AT_FIRST:
        made = base.__new__(cls)
    elif issubclass(base, Exception):
        made = base.__new__(cls, *args)
    else:
        raise Unsupported(f"{cls.__name__}() is not known to be free of effects")
    if cls.__dictoffset__:
        trace.fresh(object.__getattribute__(made, "__dict__"))
    return trace.fresh(made)


def initialise_builtin(trace: Trace, owner: type, args: Sequence[Any], kwargs: Kwargs) -> None:
    """`owner.__init__(*args, **kwargs)`."""
    made, *rest = args
    if trace.tracker.tracks(made):
        raise Unsupported(f"a {type(made).__name__} is initialised again")
    if owner not in (object, tuple) and trace.speculation.must_undo(made):
        if owner not in (list, dict, OrderedDict, set, SimpleNamespace):
            raise Unsupported(f"a {type(made).__name__} is initialised under a tensor condition")
        if owner is list:
            trace.speculation.will_mutate(made)
    if owner is object or owner is tuple or issubclass(owner, BaseException):
        if not isinstance(made, tuple):
            owner.__init__(made, *rest, **kwargs)
    elif owner is SimpleNamespace:
        containers.update(trace, vars(made), *rest, **kwargs)
    elif owner is deque:
        items = iterators.listed(trace, rest[0]) if rest else []
        deque.__init__(
            made, items, *containers.plain(trace, rest[1:]), **containers.plain(trace, kwargs)
        )
    elif owner is list and len(rest) <= 1 and not kwargs:
        list.__init__(made, *[iterators.listed(trace, source) for source in rest])
    elif owner in (dict, OrderedDict, defaultdict, set):
        if owner is defaultdict and rest:
            made.default_factory = rest.pop(0)
        containers.update(trace, made, *rest, **kwargs)
    else:
        raise Unsupported(f"{owner.__name__}() is not known to be free of effects")


def _signature(function: FunctionType) -> ast.arguments:
    code = function.__code__
    names = [
        ast.arg(name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    ]
    return ast.arguments(
        [], names[: code.co_argcount], None, names[code.co_argcount :], [], None, []
    )


def is_dataclass_init(function: FunctionType) -> bool:
    code = function.__code__
    return code.co_filename == "<string>" and code.co_qualname == "__create_fn__.<locals>.__init__"


def initialise_dataclass(trace: Trace, function: FunctionType, args: Args, kwargs: Kwargs) -> None:
    """What the `__init__` that `dataclass` generated does. It has no source to trace."""
    functions.guard_code(trace, function)
    made = args[0]
    cls: Any = next(c for c in type(made).__mro__ if vars(c).get("__init__") is function)
    defaults = functools.partial(functions.default_of, trace, function)
    values = functions.bind(trace, _signature(function), defaults, args, kwargs)
    frozen = cls.__dataclass_params__.frozen
    store = attributes.set_plain_attribute if frozen else attributes.set_attribute
    fields = dataclasses.fields(cls)
    for field in fields:
        value = values.get(field.name, UNBOUND)
        if field.default_factory is not dataclasses.MISSING:
            if not field.init or value is defaults(field.name):
                declared = Attribute(trace.tracker.track_class(cls), "__dataclass_fields__")
                source = Attribute(Item(declared, Constant(field.name)), "default_factory")
                factory = trace.tracker.track(field.default_factory, source, field.name)
                value = calls.call(trace, factory, [], {})
        elif (
            not field.init and field.default is not dataclasses.MISSING and "__slots__" in vars(cls)
        ):
            raise Unsupported(f"{cls.__name__}.{field.name} is a slot with init=False")
        if value is not UNBOUND:
            store(trace, made, field.name, value)
    if "__post_init__" in function.__code__.co_names:
        stored = {field.name for field in fields}
        extra = [
            values[name] for name in cls.__dataclass_fields__ if name in values.keys() - stored
        ]
        calls.call(trace, attributes.get_attribute(trace, made, "__post_init__"), extra, {})
