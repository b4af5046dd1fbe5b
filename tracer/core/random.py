"""The random state. It is a tensor, so a Program takes it as an input and returns the next one."""

from __future__ import annotations

import secrets
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.dispatch import op
from tracer.core.modes import modes, require_python
from tracer.core.storage import Host
from tracer.core.tensor import Tensor, assign_all, wrap
from tracer.ir.locks import Lock
from tracer.ir.types import tensor_type

_STATE = tensor_type((3,), np.uint32)  # two words of key, and the number of draws so far


class _Generators:
    """The main stream belongs to the first thread that draws, until it ends or `seed` is called.

    A Program reads the state long before it stores the next, so no lock would let threads share
    it. A thread that draws while another owns the main stream gets a side stream with its own key.
    """

    def __init__(self) -> None:
        self.main: Tensor = wrap(None, _STATE)
        self.lock = Lock()
        self.reset(secrets.randbits(64))

    def reset(self, seed: int) -> None:
        sequence = np.random.SeedSequence(seed % 2**64)
        self.host = np.random.default_rng(sequence)
        self.main._data = _first_state(sequence)
        self.offspring = sequence.spawn(1)[0]
        self.release()

    def release(self) -> None:
        self.owner: threading.Thread | None = None
        self.claimed = threading.local()  # its `stream` is the thread's, once that has drawn

    def claim(self) -> Tensor:
        with self.lock:
            if self.owner is None or not self.owner.is_alive():
                self.owner, stream = threading.current_thread(), self.main
            else:
                stream = wrap(_first_state(self.offspring.spawn(1)[0]), _STATE)
            self.claimed.stream = stream
        return stream

    def visible(self) -> Tensor:
        """The thread's stream. One that has not drawn, such as a saving one, sees the main one."""
        return getattr(self.claimed, "stream", self.main)


def _first_state(sequence: np.random.SeedSequence) -> Host:
    return Host(np.append(sequence.generate_state(2), np.uint32(0)))


_generators = _Generators()


def seed(seed: int) -> None:
    """Restart every random stream: ops, dropout, initializers and shuffling."""
    require_python("seed() restarts the random state")
    _generators.reset(int(seed))


def host_generator() -> np.random.Generator:
    """The NumPy generator for work on the host, such as initializers: it compiles nothing."""
    require_python("random numbers are drawn on the host")
    return _generators.host


def child_seed() -> int:
    """A new seed that follows from the last call of `seed`, and moves no stream."""
    with _generators.lock:
        return int(_generators.offspring.spawn(1)[0].generate_state(1, np.uint64)[0])


def rng_state_from(sequence: np.random.SeedSequence) -> dict[str, Any]:
    """A fresh state for `set_rng_state`."""
    host = np.random.default_rng(sequence).bit_generator.state
    return {"device": _first_state(sequence).array.tolist(), "host": host}


def get_rng_state() -> dict[str, Any]:
    """The state of tracer's own streams, as plain values that `save` can store."""
    require_python("the random state is read")
    offspring = _generators.offspring
    return {
        "device": _generators.visible().tolist(),
        "host": _generators.host.bit_generator.state,
        "offspring": [offspring.entropy, offspring.n_children_spawned],
    }


def set_rng_state(state_list: dict[str, Any]) -> None:
    """Go back to a state from `get_rng_state`."""
    require_python("the random state is set")
    device = np.array(state_list["device"], np.uint32).reshape(3)
    _generators.host.bit_generator.state = state_list["host"]
    if "offspring" in state_list:
        entropy, count = state_list["offspring"]
        _generators.offspring = np.random.SeedSequence(
            entropy, spawn_key=(0,), n_children_spawned=count
        )
    stream = _generators.visible()
    stream._data = Host(device)
    if stream is _generators.main:  # like `seed`, it serves whichever thread draws next
        _generators.release()


def state_tensor() -> Tensor:
    """The tensor that holds the state of this thread's random ops."""
    try:
        stream: Tensor = _generators.claimed.stream
    except AttributeError:
        return _generators.claim()
    return stream


@op("random_next")
def _advance(state: jax.Array) -> tuple[jax.Array, jax.Array]:
    return state, state + jnp.array([0, 0, 1], jnp.uint32)


def next_seed() -> Tensor:
    """The operand for one random op, whose kernel turns it into a JAX key with `as_key`."""
    recorder = modes.recorder
    state = state_tensor() if recorder is None else recorder.outside(state_tensor, "random_state")
    states: tuple[Tensor, Tensor] = _advance(state)
    drawn, following = states
    assign_all([state], [following])
    return drawn


def as_key(seed: jax.Array) -> jax.Array:
    # Adding the draw count to the key spares a second hash per op: near keys are independent.
    words = seed[:2] + jnp.array([0, 1], jnp.uint32) * seed[2]
    key: jax.Array = jax.random.wrap_key_data(words, impl="threefry2x32")
    return key


def state_from_key(key: jax.Array) -> jax.Array:
    """The random state that stands for one of JAX's keys."""
    return jnp.append(jax.random.bits(key, (2,), np.uint32), np.uint32(0))
