"""Lists, dicts, sets and the like, and the test of what may be handed to built-in code."""

from __future__ import annotations

import gc
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tracer.core.checks import check_index
from tracer.core.dispatch import Composite
from tracer.core.tensor import Tensor
from tracer.jit.errors import Unsupported
from tracer.jit.frontend import attributes, builtins, calls, iterators
from tracer.jit.frontend.frames import bound
from tracer.jit.frontend.state import Args, Kwargs, Trace
from tracer.jit.guards.conditions import IsTrue
from tracer.jit.guards.sources import Constant, Item, Source, call_of
from tracer.jit.kinds import UNBOUND, TraceOnly, is_atom, is_trace_only, own_methods
from tracer.jit.symbolic.branches import distribute, resolved
from tracer.jit.symbolic.copies import array_value, working_copy
from tracer.jit.symbolic.loops import Stack
from tracer.jit.symbolic.numbers import DeviceNumber, HostNumber, Number, integer_of, kind_of
from tracer.jit.symbolic.templates import Choice

MUTABLE = (list, dict, set, deque)
BUILTIN = (list, dict, OrderedDict, defaultdict, set, deque, tuple, frozenset)
VIEWS = {
    type(getattr(cls(), name)())
    for cls in (dict, OrderedDict)
    for name in ("keys", "values", "items")
}
MAX_PICKED = 16  # items of a list that a tensor may choose among
_READERS = {"copy", "keys", "values", "items", "index", "count", "union", "intersection"}
_READERS |= {"difference", "issubset", "issuperset", "isdisjoint", "symmetric_difference"}
_WRITERS = {"append", "appendleft", "insert", "pop", "popleft", "popitem", "clear", "reverse"}
_WRITERS |= {"rotate", "setdefault", "move_to_end", "add", "discard", "remove"}
_KEYED = {"setdefault", "move_to_end", "add", "discard"}
_STOPPING_EARLY = {"intersection", "issubset", "issuperset", "isdisjoint"}
_COMPARING = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
_CONSTRUCTING = {"__new__", "__init__", "__annotate_func__"}


class Identity(TraceOnly):
    """What `id()` gives. It can be compared and hashed, but is no number."""

    def __init__(self, item: object) -> None:
        self.item = item

    def __eq__(self, other: object) -> bool:
        if type(other) is not Identity:
            raise Unsupported("the id() of an object is used as a number")
        return self.item is other.item

    def __hash__(self) -> int:
        return id(self.item)

    def __repr__(self) -> str:
        raise Unsupported("the id() of an object is used as a number")


def is_builtin(trace: Trace, item: object, method: str) -> bool:
    """Whether `item` is a container whose `method` is the built-in one."""
    if type(item) in BUILTIN:
        return True
    if not isinstance(item, BUILTIN):
        return False
    found = attributes.class_attribute(trace, type(item), method)
    return getattr(found, "__objclass__", None) in BUILTIN


def view(trace: Trace, item: object) -> Any:
    """A container or array that built-in code may look into."""
    contents = _contents(trace, item)
    if trace.graph.has_stacks and type(contents) is list and Stack in map(type, contents):
        raise Unsupported(
            "a list that grew with a size that is not fixed is read",
            "Only stack or concat it, or write into a tensor.",
        )
    return contents


def _contents(trace: Trace, item: object) -> Any:
    tracker = trace.tracker
    if id(item) in trace.speculation.append_only:
        raise Unsupported("a long loop reads the list that it appends to")
    trace.speculation.require_current(_dict_behind(item) if type(item) in VIEWS else item)
    if tracker.tracks(item):
        if trace.reads is not None and not isinstance(item, tuple):
            trace.reads.append(item)
        if type(item) in VIEWS:
            source = call_of(_dict_behind, tracker.source(item))
            table = tracker.track(_dict_behind(item), source, f"the dict of {tracker.path(item)}")
            return getattr(view(trace, table), type(item).__name__.partition("_")[2])()
        if type(item) is np.ndarray:
            return array_value(trace.overlay, item, trace.profile, trace.must_capture)
        if isinstance(item, MUTABLE):
            return view(trace, working_copy(trace.overlay, item))
        if isinstance(item, tuple) and not (type(item) is tuple or hasattr(type(item), "_fields")):
            raise Unsupported(f"{tracker.path(item)} is a {type(item).__name__}", "Use a tuple.")
    return item


def _dict_behind(view: object) -> object:
    return gc.get_referents(view)[0]


