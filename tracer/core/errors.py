"""Finds the user's line, so that an error can name it."""

from __future__ import annotations

import os
import sys
from types import FrameType

from tracer.core.modes import modes
from tracer.ir.block import Source

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_DEMO = os.path.join(_PACKAGE, "demo") + os.sep


def is_library_file(path: str) -> bool:
    """Whether `path` is part of tracer. The demo counts as a user's program."""
    return path.startswith(_PACKAGE) and not path.startswith(_DEMO)


def user_source() -> Source | None:
    """The innermost line of user code that is running or being traced."""
    if modes.recorder is not None and modes.recorder.source is not None:
        return modes.recorder.source
    frame = user_frame()
    return None if frame is None else Source(frame.f_code.co_filename, frame.f_lineno)


def user_frame() -> FrameType | None:
    """The innermost frame of user code that is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        path = frame.f_code.co_filename
        if not is_library_file(path) and not path.startswith("<tracer"):
            return frame
        frame = frame.f_back
    return None


def located(message: str) -> str:
    """`message`, followed by the user's file and line."""
    source = user_source()
    return message if source is None else f"{message} (at {source})"
