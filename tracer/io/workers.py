"""A DataLoader's workers: each has its own copy of the dataset and its own random streams."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tracer.core.random import child_seed, get_rng_state, rng_state_from, set_rng_state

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


class RandomStates(NamedTuple):
    """The state of each global random stream."""

    own: dict[str, Any]
    python: Any
    numpy: Any

    @staticmethod
    def now() -> RandomStates:
        return RandomStates(get_rng_state(), random.getstate(), np.random.get_state())

    def install(self) -> None:
        set_rng_state(self.own)
        random.setstate(self.python)
        np.random.set_state(self.numpy)

    def equals(self, other: RandomStates) -> bool:
        return self[:2] == other[:2] and all(map(np.array_equal, self.numpy, other.numpy))


class Seeds(NamedTuple):
    """What one set of workers starts from. As in Paddle, `base` is drawn from NumPy's stream."""

    base: int
    own: int

    @staticmethod
    def draw() -> Seeds:
        return Seeds(int(np.random.randint(2**63 - 1, dtype=np.int64)), child_seed())

    def states(self, *key: int) -> RandomStates:
        """The first states of the worker that `key` names."""
        own, python, numpy = (
            np.random.SeedSequence(entropy, spawn_key=(i, *key))
            for i, entropy in enumerate((self.own, self.base, self.base))
        )
        return RandomStates(
            rng_state_from(own),
            random.Random(python.generate_state(4).tobytes()).getstate(),
            np.random.RandomState(numpy.generate_state(4)).get_state(),
        )


class Worker:
    """Runs tasks as one worker, in the caller's thread. With no `states` it shares the streams."""

    def __init__(
        self, info: WorkerInfo, states: RandomStates | None, init: Callable[[int], object] | None
    ) -> None:
        self.info, self._states, self._init = info, states, init

    def take_over_process(self) -> None:
        """In a process of its own, the streams are installed once."""
        if self._states is not None:
            self._states.install()
        self._states = None

    def copy_dataset(self) -> None:
        """In the main process, what the worker assigns to the dataset stays its own."""
        with contextlib.suppress(Exception):  # tasks run one at a time, so sharing it is safe
            self.info = dataclasses.replace(self.info, dataset=copy.copy(self.info.dataset))

    def run(self, task: Callable[..., R], *args: object) -> R:
        """`task(dataset, *args)`."""
        with self._active():
            init, self._init = self._init, None
            if init is not None:
                init(self.info.id)
            return task(self.info.dataset, *args)

    @contextlib.contextmanager
    def _active(self) -> Iterator[None]:
        outer_info = get_worker_info()
        outer_states = None if self._states is None else RandomStates.now()
        try:
            _current.info = self.info
            if self._states is not None:
                self._states.install()
            yield
        finally:
            _current.info = outer_info
            if outer_states is not None:
                self._states = RandomStates.now()
                outer_states.install()
