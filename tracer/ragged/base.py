"""What a Ragged is made of. This is all that the rule of an op needs to know of it."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NoReturn, Self

from tracer.core.dispatch import Composite
from tracer.core.dtypes import DType
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.ir.types import TensorType

_new = object.__new__


class RowCount(enum.Enum):
    """`x.shape[0]` of a Ragged. It equals -1 and stands for it in a shape, but is no number.

    As an int it would make `x.sum() / x.shape[0]` negative, and `range(x.shape[0])` empty.
    """

    UNKNOWN = -1

    def __eq__(self, other: object) -> bool:
        return other is self or other == -1

    def __hash__(self) -> int:
        return hash(-1)

    def __repr__(self) -> str:
        return "-1"

    __str__ = __repr__

    def refuse(self, *operands: object, **options: object) -> NoReturn:
        raise TypeError(
            located(
                "shape[0] of a Ragged is not a number: it stands for -1 in a shape. The number of "
                "sequences is len(x), and that of rows x.lengths.sum(). See also x.positions."
            )
        )


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow")
_OTHER_USES = ("index", "int", "float", "bool", "array", "neg", "abs", "lt", "le", "gt", "ge")
for _name in (*_ARITHMETIC, *[f"r{name}" for name in _ARITHMETIC], *_OTHER_USES):
    setattr(RowCount, f"__{_name}__", RowCount.refuse)

ROWS = RowCount.UNKNOWN


class RaggedBase(Composite):
    """Rows, and for each level the offsets that divide them up."""

    __slots__ = ("_levels", "_rows")

    _rows: Tensor  # at a capacity; see tracer.ragged.layout
    _levels: tuple[Tensor, ...]  # int32 offsets, outermost first; an inner level has a capacity

    @property
    def dtype(self) -> DType:
        """The dtype of `values`."""
        return self._rows.dtype

    @property
    def ndim(self) -> int:
        """The number of axes of `values`."""
        return len(self._rows._type.shape)

    @property
    def shape(self) -> list[int]:
        """The shape of `values`, with -1 for the number of rows. Arithmetic on that raises."""
        return [ROWS, *self._rows.shape[1:]]  # type: ignore[list-item]

    @property
    def lod_level(self) -> int:
        """The number of levels: 1 or 2."""
        return len(self._levels)

    @property
    def stop_gradient(self) -> bool:
        """Whether gradients stop here. Set it to False on an input to get its `grad`."""
        return self._rows.stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self._rows.stop_gradient = stop

    @property
    def _type(self) -> TensorType:
        return self._rows._type

    def _with_rows(self, rows: Tensor) -> Self:
        batch = _new(type(self))
        batch._rows, batch._levels = rows, self._levels
        return batch

    def _parts(self) -> tuple[Tensor, ...]:
        return (self._rows, *self._levels)

    @classmethod
    def _from_parts(cls, parts: Sequence[Tensor]) -> Self:
        batch = _new(cls)
        batch._rows, batch._levels = parts[0], tuple(parts[1:])
        return batch
