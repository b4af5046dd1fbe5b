"""A forward and a backward executable, and what passes between them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from tracer.core import x64


@dataclass
class _SavedTree:
    """How to rebuild the saved pytree, found when the forward pass is traced."""

    tree: Any = None
    # For each leaf, a position in the caller's arrays, or a constant in a 1-tuple.
    leaves: Sequence[Any] = ()
    needed: Sequence[int] = ()


class Residuals:
    """Splits a differentiable function in two executables.

    `forward(*inputs)` returns the outputs and a pytree to save; `backward(saved, cotangents, key)`
    takes that pytree and a static key. XLA would copy a saved array that is merely an input or an
    output, so those are not returned again: `self.backward` picks them from the caller's arrays.
    """

    def __init__(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        # The jitted functions do not refer to `self`, so they are freed as soon as it is.
        saved_tree = self._saved_tree = _SavedTree()
        self._backward = backward
        self._executables: dict[Hashable, Callable[..., Any]] = {}

        def flat_forward(*inputs: Any) -> tuple[Any, ...]:
            outputs, saved = forward(*inputs)
            leaves, saved_tree.tree = jax.tree.flatten(saved)
            arrays = [*inputs, *outputs]
            position = {id(array): i for i, array in enumerate(arrays)}
            for leaf in leaves:
                if isinstance(leaf, jax.core.Tracer) and id(leaf) not in position:
                    position[id(leaf)] = len(arrays)
                    arrays.append(leaf)
            saved_tree.leaves = [
                position[id(x)] if isinstance(x, jax.core.Tracer) else (x,) for x in leaves
            ]
            saved_tree.needed = sorted({x for x in saved_tree.leaves if isinstance(x, int)})
            return tuple(arrays[len(inputs) :])

        self.forward = x64.jit(flat_forward)  # returns the outputs, then the residuals

    def backward(self, arrays: Sequence[Any], cotangents: Any, key: Hashable) -> Any:
        """`arrays` are the inputs of a forward call followed by all that it returned."""
        saved_tree, executable = self._saved_tree, self._executables.get(key)
        if executable is None:
            run = self._backward

            def backward(needed: list[Any], cotangents: Any) -> Any:
                known = dict(zip(saved_tree.needed, needed, strict=True))
                leaves = [known[x] if isinstance(x, int) else x[0] for x in saved_tree.leaves]
                return run(jax.tree.unflatten(saved_tree.tree, leaves), cotangents, key)

            executable = self._executables[key] = x64.jit(backward)
        return executable([arrays[i] for i in saved_tree.needed], cotangents)
