"""Tells an open `recompute` of each computation that its thread makes; see `recomputation`."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tracer.core.modes import modes

if TYPE_CHECKING:
    from tracer.core.registry import Kernel
    from tracer.ir.block import Source

Origin = tuple["Source | None", tuple[str, ...]]  # an op's line, and the layers that it ran in


class Holder(Protocol):
    """Keeps `data` for a backward pass. While it has a `segment`, that has taken the data away."""

    data: Any
    segment: Any


class Step(NamedTuple):
    """One op, or one call of a compiled Program."""

    function: Kernel | Callable[..., Sequence[Any]]
    operands: list[Any]
    outputs: Sequence[Any]
    origin: Origin | None


class Log:
    """What was computed during one call of `recompute`."""

    def __init__(self) -> None:
        self.context = _context()
        self.steps: list[Step] = []
        self.holders: list[Callable[[], Holder | None]] = []  # weak references


# Of all threads, outermost first. It is nearly always empty, which is quick to test.
open_logs: list[Log] = []


def _context() -> tuple[int, object]:
    """The thread, and its whole trace if it has one: the ops of a trace mean nothing outside it."""
    recorder = modes.recorder
    return threading.get_ident(), recorder if recorder and recorder.whole else None


def current_log() -> Log | None:
    context = _context()
    return next((log for log in open_logs[::-1] if log.context == context), None)


def note(
    function: Kernel | Callable[..., Sequence[Any]],
    operands: Sequence[Any],
    outputs: Sequence[Any],
    holder: Holder | None,
) -> None:
    """Log a computation, and the tape node that it made."""
    if (log := current_log()) is not None:
        recorder = modes.recorder
        origin = (recorder.source, recorder.scope) if recorder and recorder.whole else None
        log.steps.append(Step(function, list(operands), outputs, origin))
        if holder is not None:
            log.holders.append(weakref.ref(holder))
