"""A reentrant lock that Ctrl-C cannot leave held."""

from __future__ import annotations

import _thread
import sys


class Lock(_thread.RLock):  # type: ignore[misc]
    """Python 3.14 handles signals between a C `__enter__` and its block, and skips `__exit__`."""

    __slots__ = ()

    if sys.version_info >= (3, 14):

        def __enter__(self) -> bool:
            held: list[bool] = []
            try:
                held.extend(map(self.acquire, [True]))  # taken and noted in one C call
            except BaseException:
                if held:
                    self.release()
                raise
            return True
