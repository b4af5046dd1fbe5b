"""Clipping the gradients that parameters hold."""

from __future__ import annotations

from collections.abc import Iterable

import jax.numpy as jnp
from jax import Array

from tracer.core.checks import check
from tracer.core.dispatch import op
from tracer.core.errors import located
from tracer.core.modes import no_grad, traceable
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import widened
from tracer.tensor.arithmetic import clip
from tracer.tensor.creation import zeros
from tracer.tensor.elementwise import isfinite
from tracer.tensor.norms import p_norm


@op("clip_grad_norm", differentiable=False)
def _clip_norm(limit: Array, *gradients: Array, p: str) -> list[Array]:
    norms = [p_norm(widened(x), p=p, axis=None, keepdim=False) for x in gradients]
    total = p_norm(jnp.stack(norms), p=p, axis=None, keepdim=False)
    factor = jnp.minimum(limit / (total + 1e-6), 1)
    return [total, *[(x * factor).astype(x.dtype) for x in gradients]]


@traceable
def _clipped(gradients: list[Tensor], limit: float, p: float, strict: bool) -> list[Tensor]:
    results = list(_clip_norm(limit, *gradients, p=str(float(p))))
    if strict:
        error = RuntimeError(located("clip_grad_norm_: the norm of the gradients is not finite."))
        check(isfinite(results[0]), error)
    return results


def _with_gradients(parameters: Tensor | Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    pairs = [(p, p.grad) for p in ([parameters] if isinstance(parameters, Tensor) else parameters)]
    return [(p, gradient) for p, gradient in pairs if gradient is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale all gradients alike, to a joint norm of at most `max_norm`. Returns the norm before."""
    pairs = _with_gradients(parameters)
    if not pairs:
        return zeros([])
    total, *scaled = _clipped([g for _, g in pairs], max_norm, norm_type, error_if_nonfinite)
    for (parameter, _), gradient in zip(pairs, scaled):
        parameter.grad = gradient
    return total


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit every element of the gradients to [-clip_value, clip_value]."""
    with no_grad():
        for parameter, gradient in _with_gradients(parameters):
            parameter.grad = clip(gradient, -clip_value, clip_value)
