"""Which rows of an array hold data, as the native layers take it.

They take [groups, rows, width], and `sizes`: the true sizes of the first two axes. So they are
right at any capacity, and spend no time on the spare rows.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def true_sizes(x: Array) -> Array:
    """Those of the first two axes. They may be symbolic."""
    return jnp.stack([jnp.asarray(size, np.int32) for size in x.shape[:2]])


def grouped(x: Array, count: Array | None) -> tuple[Array, Array]:
    """`x` in groups, and the sizes. With `count`, only `x[:count]` is live."""
    *lead, width = x.shape
    # At a capacity, merging a free axis into those before it would move the rows.
    cut = max((i for i, size in enumerate(lead) if type(size) is not int), default=0)
    cut = cut if count is None else 0
    groups = x.reshape(math.prod(lead[:cut]), math.prod(lead[cut:]), width)
    if count is None:
        return groups, true_sizes(groups)
    return groups, jnp.array([1, count * math.prod(lead[1:])], np.int32)


def is_live(x: Array, sizes: Array) -> Array:
    groups, rows = (lax.broadcasted_iota(np.int32, x.shape, i) < sizes[i] for i in range(2))
    return groups & rows
