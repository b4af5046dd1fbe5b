"""A DataLoader's workers: each has its own copy of the dataset and its own random streams."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tracer.core.random import child_seed
from tracer.io.holdings import Holdings
from tracer.io.streams import State, global_streams, seed_global_streams, set_global_streams

R = TypeVar("R")
_current = threading.local()


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    """Worker `id` of `num_workers`, its copy of the dataset, and the seed that all start from."""

    id: int
    num_workers: int
    dataset: Any
    seed: int


def get_worker_info() -> WorkerInfo | None:
    """In a DataLoader's worker, its `id`, `num_workers`, `dataset` and `seed`. Otherwise None."""
    return getattr(_current, "info", None)


@contextlib.contextmanager
def acting_as(info: WorkerInfo) -> Iterator[None]:
    outer = get_worker_info()
    try:
        _current.info = info
        yield
    finally:
        _current.info = outer


class Seeds(NamedTuple):
    """What the workers of one pass start from. As in Paddle, NumPy's stream gives `base`."""

    base: int
    own: int
    held: list[int]  # one for each generator that the dataset holds

    @staticmethod
    def draw(held: list[int]) -> Seeds:
        return Seeds(int(np.random.randint(2**63 - 1, dtype=np.int64)), child_seed(), held)


class Start(NamedTuple):
    """Where a worker's streams begin: where it `left` them, or else at the seeds."""

    seeds: Seeds
    left: State | None


class Worker:
    """Reads batches as one worker. With each it gives the state that its streams are left in."""

    def __init__(
        self, info: WorkerInfo, init: Callable[[int], object] | None, *also_holding: object
    ) -> None:
        self.info, self._init, self._others = info, init, also_holding
        self._holdings: Holdings | None = None
        self._has_run = False

    def copy_dataset(self) -> None:
        """In the main process, what the worker assigns to the dataset stays its own."""
        with contextlib.suppress(Exception):  # tasks run one at a time, so sharing it is safe
            self.info = dataclasses.replace(self.info, dataset=copy.copy(self.info.dataset))

    def run(self, task: Callable[..., R], indices: object, start: Start | None) -> tuple[R, State]:
        """`task(dataset, indices)`, in a process of its own. With no `start` the streams go on."""
        if start is not None:
            self.info = dataclasses.replace(self.info, seed=start.seeds.base)
        with acting_as(self.info):
            if start is not None:
                self._begin(*start)
            result = task(self.info.dataset, indices)
        if not self._has_run:  # a dataset may make a generator on its first use
            self._holdings, self._has_run = None, True
        return result, self._streams()

    def take_turn(self, task: Callable[..., R], indices: object, start: Start) -> tuple[R, State]:
        """`run`, in the main process, whose streams stay as they are."""
        holdings = self._held()
        streams, held = global_streams(), holdings.states()
        try:
            return self.run(task, indices, start)
        finally:
            set_global_streams(streams)
            holdings.set_states(held)

    def _held(self) -> Holdings:
        self._holdings = self._holdings or Holdings(self.info.dataset, *self._others)
        return self._holdings

    def _streams(self) -> State:
        return {**global_streams(), "held": self._held().states()}

    def _begin(self, seeds: Seeds, left: State | None) -> None:
        init, self._init = self._init, None
        if left is None or init is not None:
            seed_global_streams(seeds.own, seeds.base, self.info.id)
            self._held().reseed(seeds.held, self.info.id)
        if init is not None:
            init(self.info.id)
            self._holdings = None
        if left is not None:
            set_global_streams(left)
            self._held().set_states(left["held"])
