"""The random state. It is a tensor, so a Program takes it as an input and returns the next one."""

from __future__ import annotations

import secrets
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.dispatch import op
from tracer.core.modes import modes, require_python
from tracer.core.storage import Host
from tracer.core.tensor import Tensor, assign_all, wrap
from tracer.ir.types import tensor_type

_STATE = tensor_type((3,), np.uint32)  # two words of key, and the number of draws so far


class _Generators:
    def __init__(self) -> None:
        self.device: Tensor = wrap(None, _STATE)
        self.reset(secrets.randbits(64))

    def reset(self, seed: int) -> None:
        sequence = np.random.SeedSequence(seed % 2**64)
        self.host = np.random.default_rng(sequence)
        self.device._data = Host(np.append(sequence.generate_state(2), np.uint32(0)))


_generators = _Generators()


def seed(seed: int) -> None:
    """Restart every random stream: ops, dropout, initializers and shuffling."""
    require_python("seed() restarts the random state")
    _generators.reset(int(seed))


def host_generator() -> np.random.Generator:
    """The NumPy generator for work on the host, such as initializers: it compiles nothing."""
    require_python("random numbers are drawn on the host")
    return _generators.host


def get_rng_state() -> dict[str, Any]:
    """The state of every random stream, as plain values that `save` can store."""
    require_python("the random state is read")
    return {"device": _generators.device.tolist(), "host": _generators.host.bit_generator.state}


def set_rng_state(state_list: dict[str, Any]) -> None:
    """Go back to a state from `get_rng_state`."""
    require_python("the random state is set")
    device = np.array(state_list["device"], np.uint32).reshape(3)
    _generators.host.bit_generator.state = state_list["host"]
    _generators.device._data = Host(device)


def state_tensor() -> Tensor:
    """The tensor that holds the state of the random ops."""
    return _generators.device


@op("random_next")
def _advance(state: jax.Array) -> tuple[jax.Array, jax.Array]:
    return state, state + jnp.array([0, 0, 1], jnp.uint32)


def next_seed() -> Tensor:
    """The operand for one random op, whose kernel turns it into a JAX key with `as_key`."""
    state = _generators.device
    if modes.recorder is not None:
        state = modes.recorder.outside(state, "random_state")
    states: tuple[Tensor, Tensor] = _advance(state)
    drawn, following = states
    assign_all([state], [following])
    return drawn


def as_key(seed: jax.Array) -> jax.Array:
    # Adding the draw count to the key spares a second hash per op: near keys are independent.
    words = seed[:2] + jnp.array([0, 1], jnp.uint32) * seed[2]
    key: jax.Array = jax.random.wrap_key_data(words, impl="threefry2x32")
    return key
