"""Outside containers and arrays that a trace looks into as a whole. It works on a copy of each."""

from __future__ import annotations

import reprlib
import zlib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable
from typing import Any

import numpy as np

from tracer.jit.errors import Unsupported
from tracer.jit.guards.conditions import Equals, HasKeys
from tracer.jit.guards.sources import Call, Constant, Field, Source, call_of
from tracer.jit.kinds import CONTAINERS, is_atom
from tracer.jit.symbolic.numbers import HostNumber
from tracer.jit.symbolic.overlay import Overlay
from tracer.jit.symbolic.profile import Profile
from tracer.jit.symbolic.tracker import Tracker, require_plain_container

MAX_ARRAY_BYTES = 1 << 20  # in a NumPy array whose contents are guarded


def working_copy(overlay: Overlay, container: object) -> object:
    """The working copy of an outside container, with all that is in it guarded."""
    if id(container) not in overlay.copies:
        path = overlay.tracker.path(container)
        if overlay.speculation.active and (
            overlay.has_written(container) or id(container) in overlay.appended
        ):
            raise Unsupported(f"{path} is written and then read whole under a tensor condition")
        if isinstance(container, defaultdict | deque) and type(container) not in CONTAINERS:
            raise Unsupported(f"{path} is a {type(container).__name__}", "Use the base class.")
        require_plain_container(type(container))
        overlay.adopt_copy(container, _guarded_copy(overlay.tracker, container, path))
    return overlay.copies[id(container)].contents


def _guarded_copy(tracker: Tracker, container: Any, path: str) -> object:
    source = tracker.source(container)
    if isinstance(container, dict):
        keys = _keys(tracker, container, source, path)
        base = OrderedDict if isinstance(container, OrderedDict) else dict
        sources = tracker.guards.unpack(call_of(base.values, source), len(keys))
        values = zip(keys, base.values(container), sources)
        table = base((k, tracker.track(v, at, f"{path}[{_key_text(k)}]", k)) for k, v, at in values)
        if type(container) is not defaultdict:
            return table
        factory = tracker.track(container.default_factory, Field(source, "default_factory"), path)
        return defaultdict(factory, table)
    if isinstance(container, set):
        order: list[Any] = _keys(tracker, container, source, path)
        members = set(order)
        tracker.set_orders.note(members, order)
        return members
    items = tracker.track_items(container, source, path)
    if not isinstance(container, deque):
        return items
    tracker.guards.require(Equals(Field(source, "maxlen"), Constant(container.maxlen)))
    return deque(items, container.maxlen)


def _keys(tracker: Tracker, container: Any, source: Source, path: str) -> list[Hashable]:
    if type(container) not in CONTAINERS and type(container).__iter__ is not dict.__iter__:
        raise Unsupported(f"{path} is a {type(container).__name__}", "Use a plain dict.")
    keys = list(container)
    if all(type(key) is str for key in keys):
        tracker.guards.require(HasKeys(source, tuple(keys)))
        tracker.guards.note(f"the keys of {path}", reprlib.repr(keys))
        return keys
    found = tracker.track_items(keys, source, f"keys({path})")
    if not all(map(_hashes_plainly, found)):
        raise Unsupported(f"{path} has keys with a __hash__ of their own")
    return [key.pin() if type(key) is HostNumber else key for key in found]


def array_value(
    overlay: Overlay, array: np.ndarray, profile: Profile, must_capture: bool
) -> np.ndarray:
    """A read-only copy of an outside NumPy array, whose contents are now guarded."""
    if id(array) not in overlay.arrays:
        tracker, data = overlay.tracker, array.tobytes()
        path, digest = tracker.path(array), f"contents {zlib.crc32(data):08x}"
        changed = profile.has_changed(path, digest) and not must_capture
        if array.dtype.hasobject or len(data) > MAX_ARRAY_BYTES or changed:
            raise Unsupported(
                f"Python needs the contents of the NumPy array {path}",
                "Turn it into a tensor first.",
            )
        overlay.guards.require(Equals(Field(tracker.source(array), "shape"), Constant(array.shape)))
        overlay.guards.note(f"{path}.shape", str(array.shape))
        overlay.guards.require(
            Equals(Call(Field(tracker.source(array), "tobytes")), Constant(data))
        )
        overlay.guards.note(f"the contents of {path}", digest)
        overlay.arrays[id(array)] = np.frombuffer(data, array.dtype).reshape(array.shape)
    return overlay.arrays[id(array)]


def _hashes_plainly(key: object) -> bool:
    if type(key) is tuple:
        return all(map(_hashes_plainly, key))
    kind: Any = type(key)
    return is_atom(key) or kind is HostNumber or kind.__hash__ is object.__hash__


def _key_text(key: object) -> str:
    return repr(key) if is_atom(key) else "..."
