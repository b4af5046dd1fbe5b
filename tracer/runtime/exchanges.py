"""Combining one tensor from each process of a job, eagerly and as an op of a Program.

The tensors become the rows of one array that spans the processes, and XLA combines the rows. That
is always a call of its own, so each process keeps its own executables, sizes and tier.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from tracer.core import job, x64
from tracer.core.autograd.node import Cotangent, Node
from tracer.core.dispatch import copy_of, op, parent_of
from tracer.core.errors import located
from tracer.core.modes import modes, traceable
from tracer.core.storage import is_on_accelerator
from tracer.core.tensor import Tensor, adopt_host, from_jax_array

EXCHANGE = "exchange"
# A reduction, the rank whose tensor is wanted, or None for the stack of them all.
How: TypeAlias = Literal["sum", "max", "min", "prod", "mean"] | int | None
Array: TypeAlias = jax.Array | np.ndarray

# What a Program received before one of its checks failed. Its Python then runs, and takes these in
# place of asking again: the other processes have gone on.
received: collections.deque[Array] = collections.deque()

# It has no lowering: `runtime.stages` takes it out of a Program before XLA sees that.
_primitive = Primitive(EXCHANGE)
_primitive.def_abstract_eval(
    lambda row, *, how: row.update(shape=(job.size(),) * (how is None) + row.shape[1:])
)


@op(EXCHANGE, differentiable=False, complex=True)
def _exchange(row: jax.Array, failure: jax.Array, *, how: How) -> Any:
    """`failure` is the Program's code of a failed check so far. Unless it is 0, nothing is sent."""
    return _primitive.bind(row, how=how)


@traceable
def combined(row: Tensor, how: How) -> Tensor:
    """What the processes' tensors give together. Each has a first axis of 1, and the same shape."""
    if modes.recorder is not None and modes.recorder.whole:
        return modes.recorder.exchange(row, how)
    result = received.popleft() if received else exchange(row._fetch(), how)
    return adopt_host(result) if isinstance(result, np.ndarray) else from_jax_array(result)


@traceable
def summed(row: Tensor) -> Tensor:
    """`combined(row, "sum")`, through which the gradients of all processes flow back."""
    total = combined(row, "sum")
    if modes.grad and (parent := parent_of(row)) is not None:
        total._edge, total._stop = (_Sum([parent]), 0), False
    return total


class _Sum(Node):
    def backward(
        self, cotangents: dict[int, Cotangent], wrt: tuple[bool, ...], create_graph: bool
    ) -> Sequence[Any]:
        total = summed(copy_of(cotangents[0][0], create_graph)[None])
        return [(copy_of(total[None], create_graph), None)]


@x64.scoped
def exchange(row: Array, how: How) -> Array:
    """`combined` on arrays."""
    if isinstance(row, jax.Array) and len(row.sharding.device_set) > 1:
        raise ValueError(
            located(
                "This tensor comes from shard_tensor, so it is already the whole job's. With "
                "shard_tensor, use no DataParallel, collective or SyncBatchNorm: plain batch norm "
                "has the whole batch's statistics."
            )
        )
    own = jax.device_put(row, jax.local_devices()[0])
    rows = jax.make_array_from_single_device_arrays((job.size(), *row.shape[1:]), _by_rank(), [own])
    result: jax.Array = _combiner(how)(rows).addressable_data(0)
    # The result is tied to its device, and whatever takes such an array is compiled once more.
    return result if is_on_accelerator(result) else np.asarray(result)


@functools.cache
def _by_rank() -> NamedSharding:
    """A row on the first device of each process."""
    devices = [jax.local_devices(rank)[0] for rank in range(job.size())]
    mesh = Mesh(np.array(devices), ("process",), axis_types=(AxisType.Auto,))
    return NamedSharding(mesh, PartitionSpec("process"))


@functools.cache
def _combiner(how: How) -> Callable[[jax.Array], Any]:
    def combine(rows: jax.Array) -> Any:
        if how == "mean" and not jnp.issubdtype(rows.dtype, jnp.inexact):
            return (jnp.sum(rows, axis=0) // len(rows)).astype(rows.dtype)
        if isinstance(how, str):
            return getattr(jnp, how)(rows, axis=0).astype(rows.dtype)
        return rows if how is None else rows[how]

    return x64.jit(combine, out_shardings=NamedSharding(_by_rank().mesh, PartitionSpec()))
