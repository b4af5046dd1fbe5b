"""Calls that every process makes together, each with a tensor or an object of its own."""

from __future__ import annotations

import enum
import pickle
from typing import Any

import numpy as np

from tracer.core import job
from tracer.core.dispatch import copy_of
from tracer.core.errors import located
from tracer.core.modes import require_python, traceable
from tracer.core.tensor import Tensor, from_host
from tracer.runtime.exchanges import How, combined


class ReduceOp(enum.IntEnum):
    """How `all_reduce` combines the tensors."""

    SUM = 0
    MAX = 1
    MIN = 2
    PROD = 3
    AVG = 4


_REDUCTIONS: tuple[How, ...] = ("sum", "max", "min", "prod", "mean")  # in the order of ReduceOp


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
    how = _reduction("all_reduce", op)
    if has_peers("all_reduce", group, tensor):
        tensor.set_value(_combined(tensor, how))
    return Task()


def reduce(
    tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: None = None, sync_op: bool = True
) -> Task:
    """`all_reduce`, but only the process of rank `dst` has its `tensor` overwritten."""
    how = _reduction("reduce", op)
    _check_rank("reduce: dst", dst)
    if has_peers("reduce", group, tensor):
        result = _combined(tensor, how)
        if job.rank() == dst:
            tensor.set_value(result)
    return Task()


def broadcast(tensor: Tensor, src: int, group: None = None, sync_op: bool = True) -> Task:
    """Overwrite `tensor` with that of the process of rank `src`."""
    _check_rank("broadcast: src", src)
    if has_peers("broadcast", group, tensor):
        tensor.set_value(_combined(tensor, int(src)))
    return Task()


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: None = None, sync_op: bool = True
) -> Task:
    """Fill `tensor_list` with every process's `tensor`, in order of rank. Their shapes agree."""
    if not has_peers("all_gather", group, tensor):
        parts = [copy_of(tensor)]
    else:
        rows = _combined(tensor, None)
        parts = [copy_of(rows[i]) for i in range(len(rows))]
    tensor_list.clear()
    tensor_list.extend(parts)
    return Task()


def all_gather_object(object_list: list[Any], obj: Any, group: None = None) -> None:
    """Fill `object_list` with every process's `obj`, in order of rank. They travel as pickles."""
    has_others = has_peers("all_gather_object", group)
    own = _pickled(obj)
    object_list[:] = map(pickle.loads, _gathered_bytes(own) if has_others else [own])


def broadcast_object_list(object_list: list[Any], src: int, group: None = None) -> None:
    """Replace the items of `object_list` by those of the process of rank `src`, as a pickle."""
    _check_rank("broadcast_object_list: src", src)
    if has_peers("broadcast_object_list", group):
        is_source = job.rank() == src
        own = _pickled(list(object_list)) if is_source else b""
        size = _combined(from_host(len(own)), int(src)).item()
        content = _combined(_padded(own, size), int(src)).numpy()[:size].tobytes()
        if not is_source:
            object_list[:] = pickle.loads(content)


def barrier(group: None = None) -> None:
    """Wait until every process has come here."""
    if has_peers("barrier", group):
        require_python("processes wait for each other")
        gathered_integers(0)


def has_peers(caller: str, group: None, *tensors: Tensor) -> bool:
    """Check a collective's arguments, and say whether there are other processes."""
    if group is not None:
        raise NotImplementedError(located(f"{caller}: group must be None, for all processes."))
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(located(f"{caller} takes a Tensor, not {type(tensor).__name__}."))
    return job.has_peers(caller)


def gathered_integers(number: int) -> list[int]:
    """Every process's `number`, in order of rank."""
    numbers: list[int] = _combined(from_host(number), None).tolist()
    return numbers


@traceable
def _reduction(caller: str, op: ReduceOp) -> How:
    if op not in list(ReduceOp):
        raise ValueError(located(f"{caller}: op must be a ReduceOp, not {op!r}."))
    return _REDUCTIONS[op]


def _check_rank(argument: str, rank: int) -> None:
    if rank not in range(job.size()):
        raise ValueError(located(f"{argument} must be a rank below {job.size()}, not {rank}."))


def _combined(tensor: Tensor, how: How) -> Tensor:
    return combined(copy_of(tensor)[None], how)


def _pickled(item: object) -> bytes:
    require_python("processes exchange objects")
    return pickle.dumps(item)


def _padded(content: bytes, size: int) -> Tensor:
    """At least `size` bytes. Their number is a power of two, since each one is a compile."""
    return from_host(np.frombuffer(content.ljust(1 << max(size.bit_length(), 10)), np.uint8))


def _gathered_bytes(content: bytes) -> list[bytes]:
    sizes = gathered_integers(len(content))
    rows = _combined(_padded(content, max(sizes)), None).numpy()
    return [row[:size].tobytes() for row, size in zip(rows, sizes)]
