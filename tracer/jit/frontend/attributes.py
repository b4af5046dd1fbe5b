"""Attribute lookup and assignment, by Python's descriptor protocol."""

from __future__ import annotations

import enum
import functools
import math
from types import FunctionType, GeneratorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, cast

import numpy as np

from tracer.core.dispatch import Composite
from tracer.core.modes import Exit
from tracer.core.tensor import Tensor
from tracer.jit.errors import Unsupported
from tracer.jit.frontend import calls, containers, iterators
from tracer.jit.frontend.frames import bound
from tracer.jit.frontend.state import Closure, Trace
from tracer.jit.guards.conditions import IsTrue
from tracer.jit.guards.sources import NONE, Attribute, Constant, Source, call_of
from tracer.jit.kinds import (
    UNBOUND,
    TraceOnly,
    is_atom,
    is_builtin_class,
    is_permanent,
    is_trace_only,
    member_of,
    own_methods,
)
from tracer.jit.symbolic.branches import distribute
from tracer.jit.symbolic.numbers import Number
from tracer.jit.symbolic.readback import LateText
from tracer.jit.symbolic.speculation import Variable
from tracer.jit.symbolic.templates import Choice

_C_METHODS = ("method_descriptor", "wrapper_descriptor")
_C_CLASS_METHODS = ("classmethod_descriptor",)


class Super(TraceOnly):
    def __init__(self, cls: type, instance: object) -> None:
        self.cls = cls
        self.instance = instance


def raw_attribute(cls: type, name: str, after: type | None = None) -> object:
    """Look `name` up along the MRO of `cls`, past `after` if given, without calling `__get__`."""
    order = cls.__mro__
    for base in order if after is None else order[order.index(after) + 1 :]:
        if name in base.__dict__:
            return base.__dict__[name]
    return UNBOUND


def class_attribute(trace: Trace, cls: type, name: str, after: type | None = None) -> Any:
    """`raw_attribute`, guarded."""
    key = (id(cls), name, id(after))
    if key not in trace.class_attributes:
        raw, tracker = raw_attribute(cls, name, after), trace.tracker
        owner = tracker.track_class(cls)
        source: Source
        if is_builtin_class(cls):
            source = Constant(raw)
        elif after is None and _reads_as_itself(cls, name, raw):
            source = Attribute(owner, name)
        else:
            start = NONE if after is None else tracker.track_class(after)
            # ValueError: `after` is no longer among the bases.
            source = call_of(raw_attribute, owner, Constant(name), start, raises=(ValueError,))
        if raw is UNBOUND and is_builtin_class(cls):
            return raw
        path, changing = f"{cls.__name__}.{name}", name in getattr(cls, "_changing", ())
        trace.class_attributes[key] = tracker.track(raw, source, path, name, changing)
    written = trace.overlay.written.get((id(cls), name))
    return trace.class_attributes[key] if written is None else written.get()


def _reads_as_itself(cls: type, name: str, raw: object) -> bool:
    meta = type(cls)
    if raw is UNBOUND or _is_data_descriptor(raw_attribute(meta, name)):
        return False
    if own_methods(meta) & {"__getattr__", "__getattribute__"}:
        return False
    binds = type(raw) in (FunctionType, property) or type(raw).__name__ in _C_METHODS
    return binds or not hasattr(type(raw), "__get__")


def _is_data_descriptor(raw: object) -> bool:
    return hasattr(type(raw), "__set__") or hasattr(type(raw), "__delete__")


def _bind(trace: Trace, raw: Any, instance: Any, cls: type) -> object:
    """`raw.__get__(instance, cls)`. An `instance` of UNBOUND is access through the class."""
    raw = trace.tracker.field(raw, "method") if type(raw) is Exit else raw
    kind = type(raw)
    if kind is FunctionType or kind.__name__ in _C_METHODS:
        return raw if instance is UNBOUND else MethodType(raw, instance)
    if kind in (staticmethod, classmethod):
        function = trace.tracker.field(raw, "__func__")
        return function if kind is staticmethod else MethodType(function, cls)
    if kind.__name__ in _C_CLASS_METHODS:
        return raw.__get__(None, cls)
    if isinstance(raw, Number) or not hasattr(kind, "__get__"):
        return raw
    if instance is UNBOUND and is_builtin_class(kind):
        return raw
    if kind is property:
        return calls.call(trace, trace.tracker.field(raw, "fget"), [instance], {})
    if kind is functools.cached_property and instance is not UNBOUND:
        value = calls.call(trace, trace.tracker.field(raw, "func"), [instance], {})
        set_plain_attribute(trace, instance, trace.tracker.field(raw, "attrname"), value)
        return value
    if kind is MemberDescriptorType:
        variable = _member(trace, instance, raw.__name__)
        return bound(trace, variable.get(), lambda: AttributeError(raw.__name__))
    if kind.__name__ == "_tuplegetter":
        return raw.__get__(instance, cls)
    if kind.__name__ == "getset_descriptor":
        return _computed(trace, instance, raw)
    get = special(trace, raw, "__get__")
    return calls.call(trace, get, [None if instance is UNBOUND else instance, cls], {})


