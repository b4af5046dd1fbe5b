"""What goes on around each compile.

JAX compiles inside whichever call first needs an executable, so this listens to its events.
"""

from __future__ import annotations

import jax

from tracer.runtime import disk_cache, memory_maps, progress

_EVENT = "/jax/core/compile/backend_compile_duration"


def _begin(event: str, value: float, **details: object) -> None:
    if event == _EVENT:
        disk_cache.use_default_cache()
        memory_maps.make_room()
        progress.begin()


def _end(event: str, duration_secs: float, **details: object) -> None:
    if event == _EVENT:
        progress.end()


def listen() -> None:
    jax.monitoring.register_scalar_listener(_begin)
    jax.monitoring.register_event_duration_secs_listener(_end)