def walked(trace: Trace, item: object) -> Any:
    """`view`, for code that depends on the order of the items."""
    contents = view(trace, item)
    is_set = isinstance(contents, set | frozenset)
    return trace.tracker.set_orders.walked(contents) if is_set else contents


def members_of(trace: Trace, items: object) -> Any:
    """An operand for a set's C code, which treats sets and dicts in ways of their own."""
    if type(items) in (set, frozenset, dict):
        return view(trace, items)
    return [key(trace, item) for item in iterators.listed(trace, items)]


def mutable(trace: Trace, container: object) -> Any:
    """What to write to in place of `container`: for an outside one, its working copy."""
    if trace.tracker.tracks(container):
        trace.tracker.distinct.add(type(container))
    target = view(trace, container)
    trace.speculation.will_mutate(target)
    trace.tracker.set_orders.will_change(target)
    if isinstance(target, set) and trace.speculation.must_undo(target):
        trace.tracker.set_orders.note(target, None)
    return target


def by_identity(trace: Trace, item: object) -> Any:
    """Return `item`, having guarded its identity. Refuses one whose identity a tensor decides."""
    if isinstance(item, Number | Choice) or (
        isinstance(item, Tensor) and trace.graph.aliases.is_merged(item)
    ):
        raise Unsupported("the identity of a value that a tensor decides is needed")
    if trace.tracker.tracks(item):
        trace.tracker.distinct.add(Tensor if isinstance(item, Tensor) else type(item))
    return item


def key(trace: Trace, item: Any) -> Any:
    """`item` as a dict key. Numbers are pinned, and a class with its own `__hash__` is refused."""
    kind: Any = type(item)
    if isinstance(item, Number):
        return item.pin()
    if attributes.is_inert(trace, item, "__hash__", "__eq__") or kind in (Identity, frozenset):
        return item
    if isinstance(item, tuple) and own_methods(kind).isdisjoint(("__hash__", "__eq__")):
        return tuple.__new__(kind, [key(trace, part) for part in item])
    if kind.__hash__ is None:
        raise TypeError(f"unhashable type: {kind.__name__!r}")
    if kind.__hash__ is not object.__hash__ or (is_atom(item) or _has_own_equality(item)):
        raise Unsupported(f"a {kind.__name__} is hashed")
    return by_identity(trace, item)


def _has_own_equality(item: object) -> bool:
    return not isinstance(item, Tensor) and "__eq__" in own_methods(type(item))


def plain(trace: Trace, item: Any, tensors: bool = False, objects: bool = False) -> Any:
    """`item` with nothing in it that built-in code could misread or call back through.

    `tensors` lets tensors and number stand-ins through, and `objects` those compared by identity.
    """
    kind: Any = type(item)
    if isinstance(item, Number):
        return item if tensors else item.pin()
    if attributes.is_inert(trace, item, *(_COMPARING if objects else ())) or kind is type:
        return item
    if tensors and isinstance(item, Tensor | Composite):
        if trace.reads is not None and trace.tracker.tracks(item):
            trace.reads.append(item)
        return by_identity(trace, item) if objects else item
    if kind is np.ndarray:
        return view(trace, item)
    if kind is slice:
        return slice(*[plain(trace, x, tensors) for x in (item.start, item.stop, item.step)])
    if isinstance(item, tuple) and is_builtin(trace, item, "__eq__") and _is_plain_tuple(kind):
        return tuple.__new__(kind, [plain(trace, x, tensors, objects) for x in view(trace, item)])
    if kind in BUILTIN or kind in VIEWS:
        contents = view(trace, item)
        if isinstance(contents, dict):
            table = {k: plain(trace, v, tensors, objects) for k, v in contents.items()}
            if not objects:
                plain(trace, tuple(table), tensors)
            if kind is defaultdict and not objects:
                raise Unsupported("a defaultdict is handed to code that cannot be traced")
            return OrderedDict(table) if kind is OrderedDict else table
        if (
            kind in (set, frozenset)
            and not objects
            and not trace.tracker.set_orders.is_own(contents)
        ):
            raise Unsupported("the order of a set is needed", "Sort it, or use a list.")
        parts = [plain(trace, part, tensors, objects) for part in contents]
        if kind is deque:
            return deque(parts, contents.maxlen)
        return contents if kind in VIEWS or isinstance(item, set | frozenset) else kind(parts)
    if objects and (kind is Identity or kind.__eq__ is object.__eq__):
        return by_identity(trace, item)
    if isinstance(item, Tensor):
        item._peek()  # unless it is a constant, this says that Python needs its value
    raise Unsupported(f"a {kind.__name__} is handed to code that cannot be traced")


