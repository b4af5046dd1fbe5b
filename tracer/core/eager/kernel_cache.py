"""Bounds the Kernels of the whole process, and with them the executables of eager mode.

An executable holds about a megabyte and a few memory maps, and a process that runs out of maps
crashes. So the Kernels that have gone unused for longest are dropped.

Dispatch must not pay for keeping that order. It looks in a plain dict, `OpDef.kernels`, and comes
here only when that misses. Emptying those dicts now and then shows which Kernels are still in use.
"""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import jax

from tracer.ir.cache import BoundedCache

if TYPE_CHECKING:
    from tracer.core.registry import Kernel, OpDef

MAX_KERNELS = 2048  # about 3 GB if all are compiled; too few would recompile in every step
_JAX = os.path.dirname(jax.__file__) + os.sep


class KernelCache:
    def __init__(self, capacity: int) -> None:
        self.kernels: BoundedCache[tuple[OpDef, Hashable], Kernel] = BoundedCache(
            capacity, self._drop
        )
        self._made = 0  # since the dicts of the ops were emptied
        self._dropped = 0  # since JAX last forgot its traces

    def get(self, op: OpDef, key: Hashable, make: Callable[[], Kernel]) -> Kernel:
        """The Kernel of `op` for `key`, made now if there is none."""
        found = self.kernels.find((op, key))
        if found is None:
            found = self.kernels.get((op, key), make)
            self._made += 1
            if self._made > self.kernels.capacity // 16:
                self._made = 0
                for (each, _), _ in self.kernels.items():
                    each.kernels.clear()
        op.kernels[key] = found
        return found

    def replace(self, op: OpDef, key: Hashable, kernel: Kernel) -> None:
        """Have later calls find `kernel`."""
        self.kernels.put((op, key), kernel)
        op.kernels.clear()

    def _drop(self, kernel: Kernel) -> None:
        kernel.op.kernels.clear()
        kernel.release()
        self._dropped += 1
        if self._dropped >= self.kernels.capacity:
            self._dropped = 0
            _forget_jax_traces()


def _forget_jax_traces() -> None:
    """Functions such as `jnp.add` are jitted, and keep a trace of every shape for good.

    `jax.clear_caches()` would drop those, but also every compiled step and the user's own.
    """
    jitted = type(jax.jit(abs))
    functions: list[Any] = [x for x in gc.get_objects() if type(x) is jitted]
    for function in functions:
        code = getattr(getattr(function, "__wrapped__", None), "__code__", None)
        if code is not None and code.co_filename.startswith(_JAX):
            function.clear_cache()


KERNELS = KernelCache(MAX_KERNELS)
