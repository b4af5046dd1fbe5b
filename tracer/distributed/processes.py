"""Joining the processes of a job, each with its own GPU."""

from __future__ import annotations

import multiprocessing
import os

import jax
import numpy as np
from jax.experimental import multihost_utils

from tracer.core import job, random
from tracer.core.errors import located
from tracer.core.forking import has_jax_started
from tracer.core.modes import require_python, traceable

_WEEK = 7 * 24 * 3600
# If joining replaced this process's random stream: the seed for one of its own, by the shared key.
_own_seeds: dict[tuple[int, ...], int] = {}


def init_parallel_env(
    *,
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> None:
    """Join the other processes of a job. Call it before anything is computed.

    The arguments default to Paddle's variables `PADDLE_MASTER`, `PADDLE_TRAINERS_NUM` and
    `PADDLE_TRAINER_ID`. With none of them set the job is this process alone, unless
    `jax.distributed.initialize` has been called. Processes on one machine take a GPU each. Every
    process takes over the first one's random state, so that all of them make the same weights.
    """
    require_python("processes are joined")
    address = coordinator_address or _master()
    count = os.environ.get("PADDLE_TRAINERS_NUM") if num_processes is None else num_processes
    rank = os.environ.get("PADDLE_TRAINER_ID") if process_id is None else process_id
    is_alone = int(count) == 1 if count is not None else not address and rank is None
    if not is_alone and not jax.distributed.is_initialized():
        if not address or count is None or rank is None or not 0 <= int(rank) < int(count):
            raise ValueError(
                "init_parallel_env needs PADDLE_MASTER (host:port), PADDLE_TRAINERS_NUM, and a "
                f"PADDLE_TRAINER_ID below that, but has {address!r}, {count!r} and {rank!r}."
            )
        _join(address, int(count), int(rank))
    while job.after_joining:
        job.after_joining.pop()()
    if jax.process_count() > 1:
        _share_random_stream()


def _join(address: str, count: int, rank: int) -> None:
    if has_jax_started():
        raise RuntimeError(
            located(
                "init_parallel_env comes too late: JAX has started without the other processes. "
                "Call it first in the script, before any op or get_device()."
            )
        )
    jax.distributed.initialize(
        address,
        count,
        rank,
        local_device_ids=own_gpus(address, count, rank),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address if _is_loopback(address) else None,
        # Rank 0 may evaluate and save long after the others. A launcher sees to those that fail.
        shutdown_timeout_seconds=_WEEK if multiprocessing.parent_process() else 300,
    )


def _listed(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()


def _master() -> str:
    return next(iter(_listed("PADDLE_MASTER") + _listed("PADDLE_TRAINER_ENDPOINTS")), "")


def _is_loopback(address: str) -> bool:
    return address.startswith(("127.", "localhost:", "[::1]"))


def own_gpus(address: str, count: int, rank: int) -> list[int] | None:
    """This process's GPUs, as positions among the visible ones. None stands for all of them."""
    if chosen := _listed("FLAGS_selected_gpus") or _listed("JAX_LOCAL_DEVICE_IDS"):
        return [int(gpu) for gpu in chosen]
    hosts = [endpoint.rpartition(":")[0] for endpoint in _listed("PADDLE_TRAINER_ENDPOINTS")]
    if len(hosts) != count:
        hosts = ["" if _is_loopback(address) else str(i) for i in range(count)]
    position, neighbours = hosts[:rank].count(hosts[rank]), hosts.count(hosts[rank])
    if given := _listed("PADDLE_LOCAL_RANK") or _listed("PADDLE_RANK_IN_NODE"):
        position = int(given[0])
        neighbours = max(neighbours, position + 1, *map(int, _listed("PADDLE_LOCAL_SIZE")))
    elif neighbours == 1:
        return None
    # With fewer GPUs than processes, whoever started them has given each its own already.
    return None if 0 < len(_listed("CUDA_VISIBLE_DEVICES")) < neighbours else [position]


def _key() -> tuple[int, ...]:
    return tuple(random.get_rng_state()["device"][:2])


def _share_random_stream() -> None:
    own = _key()
    words = multihost_utils.process_allgather(np.array(own, np.uint32))
    if (words != words[0]).any():
        random.seed(int(words[0, 0]) << 32 | int(words[0, 1]))
        _own_seeds[_key()] = own[1] << 32 | own[0]


def separate_random_stream() -> None:
    """Undo the sharing, unless the script has called `seed` since. Each process draws its own."""
    if (seed := _own_seeds.pop(_key(), None)) is not None:
        random.seed(seed)


def is_initialized() -> bool:
    """Whether this process has joined others."""
    require_python("the job is asked about")
    return bool(jax.distributed.is_initialized())


@traceable
def get_rank(group: None = None) -> int:
    """This process's position in the job, from 0. It is known before `init_parallel_env`."""
    _require_whole_job(group)
    return job.rank()


@traceable
def get_world_size(group: None = None) -> int:
    """The number of processes in the job. Each may have several devices."""
    _require_whole_job(group)
    return job.size()


def _require_whole_job(group: object) -> None:
    if group is not None:
        raise NotImplementedError(f"The only group is the whole job. Pass None, not {group!r}.")


class ParallelEnv:
    """This process's place in the job. It is known before `init_parallel_env`."""

    @property
    def rank(self) -> int:
        """`get_rank()`. As in Paddle, `local_rank` is another name for it."""
        return get_rank()

    @property
    def world_size(self) -> int:
        """`get_world_size()`."""
        return get_world_size()

    @property
    def device_id(self) -> int:
        """The number of this process's GPU."""
        require_python("the job is asked about")
        if not job.awaits_joining() and jax.default_backend() == "gpu":
            return int(jax.local_devices()[0].local_hardware_id)
        return (own_gpus(_master(), self.world_size, self.rank) or [0])[0]

    @property
    def trainer_endpoints(self) -> list[str]:
        """The addresses in `PADDLE_TRAINER_ENDPOINTS`."""
        return _listed("PADDLE_TRAINER_ENDPOINTS")

    @property
    def current_endpoint(self) -> str:
        """The address in `PADDLE_CURRENT_ENDPOINT`."""
        return os.environ.get("PADDLE_CURRENT_ENDPOINT", "")

    local_rank, nranks, dev_id = rank, world_size, device_id
