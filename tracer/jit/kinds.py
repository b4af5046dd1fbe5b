"""Kinds of Python object: immutable atoms, library code, built-ins, and a trace's own."""

from __future__ import annotations

import enum
import inspect
import re
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tracer.core.errors import is_library_file
from tracer.core.storage import Opaque

if sys.version_info >= (3, 14):
    import annotationlib

CONTAINERS = (list, dict, OrderedDict, defaultdict, set, deque)
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


class TraceOnly:
    """Marks a class whose instances mean something only inside a trace.

    Traced code may hold one, but may not look at its attributes, and it cannot outlive the call.
    """

    __slots__ = ()


def is_trace_only(item: object) -> bool:
    return issubclass(type(item), TraceOnly)  # `isinstance` would run a user's `__class__`


class Marker(TraceOnly):
    """A sentinel with a readable name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


UNBOUND = Marker("not set")

_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented)}
_ATOM_BASES = (np.dtype, np.number, np.bool_, enum.Enum, re.Pattern, Opaque)


def is_atom(item: object) -> bool:
    """Whether `item` is immutable and holds nothing else."""
    kind = type(item)
    return kind in _ATOMS or issubclass(kind, _ATOM_BASES)


def own_methods(cls: type) -> set[str]:
    """What the classes of `cls` define, apart from built-in ones, enums and named tuples."""
    return {
        name
        for base in cls.__mro__
        if not is_builtin_class(base) and base.__module__ != "enum"
        for name, member in vars(base).items()
        if (callable(member) or isinstance(member, property | classmethod | staticmethod))
        and getattr(member, "__module__", None) not in ("enum", "collections")
        and not hasattr(member, "__objclass__")
    }


_READ_IMPLICITLY = {"__getitem__", "__iter__", "__len__", "__contains__", "__reversed__"}
_READ_IMPLICITLY |= {"__bool__", "keys", "values", "items"}


def hidden_override(cls: type) -> str | None:
    """A method of a container subclass that C code, or the interpreter, would call unawares."""
    names = _READ_IMPLICITLY
    if issubclass(cls, OrderedDict | deque):
        names = names | {"__setitem__", "__delitem__", "copy"}
    return None if is_builtin_class(cls) else min(own_methods(cls) & names, default=None)


def is_disguised(cls: type) -> bool:
    """Whether `isinstance` may take an instance for one of another class, as it does a proxy."""
    if is_builtin_class(cls):
        return cls in weakref.ProxyTypes
    return any("__class__" in vars(base) for base in cls.__mro__[:-1])


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """`inspect.signature`, which from Python 3.14 on would fail on a name that is not defined."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def same_atom(a: object, b: object) -> bool:
    """Equal in type and value: 1, 1.0 and True differ, 0.0 and -0.0 differ, NaN equals NaN."""
    if type(a) is not type(b) or isinstance(a, enum.Enum):
        return a is b
    return (
        repr(a) == repr(b) if isinstance(a, float | complex | np.inexact | range) else bool(a == b)
    )


def member_of(owner: object, name: str) -> object:
    """A `__slots__` entry or a cell's contents, or UNBOUND."""
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):
        return UNBOUND


def is_traceable(function: FunctionType) -> bool:
    """Whether `function` is library code that a trace can call as it is; see `modes.traceable`."""
    if not is_library_file(function.__code__.co_filename):
        return False
    mark: bool | None = vars(function).get("_tracer_traceable")
    return _is_marked_traceable(function.__globals__) if mark is None else mark


def stand_in_for(function: FunctionType) -> FunctionType | None:
    """What a trace reads in place of `function`; see `modes.interpreted_as`."""
    # `functools.wraps` copies the mark, to a function that has work of its own to do.
    is_marked = is_library_file(function.__code__.co_filename) and "__wrapped__" not in vars(
        function
    )
    return vars(function).get("_tracer_interpreted_as") if is_marked else None


def kept_eager(function: FunctionType) -> Any:
    """What `not_to_static` made `function` from, or None."""
    marked = vars(function).get("_tracer_eager")  # `functools.wraps` copies it to outer wrappers
    return marked if marked is vars(function).get("__wrapped__") else None


def _is_marked_traceable(module: dict[str, Any]) -> bool:
    """The `__traceable__` of a module, or else of the nearest package around it that has one."""
    package = module.get("__package__")
    while "__traceable__" not in module and package:
        module, package = vars(sys.modules[package]), package.rpartition(".")[0]
    return bool(module.get("__traceable__"))


def _is_library_class(cls: type) -> bool:
    return is_library_file(getattr(sys.modules.get(cls.__module__), "__file__", None) or "")


def is_builtin_class(cls: type) -> bool:
    return bool(cls.__flags__ & _IMMUTABLE_TYPE)


def builtin_base(cls: type) -> type:
    return next(base for base in cls.__mro__ if is_builtin_class(base))


def is_permanent(item: Any) -> bool:
    """Whether `item` lives as long as the process, so that guards may hold it."""
    kind = type(item)
    if isinstance(item, type):
        return is_builtin_class(item) or _is_library_class(item)
    if kind is FunctionType:
        lasting = item.__closure__ is None or item.__code__.co_freevars == ("__class__",)
        return is_traceable(item) or (lasting and is_library_file(item.__code__.co_filename))
    if kind is property:
        return type(item.fget) is FunctionType and is_traceable(item.fget)
    if kind is ModuleType:
        return sys.modules.get(item.__name__) is item
    if kind is BuiltinFunctionType:
        return item.__self__ is None or isinstance(item.__self__, ModuleType | type)
    is_c_method = kind is np.ufunc or kind.__name__.endswith(("_descriptor", "FunctionDispatcher"))
    return is_c_method and is_builtin_class(kind) and kind.__name__ != "member_descriptor"


def describe(item: object) -> str:
    """What `explain()` calls an object."""
    if isinstance(item, FunctionType):
        code = item.__code__
        return (
            f"{item.__qualname__} ({code.co_filename}:{code.co_firstlineno}, {hash(code) % 9973})"
        )
    if isinstance(item, type):
        return f"class {item.__qualname__} at {id(item):#x}"
    if isinstance(item, ModuleType | BuiltinFunctionType):
        return item.__name__
    if isinstance(item, np.ndarray):
        return f"a {item.ndim}-D NumPy array of {item.dtype}"
    return f"a {type(item).__name__}"
