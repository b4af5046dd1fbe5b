"""Each lowering of pooling, forward and backward, beside `jax.ops` and torch.

The peers get their indices ready-made. A JAX contender pools several copies of the batch in one
call, which spreads the cost of the call, as a train step does. Small batches still take the host
longer than a GPU, so there the time in kernels is reported too.
"""

import contextlib
import statistics
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.batches import WORKLOADS, Batch, draw_lengths, make_batch
from benchmarks.device.timing import PLATFORM, TORCH_DEVICE, check_close, time_calls, time_kernels
from benchmarks.harness import Row, rows_against
from tracer_ops import segment_pool
from tracer_ops.backend import Lowering, using

COPIES = 8
JAX_OPS, DEFAULT = "jax.ops", "tracer"
FAST = {"cpu": Lowering.NATIVE, "gpu": Lowering.MOSAIC_GPU, "tpu": Lowering.MOSAIC_TPU}[PLATFORM]
LOWERINGS = {f"tracer, {each.name}": partial(using, each) for each in (FAST, Lowering.XLA)}
TARGETS = {"sum": 2, "max": 8} if PLATFORM == "gpu" else {}


def jax_call(pool, arrays):
    @jax.jit
    def once(values, cotangent, indices):
        pooled, pull = jax.vjp(lambda values: pool(values, indices), values)
        return pooled, pull(cotangent)[0]

    return partial(jax.jit(lambda copies: [once(*copy) for copy in copies]), arrays)


def torch_call(pool, copies):
    def once(values, cotangent):
        pooled = pool(values)
        return pooled, *torch.autograd.grad(pooled, values, cotangent)

    return lambda: [once(*copy) for copy in copies]


class Contenders:
    """One batch, on the device in each contender's form."""

    def __init__(self, batch: Batch, dtype: str):
        def copies(array, dtype=None):
            first = jnp.asarray(array, dtype)
            return [first.copy() for _ in range(COPIES)]

        def for_torch(array):
            first = torch.from_numpy(array).to(TORCH_DEVICE, getattr(torch, dtype))
            return [first.clone().requires_grad_() for _ in range(COPIES)]

        self.sequences = batch.sequences
        both = copies(batch.values, dtype), copies(batch.cotangent, dtype)
        self.with_offsets = list(zip(*both, copies(batch.offsets)))
        self.with_ids = list(zip(*both, copies(batch.segment_ids)))
        self.tensors = list(zip(for_torch(batch.values), for_torch(batch.cotangent)))
        self.offsets = torch.from_numpy(batch.offsets).to(TORCH_DEVICE, torch.long)
        self.rows = torch.arange(len(batch.values), device=TORCH_DEVICE)

    def calls(self, mode: str, lowerings):
        def ours(lowering, values, offsets):
            with lowering():
                return segment_pool(values, offsets, mode)

        def jax_ops(values, ids):
            segment_op = getattr(jax.ops, f"segment_{mode}")
            return segment_op(values, ids, self.sequences, indices_are_sorted=True)

        def bag(values):
            return torch.nn.functional.embedding_bag(
                self.rows, values, self.offsets, mode=mode, include_last_offset=True
            )

        def segment_reduce(values):
            return torch.segment_reduce(values, mode, offsets=self.offsets, unsafe=True)

        calls = {
            name: jax_call(partial(ours, lowering), self.with_offsets)
            for name, lowering in lowerings.items()
        }
        calls[JAX_OPS] = jax_call(jax_ops, self.with_ids)
        calls["torch segment_reduce"] = torch_call(segment_reduce, self.tensors)
        if self.tensors[0][0].dtype == torch.float32:  # its max has no bfloat16 gradient
            calls["torch embedding_bag"] = torch_call(bag, self.tensors)
        return calls


def by_numpy(batch: Batch, mode: str, dtype: str):
    """The result, and the gradient of the rows."""
    values, cotangent = (x.astype(dtype).astype("float32") for x in (batch.values, batch.cotangent))
    pooled, gradient = np.zeros(cotangent.shape), np.zeros_like(values)
    for i, (start, end) in enumerate(zip(batch.offsets, batch.offsets[1:])):
        if start < end and mode == "sum":
            pooled[i], gradient[start:end] = values[start:end].sum(0, "float64"), cotangent[i]
        elif start < end:
            winners = start + values[start:end].argmax(0), np.arange(values.shape[1])
            pooled[i], gradient[winners] = values[winners], cotangent[i]
    return pooled, gradient


def run(small: bool) -> Iterator[Row]:
    lowerings = {DEFAULT: contextlib.nullcontext, **LOWERINGS}
    cases = [(name, "float32") for name in WORKLOADS] + [("long", "bfloat16")]
    speedups = {}
    for workload, dtype in cases[:: 4 if small else 1]:
        lengths, width = draw_lengths(workload)
        batch = make_batch(lengths[:3] % 50 if small else lengths, width)
        contenders = Contenders(batch, dtype)
        for mode in ("sum", "max"):
            title, calls = f"pool {workload} {dtype}, {mode}", contenders.calls(mode, lowerings)
            expected = by_numpy(batch, mode, dtype)
            for name in lowerings:
                for found, right in zip(calls[name]()[-1], expected, strict=True):
                    tolerance = 1e-5 if dtype == "float32" else 4e-3
                    check_close(f"{name}, {title}", found, right, tolerance)
            clocks = {"": time_calls(calls, small, 4)}
            if PLATFORM == "gpu":
                clocks[", in kernels"] = {name: time_kernels(call) for name, call in calls.items()}
            for clock, seconds in clocks.items():
                each = {name: taken / COPIES for name, taken in seconds.items()}
                yield from rows_against(title + clock, each, JAX_OPS)
                if dtype == "float32":
                    speedups.setdefault((mode, clock), []).append(each[JAX_OPS] / each[DEFAULT])
    for (mode, clock), found in speedups.items():
        mean, target = statistics.geometric_mean(found), TARGETS.get(mode)
        yield Row(f"pool, geometric mean, {mode}{clock}", DEFAULT, None, mean, target, JAX_OPS)
