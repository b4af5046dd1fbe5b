"""Many devices and many processes."""

from tracer.distributed import fleet
from tracer.distributed.collectives import (
    ReduceOp,
    all_gather,
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
    broadcast_object_list,
    reduce,
)
from tracer.distributed.processes import (
    ParallelEnv,
    get_rank,
    get_world_size,
    init_parallel_env,
    is_initialized,
)
from tracer.distributed.sharding import ProcessMesh, Replicate, Shard, shard_tensor
from tracer.distributed.spawning import spawn

__all__ = [
    "ParallelEnv",
    "ProcessMesh",
    "ReduceOp",
    "Replicate",
    "Shard",
    "all_gather",
    "all_gather_object",
    "all_reduce",
    "barrier",
    "broadcast",
    "broadcast_object_list",
    "fleet",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "is_initialized",
    "reduce",
    "shard_tensor",
    "spawn",
]
