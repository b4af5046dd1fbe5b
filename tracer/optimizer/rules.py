"""The first-order optimizers. Each class follows its rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from tracer.core.tensor import Tensor
from tracer.nn.clip import GradientClip
from tracer.optimizer.base import Decay, Optimizer, Parameters, state_dtype, state_tensor
from tracer.optimizer.lr import LRScheduler
from tracer.optimizer.update import update_rule
from tracer_ops.adam import adam_update

State: TypeAlias = Sequence[Array]
Moved: TypeAlias = tuple[Array, State]
Settings: TypeAlias = tuple[tuple[Any, ...], tuple[Any, ...]]


@update_rule("sgd")
def _sgd(value: Array, gradient: Array, state: State, rate: Array, count: None) -> Moved:
    return value - rate * gradient, ()


class SGD(Optimizer):
    """`p -= rate * g`. With `multi_precision`, half-precision parameters get float32 copies."""

    _op = "sgd"
    _unseen = "decay"

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        self._make_state((), multi_precision)


@update_rule("momentum")
def _momentum(
    value: Array, gradient: Array, state: State, rate: Array, _: None, mu: Array, *, nesterov: bool
) -> Moved:
    velocity = mu * state[0] + gradient
    return value - rate * (gradient + mu * velocity if nesterov else velocity), (velocity,)


class Momentum(Optimizer):
    """`v = momentum * v + g`, then `p -= rate * v`; Nesterov's uses `g + momentum * v` for `v`.

    `use_multi_tensor` makes no difference: every step updates all parameters at once.
    """

    _op = "momentum"
    _group_keys = ("momentum", "use_nesterov")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        if rescale_grad != 1:
            raise NotImplementedError("Momentum: rescale_grad is not supported. Scale the loss.")
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        self._momentum = momentum
        self._use_nesterov = use_nesterov
        _check_ranges(self, momentum=np.inf)
        self._make_state(("velocity",), multi_precision)

    def _settings(self, group: dict[str, Any]) -> Settings:
        nesterov = bool(group.get("use_nesterov", self._use_nesterov))
        return (group.get("momentum", self._momentum),), (("nesterov", nesterov),)


@update_rule("adam", native=True)
def _adam(
    value: Array,
    gradient: Array,
    state: State,
    rate: Array,
    count: Array,
    *numbers: Array,
    in_place: bool = False,
    rows: Array | None = None,
) -> Moved:
    """AdamW's decay is a fourth number."""
    beta1, beta2, epsilon, *decay = numbers
    root = jnp.sqrt(1 - beta2**count)
    step, epsilon = rate * root / (1 - beta1**count), epsilon * root
    keep = 1 - rate * decay[0] if decay else 1.0
    arrays, factors = (value, state[0], state[1]), (keep, beta1, beta2)
    has_peak = len(state) > 2
    in_place = in_place and not has_peak
    new, *moved = adam_update(arrays, gradient, factors, step, epsilon, in_place, rows)
    if has_peak:
        moved.append(jnp.maximum(state[2], moved[1]))
        new = value * keep - step * (moved[0] / (jnp.sqrt(moved[2]) + epsilon))
    return new, moved


update_rule("adamw", native=True)(_adam)


class Adam(Optimizer):
    """Steps by the running mean of the gradient over the root of its running mean square.

    Both means are corrected for their start at zero, by each parameter's own count of steps.
    `amsgrad` divides by the largest mean square so far. With `lazy_mode`, the rows that a sparse
    gradient lacks keep their values and their means, and do not decay. `use_multi_tensor` makes no
    difference: every step updates all parameters at once.
    """

    _op = "adam"
    _group_keys = ("beta1", "beta2", "epsilon")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon
        self._unseen = "stay" if lazy_mode else "move"
        _check_ranges(self, beta1=1, beta2=1, epsilon=np.inf)
        self._make_state(
            ("moment1", "moment2", "moment2_max")[: 2 + amsgrad], multi_precision, counted=True
        )

    def _settings(self, group: dict[str, Any]) -> Settings:
        beta1, beta2 = group.get("beta1", self._beta1), group.get("beta2", self._beta2)
        return (beta1, beta2, group.get("epsilon", self._epsilon)), ()


