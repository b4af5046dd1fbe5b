"""`recompute`, at the path where Paddle has it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tracer.core.autograd.recomputation import recomputed
from tracer.core.errors import located
from tracer.core.modes import is_grad_enabled

__all__ = ["recompute"]

R = TypeVar("R")


def recompute(function: Callable[..., R], *args: Any, **kwargs: Any) -> R:
    """`function(*args, **kwargs)`, with its activations computed again in the backward pass.

    Only what the function reads from outside is kept meanwhile. Results and gradients are those of
    a plain call. Its ops are repeated and its Python is not, so dropout drops the same cells and
    batch norm's statistics are updated once. That holds for any value of Paddle's options
    `preserve_rng_state` and `use_reentrant`, which are not passed on.
    """
    if kwargs.get("offload_indices"):
        raise NotImplementedError(located("recompute: offload_indices is not supported."))
    options = ("preserve_rng_state", "use_reentrant", "offload_indices")
    given = {name: value for name, value in kwargs.items() if name not in options}
    if not is_grad_enabled():
        return function(*args, **given)
    return recomputed(lambda: function(*args, **given))
