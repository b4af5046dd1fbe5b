"""Finds the user's line, so that an error can name it and its traceback can show it."""

from __future__ import annotations

import os
import sys
from types import FrameType, TracebackType

import jax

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
        if not _is_library_frame(frame):
            return frame
        frame = frame.f_back
    return None


def _is_library_frame(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    return is_library_file(path) or path.startswith("<tracer")


def _entries(error: BaseException) -> list[TracebackType]:
    found, entry = [], error.__traceback__
    while entry is not None:
        found.append(entry)
        entry = entry.tb_next
    return found


def is_raised_by_library(error: BaseException) -> bool:
    """Whether the innermost frame of a caught error is tracer's."""
    return _is_library_frame(_entries(error)[-1].tb_frame)


def hide_library_frames(error: BaseException) -> None:
    """Drop tracer's frames from a caught error's traceback, but for the one that raised it.

    `JAX_TRACEBACK_FILTERING=off` keeps them, as it keeps JAX's own.
    """
    if jax.config.values["jax_traceback_filtering"] == "off":
        return
    *outer, kept = _entries(error)
    for entry in reversed(outer):
        if not _is_library_frame(entry.tb_frame):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept


def located(message: str) -> str:
    """`message`, followed by the user's file and line."""
    source = user_source()
    return message if source is None else f"{message} (at {source})"
