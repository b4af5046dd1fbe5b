"""XLA does not survive a fork: its threads stay behind, and the child would wait for them forever.

So once JAX has started, a forked child runs its ops on NumPy, whatever their size.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, NoReturn

import jax
import numpy as np

from tracer.core.eager.kernel_cache import MAX_KERNELS
from tracer.core.eager.on_numpy.engine import Runner
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.recorder import Recorder
from tracer.core.storage import Host, is_on_accelerator
from tracer.ir.cache import BoundedCache

if TYPE_CHECKING:
    from tracer.core.autograd.node import Parent
    from tracer.core.registry import Kernel
    from tracer.core.tensor import Tensor


class Forked(Recorder):
    """Runs every op at once. As a recorder, it adds no test to the calls of other processes."""

    def __init__(self) -> None:
        self._runners: BoundedCache[Kernel, Runner] = BoundedCache(MAX_KERNELS)

    def record(
        self, kernel: Kernel, operands: list[Any], parents: list[Parent] | None
    ) -> list[Any]:
        def translated() -> Runner:
            return kernel.translated(any_size=True) or self.refuse(kernel.op.name)

        return self._runners.get(kernel, translated)(operands) or self.refuse(kernel.op.name)

    def snapshot(self, tensor: Tensor) -> Any:
        data = tensor._refresh()._data
        if type(data) is Host:
            return data
        if is_on_accelerator(data):
            self.refuse("An op on a tensor that lies on an accelerator")
        return Host(np.array(tensor._peek(), order="C"))

    def refuse(self, what: str) -> NoReturn:
        raise RuntimeError(
            located(
                f"{what} needs XLA, which cannot run in this process: it was forked after JAX had "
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


def send_ops_to(recorder: Forked) -> None:
    """Send the ops of this thread, and of all later ones, to `recorder`."""
    modes.recorder = type(modes).first_recorder = recorder


def _after_fork() -> None:
    if has_jax_started():
        send_ops_to(Forked())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
