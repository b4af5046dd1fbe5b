"""What `explain()` reports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tracer.ir.block import Source
from tracer.jit.guards.builder import Fact

MAX_EVENTS = 200


@dataclass
class Event:
    """`kind` is "trace", "recompile", "defer" (the Python has to run), "break" (it waited for a
    tensor's value), "rerun" (a check in the Program failed, so the Python ran instead) or "fixed"
    (a size that changes cannot be free)."""

    kind: str
    cause: str
    source: Source | None
    count: int = 1

    def __str__(self) -> str:
        times = f" ({self.count} times)" if self.count > 1 else ""
        place = f" at {self.source}" if self.source else ""
        return f"{self.kind}: {self.cause}{place}{times}"


class Explanation(str):
    """The history of a `to_static` function, as text with one line for each of its `events`."""

    name: str
    events: tuple[Event, ...]

    def __new__(cls, name: str, events: Sequence[Event] = (), advice: str = "") -> Explanation:
        lines = [f"  {i}. {event}" for i, event in enumerate(events, 1)] or ["  not called yet"]
        made = super().__new__(cls, "\n".join([f"{name}:", *lines, *advice.splitlines()]))
        made.name, made.events = name, tuple(events)
        return made

    def __repr__(self) -> str:
        return str(self)


class History:
    def __init__(self) -> None:
        self._events: dict[tuple[str, str, Source | None], Event] = {}
        self.advice = ""

    def add(self, kind: str, cause: str, source: Source | None) -> None:
        event = self._events.get((kind, cause, source))
        if event is not None:
            event.count += 1
            return
        if len(self._events) >= MAX_EVENTS:
            del self._events[list(self._events)[1]]  # the first trace stays
        self._events[kind, cause, source] = Event(kind, cause, source)

    def __iter__(self) -> Iterator[Event]:
        return (Event(**vars(event)) for event in list(self._events.values()))


def difference(
    earlier: Sequence[dict[str, Fact]], facts: dict[str, Fact]
) -> tuple[str, Source | None]:
    """How `facts` differ from the closest earlier trace's, and where that was first read."""

    def changes(old: dict[str, Fact]) -> list[str]:
        return [path for path, fact in facts.items() if old.get(path, fact).text != fact.text]

    closest = min(earlier, key=lambda old: len(changes(old)) or len(facts) + 1)
    paths = changes(closest)
    if not paths:
        return "objects that were separate are now one, or the reverse", None
    shown = [
        f"{path} changed from {closest[path].text} to {facts[path].text}" for path in paths[:3]
    ]
    more = f", and {len(paths) - 3} more" if len(paths) > 3 else ""
    return "; ".join(shown) + more, facts[paths[0]].line
