"""This process's place in a job of several, from Paddle's variables until the job is joined.

Asking JAX before that would start it alone, with every GPU of the machine.
"""

from __future__ import annotations

import os
from collections.abc import Callable

import jax

from tracer.core.errors import located
from tracer.core.modes import require_python

after_joining: list[Callable[[], None]] = []  # checks that have to wait for the devices
has_mesh = False  # until there is one, every tensor belongs to one process


def awaits_joining() -> bool:
    """Whether the process was started as one of several, and has yet to join the others.

    If not, its rank and the job's size are fixed for good, so a Program may hold them.
    """
    if int(os.environ.get("PADDLE_TRAINERS_NUM") or 1) <= 1 or jax.distributed.is_initialized():
        return False
    require_python("the process has yet to call init_parallel_env()")
    return True


def rank() -> int:
    return int(os.environ.get("PADDLE_TRAINER_ID", 0) if awaits_joining() else jax.process_index())


def size() -> int:
    return int(os.environ["PADDLE_TRAINERS_NUM"] if awaits_joining() else jax.process_count())


def has_peers(caller: str) -> bool:
    """Whether there are other processes. If so, this one must have joined them."""
    if awaits_joining():
        raise RuntimeError(located(f"{caller} needs the job: call init_parallel_env() first."))
    return size() > 1


def may_shard() -> bool:
    """Whether a tensor may lie on several devices."""
    return (jax.device_count() if has_mesh else jax.local_device_count()) > 1
