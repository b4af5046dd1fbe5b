"""Putting off Ctrl-C, and every other signal that Python handles, for a moment."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from typing import Any


def uninterrupted(action: Callable[[], None]) -> None:
    """Run `action`, and only then the handlers of the signals that came meanwhile."""
    if threading.current_thread() is not threading.main_thread():  # handlers run only there
        return action()
    numbers = sorted(signal.valid_signals(), key=lambda number: number == signal.SIGINT)
    handlers: dict[int, Any] = {n: h for n in numbers if callable(h := signal.getsignal(n))}
    arrived: list[tuple[int, object]] = []
    try:
        for number in handlers:
            signal.signal(number, lambda number, frame: arrived.append((number, frame)))
        action()
    finally:
        for number, handler in handlers.items():  # Ctrl-C last, or it could stop this loop
            signal.signal(number, handler)
        for number, frame in arrived:
            handlers[number](number, frame)
