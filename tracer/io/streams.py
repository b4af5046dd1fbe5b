"""The random state of a whole run: tracer's streams, NumPy's and Python's, and its samplers'."""

from __future__ import annotations

import itertools
import random
import weakref
from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from tracer.core import random as own
from tracer.tensor.device import check_place

State: TypeAlias = dict[str, Any]  # of plain values, which `save` can store
Generator: TypeAlias = np.random.Generator | np.random.RandomState | random.Random
_Key: TypeAlias = tuple[str | int, ...]


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _plain(item) for key, item in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def state_of(generator: Any) -> Any:
    """Of a Generator, or of the module `random` or `np.random`."""
    if isinstance(generator, np.random.Generator):
        return _plain(generator.bit_generator.state)
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    return _plain(generator.get_state(legacy=False))


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif generator is random or isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    else:
        generator.set_state(state)


def global_streams() -> State:
    return {**own.get_rng_state(), "numpy": state_of(np.random), "python": state_of(random)}


def set_global_streams(state: State) -> None:
    own.set_rng_state(state)
    if "numpy" in state:  # version 0.1 kept only tracer's
        set_state(np.random, state["numpy"])
        set_state(random, state["python"])


def seed_global_streams(own_seed: int, seed: int, worker: int) -> None:
    """Start the streams of one worker: tracer's from `own_seed`, and the others from `seed`."""
    first, python, numpy = (
        np.random.SeedSequence(entropy, spawn_key=(i, worker, 0))
        for i, entropy in enumerate((own_seed, seed, seed))
    )
    own.set_rng_state(own.rng_state_from(first))
    random.seed(python.generate_state(4).tobytes())
    np.random.seed(numpy.generate_state(4))


class Shuffler:
    """A sampler whose next order follows from its attribute `_decider`, and not from a stream.

    The random state holds that attribute. It goes back to the samplers that have the same `_key`,
    newest first, and to those that are made before the next pass of any of them.
    """

    _decider: ClassVar[str]
    _living: ClassVar[weakref.WeakValueDictionary[int, Shuffler]] = weakref.WeakValueDictionary()
    _restored: ClassVar[dict[_Key, list[Any]]] = {}
    _serials: ClassVar[itertools.count[int]] = itertools.count()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        made = super().__new__(cls)  # not in `__init__`, which copies and pickles skip
        Shuffler._living[next(Shuffler._serials)] = made
        return made

    def _key(self) -> _Key:
        """What a sampler in a resumed run has in common with this one."""
        raise NotImplementedError

    def _take_restored(self) -> None:
        if waiting := Shuffler._restored.get(self._key()):
            setattr(self, self._decider, waiting.pop(0))

    def _begin_pass(self) -> None:
        Shuffler._restored.pop(self._key(), None)


def _shufflers() -> dict[_Key, list[Shuffler]]:
    found: dict[_Key, list[Shuffler]] = {}
    for sampler in list(Shuffler._living.values()):
        if sampler._decider in vars(sampler) and getattr(sampler, "shuffle", False):
            found.setdefault(sampler._key(), []).append(sampler)
    return found


def get_rng_state(device: str | None = None) -> State:
    """The state of every global random stream, NumPy's and Python's too, and of the samplers.

    It is plain values, which `save` can store.
    """
    check_place(device)
    streams = global_streams()
    samplers = [[[*key], [getattr(x, x._decider) for x in xs]] for key, xs in _shufflers().items()]
    return {**streams, "samplers": samplers}


def set_rng_state(state_list: Mapping[str, Any], device: str | None = None) -> None:
    """Go back to a state from `get_rng_state`."""
    check_place(device)
    if not isinstance(state_list, Mapping) or "device" not in state_list:
        raise ValueError(
            "set_rng_state takes what tracer.get_rng_state() gave. Paddle's state is that of "
            "other generators: call seed() instead."
        )
    set_global_streams(dict(state_list))
    Shuffler._restored = {tuple(key): [*values] for key, values in state_list.get("samplers", ())}
    for key, samplers in _shufflers().items():
        for sampler, value in zip(samplers[::-1], Shuffler._restored.get(key, [])[::-1]):
            setattr(sampler, sampler._decider, value)
