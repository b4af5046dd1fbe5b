"""Many devices and many processes."""

from tracer.distributed import fleet
from tracer.distributed.processes import get_rank, get_world_size, init_parallel_env
from tracer.distributed.sharding import ProcessMesh, Replicate, Shard, shard_tensor

__all__ = [
    "ProcessMesh",
    "Replicate",
    "Shard",
    "fleet",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "shard_tensor",
]
