"""Counts XLA compiles as JAX itself reports them."""

from __future__ import annotations

from typing import Any

import jax.monitoring


class CompileCounter:
    """`count` is the number of executables that were built inside the `with` block."""

    def __init__(self) -> None:
        self.count = 0

    def __enter__(self) -> CompileCounter:
        jax.monitoring.register_event_duration_secs_listener(self._hear)
        return self

    def __exit__(self, *exception: object) -> None:
        jax.monitoring.unregister_event_duration_listener(self._hear)

    def _hear(self, event: str, duration_secs: float, **details: Any) -> None:
        self.count += event == "/jax/core/compile/backend_compile_duration"