class AdamW(Adam):
    """Adam, after `p *= 1 - rate * weight_decay`.

    `lr_ratio(parameter)` gives a factor on a parameter's rate, and `apply_decay_param_fun(name)`
    says whether it decays. Both are asked once, here.
    """

    _op = "adamw"

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters = None,
        weight_decay: float | Tensor = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: GradientClip | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        if use_lowprecision_moment:
            raise NotImplementedError("AdamW: use_lowprecision_moment is not supported.")
        settings = (learning_rate, beta1, beta2, epsilon, parameters, None, grad_clip, lazy_mode)
        super().__init__(*settings, multi_precision=multi_precision, amsgrad=amsgrad)
        self._weight_decay = weight_decay
        _check_ranges(self, weight_decay=np.inf)
        if lr_ratio is not None:
            self._ratios = tuple(float(lr_ratio(p)) for p in self._parameter_list)
        if apply_decay_param_fun is not None:
            decays = [apply_decay_param_fun(p.name) for p in self._parameter_list]
            self._exempt = tuple(i for i, decay in enumerate(decays) if not decay)

    def _join_group(self, parameter: Any) -> None:
        parameter.optimize_attr = {"learning_rate": 1.0}

    def _group_decay(self, group: dict[str, Any]) -> Decay:
        return None

    def _settings(self, group: dict[str, Any]) -> Settings:
        numbers, options = Adam._settings(self, group)
        return (*numbers, group.get("weight_decay", self._weight_decay)), options


@update_rule("adagrad")
def _adagrad(
    value: Array, gradient: Array, state: State, rate: Array, count: None, epsilon: Array
) -> Moved:
    total = state[0] + gradient * gradient
    return value - rate * gradient / (jnp.sqrt(total) + epsilon), (total,)


class Adagrad(Optimizer):
    """`s += g * g`, then `p -= rate * g / (sqrt(s) + epsilon)`."""

    _op = "adagrad"
    _unseen = "decay"
    _group_keys = ("epsilon", "initial_accumulator_value")

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        self._epsilon = epsilon
        self._initial_accumulator_value = initial_accumulator_value
        _check_ranges(self, epsilon=np.inf, initial_accumulator_value=np.inf)
        totals = []
        for group in self._param_groups:
            start = group.get("initial_accumulator_value", initial_accumulator_value)
            totals += [np.full(p.shape, start, state_dtype(p)) for p in group["params"]]
        self._state_names, self._state = ("moment",), [[state_tensor(x) for x in totals]]

    def _settings(self, group: dict[str, Any]) -> Settings:
        return (group.get("epsilon", self._epsilon),), ()


@update_rule("rmsprop")
def _rmsprop(
    value: Array,
    gradient: Array,
    state: State,
    rate: Array,
    _: None,
    *numbers: Array,
    centered: bool,
) -> Moved:
    rho, epsilon, momentum = numbers
    velocity, square, *mean = state
    spread = square = rho * square + (1 - rho) * gradient * gradient
    if centered:
        if not mean:
            raise ValueError("centered can only be turned on when the optimizer is made.")
        mean = [rho * mean[0] + (1 - rho) * gradient]
        spread = square - mean[0] * mean[0]
    velocity = momentum * velocity + rate * gradient / jnp.sqrt(spread + epsilon)
    return value - velocity, (velocity, square, *mean)


class RMSProp(Optimizer):
    """`v = momentum * v + rate * g / sqrt(s + epsilon)`, then `p -= v`.

    `s` is the running mean square of the gradient or, if `centered`, its running variance.
    """

    _op = "rmsprop"
    _group_keys = ("rho", "epsilon", "momentum", "centered")

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        self._rho, self._epsilon, self._momentum, self._centered = rho, epsilon, momentum, centered
        _check_ranges(self, rho=np.inf, epsilon=np.inf, momentum=np.inf)
        keeps_mean = any(group.get("centered", centered) for group in self._param_groups)
        self._make_state(("momentum", "mean_square", "mean_grad")[: 2 + keeps_mean])

    def _settings(self, group: dict[str, Any]) -> Settings:
        rho, epsilon = group.get("rho", self._rho), group.get("epsilon", self._epsilon)
        centered = bool(group.get("centered", self._centered))
        return (rho, epsilon, group.get("momentum", self._momentum)), (("centered", centered),)


