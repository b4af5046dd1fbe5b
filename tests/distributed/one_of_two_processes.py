"""Run twice at once by test_many_devices.py. The argument is a folder for the results."""

import sys

import pytest
from parallel_models import Text, assert_still_sharded, train

import tracer
import tracer.distributed as dist
from tracer import nn

dist.init_parallel_env()
mesh = dist.ProcessMesh(list(range(dist.get_world_size())), dim_names=["x"])
unseeded = nn.Linear(2, 2).weight.numpy()

ids = dist.shard_tensor([0, 1, 2, 3], mesh, [dist.Shard(0)]) + 1
assert ids.tolist() == [1, 2, 3, 4] and "[1, 2, 3, 4]" in repr(ids)
with pytest.raises(IndexError, match="4 is out of range"):
    nn.Embedding(4, 2)(ids)

text, model, opt = train(Text, mesh=mesh, data=0, weights=0)
assert_still_sharded(model, opt, parts=2)

tracer.save({"model": model.state_dict(), "opt": opt.state_dict()}, f"{sys.argv[1]}/shared")
tracer.save([text, unseeded], f"{sys.argv[1]}/rank{dist.get_rank()}")

with pytest.raises(RuntimeError, match="another line"):
    if dist.get_rank() == 0:
        ids.numpy()
    else:
        (ids + 1).numpy()
if dist.get_rank() == 0:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACER_GATHER_TIMEOUT", "0.1")
        with pytest.raises(RuntimeError, match=r"did not come.*one_of_two_processes.py:\d+"):
            ids.numpy()
dist.barrier()
assert ids.tolist() == [1, 2, 3, 4]
