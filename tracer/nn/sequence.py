"""Layers that work along the sequences of a Ragged."""

from __future__ import annotations

from typing import Any

from tracer.core.tensor import Tensor
from tracer.nn.functional.ctc import ctc_loss
from tracer.nn.functional.sequence import pool_mode, sequence_pool
from tracer.nn.layer import Layer
from tracer.ragged import Ragged


class SequencePool(Layer):
    """Reduce each sequence to one row; see `functional.sequence_pool`."""

    def __init__(self, pool_type: str, pad_value: float = 0.0, name: str | None = None) -> None:
        super().__init__()
        self.pool_type = pool_mode(pool_type)
        self.pad_value = pad_value

    def forward(self, x: Ragged) -> Any:
        return sequence_pool(x, self.pool_type, self.pad_value)

    def extra_repr(self) -> str:
        return f"pool_type={self.pool_type}, pad_value={self.pad_value}"


class CTCLoss(Layer):
    """Connectionist temporal classification; see `functional.ctc_loss`."""

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__()
        self.blank = blank
        self.reduction = reduction
        self.zero_infinity = zero_infinity

    def forward(
        self,
        log_probs: Tensor | Ragged,
        labels: Tensor | Ragged,
        input_lengths: Tensor | None = None,
        label_lengths: Tensor | None = None,
        norm_by_times: bool = False,
    ) -> Tensor:
        options = (self.blank, self.reduction, norm_by_times, self.zero_infinity)
        return ctc_loss(log_probs, labels, input_lengths, label_lengths, *options)
