"""Weight decay that is added to the gradient. Give one to an optimizer or to a `ParamAttr`."""

from __future__ import annotations

__all__ = ["L1Decay", "L2Decay"]


class _Decay:
    _kind: str

    def __init__(self, coeff: float = 0.0) -> None:
        if not isinstance(coeff, int | float):
            raise TypeError(f"{type(self).__name__} takes a number, not {type(coeff).__name__}.")
        self._coeff = coeff

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._coeff})"


class L1Decay(_Decay):
    """Adds `coeff * sign(parameter)` to the gradient, after clipping."""

    _kind = "l1"


class L2Decay(_Decay):
    """Adds `coeff * parameter` to the gradient, after clipping."""

    _kind = "l2"
