"""One result for an export, where a branch on sizes gives shapes that only look different.

`if n % 8: x = pad(x)` leaves `n` rows or `n + -n % 8`, and the second is right on both sides. JAX
cannot prove that, so it is tried on many sizes here, and the export checks it again on each call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.ir.block import Block
from tracer.ir.passes import live_ops
from tracer.ir.sizes import ON_ARRAYS, evaluate_size, names_in
from tracer.runtime.lowering import evaluate
from tracer.sizes import declare, fit, is_free, run_at_capacity

_LARGEST = 1024  # size that is tried


def merged(program: Block, output: int, chosen: jax.Array, options: Sequence[object]) -> Any:
    """`options[chosen]`, or None unless sizes alone make that choice and one shape serves all."""
    ops, needed = live_ops(program.ops, [program.outputs[output]])
    dims: list[Any] = [dim for value in program.inputs for dim in value.shape if is_free(dim)]
    trees = set(map(jax.tree.structure, options))
    if not dims or len(trees) > 1 or any(value in needed for value in program.inputs):
        return None
    names = list(dict.fromkeys(names_in(str(dims))))
    variables = jax.export.symbolic_shape(", ".join(names), scope=dims[0].scope)

    def choose(sizes: jax.Array) -> jax.Array:
        for size, variable in zip(sizes, variables):
            declare(size, variable, _LARGEST)
        return evaluate(Block([], ops, [program.outputs[output]]), [])[0]

    samples = _samples(len(names))
    each = jax.vmap(lambda sizes: run_at_capacity(choose, [sizes], [sizes.shape])[0])
    # Compiled apart, or it would become a part of the export that is being traced.
    taken = np.asarray(jax.jit(each).lower(samples).compile()(samples), int)
    sizes = dict(zip(names, samples.T.astype(int)))
    leaves = [_one_of(x, chosen, sizes, taken) for x in zip(*map(jax.tree.leaves, options))]
    return None if any(x is None for x in leaves) else jax.tree.unflatten(trees.pop(), leaves)


def _samples(count: int) -> np.ndarray:
    """Rows of sizes. In the first ones all are equal, so that all are multiples of a number."""
    equal = np.arange(1, _LARGEST + 1).repeat(count).reshape(-1, count)
    random = np.random.default_rng(0).integers(1, 33, (4096, count))
    return np.concatenate([equal, random, random * 32]).astype(np.int32)


def _one_of(
    arrays: Sequence[Any], chosen: jax.Array, sizes: dict[str, np.ndarray], taken: np.ndarray
) -> jax.Array | None:
    """They must be floats, since only those can be marked if a call finds that no shape serves."""
    if not all(isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jnp.floating) for x in arrays):
        return None
    if len({(x.dtype, x.ndim) for x in arrays}) > 1:
        return None

    def lengths(x: jax.Array) -> list[np.ndarray]:
        return [evaluate_size(str(n), sizes, ON_ARRAYS) + 0 * taken for n in (1, *x.shape)]

    shapes = np.array(list(map(lengths, arrays)))  # [options, axes, samples]
    true = np.take_along_axis(shapes, taken[None, None], 0)[0]
    shape = next((x.shape for x, own in zip(arrays, shapes) if (own == true).all()), None)
    if shape is None:
        return None
    fitted = [
        jnp.where(jnp.array_equal(jnp.array(x.shape), jnp.array(shape)), fit(x, shape), jnp.nan)
        for x in arrays
    ]
    return jax.lax.select_n(chosen.astype(np.int32), *fitted)
