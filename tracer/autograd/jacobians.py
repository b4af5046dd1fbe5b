"""Matrices of derivatives. A row takes one backward pass, so it is computed when first read."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tracer.core.autograd.tape import grad
from tracer.core.errors import located
from tracer.core.modes import enable_grad
from tracer.core.tensor import Tensor
from tracer.tensor.creation import zeros_like
from tracer.tensor.manipulation import stack


class Jacobian:
    """The derivatives of `ys` by `xs`. Index it for a Tensor; other uses compute all of it."""

    def __init__(self, ys: Tensor | Jacobian, xs: Tensor, is_batched: bool = False) -> None:
        self._axis = int(is_batched)  # that of the rows, if `ys` has one
        for shape in (ys.shape, xs.shape):
            if (
                len(shape) - self._axis not in (0, 1)
                or shape[: self._axis] != xs.shape[: self._axis]
            ):
                wanted = "[batch] or [batch, size]" if is_batched else "numbers or vectors"
                raise ValueError(
                    located(f"jacobian takes {wanted}, not {ys.shape} and {xs.shape}.")
                )
        self._ys, self._xs = ys, xs
        self._rows: dict[int, Tensor] = {}
        self.shape: list[int] = ys.shape + xs.shape[self._axis :]

    def _row(self, i: int) -> Tensor:
        if i not in self._rows:
            with enable_grad():
                y = self._ys
                if len(y.shape) > self._axis:
                    y = y[:, i] if self._axis else y[i]
                (row,) = grad(_whole(y), self._xs, create_graph=True, allow_unused=True)
            self._rows[i] = zeros_like(self._xs) if row is None else row
        return self._rows[i]

    def _all(self) -> Tensor:
        return self[:] if self.shape else self._row(0)

    def __getitem__(self, index: Any) -> Tensor:
        axis = self._axis
        if len(self._ys.shape) == axis:
            found = self._row(0)[index]
            # As in Paddle, a plain slice keeps an axis for the one output of each sample.
            keeps = axis == 1 and isinstance(index, slice) and self.shape[1:] not in ([], [1])
            return found.unsqueeze(1) if keeps else found
        entries = list(index) if isinstance(index, tuple) else [index]
        rows = list(range(self.shape[axis]))
        if len(entries) > axis and all(isinstance(x, (int, slice)) for x in entries):
            chosen = rows[entries[axis]]
            if chosen != []:
                several = isinstance(entries[axis], slice)
                rows, entries[axis] = (chosen, slice(None)) if several else ([chosen], 0)
        return stack([self._row(i) for i in rows], axis)[tuple(entries)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._all(), name)


def _whole(x: Any) -> Any:
    return x._all() if isinstance(x, Jacobian) else x


def _operator(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: apply(_whole(x), _whole(y))


for _name in "add sub mul truediv floordiv mod pow matmul eq ne lt le gt ge".split():
    setattr(Jacobian, f"__{_name}__", _operator(getattr(operator, _name)))


def jacobian(
    ys: Tensor | Sequence[Tensor], xs: Tensor | Sequence[Tensor], batch_axis: int | None = None
) -> Any:
    """The derivatives of a vector [m] by a vector [n]: [m, n], or [batch, m, n] with a batch.

    Index the result for a Tensor, which has gradients in turn. Lists give tuples, `ys` outermost.
    """
    if batch_axis not in (None, 0):
        raise ValueError(located(f"jacobian: batch_axis is None or 0, not {batch_axis}."))
    if isinstance(ys, (list, tuple)):
        return tuple([jacobian(y, xs, batch_axis) for y in ys])
    if isinstance(xs, (list, tuple)):
        return tuple([jacobian(ys, x, batch_axis) for x in xs])
    return Jacobian(ys, xs, batch_axis is not None)  # type: ignore[arg-type]


def hessian(ys: Tensor, xs: Tensor | Sequence[Tensor], batch_axis: int | None = None) -> Any:
    """The second derivatives of one number, or of one for each sample. See `jacobian`."""
    shape = [] if batch_axis is None else ys.shape[:1]
    if ys.size != (shape[0] if shape else 1):
        raise ValueError(located(f"hessian takes one number, or one a sample, not {ys.shape}."))
    with enable_grad():
        return jacobian(jacobian(ys.reshape(shape), xs, batch_axis), xs, batch_axis)
