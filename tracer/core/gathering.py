"""Reading an array that is divided between processes, which all of them have to do together.

A gather that one process starts alone never ends, or takes another exchange's bytes. So they first
meet at JAX's coordinator, where waiting holds up no device and can be given up.
"""

from __future__ import annotations

import os
import threading
import zlib
from concurrent.futures import Future

import jax
import numpy as np
from jax.experimental import multihost_utils

from tracer.core import x64
from tracer.core.errors import located, user_frame

_ADVICE = (
    "Reading a tensor that is divided between processes gathers it, so every process must make "
    "that call. Move it out of `if rank == 0`."
)
_meetings: list[Future[None]] = []  # one that was given up stays open, and serves the next read


def gathered(array: jax.Array) -> np.ndarray:
    """The whole of `array`. RuntimeError unless every process asks for it, on the same line."""
    _meet(float(os.environ.get("TRACER_GATHER_TIMEOUT") or 60))
    frame = user_frame()
    read = np.uint32(zlib.crc32(f"{frame and frame.f_lineno} {array.shape} {array.dtype}".encode()))
    with x64.enabled():
        if (multihost_utils.process_allgather(read) != read).any():
            raise RuntimeError(located(f"Another process is reading on another line. {_ADVICE}"))
        return np.asarray(multihost_utils.process_allgather(array, tiled=True))


def _meet(seconds: float) -> None:
    if not _meetings:
        _meetings.append(Future())
        threading.Thread(target=_attend, args=(_meetings[0],), daemon=True).start()
    try:
        _meetings[0].exception(seconds)
    except TimeoutError:
        raise RuntimeError(
            located(
                f"The other processes did not come within {seconds:g} seconds. {_ADVICE} If they "
                "are only slow, set TRACER_GATHER_TIMEOUT to more seconds."
            )
        ) from None
    _meetings.pop().result()


def _attend(meeting: Future[None]) -> None:
    try:
        with multihost_utils.live_devices(jax.devices()):  # a barrier, on the way out
            pass
    except Exception as error:
        meeting.set_exception(error)
    else:
        meeting.set_result(None)
