"""Loss scaling. Its state is in tensors and its decisions are ops, so it needs no sync."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.autograd.gradients import gradient_for_update
from tracer.core.dispatch import op
from tracer.core.modes import require_python, traceable
from tracer.core.tensor import Tensor, assign_all, from_host
from tracer.optimizer.base import Optimizer, state_tensor

_SETTINGS = (
    "incr_ratio",
    "decr_ratio",
    "incr_every_n_steps",
    "decr_every_n_nan_or_inf",
    "use_dynamic_loss_scaling",
)


@op("scale_loss")
def _scale_loss(loss: jax.Array, scale: jax.Array) -> jax.Array:
    return loss * scale


@op("unscale_gradients", differentiable=False)
def _unscale(scale: jax.Array, *gradients: jax.Array) -> list[jax.Array]:
    """The true gradients, then whether all are finite."""
    results = [(x / scale).astype(x.dtype) for x in gradients]
    return [*results, jnp.array([jnp.isfinite(x).all() for x in results], bool).all()]


@op("update_loss_scaling", differentiable=False)
def _rescale(scale: jax.Array, runs: jax.Array, *operands: jax.Array) -> tuple[Any, Any]:
    """`runs` counts the good steps in a row, and the bad ones."""
    up, down, good_limit, bad_limit, *flags = operands
    finite = jnp.array(flags).all()
    runs = jnp.where(jnp.array([finite, ~finite]), runs + 1, 0)
    due = runs >= jnp.array([good_limit, bad_limit])
    moved = scale * jnp.where(due[0], up, jnp.where(due[1], down, 1))
    # A scale of zero or infinity could never recover.
    usable = jnp.isfinite(moved) & (moved >= np.finfo(np.float32).tiny)
    return jnp.where(usable, moved, scale), jnp.where(due, 0, runs)


@traceable
def _unscale_all(parameters: list[Tensor], scale: Tensor) -> Tensor:
    found = [gradient_for_update(p)[0] for p in parameters if not p.stop_gradient]
    gradients = [x if isinstance(x, Tensor) else x.values for x in found if x is not None]
    results: tuple[Tensor, ...] = _unscale(scale, *gradients)
    assign_all(gradients, results[:-1])
    return results[-1]


class GradScaler:
    """Multiplies the loss so that small float16 gradients survive, and divides them before a step.

        scaler.scale(loss).backward()
        scaler.step(optimizer)  # changes nothing if a gradient is infinite or NaN
        scaler.update()

    The scale grows by `incr_ratio` after `incr_every_n_steps` good steps in a row, and shrinks by
    `decr_ratio` after `decr_every_n_nan_or_inf` bad ones.
    """

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**16,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        require_python("a GradScaler is created")
        if enable and not (0 < init_loss_scaling < np.inf and 0 < decr_ratio < 1 < incr_ratio):
            raise ValueError(
                "GradScaler needs init_loss_scaling > 0 and 0 < decr_ratio < 1 < incr_ratio, not "
                f"{init_loss_scaling}, {decr_ratio} and {incr_ratio}."
            )
        self._enable = enable
        self._incr_ratio, self._decr_ratio = incr_ratio, decr_ratio
        self._incr_every_n_steps = incr_every_n_steps
        self._decr_every_n_nan_or_inf = decr_every_n_nan_or_inf
        self._use_dynamic_loss_scaling = use_dynamic_loss_scaling
        self._scale = state_tensor(np.array(init_loss_scaling, np.float32))
        self._runs = state_tensor(np.zeros(2, np.int32))
        # Since the last update(): (optimizer, whether its gradients were finite), and who stepped.
        self._unscaled: tuple[tuple[Optimizer, Tensor], ...] = ()
        self._stepped: tuple[Optimizer, ...] = ()

    def is_enable(self) -> bool:
        """Whether it scales at all."""
        return self._enable

    def scale(self, var: Tensor) -> Tensor:
        """`var` times the scale, in float32 at least."""
        scaled: Tensor = _scale_loss(var, self._scale) if self._enable else var
        return scaled

    def _finite(self, optimizer: Optimizer) -> Tensor | None:
        for known, finite in self._unscaled:
            if known is optimizer:
                return finite
        return None

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale now, to read or change them before `step`."""
        if not self._enable:
            return
        if self._finite(optimizer) is not None:
            raise RuntimeError("These gradients are already unscaled. Call update() after step().")
        finite = _unscale_all(optimizer._parameter_list, self._scale)
        self._unscaled = (*self._unscaled, (optimizer, finite))

    def step(self, optimizer: Optimizer) -> None:
        """Unscale, unless that is done, and step if every gradient is finite."""
        if not self._enable:
            optimizer.step()
            return
        for known in self._stepped:
            if known is optimizer:
                raise RuntimeError(
                    "This optimizer has already stepped. Call update() after step()."
                )
        finite = self._finite(optimizer)
        if finite is None:
            finite = _unscale_all(optimizer._parameter_list, self._scale)
        # Noted only after the step: if it fails, the next gradients must not pass for unscaled.
        others = tuple([pair for pair in self._unscaled if pair[0] is not optimizer])
        self._unscaled = others
        if getattr(optimizer.step, "__func__", None) is Optimizer.step:
            optimizer._step(finite)
        elif finite:  # a user's own step() cannot be gated from inside
            optimizer.step()
        if self._use_dynamic_loss_scaling:  # update() is optional for a fixed scale
            self._unscaled = (*others, (optimizer, finite))
            self._stepped = (*self._stepped, optimizer)

    def update(self) -> None:
        """Adjust the scale. Call it once a step, after every optimizer has stepped."""
        flags = [finite for _, finite in self._unscaled]
        if flags and self._use_dynamic_loss_scaling:
            limits = self._incr_every_n_steps, self._decr_every_n_nan_or_inf
            state = [self._scale, self._runs]
            assign_all(state, _rescale(*state, self._incr_ratio, self._decr_ratio, *limits, *flags))
        self._unscaled = ()
        self._stepped = ()

    def minimize(self, optimizer: Optimizer, loss: Tensor | None = None) -> None:
        """`step` and `update`. Call `backward()` on the scaled loss first."""
        self.step(optimizer)
        self.update()

    def state_dict(self) -> dict[str, Any]:
        """The scale, counters and settings; empty if scaling is off."""
        if not self._enable:
            return {}
        good, bad = self._runs.tolist()
        state = {"scale": self._scale.numpy().reshape(1), "incr_count": good, "decr_count": bad}
        return state | {name: getattr(self, f"_{name}") for name in _SETTINGS}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to a state from `state_dict`. If a key is missing, nothing changes."""
        require_python("a GradScaler's state is loaded")
        if not self._enable:
            return
        missing = [key for key in self.state_dict() if key not in state_dict]
        if missing:
            raise ValueError(f"The state lacks {missing}: it is not from an enabled GradScaler.")
        scale = from_host(np.asarray(state_dict["scale"]).reshape(()), "float32")
        runs = from_host([state_dict["incr_count"], state_dict["decr_count"]], "int32")
        assign_all([self._scale, self._runs], [scale, runs])
        for name in _SETTINGS:
            setattr(self, f"_{name}", state_dict[name])

    set_state_dict = load_state_dict
