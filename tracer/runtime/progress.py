"""Shows that a long compile is working, in a terminal or a notebook. A file gets nothing."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import TextIO

from tqdm import tqdm

from tracer.core.errors import is_library_file

QUIET_SECONDS = 3.0
_tickers: dict[int, _Ticker] = {}  # by the thread that compiles


class _Ticker(threading.Thread):
    """One line that counts the seconds, and is erased at the end."""

    def __init__(self, stream: TextIO, compiling: FrameType) -> None:
        super().__init__(daemon=True)
        self.owner, self.compiling = threading.get_ident(), compiling
        self.stream, self.began, self.done = stream, time.monotonic(), threading.Event()

    def run(self) -> None:
        if self._ends_within(QUIET_SECONDS):
            return
        # Through tqdm, so that the line keeps clear of a training loop's own bar.
        # A notebook cannot move up a line, so there it covers that bar until the next step.
        position = 0 if self.stream is sys.stdout else None
        with tqdm(
            desc=self._text(), bar_format="{desc}", file=self.stream, leave=False, position=position
        ) as line:
            while not self._ends_within(1):
                line.set_description_str(self._text())

    def _ends_within(self, seconds: float) -> bool:
        """Ctrl-C can keep the last event from arriving, so this also looks at the stack."""
        if self.done.wait(seconds):
            return True
        return self.compiling not in _stack(sys._current_frames().get(self.owner))

    def _text(self) -> str:
        return f"tracer is compiling ({time.monotonic() - self.began:.0f} s)"


def screen() -> TextIO | None:
    """The stream that someone is watching, if there is one."""
    kernel = sys.modules.get("ipykernel.iostream")
    if kernel is not None and issubclass(type(sys.stdout), kernel.OutStream):
        return sys.stdout  # a notebook shows stderr as an error
    try:
        return sys.stderr if sys.stderr.isatty() else None
    except (AttributeError, ValueError):  # there is none, or it is closed
        return None


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def begin() -> None:
    """A compile begins on this thread."""
    if (stream := screen()) is None:
        return
    frames = _stack(sys._getframe(2))  # from above the listener
    ours = (x for x in frames if is_library_file(x.f_code.co_filename))
    if (caller := next(ours, None)) is not None:  # or else it is the user's own JAX
        ticker = _Ticker(stream, caller)
        ticker.start()
        _tickers[threading.get_ident()] = ticker


def end() -> None:
    if (ticker := _tickers.pop(threading.get_ident(), None)) is not None:
        ticker.done.set()
        ticker.join()