def _is_plain_tuple(cls: type) -> bool:
    return cls is tuple or not any(x.startswith("__") for x in own_methods(cls) - _CONSTRUCTING)


def _is_unopened(trace: Trace, container: object) -> bool:
    return trace.tracker.tracks(container) and id(container) not in trace.overlay.copies


def _is_simple(name: object) -> bool:
    return is_atom(name) or (type(name) is tuple and all(map(is_atom, name)))


def lookup(trace: Trace, table: Any, name: Any) -> object:
    """`dict.get(table, name, UNBOUND)`. Of an outside dict, only that one item is guarded."""
    name = key(trace, name)
    if _is_unopened(trace, table) and _is_simple(name):
        return trace.overlay.item(table, name).get()
    return dict.get(view(trace, table), name, UNBOUND)


def mapping(trace: Trace, item: object) -> dict[Any, Any]:
    """`{**item}`."""
    if is_builtin(trace, item, "__iter__") and isinstance(item, dict):
        return dict(view(trace, item))
    keys = calls.call(trace, attributes.get_attribute(trace, item, "keys"), [], {})
    return {key(trace, name): get_item(trace, item, name) for name in iterators.listed(trace, keys)}


def length(trace: Trace, item: Any) -> Any:
    tracker = trace.tracker
    if isinstance(item, Tensor) and item.ndim:
        return item.shape[0]
    if type(item) is np.ndarray and item.ndim:
        return tracker.shape_of(item)[0]
    if type(item) is np.ndarray or attributes.is_inert(trace, item, "__len__"):
        return len(item)
    if type(item) in VIEWS:
        return len(view(trace, item))
    if not is_builtin(trace, item, "__len__"):
        method = attributes.special(trace, item, "__len__")
        if method is UNBOUND:
            raise TypeError(f"object of type {type(item).__name__!r} has no len()")
        count = calls.call(trace, method, [], {})
        if count.__class__ is not int:
            count = operator.index(plain(trace, count))
        if type(count) in (int, HostNumber) and count < 0:
            raise ValueError("__len__() should return >= 0")
        return count
    return _builtin_length(trace, item) if tracker.tracks(item) else len(view(trace, item))


def _builtin_length(trace: Trace, item: Any) -> Any:
    tracker = trace.tracker
    written = trace.overlay.has_written(item)
    if type(item) not in (list, dict, OrderedDict, set) or written or not _is_unopened(trace, item):
        return len(view(trace, item))
    count = tracker.track(
        len(item), call_of(len, tracker.source(item)), f"len({tracker.path(item)})"
    )
    appended = trace.overlay.appended.get(id(item))
    return count if appended is None else count + len(view(trace, appended.items))


def is_empty(trace: Trace, item: object) -> bool:
    tracker = trace.tracker
    untouched = id(item) not in trace.overlay.appended and not trace.overlay.has_written(item)
    if type(item) in (list, dict, set) and untouched and _is_unopened(trace, item):
        trace.guards.require(IsTrue(tracker.source(item), bool(item)))
        trace.guards.note(f"whether {tracker.path(item)} is empty", str(not item))
        return not item
    return not view(trace, item)


def get_item(trace: Trace, holder: Any, index: Any) -> object:
    if type(holder) is Choice or type(index) is Choice:
        return resolved(trace.graph, lambda a, b: get_item(trace, a, b), holder, index)
    if is_builtin(trace, holder, "__getitem__"):
        return builtin_item(trace, holder, index)
    if attributes.is_inert(trace, holder, "__getitem__") or type(holder) is np.ndarray:
        if type(index) is DeviceNumber and type(holder) is not np.ndarray:
            return builtin_item(trace, tuple(holder), index)
        return calls.pure(trace, operator.getitem, [holder, index], {})
    if isinstance(holder, type):
        raise Unsupported(f"the class {holder.__name__} is subscripted")
    method = attributes.special(trace, holder, "__getitem__")
    if method is UNBOUND:
        raise TypeError(f"{type(holder).__name__!r} object is not subscriptable")
    return calls.call(trace, method, [index], {})


