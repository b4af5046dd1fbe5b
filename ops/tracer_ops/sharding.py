"""What `jax.shard_map` does for JAX's own ops, but not for a custom rule or a native call."""

from collections.abc import Sequence
from typing import TypeVar

import jax

_Tree = TypeVar("_Tree")


def vary_alike(arrays: _Tree) -> _Tree:
    """Mark every array of a tree as varying over each mesh axis that any of them varies over.

    The mark's transpose is what sums the gradient of a table that all devices share.
    """
    axes = {axis for array in jax.tree.leaves(arrays) for axis in _varying_axes(array)}
    if axes:
        arrays = jax.tree.map(
            lambda array: jax.lax.pcast(
                array, tuple(sorted(axes - _varying_axes(array))), to="varying"
            ),
            arrays,
        )
    return arrays


def is_sharded_by_hand(arrays: Sequence[jax.Array]) -> bool:
    """Whether any of the arrays differs between the devices of a `jax.shard_map`."""
    return any(map(_varying_axes, arrays))


def _varying_axes(array: jax.Array) -> set[str]:
    return set(jax.typeof(array).manual_axis_type.varying)
