"""The three steps of a Model. `to_static` reads them as it would a user's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracer.amp import GradScaler, auto_cast, decorate
from tracer.amp.casting import half_dtype
from tracer.core.dtypes import bfloat16, float16
from tracer.core.errors import located
from tracer.core.modes import no_grad
from tracer.core.tensor import Tensor
from tracer.jit import to_static
from tracer.metric import Metric
from tracer.nn.layer import Layer
from tracer.optimizer.base import Optimizer
from tracer.optimizer.update import clear_gradients
from tracer.ragged import Ragged

Results = tuple[list[Any], list[list[Any]]]  # the losses, and what each metric computed

_CASTING = ("level", "dtype", "custom_white_list", "custom_black_list", "use_promote")
_SCALING = (
    "init_loss_scaling",
    "incr_ratio",
    "decr_ratio",
    "incr_every_n_steps",
    "decr_every_n_nan_or_inf",
    "use_dynamic_loss_scaling",
)


def to_list(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, (list, tuple)) else [items]


class Steps:
    """`train`, `evaluate` and `predict`, compiled for one call of `Model.prepare`.

    `parallel` is the network as it trains: itself, or a DataParallel around it.
    """

    def __init__(
        self,
        network: Layer,
        parallel: Layer,
        optimizer: Optimizer | None = None,
        loss: Callable[..., Any] | None = None,
        metrics: Sequence[Metric] = (),
        amp_configs: str | Mapping[str, Any] | None = None,
    ) -> None:
        self.network, self.parallel, self.loss, self.metrics = network, parallel, loss, [*metrics]
        self.optimizer: Any = optimizer
        self.casting, self.scaler = _mixed_precision(amp_configs)
        self.is_halved = self.casting.get("level") == "O2"
        if self.is_halved:
            decorate(network, optimizer, "O2", self.casting.get("dtype", float16))
        optimized = set(optimizer._parameter_list if optimizer is not None else ())
        self.others: list[Tensor] = [p for p in network.parameters() if p not in optimized]
        self.train = to_static(self.train_step)
        self.evaluate = to_static(self.eval_step)
        self.predict = to_static(self.predict_step)
        self.update = to_static(self.update_step)

    def train_step(self, inputs: list[Any], labels: list[Any], update: bool) -> Results:
        outputs = self._forward(self.parallel, inputs, bool(self.casting))
        losses = self._losses(outputs, labels)
        total = sum(losses[1:], losses[0])
        (total if self.scaler is None else self.scaler.scale(total)).backward()
        if update:
            self.update_step()
        with no_grad():
            return _copies(losses), self._computed(outputs, labels)

    def update_step(self) -> None:
        if self.scaler is None:
            self.optimizer.step()
        else:
            self.scaler.minimize(self.optimizer)
        self.optimizer.clear_grad()
        clear_gradients(self.others, True)

    def eval_step(self, inputs: list[Any], labels: list[Any]) -> Results:
        with no_grad():
            outputs = self._forward(self.network, inputs, self.is_halved)
            return _copies(self._losses(outputs, labels)), self._computed(outputs, labels)

    def predict_step(self, inputs: list[Any]) -> list[Any]:
        with no_grad():
            return _copies(self._forward(self.network, inputs, self.is_halved))

    def _forward(self, network: Layer, inputs: list[Any], is_mixed: bool) -> list[Any]:
        """The outputs. Those that mixed precision halved are float32 again, for the loss."""
        if not is_mixed:
            return to_list(network(*inputs))
        with auto_cast(**self.casting):
            outputs = to_list(network(*inputs))
        return [x.astype("float32") if _is_half(x) else x for x in outputs]

    def _losses(self, outputs: list[Any], labels: list[Any]) -> list[Any]:
        return [] if self.loss is None else to_list(self.loss(*outputs, *labels))

    def _computed(self, outputs: list[Any], labels: list[Any]) -> list[list[Any]]:
        return [_copies(to_list(metric.compute(*outputs, *labels))) for metric in self.metrics]


def _is_half(item: object) -> bool:
    return isinstance(item, (Tensor, Ragged)) and item.dtype in (float16, bfloat16)


def _copies(items: list[Any]) -> list[Any]:
    """Results are read some steps later, so none may be a tensor that a step writes to."""
    return [x.detach().clone() if isinstance(x, Tensor) else x for x in items]


def _mixed_precision(
    configs: str | Mapping[str, Any] | None,
) -> tuple[dict[str, Any], GradScaler | None]:
    """The arguments for `auto_cast`, which are empty if it is off, and a scaler if it needs one."""
    if not configs:
        return {}, None
    given = {"level": "O1", **configs} if isinstance(configs, Mapping) else {"level": configs}
    if unknown := [key for key in given if key not in _CASTING + _SCALING]:
        known = ", ".join(_CASTING + _SCALING)
        raise ValueError(located(f"amp_configs has the unknown key {unknown[0]!r}. Keys: {known}."))
    if given["level"] not in ("O0", "O1", "O2"):
        raise ValueError(located(f"amp_configs: level is O0, O1 or O2, not {given['level']!r}."))
    if given["level"] == "O0":
        return {}, None
    casting: dict[str, Any] = {key: given[key] for key in _CASTING if key in given}
    scaling: dict[str, Any] = {key: given[key] for key in _SCALING if key in given}
    auto_cast(**casting)  # so that a mistake shows now
    is_narrow = half_dtype(casting.get("dtype", float16), "amp_configs") == float16
    return casting, GradScaler(**scaling) if is_narrow or scaling else None
