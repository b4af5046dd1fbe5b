"""Non-maximum suppression."""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.core import dispatch
from tracer.core.checks import bounded, check
from tracer.core.errors import located
from tracer.core.modes import traceable
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import widened
from tracer.tensor.arguments import sorting_order
from tracer.tensor.creation import to_tensor
from tracer.tensor.selection import masked_select


@dispatch.op("nms", differentiable=False)
def _nms(
    boxes: Array,
    scores: Array | None,
    kinds: Array | None,
    wanted: Array | None,
    threshold: Array,
    most: Array | None,
) -> tuple[Array, Array]:
    """The boxes' positions from best to worst, and whether each of those is kept."""
    if boxes.shape[1:] != (4,):
        raise ValueError("boxes must be [count, 4].")
    if any(x is not None and x.shape != boxes.shape[:1] for x in (scores, kinds)):
        raise ValueError("scores and category_idxs must have one number for each box.")
    ranks = jnp.arange(boxes.shape[0], dtype=np.int32)
    order = ranks if scores is None else sorting_order(scores, 0, descending=True)
    waiting = jnp.ones(ranks.shape, bool)
    if isinstance(boxes.shape[0], int) and not boxes.shape[0]:
        return order.astype(int), waiting
    left, top, right, bottom = jnp.unstack(widened(boxes)[order], axis=1)
    areas = jnp.maximum(right - left, 0) * jnp.maximum(bottom - top, 0)
    kinds = None if kinds is None else kinds[order]
    if kinds is not None and wanted is not None:
        waiting = jnp.any(kinds[:, None] == wanted.ravel(), 1)

    # One turn for each box that is kept, so no table of all pairs is ever made.
    def keep_best(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        waiting, kept, count = state
        best = lax.argmax(waiting, 0, np.int32)
        width = jnp.minimum(right, right[best]) - jnp.maximum(left, left[best])
        height = jnp.minimum(bottom, bottom[best]) - jnp.maximum(top, top[best])
        shared = jnp.maximum(width, 0) * jnp.maximum(height, 0)
        beaten = shared / (areas[best] + areas - shared) > threshold
        if kinds is not None:
            beaten &= kinds == kinds[best]
        return waiting & ~beaten & (ranks != best), kept | (ranks == best), count + 1

    def goes_on(state: tuple[Array, Array, Array]) -> Array:
        return state[0].any() if most is None else state[0].any() & (state[2] < most.reshape(()))

    start = (waiting, jnp.zeros_like(waiting), jnp.zeros((), np.int32))
    return order.astype(int), lax.while_loop(goes_on, keep_best, start)[1]


@traceable
def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | Tensor | None = None,
    top_k: int | None = None,
) -> Tensor:
    """The positions of the boxes that no better kept box overlaps, best first, at most `top_k`.

    Boxes overlap if their intersection over their union exceeds `iou_threshold`. With no `scores`,
    an earlier box is better. With `category_idxs`, only boxes of one category compete, and those
    outside `categories` are dropped. In a whole trace the result's length is a free size.
    """
    if categories is not None and category_idxs is None:
        raise ValueError(located("nms: categories needs category_idxs, the category of each box."))
    check(iou_threshold >= 0, ValueError(located("nms: iou_threshold must be at least 0.")))
    if top_k is not None:
        check(top_k >= 0, ValueError(located("nms: top_k must be at least 0, or None for all.")))
    wanted = categories
    if categories is not None and not isinstance(categories, Tensor):
        wanted = to_tensor(list(categories), "int64")
    order, kept = _nms(boxes, scores, category_idxs, wanted, iou_threshold, top_k)
    return masked_select(bounded(order, 0, boxes.shape[0] - 1), kept)
