"""Many devices and many processes."""

from tracer.distributed import fleet
from tracer.distributed.collectives import ReduceOp, all_gather, all_reduce, barrier, broadcast
from tracer.distributed.processes import (
    ParallelEnv,
    get_rank,
    get_world_size,
    init_parallel_env,
    is_initialized,
)
from tracer.distributed.sharding import ProcessMesh, Replicate, Shard, shard_tensor

__all__ = [
    "ParallelEnv",
    "ProcessMesh",
    "ReduceOp",
    "Replicate",
    "Shard",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "fleet",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "is_initialized",
    "shard_tensor",
]
