"""Collections of samples."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from tracer.core.random import host_generator
from tracer.core.tensor import Tensor, from_host
from tracer.ragged import Ragged

T = TypeVar("T")


class Dataset(Generic[T]):
    """Samples by position. Define `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> T:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")


class IterableDataset(Dataset[T]):
    """A stream of samples. Define `__iter__`."""

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def __getitem__(self, idx: int) -> T:
        raise TypeError(f"{type(self).__name__} is a stream, so it cannot be indexed.")

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} is a stream, so it has no length.")


class TensorDataset(Dataset[tuple[Any, ...]]):
    """Sample `i` is row `i` of each of `tensors`, which may also be arrays or Raggeds."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        if not isinstance(tensors, list | tuple) or not tensors:
            raise TypeError("TensorDataset takes a list of tensors: TensorDataset([x, y]).")
        self.tensors = [x if isinstance(x, Tensor | Ragged) else from_host(x) for x in tensors]
        lengths = [len(x) for x in self.tensors]
        if len(set(lengths)) > 1:
            raise ValueError(f"TensorDataset: the tensors differ in length: {lengths}.")

    def __getitem__(self, idx: Any) -> tuple[Any, ...]:
        return tuple(_rows(x, idx) for x in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


def _rows(source: Tensor | Ragged, index: Any) -> Any:
    if isinstance(source, Tensor) and source.stop_gradient:
        return from_host(np.asarray(source._peek())[index], source.dtype)
    return source[index]


class Subset(Dataset[T]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices.tolist() if isinstance(indices, Tensor) else indices

    def __getitem__(self, idx: int) -> T:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[T]):
    """The samples of several datasets, one after the other."""

    def __init__(self, datasets: Iterable[Dataset[T]]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(x, IterableDataset) for x in self.datasets):
            raise ValueError(
                "ConcatDataset takes one or more datasets. For streams use ChainDataset."
            )
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> T:
        if not -len(self) <= idx < len(self):
            raise IndexError(f"Sample {idx} is out of range for a dataset of {len(self)}.")
        idx %= len(self)
        part = bisect.bisect_right(self.cumulative_sizes, idx)
        return self.datasets[part][idx - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[T]):
    """Several streams, one after the other."""

    def __init__(self, datasets: Iterable[IterableDataset[T]]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or not all(isinstance(x, IterableDataset) for x in self.datasets):
            raise ValueError(
                "ChainDataset takes one or more streams. For others use ConcatDataset."
            )

    def __iter__(self) -> Iterator[T]:
        return itertools.chain.from_iterable(self.datasets)


class ComposeDataset(Dataset[tuple[Any, ...]]):
    """Sample `i` has the fields of sample `i` of each of `datasets`, which are equally long."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(x, IterableDataset) for x in self.datasets):
            raise ValueError("ComposeDataset takes one or more datasets, and no streams.")
        lengths = [len(x) for x in self.datasets]
        if len(set(lengths)) > 1:
            raise ValueError(f"ComposeDataset: the datasets differ in length: {lengths}.")

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        samples = [dataset[idx] for dataset in self.datasets]
        return tuple(x for s in samples for x in (s if isinstance(s, list | tuple) else [s]))

    def __len__(self) -> int:
        return len(self.datasets[0])


def is_made_of_tensors(dataset: object) -> bool:
    """Whether `whole_batch` can serve it, with no code of the user's."""
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return type(dataset) is TensorDataset


def whole_batch(dataset: Any, indices: Sequence[int]) -> list[Any]:
    """The batch in one gather for each field."""
    while type(dataset) is Subset:
        dataset, indices = dataset.dataset, [dataset.indices[i] for i in indices]
    return list(dataset[np.asarray(indices)])


def random_split(
    dataset: Dataset[T], lengths: Sequence[float], generator: np.random.Generator | None = None
) -> list[Subset[T]]:
    """Deal the samples into subsets of these sizes, or of these fractions of the whole.

    The order comes from `generator` or, without one, from `tracer.seed`.
    """
    total = len(dataset)
    if generator is not None and not isinstance(generator, np.random.Generator):
        raise TypeError("random_split: generator must come from numpy.random.default_rng().")
    sizes = list(map(int, lengths))
    if math.isclose(sum(lengths), 1) and min(lengths) >= 0:
        sizes = [math.floor(total * share) for share in lengths]
        for i in range(total - sum(sizes)):
            sizes[i % len(sizes)] += 1
    elif sizes != list(lengths) or sum(sizes) != total or min(sizes, default=0) < 0:
        raise ValueError(
            f"random_split: lengths must be counts that add up to the {total} samples, or "
            f"fractions that add up to 1, not {list(lengths)}."
        )
    order = (generator or host_generator()).permutation(total).tolist()
    ends = itertools.accumulate(sizes, initial=0)
    return [Subset(dataset, order[start:stop]) for start, stop in itertools.pairwise(ends)]
