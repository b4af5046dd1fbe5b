"""The order in which samples are read, and their division into batches."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tracer.core import job
from tracer.core.random import host_generator
from tracer.io.datasets import IterableDataset
from tracer.io.streams import Shuffler


class Sampler:
    """An order of indices into `data_source`. Define `__iter__` and `__len__`."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")


class SequenceSampler(Sampler):
    """Every index, in order."""

    def __init__(self, data_source: Any) -> None:
        super().__init__(data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler):
    """`num_samples` random indices, by default as many as there are. `tracer.seed` fixes them."""

    def __init__(
        self,
        data_source: Any,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: None = None,
    ) -> None:
        if generator is not None:
            raise NotImplementedError("RandomSampler: generator is not supported. Use tracer.seed.")
        super().__init__(data_source)
        self.replacement = replacement
        self._count = None if num_samples is None else checked_count(num_samples, "num_samples")
        if not replacement and len(self) > len(data_source):
            raise ValueError(
                f"RandomSampler cannot draw {num_samples} of {len(data_source)} samples without "
                "repeats. Pass replacement=True."
            )

    def __iter__(self) -> Iterator[int]:
        drawn = host_generator().choice(len(self.data_source), len(self), self.replacement)
        return map(int, drawn)

    def __len__(self) -> int:
        return len(self.data_source) if self._count is None else self._count


class SubsetRandomSampler(Sampler):
    """The given indices, in a new random order on each pass."""

    def __init__(self, indices: Any) -> None:
        super().__init__()
        if len(indices) == 0:
            raise ValueError("SubsetRandomSampler: indices is empty.")
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return map(int, host_generator().permutation(np.asarray(self.indices)))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler):
    """`num_samples` indices, drawn in proportion to `weights`, or to each row of them in turn."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        super().__init__()
        self.weights, self.replacement = weights, replacement
        self.num_samples = checked_count(num_samples, "num_samples")
        self._shares()

    def _shares(self) -> np.ndarray:
        rows = np.atleast_2d(np.asarray(self.weights, np.float64))
        needed = 1 if self.replacement else self.num_samples
        usable = rows.ndim == 2 and (np.isfinite(rows) & (rows >= 0)).all()
        if not usable or ((rows > 0).sum(1) < needed).any():
            raise ValueError(
                "WeightedRandomSampler: weights must be a vector or matrix of finite numbers that "
                f"are not negative, and each row needs {needed} or more above 0."
            )
        shares: np.ndarray = rows / rows.sum(1, keepdims=True)
        return shares

    def __iter__(self) -> Iterator[int]:
        choose = host_generator().choice
        drawn = [choose(len(p), self.num_samples, self.replacement, p) for p in self._shares()]
        return map(int, np.concatenate(drawn))

    def __len__(self) -> int:
        return self.num_samples * len(self._shares())


class BatchSampler:
    """Lists of indices, `batch_size` at a time: those of `dataset`, or those `sampler` yields.

    With `shuffle`, each pass has a new order, which `tracer.seed` fixes.
    """

    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (sampler is None):
            raise ValueError("BatchSampler takes either a dataset or a sampler.")
        if isinstance(dataset, IterableDataset):
            raise ValueError("BatchSampler needs indices, and an IterableDataset has none.")
        if shuffle and sampler is not None:
            raise ValueError("BatchSampler: a sampler sets the order, so shuffle must be False.")
        self._dataset = dataset
        self.sampler = sampler
        self.shuffle = shuffle
        self.batch_size = checked_count(batch_size, "batch_size")
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        order = self.sampler
        if order is None:
            count = len(self._dataset)
            order = host_generator().permutation(count).tolist() if self.shuffle else range(count)
        return chunks(order, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        count = len(self._dataset if self.sampler is None else self.sampler)
        return (count + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size


class DistributedBatchSampler(BatchSampler, Shuffler):
    """This process's share of each batch of `num_replicas * batch_size` indices.

    The first indices are repeated so that all processes get equally many. With `shuffle` the order
    depends only on the epoch, which each pass advances, so every process has the same one.
    `num_replicas` and `rank` default to those of the job. The shares are the same as in Paddle.
    """

    _decider = "epoch"

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset, None, shuffle, batch_size, drop_last)
        count = job.size() if num_replicas is None else num_replicas
        self.dataset = dataset
        self.nranks = checked_count(count, "num_replicas")
        self.local_rank = job.rank() if rank is None else operator.index(rank)
        if not 0 <= self.local_rank < self.nranks:
            raise ValueError(
                f"DistributedBatchSampler: rank must be from 0 to {self.nranks - 1}, "
                f"not {self.local_rank}."
            )
        self.epoch = 0
        if shuffle:
            self._take_restored()

    def _key(self) -> tuple[str | int, ...]:
        return "distributed", len(self.dataset), self.batch_size, self.nranks

    @property
    def num_samples(self) -> int:
        """How many indices each process gets in one pass, before `drop_last`."""
        return -(-len(self.dataset) // self.nranks)

    @property
    def total_size(self) -> int:
        """How many indices all of them get together."""
        return self.num_samples * self.nranks

    def set_epoch(self, epoch: int) -> None:
        """Have the next pass shuffle as pass number `epoch` does."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.total_size)
        if self.shuffle:
            self._begin_pass()
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        step = self.batch_size * self.nranks
        for start in range(0, len(self) * step, step):
            yield order[start : start + step].reshape(self.nranks, -1)[self.local_rank].tolist()

    def __len__(self) -> int:
        return (
            self.num_samples + (0 if self.drop_last else self.batch_size - 1)
        ) // self.batch_size


