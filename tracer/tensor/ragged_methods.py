"""A Ragged's operators and methods: those of Tensor that have a meaning on it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tracer.core import gradients, ragged_rows, tape
from tracer.core.dispatch import Composite, copy_of, filled
from tracer.core.errors import located
from tracer.core.ragged import Ragged
from tracer.core.ragged_rules import RULES, rows_like
from tracer.core.registry import OPS
from tracer.core.tensor import Tensor
from tracer.tensor import indexing, ragged_ops  # noqa: F401  (it fills RULES)
from tracer.tensor.methods import TensorMethods

# Methods that are not named after their op.
_ALSO = (
    "amax amin astype broadcast_to chunk clone dim is_floating_point mm mod ndimension norm to "
    "unstack"
)


def _getitem(x: Any, index: Any) -> Any:
    """`x[i]` is one item, `x[a:b]` or `x[[i, j]]` some of them, and `x[..., j]` a feature."""
    if not isinstance(index, tuple):
        return x._select(index)
    if index[:1] != () and index[0] is ...:
        return indexing.getitem(x, index)
    raise IndexError(
        located(
            "Index a Ragged as x[i] for a sequence or x[..., j] for a feature. For the first row "
            "of each sequence, use F.sequence_first_step."
        )
    )


def _backward(x: Any, grad_tensor: Ragged | None = None, retain_graph: bool = False) -> None:
    """Add the gradient of the sum of the rows, weighted by `grad_tensor`, to every leaf's."""
    if not isinstance(grad_tensor, Ragged | None):
        raise TypeError(located("The gradient of a Ragged is a Ragged of the same lengths."))
    seed = filled(x._type, 1) if grad_tensor is None else rows_like(x, grad_tensor, "backward")
    tape.backward([x._rows], [ragged_rows.mask(seed, x._levels[-1], 0)], retain_graph)


def _detach(x: Any) -> Any:
    """The same numbers, cut off from the tape."""
    return x._with_rows(copy_of(x._rows))


def _clear_gradient(x: Any, set_to_zero: bool = True) -> None:
    """Make `grad` read as zeros, or as None."""
    gradients.clear_gradient(x._rows, set_to_zero)


def _operator(name: str) -> Callable[..., Ragged]:
    method: Callable[..., Ragged] = getattr(Tensor, f"__{name}__")
    return method


class RaggedMethods(Composite):
    __getitem__ = _getitem
    backward = _backward
    detach = _detach
    clear_grad = clear_gradient = _clear_gradient

    __add__, __radd__ = _operator("add"), _operator("radd")
    __sub__, __rsub__ = _operator("sub"), _operator("rsub")
    __mul__, __rmul__ = _operator("mul"), _operator("rmul")
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("rtruediv")
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("rfloordiv")
    __mod__, __rmod__ = _operator("mod"), _operator("rmod")
    __pow__, __rpow__ = _operator("pow"), _operator("rpow")
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("rmatmul")
    __and__, __rand__ = _operator("and"), _operator("rand")
    __or__, __ror__ = _operator("or"), _operator("ror")
    __xor__, __rxor__ = _operator("xor"), _operator("rxor")
    __lshift__, __rshift__ = _operator("lshift"), _operator("rshift")
    __eq__: Any = _operator("eq")
    __ne__: Any = _operator("ne")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __neg__, __pos__ = _operator("neg"), _operator("pos")
    __abs__, __invert__ = _operator("abs"), _operator("invert")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


for _name, _member in vars(TensorMethods).items():
    if _name in RULES or _name in _ALSO.split() or (_name in OPS and OPS[_name].rowwise):
        setattr(Ragged, _name, _member)
for _name, _member in vars(RaggedMethods).items():
    if callable(_member):
        setattr(Ragged, _name, _member)