def _computed(trace: Trace, instance: object, descriptor: Any) -> object:
    name, tracker = descriptor.__name__, trace.tracker
    if name == "__dict__" and not isinstance(instance, Tensor):
        return tracker.namespace(instance, name) if tracker.tracks(instance) else vars(instance)
    if isinstance(instance, BaseException) and name == "args" and not tracker.tracks(instance):
        trace.will_read_message(instance)
        return instance.args
    if type(instance) is FunctionType and name in ("__name__", "__qualname__", "__doc__"):
        return tracker.field(instance, name)
    raise Unsupported(f"{type(instance).__name__}.{name} is computed by C code")


def _member(trace: Trace, instance: object, name: str) -> Variable:
    """The variable for a `__slots__` entry."""
    tracker = trace.tracker
    if isinstance(instance, Tensor):
        raise Unsupported(f"a tensor's private {name} is used")
    if tracker.tracks(instance) and not isinstance(instance, Composite):
        return trace.overlay.attribute(instance, instance, name)
    members = trace.members.setdefault(id(instance), (instance, {}))[1]
    if name not in members:
        members[name] = Variable(trace.speculation.created(instance), member_of(instance, name))
    return members[name]


def special(trace: Trace, item: object, name: str) -> Any:
    """A method looked up on the class alone, as operators do, or UNBOUND."""
    _require_known(item, name)
    raw = class_attribute(trace, type(item), name)
    return UNBOUND if raw is UNBOUND or raw is None else _bind(trace, raw, item, type(item))


def is_inert(trace: Trace, item: object, *names: str) -> bool:
    """Whether `item` is an atom on which these methods, or all special ones, run no user's code."""
    if not issubclass(type(item), enum.Enum) or is_permanent(type(item)):
        return is_atom(item)
    own = own_methods(type(item))
    for name in names:
        class_attribute(trace, type(item), name)
    if names:
        return own.isdisjoint(names)
    return not any(name.startswith("__") for name in own - {"__new__", "__init__"})


def _require_known(item: object, name: str) -> None:
    if is_trace_only(item):
        raise Unsupported(f"{name} is asked of a {type(item).__name__} that the trace made")


def class_of(trace: Trace, item: object) -> type:
    """`type(item)`, as it would be outside the trace."""
    if len(classes := classes_of(trace, item)) > 1:
        raise Unsupported("a tensor branch decides whether a tensor is a Parameter")
    return classes.pop()


def classes_of(trace: Trace, item: object) -> set[type]:
    """The classes that `item` may have. Only a tensor that a branch chose has more than one."""
    return {_class_of(trace, item), *map(type, _candidates(trace, item))}


def _candidates(trace: Trace, item: object) -> list[Tensor]:
    """The outside tensors that `item` may be, if it is a tensor that a branch or loop chose."""
    aliases = trace.graph.aliases
    if not issubclass(type(item), Tensor) or not aliases.is_merged(tensor := cast(Tensor, item)):
        return []
    return [x.stand_in for x in trace.tracker.inputs if aliases.may_be_same(tensor, x.stand_in)]


def _class_of(trace: Trace, item: object) -> type:
    if type(item) is LateText:
        return str
    if type(item) is Closure:
        return FunctionType
    if isinstance(item, iterators.Generator) and item.is_real:
        return GeneratorType
    if not isinstance(item, Number):
        _require_known(item, "the class")
    cls: type = item.__class__ if isinstance(item, Number) else type(item)
    trace.tracker.track_class(cls)
    return cls


def require_own_class(trace: Trace, item: object) -> None:
    """Refuse an object whose `__class__` may be other than its type."""
    if not is_atom(item) and not is_trace_only(item):
        if type(class_attribute(trace, type(item), "__getattribute__")) is FunctionType:
            raise Unsupported(f"a {type(item).__name__} computes its own __class__")