def builtin_item(trace: Trace, holder: object, index: object) -> object:
    tracker = trace.tracker
    if isinstance(holder, dict):
        value = lookup(trace, holder, index)
        if value is UNBOUND and type(holder) is defaultdict:
            if (factory := attributes.get_attribute(trace, holder, "default_factory")) is not None:
                value = calls.call(trace, factory, [], {})
                set_builtin_item(trace, holder, index, value)
        elif value is UNBOUND:
            if (hook := attributes.special(trace, holder, "__missing__")) is not UNBOUND:
                return calls.call(trace, hook, [index], {})
        return bound(trace, value, lambda: KeyError(key(trace, index)))
    if isinstance(index, Tensor | DeviceNumber):
        return _picked(trace, view(trace, holder), index, lambda item: item)
    untouched = _is_unopened(trace, holder) and id(holder) not in trace.overlay.appended
    if type(holder) is list and untouched and kind_of(index) is int:
        position = shown = index
        at: Source = Constant(index)
        if type(index) is HostNumber:
            position, at, shown = index.value, index.source, index.path
        if type(position) is int and -len(holder) <= position < len(holder):
            path = f"{tracker.path(holder)}[{shown}]"
            return tracker.track(holder[position], Item(tracker.source(holder), at), path)
    found = view(trace, holder)[plain(trace, index)]
    return trace.fresh(found) if type(index) is slice and type(found) is list else found


def _picked(trace: Trace, items: Sequence[Any], index: object, use: Any) -> Any:
    count = len(items)
    if not 0 < count <= MAX_PICKED:
        raise Unsupported(
            f"a tensor chooses among {count} Python items", "Stack them and index that."
        )
    position: Any = integer_of(index) if isinstance(index, Tensor) else index
    if position.kind is float:
        raise TypeError("indices must be integers, not float")
    check_index(position, -count, count, "list index")
    return distribute(trace.graph, Choice(position % count, list(items)), use)


def set_item(trace: Trace, holder: object, index: object, value: object) -> None:
    """`holder[index] = value`, or `del holder[index]` if `value` is UNBOUND."""
    name = "__delitem__" if value is UNBOUND else "__setitem__"
    if type(holder) is Choice or type(index) is Choice:
        resolved(trace.graph, lambda a, b: set_item(trace, a, b, value), holder, index)
    elif is_builtin(trace, holder, name):
        set_builtin_item(trace, holder, index, value)
    elif type(holder) is np.ndarray:
        calls.write_array(trace, holder, operator.setitem, [index, value])
    elif (method := attributes.special(trace, holder, name)) is not UNBOUND:
        calls.call(trace, method, [index] if value is UNBOUND else [index, value], {})
    else:
        raise TypeError(f"{type(holder).__name__!r} object does not support item assignment")


def set_builtin_item(trace: Trace, holder: object, index: object, value: object = UNBOUND) -> None:
    if isinstance(holder, dict):
        index = key(trace, index)
        simple = type(holder) in BUILTIN and _is_simple(index) and value is not UNBOUND
        if simple and _is_unopened(trace, holder):
            trace.overlay.item(holder, index)
            trace.overlay.write(holder, holder, index, value)
            return
    elif isinstance(index, Tensor | DeviceNumber):
        places = range(len(view(trace, holder)))
        _picked(trace, places, index, lambda i: set_builtin_item(trace, holder, i, value))
        return
    else:
        index = plain(trace, index)
        if type(index) is slice and value is not UNBOUND:
            value = iterators.listed(trace, value)
    target = mutable(trace, holder)
    if value is UNBOUND:
        _base(target).__delitem__(target, index)
    else:
        _base(target).__setitem__(target, index, value)


def contains(trace: Trace, holder: object, item: object) -> Any:
    """`item in holder`, for a built-in container."""
    if isinstance(holder, dict):
        found = lookup(trace, holder, item)
        return resolved(trace.graph, lambda value: value is not UNBOUND, found)
    if isinstance(holder, set | frozenset):
        return key(trace, item) in view(trace, holder)
    return calls.prelude_call(trace, "contains", _iterate(trace, holder), item)


def append(trace: Trace, items: Any, item: Any) -> None:
    tracker = trace.tracker
    if type(items) is list and _is_unopened(trace, items):
        items = trace.overlay.append_buffer(items)
    elif tracker.tracks(items):
        tracker.distinct.add(type(items))
        items = working_copy(trace.overlay, items)
    trace.speculation.require_current(items)
    trace.speculation.will_mutate(items)
    list.append(items, item) if isinstance(items, list) else deque.append(items, item)


