"""Tensor's methods and operators. They are declared on a class so that editors and mypy see them."""

from __future__ import annotations

import weakref
from typing import Any

from tracer.core import gradients, tape
from tracer.core.dispatch import cast, copy_of
from tracer.core.errors import located
from tracer.core.tensor import Tensor, assign_all, from_host
from tracer.tensor import indexing


def backward(x: Tensor, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
    """Add the gradient of `x` (of its sum, unless `grad_tensor` weights it) to every leaf's."""
    tape.backward([x], [grad_tensor], retain_graph)


def detach(x: Tensor) -> Tensor:
    """The same numbers, cut off from the tape."""
    return copy_of(x)


def set_value(x: Tensor, value: Any) -> None:
    """Replace the numbers by others of the same shape. The tape does not see it."""
    new = copy_of(value) if isinstance(value, Tensor) else from_host(value, x.dtype)
    if new.shape != x.shape:
        raise ValueError(located(f"set_value: the tensor is {x.shape}, the value {new.shape}."))
    assign_all([x], [new if new.dtype == x.dtype else cast(new, dtype=x.dtype.name)])


def _data(x: Tensor) -> Tensor:
    view, owner = copy_of(x), weakref.ref(x)

    def write_through(written: Tensor) -> None:
        if (target := owner()) is not None:
            set_value(target, written)

    view._on_write = write_through
    return view


class TensorMethods:
    backward = backward
    detach = detach
    set_value = set_value
    register_hook = tape.register_hook
    retain_grads = tape.retain_grads
    clear_grad = clear_gradient = gradients.clear_gradient
    grad: Any = property(gradients.get_gradient, gradients.set_gradient)
    data: Any = property(_data, set_value, doc="Detached; writing to it writes to the tensor.")

    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __iter__ = indexing.rows


for _name, _member in vars(TensorMethods).items():
    if callable(_member) or isinstance(_member, property):
        setattr(Tensor, _name, _member)
