"""Making parameters."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tracer.core import names
from tracer.core.dtypes import DTypeLike, as_dtype, is_floating
from tracer.core.errors import located
from tracer.core.modes import require_python
from tracer.core.tensor import Parameter, adopt_host
from tracer.nn.initializer import Constant, Initializer, XavierUniform, global_initializers


class ParamAttr:
    """How to make and train one parameter. `learning_rate` multiplies the optimizer's."""

    def __init__(
        self,
        name: str | None = None,
        initializer: Initializer | None = None,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        do_model_average: bool = True,
        need_clip: bool = True,
    ) -> None:
        self.name = name
        self.initializer = initializer
        self.learning_rate = learning_rate
        self.regularizer = regularizer
        self.trainable = trainable
        self.do_model_average = do_model_average
        self.need_clip = need_clip

    @staticmethod
    def _to_attr(attr: Attr | Sequence[Attr]) -> Any:
        """Any of the ways to write an attr as a ParamAttr, or False. Paddle's toolkits call it."""
        if isinstance(attr, list | tuple):
            return [ParamAttr._to_attr(item) for item in attr]
        return attr is not False and as_param_attr(attr)


# None or True: the defaults. False: no parameter. A string: its name.
Attr: TypeAlias = ParamAttr | Initializer | str | bool | None


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: Attr = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Any:
    """A new parameter, or None if `attr` is False.

    It is filled by `attr`'s initializer, else the global one, else `default_initializer`, else
    with zeros for a bias and by XavierUniform for a weight.
    """
    if attr is False:
        return None
    if name is None or as_param_attr(attr).name:
        scope = names.generate("create_parameter")
        return make_parameter(scope, shape, dtype, attr, is_bias, default_initializer)
    parameter = make_parameter(name, shape, dtype, attr, is_bias, default_initializer)
    parameter.name = name
    return parameter


def make_parameter(
    scope: str,
    shape: Sequence[int],
    dtype: DTypeLike,
    attr: Attr,
    is_bias: bool,
    default_initializer: Initializer | None,
) -> Parameter:
    """Unless `attr` names it, it is `scope.w_0` or `scope.b_0`, or has the next number."""
    require_python("a parameter is created")
    options = as_param_attr(attr)
    sizes, stored = tuple(map(operator.index, shape)), as_dtype(dtype)
    if any(size < 0 for size in sizes):
        raise ValueError(located(f"A parameter cannot have the shape {list(sizes)}."))
    fill = options.initializer or global_initializers[bool(is_bias)] or default_initializer
    if fill is None:
        fill = XavierUniform() if is_floating(stored) and not is_bias else Constant(0)
    built_in = type(fill).__module__ == Initializer.__module__
    values = fill._draw(fill._shape_for(sizes), stored) if built_in else np.zeros(sizes, stored)
    parameter = Parameter(adopt_host(np.asarray(values, stored)), options.trainable)
    if not built_in:
        fill(parameter, None)
    parameter.optimize_attr["learning_rate"] = options.learning_rate
    parameter.regularizer = options.regularizer
    parameter.need_clip = options.need_clip
    parameter.name = options.name or names.generate(f"{scope}.{'b' if is_bias else 'w'}")
    return parameter


def as_param_attr(attr: object) -> ParamAttr:
    if attr is None or attr is True:
        return ParamAttr()
    if isinstance(attr, ParamAttr):
        return attr
    if isinstance(attr, str):
        return ParamAttr(name=attr)
    if isinstance(attr, Initializer):
        return ParamAttr(initializer=attr)
    raise TypeError(
        located(f"Expected a ParamAttr, an initializer, a name, False or None, not {attr!r}.")
    )


def refuse_device(device: object) -> None:
    """Layers accept Paddle's `device` argument only as None."""
    if device is not None:
        raise NotImplementedError(
            located(f"device={device!r} is not supported on a layer. Use tracer.set_device.")
        )
