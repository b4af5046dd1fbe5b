"""What a dataset holds that a fork or a checkpoint must see to: random generators, and threads."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import logging
import random
import threading
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tracer.core.tensor import Tensor
from tracer.io.streams import Generator, set_state, state_of
from tracer.ragged import Ragged

_ARRAYS = (np.ndarray, np.generic, Tensor, Ragged)
_OPAQUE = (types.ModuleType, logging.Logger, str, bytes, int, float, *_ARRAYS)
_MAX_ITEMS = 64  # of one container, since a long one holds samples
_MAX_OBJECTS = 10_000


class Holdings:
    """Those that `roots` reach through attributes, containers, closures and global names."""

    def __init__(self, *roots: object) -> None:
        found = list(_reachable(roots))
        # Workers have their own ways to seed the global streams.
        shared = [getattr(f, "__self__", None) for f in (random.random, np.random.random)]
        self._generators: list[Generator] = [
            x
            for x in found
            if issubclass(type(x), Generator)
            and not isinstance(x, random.SystemRandom)
            and not any(x is each for each in shared)
        ]
        self._threads: list[threading.Thread] = [
            x for x in found if issubclass(type(x), threading.Thread)
        ]

    def has_running_thread(self) -> bool:
        """Whether a child could wait for a thread that the fork leaves behind."""
        own = (threading.current_thread(), threading.main_thread())
        return any(thread.is_alive() and thread not in own for thread in self._threads)

    def states(self) -> list[Any]:
        return list(map(state_of, self._generators))

    def set_states(self, states: list[Any]) -> None:
        if len(states) != len(self._generators):
            raise ValueError(
                f"DataLoader: the state is of {len(states)} random generators, but the dataset, "
                f"sampler and collate_fn hold {len(self._generators)}. Make each in a constructor "
                "or in worker_init_fn, not on its first use."
            )
        for generator, state in zip(self._generators, states):
            set_state(generator, state)

    def draw_seeds(self) -> list[int]:
        """In the parent. Each generator seeds its own copies, so a seeded one still repeats."""
        return [int(generator.random() * 2**53) for generator in self._generators]

    def reseed(self, seeds: list[int], worker: int) -> None:
        """In a worker. Otherwise every worker would draw the same numbers in every pass."""
        for generator, entropy in zip(self._generators, seeds):
            sequence = np.random.SeedSequence(entropy, spawn_key=(worker,))
            if isinstance(generator, random.Random):
                generator.seed(sequence.generate_state(4).tobytes())
            elif isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(sequence).state
            else:
                kind = getattr(np.random, generator.get_state(legacy=False)["bit_generator"])
                generator.set_state(kind(sequence).state)


def _reachable(roots: Iterable[object]) -> Iterator[Any]:
    """Breadth first, so that the limit cuts off samples rather than settings."""
    seen: dict[int, object] = {}
    queue = collections.deque(roots)
    while queue and len(seen) < _MAX_OBJECTS:
        item = queue.popleft()
        if id(item) not in seen and not issubclass(type(item), _OPAQUE):
            seen[id(item)] = item
            yield item
            with contextlib.suppress(RuntimeError, ValueError):  # it changed, or a cell is empty
                queue.extend(_parts(item))


def _parts(item: Any) -> Iterator[object]:
    """What `item` refers to. None of the user's code runs."""
    kind = type(item)
    if kind is types.FunctionType:
        if not str(item.__module__).startswith(("tracer.", "numpy.")):
            yield from map(item.__globals__.get, _names(item.__code__))
        yield from item.__defaults__ or ()
        yield from item.__closure__ or ()
    elif kind is types.CellType:
        yield item.cell_contents
    elif kind is types.MethodType:
        yield from (item.__self__, item.__func__)
    elif kind is types.BuiltinMethodType:
        yield item.__self__
    elif kind is functools.partial:
        yield from (item.func, item.args, item.keywords)
    elif issubclass(kind, type):
        yield from item.__bases__
        for name, member in vars(item).items():
            # A constructor has run already, and a class's own thread, like tqdm's, only watches.
            if name != "__init__" and not issubclass(type(member), threading.Thread):
                yield member
    else:
        yield kind
        with contextlib.suppress(AttributeError):
            yield from object.__getattribute__(item, "__dict__").values()
        for base in (dict, list, tuple, set):
            if issubclass(kind, base):
                items = dict.values(item) if base is dict else base.__iter__(item)
                yield from itertools.islice(items, _MAX_ITEMS)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
