"""Level O2: parameters in half precision, whose optimizer keeps a float32 copy of each."""

from __future__ import annotations

from typing import Any, TypeVar

from tracer.amp.casting import half_dtype
from tracer.core.dispatch import copy_of
from tracer.core.dtypes import DTypeLike, as_dtype, float32, is_floating
from tracer.core.errors import located
from tracer.core.modes import require_python
from tracer.core.tensor import Tensor, assign_all
from tracer.nn import norm
from tracer.nn.layer import Layer, cast_in_place
from tracer.optimizer.base import Optimizer, zeros_for

T = TypeVar("T")
Excluded = Layer | type[Layer]

_NORMS = (
    norm._BatchNorm,
    norm.LayerNorm,
    norm.GroupNorm,
    norm.InstanceNorm1D,
    norm.InstanceNorm2D,
    norm.InstanceNorm3D,
)


def decorate(
    models: Layer | list[Layer],
    optimizers: Optimizer | list[Optimizer] | None = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    master_weight: bool | None = None,
    save_dtype: DTypeLike = None,
    master_grad: bool = False,
    excluded_layers: Excluded | list[Excluded] | None = None,
) -> Any:
    """At level "O2", cast the models to `dtype` in place. Level "O1" needs no change.

    Returns `models`, with `optimizers` if any are given. Norms stay float32, and so do
    `excluded_layers`: layers or classes of them. Unless `master_weight` is False, the optimizers
    keep a float32 copy of each parameter, so that small steps add up. With `master_grad` the
    gradients are float32: the parameters then stay so too, and `auto_cast` casts each as it is
    used. With `save_dtype`, `state_dict` gives copies in that dtype.
    """
    require_python("amp.decorate() changes a model")
    if level not in ("O1", "O2"):
        raise ValueError(located(f"decorate: level must be 'O1' or 'O2', not {level!r}."))
    half = half_dtype(dtype, "decorate")
    if save_dtype is not None and not is_floating(as_dtype(save_dtype)):
        raise ValueError(located(f"decorate: save_dtype must be a float, not {save_dtype}."))
    layers = [x for model in _listed(models, Layer, "models") for x in model.sublayers(True)]
    rules = _listed(optimizers, Optimizer, "optimizers")
    kept = _kept_in_float32(layers, excluded_layers)
    if level == "O2":
        for optimizer in () if master_grad or master_weight is False else rules:
            _require_masters(optimizer)
        owned = [] if master_grad else _tensors(layers)
        exact = {x: copy_of(x) for x in owned if x.dtype == float32 and x not in kept}
        for tensor in exact:
            cast_in_place(tensor, half)
        for optimizer in rules if master_weight is not False else ():
            _keep_masters(optimizer, exact)
        for layer in layers if save_dtype is not None else ():
            layer._save_dtype = as_dtype(save_dtype).name
    return models if optimizers is None else (models, optimizers)


def _listed(given: Any, kind: type[T], name: str) -> list[T]:
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    for item in items:
        if not isinstance(item, kind):
            found = type(item).__name__
            raise TypeError(located(f"decorate: {name} takes {kind.__name__}s, not a {found}."))
    return items


def _tensors(layers: list[Layer]) -> list[Tensor]:
    return [x for layer in layers for x in (*layer.parameters(False), *layer.buffers(False))]


def _kept_in_float32(layers: list[Layer], excluded: Any) -> set[Tensor]:
    items = list(excluded) if isinstance(excluded, list | tuple) else [excluded]
    classes = [x for x in items if isinstance(x, type) and issubclass(x, Layer)]
    others = [x for x in items if x is not None and x not in classes]
    chosen = _listed(others, Layer, "excluded_layers")
    by_class = [x for x in layers if isinstance(x, (*_NORMS, *classes))]
    return set(_tensors(by_class + [x for layer in chosen for x in layer.sublayers(True)]))


def _require_masters(optimizer: Optimizer) -> None:
    if not hasattr(optimizer, "_op"):
        raise NotImplementedError(
            located(
                f"decorate: {type(optimizer).__name__} cannot keep float32 copies of parameters. "
                "Pass master_grad=True, which leaves them float32, or use level O1."
            )
        )


def _keep_masters(optimizer: Optimizer, exact: dict[Tensor, Tensor]) -> None:
    """The copies start from the numbers that the parameters had before they were rounded."""
    for i, parameter in enumerate(optimizer._parameter_list):
        if parameter.dtype.itemsize == 2:
            master = optimizer._masters.setdefault(i, zeros_for(parameter))
            if parameter in exact:
                assign_all([master], [exact[parameter]])
