"""Loading batches, ahead of their use."""

from __future__ import annotations

import collections
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import jax

from tracer.core.modes import require_python
from tracer.io.collate import Collator, as_tensors, send_to_device
from tracer.io.datasets import IterableDataset, is_made_of_tensors, whole_batch
from tracer.io.holdings import Holdings
from tracer.io.processes import NeedsMainProcess, Pool, can_fork
from tracer.io.samplers import BatchSampler, checked_count, chunks
from tracer.io.workers import RandomStates, Seeds, Worker, WorkerInfo
from tracer.tensor.device import Place, check_place

_END = object()
_Task = Callable[[], Any]  # gives a batch, or _END
_Requests = Iterator[tuple[int, Sequence[int]]]  # the position and the indices of each batch


class DataLoader:
    """Batches of a dataset, as tensors, loaded and sent to an accelerator ahead of their use.

    Each field of the samples is stacked; tuples come back as lists. A field whose length differs
    between samples becomes a `Ragged`. To get one even when the lengths happen to agree, list the
    field in `ragged`: by position, key or a tuple of them; True means every list and array.
    `collate_fn(samples)` replaces all that, and `batch_size=None` yields single samples.

    `num_workers` processes load batches, which always arrive in order. Each has its own copy of
    the dataset and its own random streams, and first calls `worker_init_fn(its id)`. They end with
    the pass, unless `persistent_workers`. A stream is read once, by one worker in this process.
    With no workers one thread loads ahead, unless `use_buffer_reader` is False or loading draws
    random numbers. `timeout` limits the wait for a batch that is loaded ahead, in seconds. Batches
    come through sockets, so `use_shared_memory` makes no difference. `places` must name the device
    in use.
    """

    # Defaults for a loader that was pickled before it had these.
    worker_init_fn: Callable[[int], object] | None = None
    _persistent = False
    _forks = True
    _idle: tuple[Pool, Seeds] | None = None  # persistent workers between two passes

    def __init__(
        self,
        dataset: Any,
        feed_list: None = None,
        places: Place | str | Sequence[Place | str] | None = None,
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
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
        *,
        ragged: bool | Iterable[Any] = False,
    ) -> None:
        for place in places if isinstance(places, list | tuple) else [places]:
            check_place(place)
        unsupported = {"feed_list": feed_list, "return_list=False": not return_list or None}
        for name, value in unsupported.items():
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
        self.worker_init_fn = worker_init_fn
        self._persistent = persistent_workers
        self._ahead = max(reader_buffer_size, prefetch_factor * num_workers)
        self._collate = Collator(ragged)

    def __len__(self) -> int:
        if self.batch_sampler is None:
            raise TypeError("A DataLoader over a stream has no length.")
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        require_python("a DataLoader is read")
        if self.batch_sampler is None:
            return self._from_stream()
        # Indices are drawn on the caller's thread, so that the random stream is used in one order.
        batches = iter(self.batch_sampler)
        gathers = self._plain and not self._single and is_made_of_tensors(self.dataset)
        if self.num_workers and (self.worker_init_fn is not None or not gathers):
            return self._from_workers(enumerate(batches))
        load = functools.partial(whole_batch, self.dataset) if gathers else self._load
        return self._run(functools.partial(load, indices) for indices in batches)

    __call__ = __iter__

    # A batch is read, which runs the user's code, and then finished, which is done in this process.

    def _read(self, dataset: Any, indices: Sequence[int]) -> Any:
        return self._collated([dataset[i] for i in indices])

    def _collated(self, samples: list[Any]) -> Any:
        given = samples[0] if self._single else samples
        return given if self.collate_fn is None else self.collate_fn(given)

    def _finish(self, read: Any) -> Any:
        is_done = self._single or self.collate_fn is not None
        return as_tensors(read) if is_done else self._collate(read)

    def _load(self, indices: Sequence[int]) -> Any:
        return self._finish(self._read(self.dataset, indices))

    def _from_stream(self) -> Iterator[Any]:
        groups = chunks(self.dataset, self._size, self.drop_last)
        batches = (self._finish(self._collated(samples)) for samples in groups)
        if not self.num_workers:
            return self._run(itertools.repeat(lambda: next(batches, _END)))
        # An init function may seed the global streams, so then the worker needs its own.
        seeds, init = Seeds.draw(), self.worker_init_fn
        states = None if init is None else seeds.states(0, 0)
        worker = Worker(WorkerInfo(0, 1, self.dataset, seeds.base), states, init)
        tasks = itertools.repeat(lambda: worker.run(lambda _: next(batches, _END)))
        return self._run(tasks) if init is None else _in_turn(tasks)

    def _run(self, tasks: Iterator[_Task]) -> Iterator[Any]:
        """Load in this process: on a thread, unless that would share a random stream."""
        if self.num_workers or self.use_buffer_reader:
            # The first batch is needed at once anyway, and shows whether loading is random.
            task = next(tasks, lambda: _END)  # a sampler may draw, and does so in this thread
            before = RandomStates.now()
            if (batch := task()) is _END:
                return
            if RandomStates.now().equals(before):
                yield from self._prefetched(itertools.chain([lambda: batch], tasks))
                return
            yield batch
        yield from _in_turn(tasks)

    def _prefetched(self, tasks: Iterator[_Task]) -> Iterator[Any]:
        thread = ThreadPoolExecutor(1, "tracer-loader")
        moves = self.use_buffer_reader and _has_accelerator()

        def load(task: _Task) -> Any:
            batch = task()
            if moves:
                send_to_device(batch)
            return batch

        ahead: collections.deque[Future[Any]] = collections.deque()
        try:
            while True:
                wanted = itertools.islice(tasks, self._ahead + 1 - len(ahead))
                ahead.extend(thread.submit(load, task) for task in wanted)
                if ahead and self.timeout and not wait([ahead[0]], self.timeout).done:
                    raise TimeoutError(f"DataLoader: no batch came in {self.timeout} seconds.")
                if not ahead or (batch := ahead.popleft().result()) is _END:
                    return
                yield batch
        finally:
            thread.shutdown(wait=False, cancel_futures=True)

    def _workers(self, seeds: Seeds, start: int) -> list[Worker]:
        """Workers for the batches from position `start` on."""
        count = self.num_workers
        infos = [WorkerInfo(i, count, self.dataset, seeds.base) for i in range(count)]
        return [Worker(x, seeds.states(x.id, start), self.worker_init_fn) for x in infos]

    def _from_workers(self, requests: _Requests) -> Iterator[Any]:
        (pool, seeds), self._idle = self._idle or (None, Seeds.draw()), None
        unanswered: collections.deque[tuple[int, Sequence[int]]] = collections.deque()
        reason = None
        if self._forks and can_fork():
            try:
                if pool is None:
                    holdings = Holdings(self.dataset, self.collate_fn)
                    pool = Pool(self._workers(seeds, 0), self._read, holdings)
                yield from self._from_processes(pool, requests, unanswered)
                if self._persistent:
                    self._idle, pool = (pool, seeds), None
                return
            except NeedsMainProcess as problem:
                reason = str(problem)
            finally:
                if pool is not None:
                    pool.close()
        workers = self._workers(seeds, unanswered[0][0] if unanswered else 0)
        for worker in workers:
            worker.copy_dataset()
        for position, indices in itertools.chain(unanswered, requests):
            batch = self._finish(workers[position % len(workers)].run(self._read, indices))
            if reason is not None and self._forks:
                self._forks = False
                warnings.warn(
                    "DataLoader: the workers take turns in the main process, so nothing is loaded "
                    f"ahead. A worker's own process would not do: {reason}. To load in parallel, "
                    "have the dataset compute with NumPy and return arrays.",
                    stacklevel=2,
                )
            yield batch

    def _from_processes(
        self, pool: Pool, requests: _Requests, unanswered: collections.deque[Any]
    ) -> Iterator[Any]:
        def receive(worker: int) -> Any:
            return self._finish(pool.receive(worker))

        def tasks() -> Iterator[_Task]:
            for position, indices in requests:
                unanswered.append((position, indices))
                pool.send(position % self.num_workers, indices)
                yield functools.partial(receive, position % self.num_workers)

        for batch in self._prefetched(tasks()):
            unanswered.popleft()
            yield batch


def _in_turn(tasks: Iterator[_Task]) -> Iterator[Any]:
    return itertools.takewhile(lambda batch: batch is not _END, (task() for task in tasks))


def _has_accelerator() -> bool:
    """On the CPU a call takes a NumPy array for less than moving it would cost."""
    return jax.default_backend() != "cpu"
