"""Loading batches, ahead of their use."""

from __future__ import annotations

import collections
import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from tracer.core.modes import require_python
from tracer.core.random import get_rng_state
from tracer.io.collate import Collator, as_tensors
from tracer.io.datasets import IterableDataset, whole_batch
from tracer.io.samplers import BatchSampler, checked_count, chunks

_END = object()


def get_worker_info() -> None:
    """None, as in Paddle's main process: one thread reads a stream, so it needs no splitting."""
    return None


class DataLoader:
    """Batches of a dataset, as tensors, loaded ahead on a thread.

    Each field of the samples is stacked; tuples come back as lists. A field whose length differs
    between samples becomes a `Ragged`. To get one even when the lengths happen to agree, list the
    field in `ragged`: by position, key or a tuple of them; True means every list and array.
    `collate_fn(samples)` replaces all that, and `batch_size=None` yields single samples.

    `num_workers` threads load batches, which always arrive in order; a stream has one thread.
    With no workers there is still one thread, unless `use_buffer_reader` is False or loading
    draws random numbers. `timeout` limits the wait for a thread's batch, in seconds. Threads share
    memory and are cheap to start, so `use_shared_memory` and `persistent_workers` make no
    difference.
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: None = None,
        places: None = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: None = None,
        persistent_workers: bool = False,
        *,
        ragged: bool | Iterable[Any] = False,
    ) -> None:
        unsupported = {"feed_list": feed_list, "places": places, "worker_init_fn": worker_init_fn}
        for name, value in {**unsupported, "return_list=False": not return_list or None}.items():
            if value is not None:
                raise NotImplementedError(f"DataLoader: {name} is not supported.")
        if min(num_workers, timeout, prefetch_factor - 1, reader_buffer_size - 1) < 0:
            raise ValueError(
                "DataLoader: num_workers and timeout must be 0 or more, and prefetch_factor and "
                "reader_buffer_size 1 or more."
            )
        stream = isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__")
        if stream and (shuffle or batch_sampler is not None):
            raise ValueError("DataLoader: a stream cannot be shuffled or take a batch_sampler.")
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise ValueError("DataLoader: give batch_size, shuffle and drop_last to batch_sampler.")
        if ragged and (collate_fn is not None or batch_size is None):
            raise ValueError("DataLoader: ragged needs a batch_size and the default collate_fn.")
        self._size = 1 if batch_size is None else checked_count(batch_size, "batch_size")
        self._single, self._plain = batch_size is None, collate_fn is None and not ragged
        if batch_sampler is None and not stream:
            batch_sampler = BatchSampler(dataset, None, shuffle, self._size, drop_last)
        self.dataset = dataset
        self.batch_sampler = batch_sampler
        self.batch_size = getattr(batch_sampler, "batch_size", None) if batch_size else None
        self.drop_last = drop_last
        self.collate_fn = collate_fn
        self.num_workers = num_workers
        self.use_buffer_reader = use_buffer_reader
        self.timeout = timeout
        self._ahead = max(reader_buffer_size, prefetch_factor * num_workers)
        self._collate = Collator(ragged)

    def __len__(self) -> int:
        if self.batch_sampler is None:
            raise TypeError("A DataLoader over a stream has no length.")
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        require_python("a DataLoader is read")
        if self.batch_sampler is None:
            batches = (self._batch(x) for x in chunks(self.dataset, self._size, self.drop_last))
            return self._run(itertools.repeat(functools.partial(next, batches, _END)), 1)
        # Indices are drawn on the caller's thread, so that the random stream is used in one order.
        tasks = (functools.partial(self._load, indices) for indices in self.batch_sampler)
        return self._run(tasks, max(self.num_workers, 1))

    __call__ = __iter__

    def _load(self, indices: Sequence[int]) -> Any:
        if self._plain and not self._single and (batch := whole_batch(self.dataset, indices)):
            return batch
        return self._batch([self.dataset[i] for i in indices])

    def _batch(self, samples: list[Any]) -> Any:
        given = samples[0] if self._single else samples
        if self.collate_fn is not None:
            return as_tensors(self.collate_fn(given))
        return as_tensors(given) if self._single else self._collate(samples)

    def _random_state(self) -> Any:
        """The streams that loading must not share with the training loop from another thread."""
        if self.num_workers:
            return get_rng_state()
        return (
            get_rng_state(),
            random.getstate(),
            [np.asarray(x).tobytes() for x in np.random.get_state()],
        )

    def _run(self, tasks: Iterator[Callable[[], Any]], threads: int) -> Iterator[Any]:
        batches: Iterator[Any] = (task() for task in tasks)
        if self.num_workers or self.use_buffer_reader:
            # The first batch is needed at once anyway, and shows whether loading is random.
            for task in itertools.islice(tasks, 1):
                before, batch = self._random_state(), task()
                if batch is _END:
                    return
                if self._random_state() == before:
                    yield from self._prefetched(batch, tasks, threads)
                    return
                yield batch
        yield from itertools.takewhile(lambda batch: batch is not _END, batches)

    def _prefetched(
        self, batch: Any, tasks: Iterator[Callable[[], Any]], threads: int
    ) -> Iterator[Any]:
        pool = ThreadPoolExecutor(threads, "tracer-loader")
        try:
            ahead = collections.deque(map(pool.submit, itertools.islice(tasks, self._ahead)))
            while batch is not _END:
                yield batch
                if not ahead:
                    return
                if self.timeout and not wait([ahead[0]], self.timeout).done:
                    raise TimeoutError(f"DataLoader: no batch came in {self.timeout} seconds.")
                batch = ahead.popleft().result()
                ahead.extend(map(pool.submit, itertools.islice(tasks, 1)))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
