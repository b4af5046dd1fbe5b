"""Describes an argument without giving its numbers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.core.dtypes import DType, DTypeLike, as_dtype, int32, int64
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.ragged.base import ROWS


class InputSpec:
    """The shape and dtype of one input of a saved Program. None or -1 is a size that may vary.

    With `lod_level` 1 or 2 the input is a Ragged, and `shape` is that of its `values`: `[None]` for
    token ids. It may hold any number of sequences. With `stop_gradient`, no gradient ever flows
    from the saved Program to this input.
    """

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
        *,
        lod_level: int = 0,
    ) -> None:
        if not isinstance(shape, list | tuple):
            raise TypeError(f"InputSpec: shape must be a list such as [None, 4], not {shape!r}.")
        self.shape = tuple(-1 if n is None or n is ROWS else operator.index(n) for n in shape)
        if any(n < -1 for n in self.shape):
            raise ValueError(f"InputSpec: a size is None, -1 or at least 0, unlike in {shape}.")
        if lod_level not in (0, 1, 2):
            raise ValueError(f"InputSpec: lod_level must be 0, 1 or 2, not {lod_level!r}.")
        if lod_level and self.shape[:1] != (-1,):
            raise ValueError(
                f"InputSpec: a Ragged's shape starts with None, for its rows, unlike {shape}."
            )
        if name is not None and not isinstance(name, str):
            raise TypeError(f"InputSpec: name must be a string, not {name!r}.")
        self.dtype: DType = as_dtype(dtype)
        self.name = name
        self.stop_gradient = stop_gradient
        self.lod_level = lod_level

    @classmethod
    def from_tensor(cls, tensor: Tensor | Ragged, name: str | None = None) -> InputSpec:
        """The spec that fits exactly this Tensor's shape, or any batch with this Ragged's rows."""
        if not isinstance(tensor, Tensor | Ragged):
            raise TypeError(f"from_tensor takes a Tensor or a Ragged, not {type(tensor).__name__}.")
        levels = tensor.lod_level if isinstance(tensor, Ragged) else 0
        return cls(tensor.shape, tensor.dtype, name, lod_level=levels)

    @classmethod
    def from_numpy(cls, ndarray: np.ndarray, name: str | None = None) -> InputSpec:
        """The spec that fits exactly this array's shape."""
        return cls(ndarray.shape, ndarray.dtype.name, name)

    def batch(self, batch_size: int | None) -> InputSpec:
        """Put an axis in front, in place."""
        self._require_dense("batch")
        self.shape = InputSpec([batch_size, *self.shape]).shape
        return self

    def unbatch(self) -> InputSpec:
        """Remove the first axis, in place."""
        self._require_dense("unbatch")
        if not self.shape:
            raise ValueError("InputSpec.unbatch: the shape has no axis to remove.")
        self.shape = self.shape[1:]
        return self

    def _require_dense(self, method: str) -> None:
        if self.lod_level:
            raise ValueError(f"InputSpec.{method}: a Ragged is a batch already. Set lod_level.")

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"dtype": self.dtype.name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle of version 0.1 has a copy of NumPy's int32 for int64, and ours for int32.
        dtype = state["dtype"]
        is_int64 = isinstance(dtype, np.dtype) and dtype == int32 and dtype is not int32
        vars(self).update(state, dtype=int64 if is_int64 else as_dtype(dtype))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype, self.lod_level))

    def __repr__(self) -> str:
        levels = f", lod_level={self.lod_level}" if self.lod_level else ""
        return f"InputSpec(shape={self.shape}, dtype={self.dtype}, name={self.name}{levels})"