def method(trace: Trace, function: Any, holder: object, args: Args, kwargs: Kwargs) -> Any:
    """A built-in container's method, `function(holder, *args, **kwargs)`."""
    name = function.__name__
    simple: Any = _METHODS.get(name)
    if simple is not None:
        return simple(trace, holder, *args, **kwargs)
    if name in ("index", "count", "remove") and not isinstance(holder, set):
        items, wanted = plain(trace, (list(view(trace, holder)), args), tensors=True, objects=True)
        if name != "remove":
            return getattr(items, name)(*wanted)
        return set_builtin_item(trace, holder, items.index(*wanted))
    if name in _KEYED or (name in ("pop", "remove") and isinstance(holder, dict | set) and args):
        args = [key(trace, args[0]), *args[1:]]
    elif name in _READERS:
        if name in _STOPPING_EARLY and not all(
            type(x) in (*BUILTIN, *VIEWS) or is_atom(x) for x in args
        ):
            raise Unsupported(f"{name}() may use only part of an iterator", "Give it a list.")
        args = [members_of(trace, arg) for arg in args]
    elif name in ("insert", "pop", "popitem", "rotate") and args:
        args = [plain(trace, args[0]), *args[1:]]
    if name in _READERS:
        target = view(trace, holder)
        found = getattr(_base(target), name)(target, *args, **kwargs)
        return trace.fresh(trace.tracker.set_orders.derived(found, target, *args))
    if name in _WRITERS:
        target = mutable(trace, holder)
        if name == "pop" and isinstance(target, set):
            trace.tracker.set_orders.walked(target)
        if name == "move_to_end":
            args = [*args[:1], *plain(trace, tuple(args[1:]))]
        named = kwargs if name in ("pop", "setdefault") else plain(trace, dict(kwargs))
        return getattr(_base(target), name)(target, *args, **named)
    raise Unsupported(f"{type(holder).__name__}.{name}() is not traced")


def _base(container: object) -> Any:
    return next(cls for cls in type(container).__mro__ if cls in BUILTIN)


def _get(trace: Trace, table: object, name: object, default: object = None, /) -> object:
    return resolved(
        trace.graph, lambda x: default if x is UNBOUND else x, lookup(trace, table, name)
    )


def extend(trace: Trace, items: Any, more: Any) -> None:
    for item in (iterators.listed if more is items else iterators.each)(trace, more):
        append(trace, items, item)


def update(trace: Trace, holder: Any, /, *sources: Any, **named: Any) -> None:
    if named if isinstance(holder, set) else len(sources) > 1:
        raise TypeError(f"{type(holder).__name__}.update() is given the wrong arguments")
    for source in sources:
        if isinstance(holder, set):
            _update_set(trace, holder, source)
            continue
        for pair in _pairs(trace, source):
            set_builtin_item(trace, holder, *iterators.unpacked(trace, pair, 2, []))
    for name, value in named.items():
        set_builtin_item(trace, holder, name, value)


def _update_set(trace: Trace, holder: object, source: object) -> None:
    if type(source) in (set, frozenset, dict):
        target, members = mutable(trace, holder), view(trace, source)
        set.update(trace.tracker.set_orders.derived(target, members), members)
        return
    for item in iterators.each(trace, source):
        set.add(mutable(trace, holder), key(trace, item))


def _pairs(trace: Trace, source: object) -> Iterable[object]:
    """What `dict.update` reads from `source`, one pair at a time."""
    if isinstance(source, dict) and is_builtin(trace, source, "__iter__"):
        return list(view(trace, source).items())
    is_plain = type(source) in (*BUILTIN, *VIEWS) or is_atom(source) or is_trace_only(source)
    keys = UNBOUND if is_plain else builtins.get_attr(trace, source, "keys", optional=True)
    if keys is UNBOUND:
        return iterators.each(trace, source)
    names = iterators.listed(trace, calls.call(trace, keys, [], {}))
    return ((name, get_item(trace, source, name)) for name in names)


def _iterate(trace: Trace, holder: object) -> iterators.Cursor:
    return iterators.Cursor(trace, walked(trace, holder))


def _sort(trace: Trace, items: object, **kwargs: object) -> None:
    """The list is empty while its keys are computed, as in CPython."""
    contents = tuple(view(trace, items))
    set_builtin_item(trace, items, slice(None), ())
    try:
        contents = calls.call(trace, sorted, [contents], kwargs)
    finally:
        if view(trace, items):
            raise Unsupported("a list is changed while it is sorted")
        set_builtin_item(trace, items, slice(None), contents)


_METHODS = {
    "__getitem__": builtin_item,
    "__setitem__": set_builtin_item,
    "__delitem__": set_builtin_item,
    "__contains__": contains,
    "__len__": lambda trace, holder, /: len(view(trace, holder)),
    "__iter__": _iterate,
    "get": _get,
    "append": append,
    "extend": extend,
    "update": update,
    "sort": _sort,
}
