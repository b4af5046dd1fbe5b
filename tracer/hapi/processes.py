"""What the processes of a job tell each other about a Model's run."""

from __future__ import annotations

from typing import Any, TypeVar

from tracer.core import job
from tracer.distributed import all_gather_object

T = TypeVar("T")


def gathered(item: T) -> list[T]:
    """Every process's `item`, in order of rank."""
    items = [item]
    if job.size() > 1:
        all_gather_object(items, item)
    return items


def in_dataset_order(own: list[Any]) -> list[Any]:
    """Every process's result for each batch, by batch and then by rank."""
    shares = gathered(own)
    return [x[i] for i in range(max(map(len, shares))) for x in shares if i < len(x)]
