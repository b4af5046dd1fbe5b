"""Joining the processes of a job."""

from __future__ import annotations

import os

import jax
import numpy as np
from jax.experimental import multihost_utils

from tracer.core import random
from tracer.core.modes import require_python


def init_parallel_env(
    *,
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> None:
    """Join the other processes of a job. Call it before any tensor or layer is made.

    The arguments default to Paddle's variables `PADDLE_MASTER`, `PADDLE_TRAINERS_NUM` and
    `PADDLE_TRAINER_ID`. With none of them set the job is this process alone, unless
    `jax.distributed.initialize` has been called. Every process takes over the first one's random
    state, so that all of them make the same weights.
    """
    require_python("processes are joined")
    environment = os.environ
    endpoints = environment.get("PADDLE_TRAINER_ENDPOINTS", "").partition(",")[0]
    address = coordinator_address or environment.get("PADDLE_MASTER") or endpoints
    count = environment.get("PADDLE_TRAINERS_NUM") if num_processes is None else num_processes
    rank = environment.get("PADDLE_TRAINER_ID") if process_id is None else process_id
    is_alone = int(count) == 1 if count is not None else not address and rank is None
    if not is_alone and not jax.distributed.is_initialized():
        if not address or count is None or rank is None or not 0 <= int(rank) < int(count):
            raise ValueError(
                "init_parallel_env needs PADDLE_MASTER (host:port), PADDLE_TRAINERS_NUM, and a "
                f"PADDLE_TRAINER_ID below that, but has {address!r}, {count!r} and {rank!r}."
            )
        jax.distributed.initialize(
            address,
            int(count),
            int(rank),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address if _is_loopback(address) else None,
        )
    if jax.process_count() > 1:
        own = np.array(random.state_tensor().tolist()[:2], np.uint32)
        words = multihost_utils.process_allgather(own)
        if (words != words[0]).any():
            random.seed(int(words[0, 0]) << 32 | int(words[0, 1]))


def _is_loopback(address: str) -> bool:
    return address.startswith(("127.", "localhost:", "[::1]"))


def get_rank() -> int:
    """This process's position in the job, from 0."""
    require_python("the rank is read")
    return int(jax.process_index())


def get_world_size() -> int:
    """The number of processes in the job. Each may have several devices."""
    require_python("the number of processes is read")
    return int(jax.process_count())
