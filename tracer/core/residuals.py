"""A forward and a backward executable, and what passes between them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax


class Residuals:
    """Splits a differentiable function in two executables.

    `forward(*inputs)` returns the outputs and a pytree to save; `backward(saved, cotangents, key)`
    takes that pytree and a static key. XLA would copy a saved array that is merely an input or an
    output, so those are not returned again: `self.backward` picks them from the caller's arrays.
    """

    def __init__(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        self._forward = forward
        self._backward = backward
        self._executables: dict[Hashable, Callable[..., Any]] = {}
        self.forward = jax.jit(self._flat_forward)  # returns the outputs, then the residuals

    def _flat_forward(self, *inputs: Any) -> tuple[Any, ...]:
        outputs, saved = self._forward(*inputs)
        leaves, tree = jax.tree.flatten(saved)
        arrays = [*inputs, *outputs]
        position = {id(array): i for i, array in enumerate(arrays)}
        for leaf in leaves:
            if isinstance(leaf, jax.core.Tracer) and id(leaf) not in position:
                position[id(leaf)] = len(arrays)
                arrays.append(leaf)
        # A leaf is a position in the caller's arrays, or a constant in a 1-tuple.
        plan = [position[id(x)] if isinstance(x, jax.core.Tracer) else (x,) for x in leaves]
        self._tree, self._plan = tree, plan
        self._needed = sorted({step for step in plan if isinstance(step, int)})
        return tuple(arrays[len(inputs) :])

    def backward(self, arrays: Sequence[Any], cotangents: Any, key: Hashable) -> Any:
        """`arrays` are the inputs of a forward call followed by all that it returned."""
        executable = self._executables.get(key)
        if executable is None:

            def backward(needed: list[Any], cotangents: Any) -> Any:
                known = dict(zip(self._needed, needed, strict=True))
                leaves = [known[x] if isinstance(x, int) else x[0] for x in self._plan]
                return self._backward(jax.tree.unflatten(self._tree, leaves), cotangents, key)

            executable = self._executables[key] = jax.jit(backward)
        return executable([arrays[i] for i in self._needed], cotangents)
