"""Rules for primitives that combine entries along an axis."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tracer.sizes.extents import is_free
from tracer.sizes.step import Step, identity, rule


@rule(*[f"reduce_{name}" for name in ("sum", "prod", "max", "min", "and", "or", "xor")])
@rule("argmax", "argmin")
def _reduce(step: Step) -> Any:
    """A live entry that ties with the identity still wins an argmax, since it comes first."""
    operation = step.eqn.primitive.name.removeprefix("reduce_").removeprefix("arg")
    return step.bind(step.masked(0, step["axes"], identity(operation, step.operands[0].dtype)))


@rule("reduce")
def _reduce_by_function(step: Step) -> Any:
    count = len(step.operands) // 2
    initial = step.operands[count:]
    return step.bind(
        *[step.masked(i, step["dimensions"], initial[i]) for i in range(count)], *initial
    )


@rule("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp")
def _accumulate(step: Step) -> Any:
    fill = identity(step.eqn.primitive.name.removeprefix("cum"), step.operands[0].dtype)
    return step.bind(step.masked(0, [step["axis"]], fill))


@rule("dot_general")
def _contract(step: Step) -> Any:
    """Both sides are masked, since zero times NaN is NaN."""
    (left, right), _ = step["dimension_numbers"]
    return step.bind(step.masked(0, left, 0), step.masked(1, right, 0))


@rule("sort")
def _sort(step: Step) -> Any:
    live = step.extents.live(step.shapes[0], [step["dimension"]])
    if live is None:
        return step.bind()
    return step.bind(~live, *step.operands, num_keys=step["num_keys"] + 1)[1:]


@rule("top_k")
def _top_k(step: Step) -> Any:
    x, axis = step.operands[0], step["axis"]
    k = min(step.extents.capacity(step["k"]), x.shape[axis])
    values, places = step.bind(step.masked(0, [axis], identity("max", x.dtype)), k=k)
    if not is_free(step.shapes[0][axis]) or not jnp.issubdtype(x.dtype, jnp.floating):
        return values, places
    # A NaN whose sign is set ranks below the spare entries, which must not take its place.
    is_low = step.extents.masked(jnp.isnan(x) & jnp.signbit(x), step.shapes[0], [axis], False)
    others = step.extents.size(step.shapes[0][axis]) - is_low.sum(axis, np.int32, keepdims=True)
    ranks = lax.broadcasted_iota(np.int32, places.shape, axis) - others
    lows = step.bind(is_low.astype(np.float32), k=k)[1]
    places = jnp.where(ranks < 0, places, jnp.take_along_axis(lows, ranks, axis, mode="clip"))
    return jnp.take_along_axis(x, places, axis, mode="clip"), places
