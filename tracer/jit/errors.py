"""How a whole trace ends early."""

from __future__ import annotations

import linecache

from tracer.core.errors import user_source
from tracer.ir.block import Source


class Unsupported(BaseException):
    """The trace met something that it cannot prove safe to skip.

    It is not an Exception, so that no `except` in traced or library code can swallow it.
    """

    def __init__(self, reason: str, remedy: str = "Move it out of the function.") -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy
        self.source: Source | None = user_source()


class Retry(BaseException):
    """The trace has learnt something and wants to start again. It has had no effect so far."""


class SideExit(BaseException):
    """A tensor branch ends in an exception that the trace could not build."""


class CaptureError(RuntimeError):
    """A function is not one Program, though `full_graph`, `program()` or `save` needs it to be."""


def capture_error(name: str, problem: Unsupported, can_defer: bool) -> CaptureError:
    lines = [f"{name} cannot be captured as one Program: {problem.reason}."]
    if problem.source is not None:
        lines.append(f"  at {problem.source}")
        if text := linecache.getline(*problem.source).strip():
            lines.append(f"    {text}")
    fallback = " Or drop full_graph=True: the Python then runs on every call." if can_defer else ""
    return CaptureError("\n".join([*lines, problem.remedy + fallback]))
