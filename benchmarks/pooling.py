"""`segment_pool` and `lookup_pool` beside `jax.ops`, torch, Paddle and the speed of memory.

Every contender gets its input in the form it likes best, ready-made. The peers run on the CPU; the
JAX contenders run on whatever device JAX finds.
"""

import contextlib
import itertools
import statistics
from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import paddle
import torch

import tracer
import tracer_ops
from benchmarks.batches import WORKLOADS, Batch, draw_lengths, make_batch
from benchmarks.harness import Row, measure, report, rows_against

OURS, PURE = "tracer_ops", "tracer_ops, pure XLA"
FLOOR, FLOOR_IN_PLACE = "memory floor, new result", "memory floor, reused result"
JAX_OPS, FROM_OFFSETS = "jax.ops", "jax.ops from offsets"
BAG = "torch embedding_bag"
PEERS = (JAX_OPS, BAG, "torch segment_reduce", "paddle.geometric")
SEGMENT_OPS = {"sum": jax.ops.segment_sum, "max": jax.ops.segment_max}

Call = Callable[[], object]
Timings = dict[tuple[str, str, bool], dict[str, float]]  # by workload, mode, and "with backward"

# torch's threads spin for a while after each call, which would slow whoever comes next. The first
# call of a turn finds the caches and the heap as another contender left them, so take three.
take_turns = partial(measure, rounds=5, turn_calls=3, pause_seconds=0.01)


def jax_call(pool: Callable, batch: Batch, indices: tuple, backward: bool) -> Call:
    def run(values, cotangent, *indices):
        if not backward:
            return pool(values, *indices)
        pooled, pull = jax.vjp(lambda values: pool(values, *indices), values)
        return pooled, pull(cotangent)[0]

    arguments = jax.device_put((batch.values, batch.cotangent, *indices))
    compiled = jax.jit(run)
    return lambda: jax.block_until_ready(compiled(*arguments))


def our_call(batch: Batch, mode: str, backward: bool, pure: bool = False) -> Call:
    def pool(values, *indices):
        kernel = tracer_ops.segment_pool if batch.ids is None else tracer_ops.lookup_pool
        with tracer_ops.portable() if pure else contextlib.nullcontext():
            return kernel(values, *indices, mode)

    indices = (batch.offsets,) if batch.ids is None else (batch.ids, batch.offsets)
    return jax_call(pool, batch, indices, backward)


def torch_call(pool: Callable, batch: Batch, backward: bool) -> Call:
    values = torch.from_numpy(batch.values).clone().requires_grad_(backward)
    cotangent = torch.from_numpy(batch.cotangent)
    if not backward:
        return lambda: pool(values)
    return lambda: torch.autograd.grad(pool(values), values, cotangent)


def paddle_call(batch: Batch, mode: str, backward: bool) -> Call:
    to_tensor = partial(paddle.to_tensor, place=paddle.CPUPlace())
    values = to_tensor(batch.values, stop_gradient=not backward)
    segment_ids = to_tensor(batch.segment_ids)
    ids = None if batch.ids is None else to_tensor(batch.ids.astype("int64"))
    # Paddle leaves out the empty sequences at the end.
    cotangent = to_tensor(batch.cotangent[: batch.segment_ids[-1] + 1])
    segment_op = getattr(paddle.geometric, f"segment_{mode}")

    def run():
        rows = values if ids is None else paddle.nn.functional.embedding(ids, values)
        pooled = segment_op(rows, segment_ids)
        return paddle.grad(pooled, values, cotangent) if backward else pooled

    return run


def floor_calls(batch: Batch) -> dict[str, Call]:
    """One streaming read and one write, on all cores.

    Every contender returns a new array, whose pages the system must clear first. NumPy asks for
    huge pages, which is the cheapest way. A write into memory that is reused avoids that cost.
    """
    source = torch.from_numpy(batch.values)
    reused = torch.zeros_like(source)
    return {
        FLOOR: lambda: (source.sum(), torch.from_numpy(np.empty_like(batch.values)).fill_(1.0)),
        FLOOR_IN_PLACE: lambda: (source.sum(), reused.fill_(1.0)),
    }


