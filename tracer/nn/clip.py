"""Gradient clipping. An optimizer runs it inside its one update op."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from tracer.core.dispatch import op
from tracer.core.tensor import Tensor

__all__ = ["ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue"]


def clip_stacks(
    stacks: Sequence[jax.Array], kind: str, low: jax.Array | None, high: jax.Array
) -> list[jax.Array]:
    """Clip gradients. Each array is a stack of them, one to each index of its first axis."""
    if kind == "value":
        return [jnp.clip(x, low, high) for x in stacks]
    squares = [jnp.sum(x * x, tuple(range(1, x.ndim)), keepdims=True) for x in stacks]
    if kind == "global_norm":
        squares = [sum((jnp.sum(x) for x in squares), jnp.float32(0))] * len(stacks)
    norms = map(jnp.sqrt, squares)
    return [x * jnp.where(n <= high, 1, high / n).astype(x.dtype) for x, n in zip(stacks, norms)]


@op("clip_gradients", differentiable=False)
def _clip(
    low: jax.Array | None, high: jax.Array, *gradients: jax.Array, kind: str
) -> list[jax.Array]:
    stacks = [x[None].astype(jnp.promote_types(x.dtype, jnp.float32)) for x in gradients]
    return [y[0].astype(x.dtype) for x, y in zip(gradients, clip_stacks(stacks, kind, low, high))]


class GradientClip:
    """What the three clips share. A parameter with `need_clip=False` takes no part."""

    def _rule(self) -> tuple[str, float | None, float]:
        """The kind, and the lower and upper bound."""
        raise NotImplementedError

    def __call__(
        self, params_grads: Sequence[tuple[Tensor, Tensor | None]]
    ) -> list[tuple[Tensor, Tensor]]:
        """Clip (parameter, gradient) pairs, leaving out those with no gradient."""
        pairs = [(p, g) for p, g in params_grads if g is not None]
        chosen = [i for i in range(len(pairs)) if getattr(pairs[i][0], "need_clip", True)]
        if chosen:
            kind, low, high = self._rule()
            for i, clipped in zip(
                chosen, _clip(low, high, *[pairs[i][1] for i in chosen], kind=kind)
            ):
                pairs[i] = (pairs[i][0], clipped)
        return pairs


class ClipGradByValue(GradientClip):
    """Limits every element to [min, max]. `min` defaults to `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max = float(max)
        self.min = -self.max if min is None else float(min)
        if not self.min <= self.max:
            raise ValueError(f"ClipGradByValue: min is {self.min}, which is above max, {self.max}.")

    def _rule(self) -> tuple[str, float | None, float]:
        return "value", self.min, self.max


class ClipGradByNorm(GradientClip):
    """Scales each gradient whose L2 norm is above `clip_norm` down to that norm."""

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = _checked_norm(clip_norm)

    def _rule(self) -> tuple[str, float | None, float]:
        return "norm", None, self.clip_norm


class ClipGradByGlobalNorm(GradientClip):
    """Scales all gradients of a parameter group alike, to a joint L2 norm of at most `clip_norm`.

    `auto_skip_clip` makes no difference: gradients within the limit never change.
    """

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False
    ) -> None:
        self.clip_norm = _checked_norm(clip_norm)
        self.group_name = group_name

    def _rule(self) -> tuple[str, float | None, float]:
        return "global_norm", None, self.clip_norm


def _checked_norm(clip_norm: float) -> float:
    if not clip_norm >= 0:
        raise ValueError(f"clip_norm must be 0 or more, not {clip_norm}.")
    return float(clip_norm)
