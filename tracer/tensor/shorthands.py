"""Methods that Paddle 3 offers as other spellings of the functions here."""

from __future__ import annotations

from collections.abc import Callable

from tracer.core.dtypes import DTypeLike
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.tensor import creation, logic, manipulation
from tracer.tensor.arguments import Ints, Operand, keywords
from tracer.tensor.conversion import astype
from tracer.tensor.declarations import method, public, tensor_property


def _as_type(dtype: str) -> Callable[..., Tensor]:
    def convert(x: Tensor) -> Tensor:
        return astype(x, dtype)

    convert.__doc__ = f'`astype("{dtype}")`.'
    return convert


@method(Tensor, Ragged)
def type_as(x: Tensor, other: Tensor) -> Tensor:
    """`x` in the dtype of `other`."""
    return astype(x, other.dtype)


@public(Tensor, Ragged)
def permute(input: Tensor, dims: Ints, *more: int) -> Tensor:
    """`input` with its axes in the order `dims`, given as a list or one by one."""
    return manipulation.transpose(input, (dims, *more) if more else dims)


public(Tensor, Ragged, name="swapaxes")(manipulation.transpose)


def _set_requires_grad(x: Tensor, required: bool) -> None:
    x.stop_gradient = not required


@tensor_property("requires_grad", _set_requires_grad)
def _requires_grad(x: Tensor) -> bool:
    """The opposite of `stop_gradient`."""
    return not x.stop_gradient


@method(Tensor)
def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    """Set `stop_gradient` to the opposite of `requires_grad`."""
    x.stop_gradient = not requires_grad
    return x


@method(Tensor)
@keywords
def new_full(x: Tensor, shape: Ints, fill_value: Operand, dtype: DTypeLike = None) -> Tensor:
    """`full`, by default in the dtype of `x`."""
    return creation.full(shape, fill_value, x.dtype if dtype is None else dtype)


def _new_filled(value: int) -> Callable[..., Tensor]:
    @keywords
    def new(x: Tensor, shape: Ints, *sizes: int, dtype: DTypeLike = None) -> Tensor:
        return new_full(x, (shape, *sizes) if sizes else shape, value, dtype)

    new.__doc__ = f"`new_full` with the value {value}."
    return new


method(Tensor, name="new_zeros")(_new_filled(0))
method(Tensor, name="new_ones")(_new_filled(1))

for _name, _function in {
    "float": _as_type("float32"),
    "half": _as_type("float16"),
    "long": _as_type("int64"),
    "int": _as_type("int32"),
    "bool": _as_type("bool"),
    "eq": logic.equal,
    "ne": logic.not_equal,
    "lt": logic.less_than,
    "le": logic.less_equal,
    "gt": logic.greater_than,
    "ge": logic.greater_equal,
}.items():
    method(Tensor, Ragged, name=_name)(_function)
