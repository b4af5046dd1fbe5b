"""Keeps compiled code within Linux's limit on memory maps, at which XLA ends the process.

Each kernel of an executable takes three maps, so one executable may take a few or thousands, and
counting executables bounds nothing. When the maps run short, JAX forgets all of its code. What is
still in use then comes back, from the cache on disk if there is one.
"""

from __future__ import annotations

import functools
import gc
from pathlib import Path

import jax

SHARE = 0.75  # of the limit
_MOST_AT_ONCE = 1000  # maps that a compile is taken to need, between two counts
_compiles_to_skip = 0


@functools.cache
def _limit() -> int | None:
    path = Path("/proc/sys/vm/max_map_count")
    return int(path.read_text()) if path.exists() else None


def _count() -> int:
    return Path("/proc/self/maps").read_bytes().count(b"\n")


def make_room() -> None:
    """Before each compile."""
    global _compiles_to_skip
    _compiles_to_skip -= 1
    if _compiles_to_skip >= 0 or (limit := _limit()) is None:
        return
    if (count := _count()) > SHARE * limit:
        gc.collect()  # dead Programs may be enough
        if _count() > SHARE**2 * limit:
            jax.clear_caches()
            gc.collect()
        count = _count()
    _compiles_to_skip = min(int(SHARE * limit - count) // _MOST_AT_ONCE, 64)
