"""Layers that work along the sequences of a Ragged."""

from __future__ import annotations

from typing import Any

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
