"""Two CPU processes: a whole DataParallel step, against a lone step plus a bare all-reduce.

Both processes run each contender at once, so that all three share the cores in the same way. The
all-reduce is JAX's alone, on one array of the gradients' size.
"""

import multiprocessing
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import tracer
import tracer.distributed as dist
import tracer.nn.functional as F
from benchmarks.harness import Row, measure, report
from tracer import nn

TOGETHER, ALONE, BARE = "DataParallel", "one process's step", "a bare all-reduce"


def step_of(model: nn.Layer, width: int):
    adam = tracer.optimizer.Adam(parameters=model.parameters())
    x, labels = tracer.randn([128, width]), tracer.randint(0, 10, [128])

    @tracer.to_static(full_graph=True)
    def step(x, labels):
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        adam.step()
        adam.clear_grad()
        return loss

    return lambda: step(x, labels).item()


def bare_all_reduce(size: int):
    mesh = Mesh(np.array(jax.devices()), ("x",))
    own = np.ones(size, np.float32)
    parts = jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("x")), own)
    specs = {"in_specs": PartitionSpec("x"), "out_specs": PartitionSpec()}
    total = jax.jit(jax.shard_map(lambda x: jax.lax.psum(x, "x"), mesh=mesh, **specs))
    return lambda: total(parts).block_until_ready()


def mlp(width: int) -> nn.Layer:
    hidden = [layer for _ in range(4) for layer in (nn.Linear(width, width), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(width, 10))


def time_in_one_process(widths, calls, results) -> None:
    dist.init_parallel_env()
    for width in widths:
        model = mlp(width)
        contenders = {
            TOGETHER: step_of(tracer.DataParallel(model), width),
            ALONE: step_of(mlp(width), width),
            BARE: bare_all_reduce(sum(p.size for p in model.parameters())),
        }
        # The processes must make equally many calls, so a turn goes by their number.
        seconds = measure(contenders, turn_seconds=0, turn_calls=calls)
        if dist.get_rank() == 0:
            results.put(seconds)


def run(widths=(256, 1024), calls=20) -> list[Row]:
    results = multiprocessing.get_context("spawn").SimpleQueue()
    dist.spawn(time_in_one_process, (widths, calls, results), nprocs=2, backend="gloo")
    rows = []
    for width in widths:
        name, seconds = f"Two processes, an MLP of width {width}", results.get()
        ratio = seconds[TOGETHER] / (seconds[ALONE] + seconds[BARE])
        rows.append(Row(name, TOGETHER, seconds[TOGETHER], ratio, 1.3, "the two below", True))
        rows += [Row(name, part, seconds[part]) for part in (ALONE, BARE)]
    return rows


if __name__ == "__main__":
    report(run([8], 1) if "--small" in sys.argv else run())
