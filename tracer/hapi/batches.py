"""From what `fit` is given to the inputs and labels of each step."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from tracer.core import job
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.io import DataLoader, Dataset, DistributedBatchSampler, IterableDataset
from tracer.jit.kinds import signature_of
from tracer.nn.layer import Layer
from tracer.nn.nests import flatten
from tracer.ragged import Ragged
from tracer.tensor.creation import to_tensor

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def loader_of(
    data: Any, batch_size: int, num_workers: int, shuffle: bool = False, drop_last: bool = False
) -> Iterable[Any]:
    """The batches of a Dataset. Anything else is taken for batches already, as in Paddle."""
    if isinstance(data, IterableDataset):
        return DataLoader(data, batch_size=batch_size, drop_last=drop_last, num_workers=num_workers)
    if isinstance(data, Dataset):
        sampler = DistributedBatchSampler(data, batch_size, shuffle=shuffle, drop_last=drop_last)
        sampler.set_epoch(0)  # or it could take that of a run which `set_rng_state` restored
        return DataLoader(data, batch_sampler=sampler, num_workers=num_workers)
    kind = type(data).__name__
    if not isinstance(data, Iterable) or isinstance(data, str | dict):
        raise TypeError(located(f"Model takes a Dataset, a DataLoader or batches, not {kind}."))
    if not isinstance(data, DataLoader) and (batch_size != 1 or num_workers or drop_last):
        raise ValueError(
            located(
                f"Each item of a {kind} counts as a whole batch, so batch_size, num_workers and "
                "drop_last do not apply. If it holds samples, put it in a DataLoader."
            )
        )
    return data


def length_of(loader: Any) -> int | None:
    try:
        return len(loader)
    except TypeError:
        return None


def shared_sampler(loader: object) -> DistributedBatchSampler | None:
    """The sampler of a loader that gives each process a share of the samples."""
    sampler = getattr(loader, "batch_sampler", None)
    is_shared = isinstance(sampler, DistributedBatchSampler) and sampler.nranks == job.size() > 1
    return sampler if is_shared else None


def each_sample_once(loader: Iterable[Any]) -> Iterator[list[Any]]:
    """The fields of each batch, less the samples that are repeated to even out the shares."""
    sampler = shared_sampler(loader)
    for i, fields in enumerate(map(fields_of, loader)):
        if sampler is not None:
            before = i * sampler.batch_size
            size = min(sampler.batch_size, sampler.num_samples - before)
            left = len(sampler.dataset) - before * sampler.nranks - size * sampler.local_rank
            if left <= 0:
                continue
            if left < size:
                fields = [x[:left] if size_of([x]) == size else x for x in fields]
        yield fields


def fields_of(batch: Any) -> list[Any]:
    return as_tensors(flatten(batch))


def as_tensors(items: list[Any]) -> list[Any]:
    hosts = (np.ndarray, np.generic, jax.Array, list, tuple)
    return [x if type(x) is Tensor or not isinstance(x, hosts) else to_tensor(x) for x in items]


def size_of(fields: list[Any]) -> int:
    first = fields[0] if fields else None
    is_sized = isinstance(first, Ragged) or (isinstance(first, Tensor) and first.ndim > 0)
    return len(first) if is_sized else 1  # type: ignore[arg-type]


def argument_names(network: Layer) -> list[str] | None:
    """Of `forward`'s positional arguments, or None if it takes any number."""
    parameters = signature_of(network.forward).parameters.values()
    if any(x.kind is x.VAR_POSITIONAL for x in parameters):
        return None
    return [x.name for x in parameters if x.kind in _POSITIONAL]