@update_rule("adamax")
def _adamax(
    value: Array, gradient: Array, state: State, rate: Array, count: Array, *numbers: Array
) -> Moved:
    beta1, beta2, epsilon = numbers
    mean = beta1 * state[0] + (1 - beta1) * gradient
    peak = jnp.maximum(jnp.abs(gradient), beta2 * state[1] + epsilon)
    return value - rate / (1 - beta1**count) * (mean / peak), (mean, peak)


class Adamax(Optimizer):
    """Adam, dividing by `u = max(abs(g), beta2 * u + epsilon)` in place of a root mean square."""

    _op = "adamax"
    _group_keys = ("beta1", "beta2", "epsilon")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon
        _check_ranges(self, beta1=1, beta2=1, epsilon=np.inf)
        self._make_state(("moment", "inf_norm"), counted=True)

    def _settings(self, group: dict[str, Any]) -> Settings:
        return _numbers(self, group), ()


@update_rule("nadam")
def _nadam(
    value: Array, gradient: Array, state: State, rate: Array, count: Array, *numbers: Array
) -> Moved:
    beta1, beta2, epsilon, decay = numbers
    first = beta1 * state[0] + (1 - beta1) * gradient
    second = beta2 * state[1] + (1 - beta2) * gradient * gradient
    now, soon = (beta1 * (1 - 0.5 * 0.96 ** (step * decay)) for step in (count, count + 1))
    product = jnp.where(count == 1, 1, state[2]) * now
    ahead = soon * first / (1 - product * soon) + (1 - now) * gradient / (1 - product)
    spread = jnp.sqrt(second / (1 - beta2**count)) + epsilon
    return value - rate * ahead / spread, (first, second, product)


class NAdam(Optimizer):
    """Adam with Nesterov's momentum, which grows to `beta1` at a pace set by `momentum_decay`."""

    _op = "nadam"
    _group_keys = ("beta1", "beta2", "epsilon", "momentum_decay")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.002,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float = 1e-8,
        momentum_decay: float = 0.004,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon
        self._momentum_decay = momentum_decay
        _check_ranges(self, beta1=1, beta2=1, epsilon=np.inf, momentum_decay=np.inf)
        self._make_state(("moment1", "moment2", "mu_product"), counted=True)

    def _settings(self, group: dict[str, Any]) -> Settings:
        return _numbers(self, group), ()


def _gap(x: Array) -> Array:
    """1 / x - 1 / expm1(x), whose terms cancel for a small x."""
    return jnp.where(x < 0.3, 0.5 - x / 12 + x**3 / 720, 1 / x - 1 / jnp.expm1(x))


@update_rule("radam")
def _radam(
    value: Array, gradient: Array, state: State, rate: Array, count: Array, *numbers: Array
) -> Moved:
    beta1, beta2, epsilon = numbers
    first = beta1 * state[0] + (1 - beta1) * gradient
    second = beta2 * state[1] + (1 - beta2) * gradient * gradient
    # The paper's `limit - 2 t β^t / (1 - β^t)` loses so many digits that it can pass 5 too early.
    decay, limit = -jnp.log(beta2), 2 / (1 - beta2) - 1
    length = 1 + 2 * (count * _gap(count * decay) - _gap(decay))
    trust = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
    scale = jnp.sqrt(trust * -jnp.expm1(-count * decay)) / (jnp.sqrt(second) + epsilon)
    step = rate / (1 - beta1**count) * first * jnp.where(length > 5, scale, 1)
    return value - step, (first, second)


class RAdam(Optimizer):
    """Adam that starts with plain momentum steps, and phases in its scaling (Liu et al., 2020)."""

    _op = "radam"
    _group_keys = ("beta1", "beta2", "epsilon")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon
        _check_ranges(self, beta1=1, beta2=1, epsilon=np.inf)
        self._make_state(("moment1", "moment2"), counted=True)

    def _settings(self, group: dict[str, Any]) -> Settings:
        return _numbers(self, group), ()


