"""Making parameters."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tracer.core.dtypes import DTypeLike, as_dtype, is_floating
from tracer.core.errors import located
from tracer.core.modes import require_python
from tracer.core.tensor import Parameter, adopt_host
from tracer.nn.initializer import Constant, Initializer, XavierUniform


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

    It is filled by `attr`'s initializer, else `default_initializer`, else with zeros for a bias
    and by XavierUniform for a weight.
    """
    if attr is False:
        return None
    require_python("a parameter is created")
    options = _as_param_attr(attr)
    sizes, stored = tuple(map(operator.index, shape)), as_dtype(dtype)
    if any(size < 0 for size in sizes):
        raise ValueError(located(f"A parameter cannot have the shape {list(sizes)}."))
    fill = options.initializer or default_initializer
    if fill is None:
        fill = XavierUniform() if is_floating(stored) and not is_bias else Constant(0)
    built_in = type(fill).__module__ == Initializer.__module__
    values = fill._draw(sizes, stored) if built_in else np.zeros(sizes, stored)
    parameter = Parameter(adopt_host(np.asarray(values, stored)), options.trainable)
    if not built_in:
        fill(parameter, None)
    parameter.optimize_attr["learning_rate"] = options.learning_rate
    parameter.regularizer = options.regularizer
    parameter.need_clip = options.need_clip
    if given := options.name or name:
        parameter.name = given
    return parameter


def _as_param_attr(attr: Attr) -> ParamAttr:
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