def get_attribute(trace: Trace, item: Any, name: str) -> Any:
    kind = type(item)
    if kind is Choice:
        return distribute(trace.graph, item, lambda option: get_attribute(trace, option, name))
    if name == "__class__":
        require_own_class(trace, item)
        return class_of(trace, item)
    if isinstance(item, Number):
        item, kind = item.pin(), item.__class__
    if kind is np.ndarray and name in ("shape", "size"):
        shape = trace.tracker.shape_of(item)
        return shape if name == "shape" else math.prod(shape)
    if kind is np.ndarray and name in ("dtype", "ndim"):
        return getattr(item, name)
    if (is_atom(item) and not isinstance(item, enum.Enum)) or kind in (slice, np.ndarray):
        return _of_value(containers.view(trace, item), name)
    if isinstance(item, enum.Enum) and name in ("name", "value") and is_inert(trace, item, name):
        if is_atom(item._value_):
            return getattr(item, name)
    if kind is ModuleType:
        return _of_module(trace, item, name)
    if isinstance(item, type):
        return _of_class(trace, item, name)
    if kind is Super:
        cls = item.instance if isinstance(item.instance, type) else type(item.instance)
        raw = class_attribute(trace, cls, name, item.cls)
        instance = UNBOUND if cls is item.instance else item.instance
        return _bind(trace, bound(trace, raw, lambda: AttributeError(name)), instance, cls)
    if kind is MethodType:
        own = {"__self__": item.__self__, "__func__": item.__func__}
        return own[name] if name in own else get_attribute(trace, item.__func__, name)
    if kind is Closure and name == "__name__":
        return getattr(item.node, "name", "<lambda>")
    if (
        isinstance(item, iterators.Generator)
        and item.is_real
        and name in iterators.GENERATOR_METHODS
    ):
        return MethodType(iterators.GENERATOR_METHODS[name], item)
    if isinstance(item, iterators.Cursor) and name in ("__iter__", "__next__"):
        return MethodType(iter if name == "__iter__" else next, item)
    _require_known(item, name)
    return _of_instance(trace, item, name)


def _of_value(item: object, name: str) -> object:
    found = getattr(item, name)
    if callable(found) and not isinstance(found, type):
        return MethodType(getattr(type(item), name), item)
    if not is_atom(found) and not isinstance(found, tuple | type | np.ndarray):
        raise Unsupported(f"{type(item).__name__}.{name} is not traced")
    return found


def _of_module(trace: Trace, module: ModuleType, name: str) -> object:
    table = trace.tracker.namespace(module, "__dict__")
    value = trace.overlay.item(table, name, f"{module.__name__}.{name}").get()
    if value is UNBOUND and (hook := containers.lookup(trace, table, "__getattr__")) is not UNBOUND:
        return calls.call(trace, hook, [name], {})
    return bound(trace, value, lambda: AttributeError(f"module has no attribute {name!r}"))


def _of_class(trace: Trace, cls: type, name: str) -> object:
    tracker, meta = trace.tracker, type(cls)
    owner = tracker.track_class(cls)
    if type(class_attribute(trace, meta, "__getattribute__")) is FunctionType:
        raise Unsupported(f"the metaclass of {cls.__name__} computes its attributes")
    is_member = isinstance(cls, enum.EnumMeta) and name in cls.__members__
    if is_member or name in ("__name__", "__qualname__", "__module__"):
        return tracker.track(getattr(cls, name), Attribute(owner, name), f"{cls.__name__}.{name}")
    if not _is_data_descriptor(raw_attribute(meta, name)):
        if (raw := class_attribute(trace, cls, name)) is not UNBOUND:
            return _bind(trace, raw, UNBOUND, cls)
    if (raw := class_attribute(trace, meta, name)) is not UNBOUND:
        return _bind(trace, raw, cls, meta)
    return _missing(trace, cls, name)


def _of_instance(trace: Trace, item: object, name: str) -> object:
    kind = type(item)
    hook = class_attribute(trace, kind, "__getattribute__")
    try:
        if type(hook).__name__ == "wrapper_descriptor":
            if hook.__objclass__.__name__ in ("_local", "ProxyType", "CallableProxyType"):
                raise Unsupported(f"an attribute of a {kind.__name__} is read")
            return plain_attribute(trace, item, name)
        return calls.call(trace, _bind(trace, hook, item, kind), [name], {})
    except AttributeError:
        return _missing(trace, item, name)


def _missing(trace: Trace, item: object, name: str) -> object:
    hook = special(trace, item, "__getattr__")
    if hook is UNBOUND:
        raise AttributeError(f"{type(item).__name__!r} object has no attribute {name!r}")
    return calls.call(trace, hook, [name], {})