@update_rule("adadelta")
def _adadelta(
    value: Array, gradient: Array, state: State, rate: Array, _: None, rho: Array, epsilon: Array
) -> Moved:
    square = rho * state[0] + (1 - rho) * gradient * gradient
    change = jnp.sqrt((state[1] + epsilon) / (square + epsilon)) * gradient
    return value - rate * change, (square, rho * state[1] + (1 - rho) * change * change)


class Adadelta(Optimizer):
    """Scales the gradient by the running root mean square of its own steps over that of `g`."""

    _op = "adadelta"
    _group_keys = ("rho", "epsilon")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        self._rho, self._epsilon = rho, epsilon
        _check_ranges(self, rho=np.inf, epsilon=np.inf)
        self._make_state(("avg_squared_grad", "avg_squared_update"))

    def _settings(self, group: dict[str, Any]) -> Settings:
        return _numbers(self, group), ()


@update_rule("lamb")
def _lamb(
    value: Array,
    gradient: Array,
    state: State,
    rate: Array,
    count: Array,
    *numbers: Array,
    always_adapt: bool,
) -> Moved:
    beta1, beta2, epsilon, decay = numbers
    first = beta1 * state[0] + (1 - beta1) * gradient
    second = beta2 * state[1] + (1 - beta2) * gradient * gradient
    spread = jnp.sqrt(second / (1 - beta2**count)) + epsilon
    change = first / (1 - beta1**count) / spread + decay * value
    axis = 1 if count.ndim else None  # a column of counts means a row for each parameter
    size, length = (jnp.sqrt(jnp.sum(x * x, axis, keepdims=True)) for x in (value, change))
    adapts = (size > 0) & (length > 0) & ((decay > 0) | always_adapt)
    return value - rate * jnp.where(adapts, size / length, 1) * change, (first, second)


class Lamb(Optimizer):
    """Adam's step plus `lamb_weight_decay * p`, rescaled to the norm of each parameter.

    `exclude_from_weight_decay_fn(parameter)` is asked once, here. A parameter that does not decay
    is not rescaled either, unless `always_adapt`.
    """

    _op = "lamb"
    _group_keys = ("beta1", "beta2", "epsilon", "lamb_weight_decay")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-6,
        parameters: Parameters = None,
        grad_clip: GradientClip | None = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, None, grad_clip)
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon
        self._lamb_weight_decay, self.always_adapt = lamb_weight_decay, always_adapt
        _check_ranges(self, beta1=1, beta2=1, epsilon=np.inf, lamb_weight_decay=np.inf)
        self._make_state(("moment1", "moment2"), multi_precision, counted=True)
        if exclude_from_weight_decay_fn is not None:
            spared = map(exclude_from_weight_decay_fn, self._parameter_list)
            self._exempt = tuple(i for i, spare in enumerate(spared) if spare)

    def _settings(self, group: dict[str, Any]) -> Settings:
        return _numbers(self, group), (("always_adapt", bool(self.always_adapt)),)


def _numbers(optimizer: Optimizer, group: dict[str, Any]) -> tuple[Any, ...]:
    """Each of `_group_keys`, from the group or else from the optimizer."""
    return tuple([group.get(key, getattr(optimizer, "_" + key)) for key in optimizer._group_keys])


def _check_ranges(optimizer: Optimizer, **limits: float) -> None:
    """Each hyper-parameter named must be a number in [0, limit), in every group."""
    who = type(optimizer).__name__
    for name, limit in limits.items():
        for group in optimizer._param_groups:
            value = group.get(name, getattr(optimizer, f"_{name}"))
            if not isinstance(value, int | float | np.number | Tensor):
                hint = " Parameters go in by name." if isinstance(value, list) else ""
                raise TypeError(
                    f"{who}: {name} must be a number, not {type(value).__name__}.{hint}"
                )
            if not 0 <= float(value) < limit:
                raise ValueError(f"{who}: {name} must be in [0, {limit}), not {float(value)}.")
