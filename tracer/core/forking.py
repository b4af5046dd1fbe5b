"""JAX does not survive a fork: its threads stay behind, and the child would wait for them forever.

So once JAX has started, ops raise in a forked child. It can still make and read host tensors.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import jax

from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.recorder import Recorder

if TYPE_CHECKING:
    from tracer.core.node import Parent
    from tracer.core.registry import Kernel


class Forked(Recorder):
    """Refuses every op. As a recorder, it adds no test to the calls of other processes."""

    def record(
        self, kernel: Kernel, operands: list[Any], parents: list[Parent] | None
    ) -> list[Any]:
        raise RuntimeError(
            located(
                f"{kernel.op.name} cannot run in this process: it was forked after JAX had "
                'started. Start it with multiprocessing.get_context("spawn"), or use NumPy here.'
            )
        )


def has_jax_started() -> bool:
    """Whether JAX has made its devices. It tells only by refusing to change their number."""
    count = jax.config.values["jax_num_cpu_devices"]
    try:
        jax.config.update("jax_num_cpu_devices", abs(count) + 1)
    except RuntimeError:
        return True
    jax.config.update("jax_num_cpu_devices", count)
    return False


def refuse_ops(recorder: Forked) -> None:
    """Send the ops of this thread, and of all later ones, to `recorder`."""
    modes.recorder = type(modes).first_recorder = recorder


def _after_fork() -> None:
    if has_jax_started():
        refuse_ops(Forked())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
