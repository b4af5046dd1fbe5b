"""Variants of `dropout`."""

from __future__ import annotations

from typing import Any

from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import Rows, is_channel_last, require_rank
from tracer.nn.functional.common import check_probability, dropout, never_drops

_SATURATION = -1.7580993408473766  # what `selu` tends to for negative inputs


def dropout3d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Zero each whole channel of each volume with probability `p`."""
    require_rank(x, (5,), "dropout3d")
    return dropout(x, p, (0, 4 if is_channel_last(data_format, 3) else 1), training)


def alpha_dropout(x: Rows, p: float = 0.5, training: bool = True, name: str | None = None) -> Rows:
    """Dropout for `selu`: it keeps a mean of 0 and a variance of 1 (Klambauer et al., 2017)."""
    check_probability(p)
    if not training or never_drops(p):
        return x
    if p == 1:
        return dropout(x, p)
    raised: Any = dropout(x - _SATURATION, p, mode="downscale_in_infer")
    result: Rows = (raised + _SATURATION * (1 - p)) * ((1 - p) * (1 + p * _SATURATION**2)) ** -0.5
    return result
