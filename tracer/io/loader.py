"""Loading batches, and going on where an earlier loader stopped."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax

from tracer.core import job
from tracer.core.modes import require_python
from tracer.io.collate import Collator, as_tensors, send_to_device
from tracer.io.datasets import IterableDataset, is_made_of_tensors, whole_batch
from tracer.io.holdings import Holdings
from tracer.io.processes import NeedsMainProcess, Pool, can_fork
from tracer.io.progress import Counters, Progress, digested
from tracer.io.samplers import BatchSampler, checked_count, chunks
from tracer.io.streams import State, global_streams, set_global_streams
from tracer.io.workers import Seeds, Start, Worker, WorkerInfo, acting_as
from tracer.tensor.device import Place, check_place


class _Loaded(NamedTuple):
    """A batch, and the state that loading it left the collator and its worker's streams in."""

    batch: Any
    fields: State
    streams: State | None


_Task = Callable[[], _Loaded | None]  # None at the end of a stream
_Requests = Iterator[list[Any]]  # the indices of each batch


class DataLoader:
    """Batches of a dataset, as tensors.

    Each field of the samples is stacked; tuples come back as lists. A field whose length differs
    between samples becomes a `Ragged`. To get one even when the lengths happen to agree, list the
    field in `ragged`: by position, key or a tuple of them; True means every list and array.
    `collate_fn(samples)` replaces all that, and `batch_size=None` yields single samples.

    With no workers, the dataset and the sampler run in the caller's thread, when it asks for a
    batch. Otherwise `num_workers` processes load ahead, and batches still arrive in order. Each has
    its own copy of the dataset and its own random streams, and first calls `worker_init_fn(its
    id)`. They end with the pass, unless `persistent_workers`. A stream is read once, by one worker
    in this process. `timeout` limits the wait for a worker, in seconds. Batches come through
    sockets, so `use_shared_memory` makes no difference. With `use_buffer_reader`, a batch starts
    for the accelerator as soon as it is made. `places` must name the device in use.
    """

    # Defaults for a loader that was pickled before it had these.
    worker_init_fn: Callable[[int], object] | None = None
    _persistent = False
    _forks = True
    _idle: Pool | None = None  # persistent workers between two passes
    _progress: Progress | None = None  # of the latest pass
    _resumes = False  # whether the next pass is the rest of that one
    _is_other_rank = False  # whether that one is from a process with other batches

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
        self._counters = Counters(batch_sampler, dataset if stream else None)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_counters" not in state:
            self._counters = Counters(self.batch_sampler, None)

    def __len__(self) -> int:
        if self.batch_sampler is None:
            raise TypeError("A DataLoader over a stream has no length.")
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        require_python("a DataLoader is read")
        return self._pass()

    __call__ = __iter__

    def state_dict(self) -> dict[str, Any]:
        """The place in the latest pass, and every random stream that decides what follows.

        That includes the global ones: tracer's, NumPy's and Python's.
        """
        require_python("a DataLoader's state is read")
        progress, now = self._progress, self._now()
        if progress is not None and not progress.is_over:
            now["fields"] = progress.fields
        place = progress and {**vars(progress), "workers": [*progress.workers]}
        return {"settings": self._settings(), "rank": self._rank(), "now": now, "pass": place}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to a state from `state_dict`. If it was in mid-pass, the next pass ends it."""
        require_python("a DataLoader's state is loaded")
        saved, own = state_dict.get("settings"), self._settings()
        if saved != own:
            raise ValueError(
                f"DataLoader.set_state_dict: the state is of a loader with {saved}, but this one "
                f"has {own}. To begin a new pass with other settings, use set_rng_state alone."
            )
        self._go_to(state_dict["now"])
        self._progress = progress = state_dict["pass"] and Progress(**state_dict["pass"])
        self._resumes = progress is not None and not progress.is_over
        self._is_other_rank, self._idle = state_dict["rank"] != self._rank(), None

    def _settings(self) -> State:
        samples = None if self.batch_sampler is None else _length(self.dataset)
        size = self._size if self.batch_size is None else int(self.batch_size)
        return {"samples": samples, "batch_size": size, "num_workers": self.num_workers}

    def _rank(self) -> int:
        return int(getattr(self.batch_sampler, "local_rank", None) or job.rank())

    def _holdings(self) -> Holdings:
        return Holdings(self.dataset, self.collate_fn, self.batch_sampler)

    def _now(self) -> State:
        return {
            "streams": global_streams(),
            "held": self._holdings().states(),
            "counters": self._counters.state(),
            "fields": self._collate.state(),
        }

    def _go_to(self, state: State) -> None:
        # A stream's init function may add generators to it, and will do so again.
        may_differ = self.batch_sampler is None and self.worker_init_fn is not None
        with contextlib.suppress(*[ValueError] * may_differ):
            self._holdings().set_states(state["held"])
        self._counters.set_state(state["counters"])
        self._collate.set_state(state["fields"])
        set_global_streams(state["streams"])

    # A pass

    def _pass(self) -> Iterator[Any]:
        last = self._progress
        if last is not None and self._resumes:
            progress, batches = self._resumed(last)
        else:
            # Persistent workers keep streams that their init function may have seeded.
            goes_on = last is not None and self._persistent and self.worker_init_fn is not None
            progress = self._begin(last.workers if last is not None and goes_on else None)
            batches = self._batches(progress, self._requests(progress), self._seeds())
        self._progress, self._resumes = progress, False
        yield from batches
        progress.is_over = True

    def _begin(self, left: list[State | None] | None) -> Progress:
        workers = left or [None] * self.num_workers
        start = {**self._now(), "workers": workers}
        return Progress(start, start["fields"], [*workers])

    def _resumed(self, saved: Progress) -> tuple[Progress, Iterator[Any]]:
        """Run the sampler up to the saved place. If that is not enough, load the batches too."""
        now, is_stream = self._now(), self.batch_sampler is None
        for loads in [True] if is_stream else [False] if self.num_workers else [False, True]:
            self._go_to(saved.start)
            progress = self._begin(saved.start["workers"])
            seeds, requests = self._seeds(), self._requests(progress)
            if loads:
                batches = self._batches(progress, requests, seeds)
                collections.deque(itertools.islice(batches, saved.given), 0)
            else:
                drawn = itertools.islice(requests, saved.drawn)
                ahead = collections.deque(drawn, saved.drawn - saved.given)
                progress.given, progress.workers = saved.given, [*saved.workers]
                self._holdings().set_states(now["held"])
                self._collate.set_state(saved.fields)
                progress.fields = saved.fields
                batches = self._batches(progress, itertools.chain(ahead, requests), seeds)
            set_global_streams(now["streams"])
            if progress.digest == saved.digest or self._is_other_rank:
                return progress, batches
        self._go_to(now)
        self._resumes = False
        raise RuntimeError(
            f"DataLoader cannot resume after batch {saved.given}: run again, the "
            f"{'stream' if is_stream else 'sampler'} gives other batches than it did. Its data "
            "has changed, or it draws from a stream that is unseeded or that the training loop "
            "draws from too. Give it a generator of its own, as an attribute. Iterating again "
            "begins a new pass."
        )

    def _gathers(self) -> bool:
        return self._plain and not self._single and is_made_of_tensors(self.dataset)

    def _seeds(self) -> Seeds | None:
        """None if no worker will load."""
        if not self.num_workers or (self.worker_init_fn is None and self._gathers()):
            return None
        shares = self.batch_sampler is None and self.worker_init_fn is None  # see `_from_stream`
        return Seeds.draw([] if shares else Holdings(self.dataset, self.collate_fn).draw_seeds())

    def _requests(self, progress: Progress) -> _Requests:
        for given in self.batch_sampler:
            # A copy, since a sampler may fill one list again and again.
            indices = given.tolist() if hasattr(given, "tolist") else list(given)
            progress.drawn += 1
            progress.digest = digested(repr(indices), progress.digest)
            yield indices

    def _batches(
        self, progress: Progress, requests: _Requests, seeds: Seeds | None
    ) -> Iterator[Any]:
        if self.batch_sampler is None:
            source = self._from_stream(seeds)
        elif seeds is not None:
            source = self._from_workers(progress, requests, seeds)
        elif self._gathers():
            source = (self._loaded(whole_batch(self.dataset, indices)) for indices in requests)
        else:
            source = (self._finish(self._read(self.dataset, indices)) for indices in requests)
        try:
            for batch, progress.fields, streams in source:
                if streams is not None:
                    progress.workers[progress.given % self.num_workers] = streams
                if self.batch_sampler is None:
                    progress.digest = digested(batch, progress.digest)
                progress.given += 1
                yield batch
        finally:
            source.close()

    # A batch is read, which runs the user's code, and then finished, which is done in this process.

    def _read(self, dataset: Any, indices: Sequence[int]) -> Any:
        return self._collated([dataset[i] for i in indices])

    def _collated(self, samples: list[Any]) -> Any:
        given = samples[0] if self._single else samples
        return given if self.collate_fn is None else self.collate_fn(given)

    def _finish(self, read: Any, streams: State | None = None) -> _Loaded:
        is_done = self._single or self.collate_fn is not None
        return self._loaded(as_tensors(read) if is_done else self._collate(read), streams)

    def _loaded(self, batch: Any, streams: State | None = None) -> _Loaded:
        if self.use_buffer_reader and _has_accelerator():
            send_to_device(batch)
        return _Loaded(batch, self._collate.state(), streams)

    def _from_stream(self, seeds: Seeds | None) -> Generator[_Loaded]:
        groups = chunks(self.dataset, self._size, self.drop_last)
        batches = (self._finish(self._collated(samples)) for samples in groups)
        if seeds is None:
            yield from batches
            return
        info = WorkerInfo(0, 1, self.dataset, seeds.base)

        def read(*_: object) -> _Loaded | None:
            with acting_as(info):
                return next(batches, None)

        # The first batch is needed at once anyway, and shows whether loading is random.
        worker, before = Worker(info, self.worker_init_fn), global_streams()
        if self.worker_init_fn is None:
            loaded = read()
            if loaded is not None and global_streams() == before:
                yield from self._prefetched(
                    itertools.chain([lambda: loaded], itertools.repeat(read))
                )
                return
            while loaded is not None:
                yield loaded
                loaded = read()
            return
        # An init function may seed the global streams, so then the worker needs its own.
        loaded, left = worker.take_turn(read, None, Start(seeds, None))
        while loaded is not None:
            yield loaded
            loaded, left = worker.take_turn(read, None, Start(seeds, left))

    def _prefetched(self, tasks: Iterator[_Task]) -> Iterator[_Loaded]:
        """The results of `tasks`, which are made in this thread and run ahead in another."""
        thread = ThreadPoolExecutor(1, "tracer-loader")
        ahead: collections.deque[Future[_Loaded | None]] = collections.deque()
        try:
            while True:
                ahead.extend(
                    map(thread.submit, itertools.islice(tasks, self._ahead + 1 - len(ahead)))
                )
                if ahead and self.timeout and not wait([ahead[0]], self.timeout).done:
                    raise TimeoutError(f"DataLoader: no batch came in {self.timeout} seconds.")
                if not ahead or (loaded := ahead.popleft().result()) is None:
                    return
                yield loaded
        finally:
            thread.shutdown(wait=False, cancel_futures=True)

    def _workers(self) -> list[Worker]:
        count = self.num_workers
        infos = [WorkerInfo(i, count, self.dataset, 0) for i in range(count)]
        return [Worker(info, self.worker_init_fn, self.collate_fn) for info in infos]

    def _from_workers(
        self, progress: Progress, requests: _Requests, seeds: Seeds
    ) -> Generator[_Loaded]:
        pool, self._idle = self._idle, None
        unanswered: collections.deque[list[Any]] = collections.deque()
        reason = None
        if self._forks and can_fork():
            try:
                if pool is None and Holdings(self.dataset, self.collate_fn).has_running_thread():
                    raise NeedsMainProcess(
                        "the dataset holds a running thread, which a fork leaves behind"
                    )
                pool = pool or Pool(self._workers(), self._read)
                tasks = self._sent(pool, progress, requests, seeds, unanswered)
                for loaded in self._prefetched(tasks):
                    unanswered.popleft()
                    yield loaded
                if self._persistent:
                    self._idle, pool = pool, None
                return
            except NeedsMainProcess as problem:
                reason = str(problem)
            finally:
                if pool is not None:
                    pool.close()
        workers = self._workers()
        for worker in workers:
            worker.copy_dataset()
        for indices in itertools.chain(unanswered, requests):
            turn = progress.given % len(workers)
            start = Start(seeds, progress.workers[turn])
            loaded = self._finish(*workers[turn].take_turn(self._read, indices, start))
            if reason is not None and self._forks:
                self._forks = False
                warnings.warn(
                    "DataLoader: the workers take turns in the main process, so nothing is loaded "
                    f"ahead. A worker's own process would not do: {reason}. To load in parallel, "
                    "have the dataset compute with NumPy and return arrays.",
                    stacklevel=4,
                )
            yield loaded

    def _sent(
        self,
        pool: Pool,
        progress: Progress,
        requests: _Requests,
        seeds: Seeds,
        unanswered: collections.deque[list[Any]],
    ) -> Iterator[_Task]:
        """Send each request to the worker whose turn it is, and give the task that receives it."""

        def receive(worker: int) -> _Loaded:
            return self._finish(*pool.receive(worker))

        starts = {i: Start(seeds, left) for i, left in enumerate(progress.workers)}
        for position, indices in enumerate(requests, progress.given):
            worker = position % self.num_workers
            unanswered.append(indices)
            pool.send(worker, indices, starts.pop(worker, None))
            yield functools.partial(receive, worker)


def _length(dataset: Any) -> int | None:
    """A dataset that only a batch_sampler indexes need not have one."""
    try:
        return len(dataset)
    except (TypeError, NotImplementedError):
        return None


def _has_accelerator() -> bool:
    """On the CPU a call takes a NumPy array for less than moving it would cost."""
    return jax.default_backend() != "cpu"