def contenders(batch: Batch, mode: str, backward: bool) -> dict[str, Call]:
    def jax_ops(values, segment_ids, ids=None):
        rows = values if ids is None else values[ids]
        return SEGMENT_OPS[mode](rows, segment_ids, batch.sequences, indices_are_sorted=True)

    def from_offsets(values, offsets):
        sequences = jnp.arange(batch.sequences)
        ids = jnp.repeat(sequences, jnp.diff(offsets), total_repeat_length=len(values))
        return jax_ops(values, ids)

    offsets = torch.from_numpy(batch.offsets).long()
    ids = (
        torch.arange(len(batch.values)) if batch.ids is None else torch.from_numpy(batch.ids).long()
    )

    def bag(values):
        return torch.nn.functional.embedding_bag(
            ids, values, offsets, mode=mode, include_last_offset=True
        )

    def segment_reduce(values):
        return torch.segment_reduce(values, mode, offsets=offsets, unsafe=True)

    calls = {
        OURS: our_call(batch, mode, backward),
        JAX_OPS: jax_call(jax_ops, batch, (batch.segment_ids, batch.ids), backward),
        BAG: torch_call(bag, batch, backward),
        "paddle.geometric": paddle_call(batch, mode, backward),
    }
    if batch.ids is None:
        calls["torch segment_reduce"] = torch_call(segment_reduce, batch, backward)
        calls[PURE] = our_call(batch, mode, backward, pure=True)
        calls[FROM_OFFSETS] = jax_call(from_offsets, batch, (batch.offsets,), backward)
        if backward:
            calls |= floor_calls(batch)
    return calls


def time_all(modes: tuple[str, ...], lookup: bool) -> Timings:
    timings = {}
    for workload in WORKLOADS:
        batch = make_batch(*draw_lengths(workload), lookup)
        for mode in modes:
            for backward in (False, True):
                timings[workload, mode, backward] = take_turns(contenders(batch, mode, backward))
    return timings


def describe(mode: str, backward: bool) -> str:
    return f"{mode}, forward{' and backward' if backward else ''}"


def mean_speedup(
    timings: Timings,
    mode: str,
    backward: bool,
    contender: str,
    rivals: tuple[str, ...],
    workloads: tuple[str, ...] = WORKLOADS,
) -> float:
    """The geometric mean over the workloads of the speed-up over the quickest rival on each."""
    each = [timings[workload, mode, backward] for workload in workloads]
    return statistics.geometric_mean(
        min(seconds[rival] for rival in rivals if rival in seconds) / seconds[contender]
        for seconds in each
    )


def target_rows(pooling: Timings, lookup: Timings) -> Iterator[Row]:
    for name, timings, mode, backward, contender, rivals, target in [
        ("pool", pooling, "sum", False, OURS, (JAX_OPS,), 1.5),
        ("pool", pooling, "max", False, OURS, (JAX_OPS,), 1.5),
        ("pool", pooling, "sum", True, OURS, (JAX_OPS,), 2.2),
        ("pool", pooling, "max", True, OURS, (JAX_OPS,), 8),
        ("pool", pooling, "sum", True, OURS, PEERS, 3.5),
        ("pool", pooling, "max", True, OURS, PEERS, 3.5),
        ("lookup", lookup, "sum", False, OURS, (BAG,), 1),
        ("lookup", lookup, "sum", True, OURS, PEERS, 1.7),
        ("pool", pooling, "sum", False, PURE, (FROM_OFFSETS,), 1),
        ("pool", pooling, "max", False, PURE, (FROM_OFFSETS,), 1),
        ("pool", pooling, "sum", True, PURE, (FROM_OFFSETS,), 1),
        ("pool", pooling, "max", True, PURE, (FROM_OFFSETS,), 1.3),
    ]:
        ratio = mean_speedup(timings, mode, backward, contender, rivals)
        against = rivals[0] if len(rivals) == 1 else "the best peer"
        yield Row(f"{name} {describe(mode, backward)}", contender, None, ratio, target, against)
    for mode, floor in itertools.product(SEGMENT_OPS, (FLOOR, FLOOR_IN_PLACE)):
        cost = 1 / mean_speedup(pooling, mode, True, OURS, (floor,), ("long", "skewed"))
        name = f"pool {describe(mode, True)}, long and skewed"
        target = 1.3 if floor == FLOOR_IN_PLACE else 1.5
        yield Row(name, OURS, None, cost, target, f"time of the {floor}", at_most=True)


