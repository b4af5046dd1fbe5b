"""Paddle's functions for `if` and `while`. `to_static` reads them as it reads those statements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracer.core.tensor import Tensor


def cond(
    pred: Tensor,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """`true_fn() if pred else false_fn()`. A function that is left out gives None."""
    if pred:
        return None if true_fn is None else true_fn()
    return None if false_fn is None else false_fn()


def case(
    pred_fn_pairs: Sequence[tuple[Tensor, Callable[[], Any]]],
    default: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """Call the first function whose condition holds, or else `default`, or else the last one."""
    for pred, function in pred_fn_pairs:
        if pred:
            return function()
    return pred_fn_pairs[-1][1]() if default is None else default()


def while_loop(
    cond: Callable[..., Tensor],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> list[Any]:
    """`while cond(*loop_vars): loop_vars = body(*loop_vars)`. `is_test` changes no result."""
    values = list(loop_vars)
    while cond(*values):
        result = body(*values)
        values = list(result) if isinstance(result, (list, tuple)) else [result]
    return values
