"""Run by test_pool_transforms.py in a process with four CPU devices."""

import contextlib

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from pooling_oracle import lookup_by_loop, offsets_of

from tracer_ops import lookup_pool, portable, segment_pool

rng = np.random.default_rng(0)
table = rng.normal(size=(8, 4)).astype("float32")
ids = rng.integers(0, 8, 16, dtype="int32")
mesh = Mesh(jax.devices(), ("data",))
whole, split = PartitionSpec(), PartitionSpec("data")


def loss(table, ids, offsets):
    fused = lookup_pool(table, ids, offsets, "max")
    return fused.sum() + segment_pool(table[ids], offsets, "average").sum()


def gradient_by_loop(ids, offsets):
    return sum(lookup_by_loop(table, ids, offsets, mode)[1] for mode in ("max", "average"))


for lowering in (portable, contextlib.nullcontext):
    # One batch, whose sequences cross the edges of the shards.
    offsets = offsets_of([6, 0, 7, 1])
    with lowering():
        sharded_ids = jax.device_put(ids, NamedSharding(mesh, split))
        gradient = jax.jit(jax.grad(loss))(table, sharded_ids, offsets)
    np.testing.assert_allclose(gradient, gradient_by_loop(ids, offsets), atol=1e-5)

    # A batch for each device, and one table for all.
    offsets = np.int32([[0, 1, 4], [0, 0, 3], [0, 4, 4], [0, 2, 3]])
    total = jax.shard_map(
        lambda *arguments: jax.lax.psum(loss(*arguments), "data"),
        mesh=mesh,
        in_specs=(whole, split, split),
        out_specs=whole,
    )
    with lowering():
        gradient = jax.jit(jax.grad(total))(table, ids, offsets.ravel())
    expected = sum(map(gradient_by_loop, ids.reshape(4, 4), offsets))
    np.testing.assert_allclose(gradient, expected, atol=1e-5)
