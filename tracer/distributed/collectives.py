"""Calls that every process makes together, each with a tensor of its own.

The tensors become the rows of one array that spans the processes, and XLA combines the rows. That
is a call of its own, so a `to_static` function that makes one runs deferred.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from tracer.core import job
from tracer.core.dispatch import copy_of
from tracer.core.errors import located
from tracer.core.modes import require_python
from tracer.core.tensor import Tensor, from_host, from_jax_array


class ReduceOp(enum.IntEnum):
    """How `all_reduce` combines the tensors."""

    SUM = 0
    MAX = 1
    MIN = 2
    PROD = 3
    AVG = 4


_REDUCTIONS = dict(zip(ReduceOp, ("sum", "max", "min", "prod", "mean"), strict=True))


class Task:
    """What a collective returns. Its result can be used at once: reading it waits, as any does."""

    def wait(self) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None, sync_op: bool = True
) -> Task:
    """Overwrite `tensor` with the sum, or another `op`, of all the processes' tensors.

    Integers are exact. No gradient flows between processes.
    """
    if op not in _REDUCTIONS:
        raise ValueError(located(f"all_reduce: op must be a ReduceOp, not {op!r}."))
    if has_peers("all_reduce", group, tensor):
        if tensor._type.inexact:
            tensor.set_value(combined(tensor, _REDUCTIONS[op]))
        else:
            rows = gathered_integers(tensor.numpy()).astype(object)
            total = getattr(np, _REDUCTIONS[ReduceOp.SUM if op == ReduceOp.AVG else op])(rows, 0)
            total = total // len(rows) if op == ReduceOp.AVG else total
            tensor.set_value(from_host(np.array(total, np.int64), tensor.dtype))
    return Task()


def broadcast(tensor: Tensor, src: int, group: None = None, sync_op: bool = True) -> Task:
    """Overwrite `tensor` with that of the process of rank `src`."""
    if src not in range(job.size()):
        raise ValueError(located(f"broadcast: src must be a rank below {job.size()}, not {src}."))
    if has_peers("broadcast", group, tensor):
        if tensor._type.inexact:
            tensor.set_value(combined(tensor, src))
        else:
            tensor.set_value(from_host(gathered_integers(tensor.numpy())[src], tensor.dtype))
    return Task()


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: None = None, sync_op: bool = True
) -> Task:
    """Fill `tensor_list` with every process's `tensor`, in order of rank. Their shapes agree."""
    if not has_peers("all_gather", group, tensor):
        parts = [copy_of(tensor)]
    elif tensor._type.inexact:
        rows = combined(tensor, None)
        parts = [rows[i] for i in range(len(rows))]
    else:
        parts = [from_host(row, tensor.dtype) for row in gathered_integers(tensor.numpy())]
    tensor_list.clear()
    tensor_list.extend(parts)
    return Task()


def barrier(group: None = None) -> None:
    """Wait until every process has come here."""
    if has_peers("barrier", group):
        gathered_integers(np.zeros(1))


def has_peers(caller: str, group: None, *tensors: Tensor) -> bool:
    """Check a collective's arguments, and say whether there are other processes."""
    if group is not None:
        raise NotImplementedError(located(f"{caller}: group must be None, for all processes."))
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(located(f"{caller} takes a Tensor, not {type(tensor).__name__}."))
    if job.awaits_joining():
        raise RuntimeError(located(f"{caller} needs the job: call init_parallel_env() first."))
    if job.size() == 1:
        return False
    require_python("processes exchange tensors")
    return True


def combined(tensor: Tensor, how: str | int | None) -> Tensor:
    """Of the processes' float tensors: the reduction `how`, that of rank `how`, or their stack."""
    array = tensor._fetch()
    if isinstance(array, jax.Array) and len(array.sharding.device_set) > 1:
        raise ValueError(
            located(
                "This tensor comes from shard_tensor, so it is already the whole job's. Use "
                "either shard_tensor, or DataParallel and collectives such as all_reduce."
            )
        )
    return from_jax_array(_exchange(array, how))


def gathered_integers(array: np.ndarray) -> np.ndarray:
    """The processes' arrays, stacked, as int64. They travel as words, which JAX cannot narrow."""
    words = array.astype(np.int64).ravel().view(np.uint32)
    rows = np.ascontiguousarray(_exchange(words, None))
    return rows.view(np.int64).reshape(job.size(), *array.shape)


def _exchange(array: jax.Array | np.ndarray, how: str | int | None) -> jax.Array:
    rows = NamedSharding(_mesh(), PartitionSpec("process"))
    own = jax.device_put(array[None], jax.local_devices()[0])
    stacked = jax.make_array_from_single_device_arrays((job.size(), *array.shape), rows, [own])
    result: jax.Array = _combiner(how)(stacked).addressable_data(0)
    return result


@functools.cache
def _mesh() -> Mesh:
    """The first device of each process."""
    devices = [jax.local_devices(rank)[0] for rank in range(job.size())]
    return Mesh(np.array(devices), ("process",), axis_types=(AxisType.Auto,))


@functools.cache
def _combiner(how: str | int | None) -> Callable[[jax.Array], Any]:
    def combine(rows: jax.Array) -> Any:
        if isinstance(how, str):
            return getattr(jnp, how)(rows, axis=0)
        return rows if how is None else rows[how]

    return jax.jit(combine, out_shardings=NamedSharding(_mesh(), PartitionSpec()))
