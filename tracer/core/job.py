"""This process's place in a job of several, from Paddle's variables until the job is joined.

Asking JAX before that would start it alone, with every GPU of the machine.
"""

from __future__ import annotations

import os

import jax

from tracer.core.modes import require_python


def awaits_joining() -> bool:
    """Whether the process was started as one of several, and has yet to join the others."""
    is_launched = int(os.environ.get("PADDLE_TRAINERS_NUM") or 1) > 1
    return is_launched and not jax.distributed.is_initialized()


def rank() -> int:
    require_python("the rank is read")
    if awaits_joining():
        return int(os.environ.get("PADDLE_TRAINER_ID", 0))
    return int(jax.process_index())


def size() -> int:
    require_python("the number of processes is read")
    return int(os.environ["PADDLE_TRAINERS_NUM"] if awaits_joining() else jax.process_count())
