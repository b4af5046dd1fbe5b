"""The one bounded cache. A pure function of hashable arguments uses `functools.lru_cache`."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from tracer.ir.locks import Lock

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(Generic[K, V]):
    """Drops its least recently used entry, and hands that to `on_drop`. Threads may share it."""

    def __init__(self, capacity: int, on_drop: Callable[[V], object] = lambda value: None) -> None:
        self.capacity, self._on_drop = capacity, on_drop
        self._entries: OrderedDict[K, V] = OrderedDict()
        self._lock = Lock()

    def find(self, key: K) -> V | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def get(self, key: K, make: Callable[[], V]) -> V:
        """The entry for `key`, made now if there is none."""
        found = self.find(key)
        if found is None:
            made = make()  # not under the lock, since it may trace
            with self._lock:
                found = self.put(key, self._entries.get(key, made))
        return found

    def put(self, key: K, value: V) -> V:
        with self._lock:
            self._entries[key] = value
            self._entries.move_to_end(key)
            while len(self._entries) > self.capacity:
                self._on_drop(self._entries.popitem(last=False)[1])
        return value

    def items(self) -> list[tuple[K, V]]:
        with self._lock:
            return list(self._entries.items())

    def discard(self, key: K) -> None:
        with self._lock:
            self._entries.pop(key, None)