def plain_attribute(trace: Trace, item: object, name: str) -> Any:
    """`object.__getattribute__(item, name)`."""
    kind = type(item)
    for other in _candidates(trace, item):
        raws = [class_attribute(trace, cls, name) for cls in (kind, type(other))]
        if raws[0] is not raws[1] or _own(trace, other, name) is not UNBOUND:
            raise Unsupported(f"a tensor branch decides which tensor's {name} is read")
    if not _is_data_descriptor(raw_attribute(kind, name)):
        value = _own(trace, item, name)
        if value is not UNBOUND:
            return bound(trace, value, lambda: AttributeError(name))
    raw = class_attribute(trace, kind, name)
    return _bind(trace, bound(trace, raw, lambda: AttributeError(name)), item, kind)


def _table(trace: Trace, item: object) -> dict[str, Any] | None:
    """The instance's real `__dict__`."""
    if not type(item).__dictoffset__:
        return None
    original = trace.tracker.tracked[id(item)].original if trace.tracker.tracks(item) else item
    table: dict[str, Any] = object.__getattribute__(original, "__dict__")
    return table


def _own(trace: Trace, item: object, name: str) -> object:
    tracker, table = trace.tracker, _table(trace, item)
    if table is None:
        return UNBOUND
    if isinstance(item, enum.Enum):
        tracker.track_constant(table, f"vars({item!r})")
    if tracker.tracks(item) and tracker.tracks(table):
        tracker.namespace(item, "__dict__")
    if not tracker.tracks(item) or id(table) in trace.overlay.copies:
        return containers.lookup(trace, table, name)
    return trace.overlay.attribute(item, table, name).get()


def _is_final_class(item: object) -> bool:
    return type(item) is type and not item.__subclasses__()


def set_attribute(trace: Trace, item: Any, name: str, value: object) -> None:
    """`item.name = value`, or `del item.name` if `value` is UNBOUND."""
    if type(item) is Choice:
        distribute(trace.graph, item, lambda option: set_attribute(trace, option, name, value))
    elif type(item) is ModuleType:
        containers.set_item(trace, trace.tracker.namespace(item, "__dict__"), name, value)
    elif value is not UNBOUND and _is_final_class(item) and name in vars(item):
        first, owner = class_attribute(trace, item, name), trace.tracker.source(item)
        trace.guards.require(IsTrue(call_of(type.__subclasses__, owner), expected=False))
        place = Attribute(owner, name)
        trace.overlay.variable(item, name, lambda: first, place, f"{item.__name__}.{name}")
        trace.overlay.write(item, item, name, value)
    elif isinstance(item, type | Number) or is_atom(item):
        raise Unsupported(f"the attribute {name} of a class or constant is set")
    elif value is UNBOUND:
        calls.call(trace, special(trace, item, "__delattr__"), [name], {})
    else:
        calls.call(trace, special(trace, item, "__setattr__"), [name, value], {})


def set_plain_attribute(trace: Trace, item: object, name: str, value: object = UNBOUND) -> None:
    """`object.__setattr__`, or `object.__delattr__` with no value."""
    tracker, kind = trace.tracker, type(item)
    raw, args = class_attribute(trace, kind, name), [] if value is UNBOUND else [value]
    if value is UNBOUND and type(raw) is not property:
        plain_attribute(trace, item, name)
    if type(raw) is property:
        function = tracker.field(raw, "fset" if args else "fdel")
        if function is None:
            raise AttributeError(f"property {name!r} cannot be set or deleted")
        calls.call(trace, function, [item, *args], {})
    elif type(raw) is MemberDescriptorType and not is_builtin_class(raw.__objclass__):
        variable = _member(trace, item, name)
        if tracker.tracks(item):
            trace.overlay.write(item, item, name, value)
        else:
            trace.speculation.assign(variable, value)
    elif _is_data_descriptor(raw):
        method = special(trace, raw, "__set__" if args else "__delete__")
        calls.call(trace, method, [item, *args], {})
    elif (table := _table(trace, item)) is None:
        raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
    elif isinstance(item, Tensor | enum.Enum):
        raise Unsupported(f"the attribute {name} of a {kind.__name__} is set")
    elif tracker.tracks(item) and id(table) not in trace.overlay.copies:
        trace.overlay.attribute(item, table, name)
        trace.overlay.write(item, table, name, value)
    else:
        containers.set_item(trace, table, name, value)
