"""Bounds the Kernels of the whole process, and with them the executables of eager mode.

An executable holds about a megabyte and a few memory maps, and a process that runs out of maps
crashes. So the Kernels that have gone unused for longest are dropped.

Dispatch must not pay for keeping that order. It looks in a plain dict, `OpDef.kernels`, and comes
here only when that misses. Emptying those dicts now and then shows which Kernels are still in use.
"""

from __future__ import annotations

import gc
import os
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import jax

from tracer.ir.locks import Lock

if TYPE_CHECKING:
    from tracer.core.registry import Kernel, OpDef

MAX_KERNELS = 2048  # about 3 GB if all are compiled; too few would recompile in every step
_JAX = os.path.dirname(jax.__file__) + os.sep


class KernelCache:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._kernels: OrderedDict[tuple[OpDef, Hashable], Kernel] = OrderedDict()
        self._made = 0  # since the last sweep
        self._dropped = 0  # since JAX last forgot its traces
        self._lock = Lock()

    def get(self, op: OpDef, key: Hashable, make: Callable[[], Kernel]) -> Kernel:
        """The Kernel of `op` for `key`, made now if there is none."""
        found = self._kernels.get((op, key)) or make()  # not under the lock: `make` traces
        with self._lock:
            self._made += (op, key) not in self._kernels
            found = self._kernels.setdefault((op, key), found)
            self._kernels.move_to_end((op, key))
            if self._made > self.capacity // 16:
                self._sweep()
            op.kernels[key] = found
        return found

    def replace(self, op: OpDef, key: Hashable, kernel: Kernel) -> None:
        """Have later calls find `kernel`, if there is a Kernel for `key`."""
        with self._lock:
            if (op, key) in self._kernels:
                self._kernels[op, key] = kernel
                op.kernels.clear()

    def _sweep(self) -> None:
        """Make room for the Kernels that may be made before the next sweep."""
        self._made = 0
        for op, _ in self._kernels:
            op.kernels.clear()
        while len(self._kernels) > self.capacity - self.capacity // 16:
            self._kernels.popitem(last=False)[1].release()
            self._dropped += 1
        if self._dropped >= self.capacity:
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
