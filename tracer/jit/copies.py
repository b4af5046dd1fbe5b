"""Outside containers and arrays that a trace looks into as a whole. It works on a copy of each."""

from __future__ import annotations

import reprlib
import zlib
from collections import OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

from tracer.jit.errors import Unsupported
from tracer.jit.guards import UNBOUND, is_atom
from tracer.jit.journal import UNREAD
from tracer.jit.kinds import CONTAINERS
from tracer.jit.numbers import HostNumber
from tracer.jit.outside import Outside

MAX_ARRAY_BYTES = 1 << 20  # in a NumPy array whose contents are guarded


def working_copy(outer: Outside, container: Any) -> Any:
    """The working copy of an outside container, with all that is in it guarded."""
    if id(container) in outer.copies:
        return outer.copies[id(container)][0]
    name, path = outer.name(container), outer.path(container)
    writes = {key: slot for (at, key), slot in outer.written.items() if at == id(container)}
    appended = outer.appended.get(id(container))
    if outer.trace.speculating and (writes or appended is not None):
        raise Unsupported(f"{path} is written and then read whole under a tensor condition")
    if isinstance(container, defaultdict | deque) and type(container) not in CONTAINERS:
        raise Unsupported(f"{path} is a {type(container).__name__}", "Use the base class.")
    copy: Any
    if isinstance(container, dict):
        keys = _keys(outer, container, name, path)
        base = OrderedDict if isinstance(container, OrderedDict) else dict
        names = outer.guards.unpack(f"{outer.guards.constant(base)}.values({name})", len(keys))
        values = zip(keys, base.values(container), names)
        copy = base((k, outer.track(v, n, f"{path}[{_key_text(k)}]")) for k, v, n in values)
        if type(container) is defaultdict:
            factory = outer.track(container.default_factory, f"{name}.default_factory", path)
            copy = defaultdict(factory, copy)
    elif isinstance(container, set):
        copy = set(_keys(outer, container, name, path))
    else:
        copy = outer.items(container, name, path)
        if isinstance(container, deque):
            outer.guards.require(f"{name}.maxlen == {container.maxlen}")
            copy = deque(copy, container.maxlen)
    outer.copies[id(container)] = copy, copy.copy()
    for key, slot in writes.items():
        del outer.written[id(container), key]
        if slot.value is UNBOUND:
            copy.pop(key, None)
        elif slot.value is not UNREAD:
            copy[key] = slot.value
    if appended is not None:
        copy.extend(outer.appended.pop(id(container)))
    return copy


def _keys(outer: Outside, container: Any, name: str, path: str) -> list[Any]:
    if type(container) not in CONTAINERS and type(container).__iter__ is not dict.__iter__:
        raise Unsupported(f"{path} is a {type(container).__name__}", "Use a plain dict.")
    keys = list(container)
    if all(type(key) is str for key in keys):
        outer.guards.require(f"[*{name}] == {outer.guards.constant(keys)}")
        outer.guards.note(f"the keys of {path}", reprlib.repr(keys))
        return list(keys)
    found = outer.items(keys, name, f"keys({path})")
    if not all(map(_hashes_plainly, found)):
        raise Unsupported(f"{path} has keys with a __hash__ of their own")
    return [key.pin() if type(key) is HostNumber else key for key in found]


def array_value(outer: Outside, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A read-only copy of an outside NumPy array, whose contents are now guarded."""
    if id(array) not in outer.copies:
        path, data = outer.path(array), array.tobytes()
        digest = f"contents {zlib.crc32(data):08x}"
        changed = outer.trace.lessons.has_changed(path, digest) and not outer.trace.insist
        if array.dtype.hasobject or len(data) > MAX_ARRAY_BYTES or changed:
            raise Unsupported(
                f"Python needs the contents of the NumPy array {path}",
                "Turn it into a tensor first.",
            )
        outer.guards.require(f"{outer.name(array)}.tobytes() == {outer.guards.constant(data)}")
        outer.guards.note(f"the contents of {path}", digest)
        copy = np.frombuffer(data, array.dtype).reshape(array.shape)
        outer.copies[id(array)] = copy, copy
    frozen: np.ndarray[Any, Any] = outer.copies[id(array)][0]
    return frozen


def is_unchanged(copy: Any, first: Any) -> bool:
    if isinstance(copy, set):
        return bool(copy == first)
    parts = (copy.values(), first.values()) if isinstance(copy, dict) else (copy, first)
    same_keys = not isinstance(copy, dict) or all(a is b for a, b in zip(copy, first))
    return len(copy) == len(first) and same_keys and all(a is b for a, b in zip(*parts))


def _hashes_plainly(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_hashes_plainly, key))
    kind: Any = type(key)
    return is_atom(key) or kind is HostNumber or kind.__hash__ is object.__hash__


def _key_text(key: Any) -> str:
    return repr(key) if is_atom(key) else "..."