def max_against_sum() -> Iterator[Row]:
    for workload in WORKLOADS:
        batch = make_batch(*draw_lengths(workload))
        seconds = measure({mode: our_call(batch, mode, False) for mode in SEGMENT_OPS}, rounds=21)
        name, cost = f"pool {workload}, {describe('max', False)}", seconds["max"] / seconds["sum"]
        yield Row(name, OURS, seconds["max"], cost, 1.15, "time of sum", at_most=True)


def memory_needed(batch: Batch) -> int:
    """The bytes of results and temporaries that XLA plans for max, forward and backward."""

    def run(values, offsets, cotangent):
        pooled, pull = jax.vjp(lambda x: tracer_ops.segment_pool(x, offsets, "max"), values)
        return pooled, pull(cotangent)

    compiled = jax.jit(run).lower(batch.values, batch.offsets, batch.cotangent).compile()
    memory = compiled.memory_analysis()
    return memory.temp_size_in_bytes + memory.output_size_in_bytes


def scaling_rows() -> Iterator[Row]:
    """Cost for each row at ten times the size, and with nearly all rows in one sequence."""
    for workload in WORKLOADS:
        small, large = (make_batch(*draw_lengths(workload, scale)) for scale in (1, 10))
        growth = len(large.values) / len(small.values)
        seconds = take_turns(
            {"1": our_call(small, "max", True), "10": our_call(large, "max", True)}
        )
        name = f"pool {workload} x 10, {describe('max', True)}"
        # A small batch is read from the cache and a large one from memory, so time has no target.
        yield Row(
            name,
            OURS,
            seconds["10"],
            seconds["10"] / seconds["1"] / growth,
            None,
            "time a row at x 1",
        )
        memory = memory_needed(large) / memory_needed(small) / growth
        yield Row(name, OURS, None, memory, 1.1, "memory a row at x 1", at_most=True)

    even = np.full(2_000, 100)
    lopsided = np.ones_like(even)
    lopsided[1_000] += even.sum() - len(even)
    for contender in (OURS, PURE):
        calls = {
            name: our_call(make_batch(lengths, 64), "max", True, pure=contender == PURE)
            for name, lengths in [("even", even), ("lopsided", lopsided)]
        }
        seconds = take_turns(calls)
        cost = seconds["lopsided"] / seconds["even"]
        name = f"pool one long sequence, {describe('max', True)}"
        yield Row(name, contender, seconds["lopsided"], cost, 1.2, "time of even lengths", True)


def count_compiles() -> Row:
    """XLA's compiles while 1,000 batches of 64 sequences of random lengths are pooled eagerly."""
    events = []

    def listen(event, seconds, **details):
        events.append(event)

    rng = np.random.default_rng(0)
    jax.monitoring.register_event_duration_secs_listener(listen)
    for _ in range(1_000):
        lengths = rng.integers(1, 129, 64)
        batch = tracer.Ragged.from_lengths(np.ones((lengths.sum(), 8), "float32"), lengths)
        tracer.nn.functional.sequence_pool(batch, "max").numpy()
    jax.monitoring.unregister_event_duration_listener(listen)
    compiles = sum(event.endswith("backend_compile_duration") for event in events)
    return Row(
        "pool 1,000 batches of random lengths", "tracer", None, compiles, 6, "compiles", True
    )


def run() -> list[Row]:
    pooling, lookup = time_all(("sum", "max"), lookup=False), time_all(("sum",), lookup=True)
    rows = []
    for name, timings in [("pool", pooling), ("lookup", lookup)]:
        for (workload, mode, backward), seconds in timings.items():
            rows += rows_against(f"{name} {workload}, {describe(mode, backward)}", seconds, JAX_OPS)
    rows += [*scaling_rows(), count_compiles(), *max_against_sum()]
    return [*rows, *target_rows(pooling, lookup)]


if __name__ == "__main__":
    report(run())