class LengthBatchSampler(BatchSampler, Shuffler):
    """Batches of as many sequences as fit in `max_tokens` rows, given each one's length.

    So a Ragged of a batch nearly fills one capacity, if that is `max_tokens`. With `shuffle`, each
    pass has a new order, which `tracer.seed` fixes; `len` is that of the pass under way, or else of
    the next. `drop_last` drops the last batch unless it is full.
    """

    _decider = "_next_seed"
    _next_seed: int | None = None  # of the next pass, if `len` has had to draw it
    _seed: int | None = None  # of the pass under way
    _plan: tuple[int, list[list[int]]] | None = None  # the last seed, and its batches

    def __init__(
        self, lengths: Any, max_tokens: int = 4096, shuffle: bool = False, drop_last: bool = False
    ) -> None:
        sizes = np.asarray(lengths if hasattr(lengths, "shape") else list(lengths))
        self.max_tokens = checked_count(max_tokens, "max_tokens")
        if sizes.ndim != 1 or (sizes.size and (sizes.dtype.kind not in "iu" or sizes.min() < 0)):
            raise ValueError("LengthBatchSampler: lengths must be a list of integers, from 0 up.")
        if sizes.size and sizes.max() > self.max_tokens:
            raise ValueError(
                f"LengthBatchSampler: sequence {sizes.argmax()} has {sizes.max()} rows, but "
                f"max_tokens is {max_tokens}. Raise it, or truncate the sequence."
            )
        self.lengths: list[int] = sizes.tolist()
        self.shuffle, self.drop_last = shuffle, drop_last
        self._next_seed = self._seed = None
        if shuffle:
            self._take_restored()

    def _key(self) -> tuple[str | int, ...]:
        return "length", len(self.lengths), self.max_tokens

    def __iter__(self) -> Iterator[list[int]]:
        self._begin_pass()
        self._seed, self._next_seed = self._upcoming(), None
        yield from self._batches_of(self._seed)
        self._seed = None

    def __len__(self) -> int:
        return len(self._batches_of(self._upcoming() if self._seed is None else self._seed))

    def _upcoming(self) -> int:
        if self._next_seed is None:
            self._next_seed = int(host_generator().integers(2**63)) if self.shuffle else 0
        return self._next_seed

    def _batches_of(self, seed: int) -> list[list[int]]:
        if self._plan is None or self._plan[0] != seed:
            count, room = len(self.lengths), -1
            shuffled = np.random.default_rng(seed).permutation
            batches: list[list[int]] = []
            for i in shuffled(count).tolist() if self.shuffle else range(count):
                if self.lengths[i] > room:
                    batches.append([])
                    room = self.max_tokens
                batches[-1].append(i)
                room -= self.lengths[i]
            self._plan = seed, batches[:-1] if self.drop_last and room else batches
        return self._plan[1]


def checked_count(count: Any, name: str) -> int:
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"{name} must be a positive integer, not {count!r}.")
    return int(count)


def chunks(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(items)
    while (chunk := list(itertools.islice(rest, size))) and not (drop_last and len(chunk) < size):
        yield chunk
