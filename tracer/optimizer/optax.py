"""Any optax transformation as an optimizer. Only the user imports optax."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.autograd.gradients import gradient_for_update
from tracer.core.autograd.sparse import densified
from tracer.core.dispatch import op
from tracer.core.dtypes import is_double
from tracer.core.modes import traceable
from tracer.core.storage import Opaque
from tracer.core.tensor import Tensor, assign_all
from tracer.optimizer.base import Optimizer, Parameters, state_dtype, state_tensor
from tracer.optimizer.lr import LRScheduler


class Optax(Optimizer):
    """Updates `parameters` with an optax `GradientTransformation`, in one op.

    The transformation sees a list of arrays in the order of `parameters`, in float32 at least.
    The learning rate, decay and clipping are all its own. A parameter that is frozen or has no
    gradient is shown a zero gradient, and keeps its value and its own part of the state.
    """

    def __init__(self, transform: Any, parameters: Iterable[Tensor] | None = None) -> None:
        if not (hasattr(transform, "init") and hasattr(transform, "update")):
            raise TypeError(
                "Optax takes a GradientTransformation, such as optax.adam(1e-3), not "
                f"{type(transform).__name__}."
            )
        super().__init__(1.0, parameters)
        tensors: list[Any] = self._parameter_list
        for i, p in enumerate(tensors):
            if p.optimize_attr["learning_rate"] != 1 or p.regularizer or not p.need_clip:
                raise ValueError(
                    f"Optax: parameter {i} has its own learning rate, regularizer or need_clip. "
                    "Say that in the transformation, with optax.masked or optax.multi_transform."
                )
        values = [np.asarray(p, state_dtype(p)) for p in tensors]
        with _precision_of(values):
            leaves, structure = jax.tree.flatten(jax.jit(transform.init)(values))
        self._state_names = ("state",)
        self._state = [[state_tensor(np.array(leaf)) for leaf in leaves]]
        self._rule = Opaque(functools.partial(_update, transform, structure))

    def _read_groups(self, parameters: Parameters) -> list[dict[str, Any]]:
        groups = super()._read_groups(parameters)
        if len(groups) > 1 or len(groups[0]) > 1:
            raise TypeError("Optax takes no parameter groups. Use optax.multi_transform.")
        return groups

    def _step(self, proceed: Tensor | None) -> None:
        self._require_same_parameters()
        _run(self._rule, self._parameter_list, self._state[0], proceed)

    def get_lr(self) -> float:
        raise _no_rate()

    def set_lr(self, value: float) -> None:
        raise _no_rate()

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        raise _no_rate()


def _precision_of(values: Iterable[Any]) -> AbstractContextManager[None]:
    """The transformation is the user's JAX code. It sees 64 bits only if a parameter has them."""
    scope: AbstractContextManager[None] = jax.enable_x64(any(is_double(x.dtype) for x in values))
    return scope


def _no_rate() -> NotImplementedError:
    return NotImplementedError("The transformation owns the learning rate. Use an optax schedule.")


@traceable
def _run(
    rule: Opaque, parameters: list[Tensor], state: list[Tensor], proceed: Tensor | None
) -> None:
    pairs = [(None, None) if p.stop_gradient else gradient_for_update(p) for p in parameters]
    gradients = [None if x is None else densified(x) for x, _ in pairs]
    flags = [flag for _, flag in pairs]
    moving = [p for p, gradient in zip(parameters, gradients) if gradient is not None]
    if moving:
        operands = (proceed, *parameters, *gradients, *flags, *state)
        results = _optax(*operands, rule=rule, count=len(parameters))
        assign_all([*moving, *state], results)


@op("optax", differentiable=False)
def _optax(*operands: Any, rule: Opaque, count: int) -> Any:
    return rule.function(*operands, count=count)


def _update(
    transform: Any, structure: Any, proceed: jax.Array | None, *operands: Any, count: int
) -> list[Any]:
    values, given, flags = (operands[i * count : (i + 1) * count] for i in range(3))
    state = jax.tree.unflatten(structure, operands[3 * count :])
    wide = [x.astype(jnp.promote_types(x.dtype, jnp.float32)) for x in values]
    gradients = [jnp.zeros_like(x) if g is None else g.astype(x.dtype) for x, g in zip(wide, given)]
    with _precision_of(wide):
        changes, moved = transform.update(gradients, state, wide)
    flags = tuple(False if g is None else flag for g, flag in zip(given, flags))
    # What parameters share, such as a count of steps, moves if any of them does.
    anything = None
    if all(flag is not None for flag in flags):
        anything = functools.reduce(jnp.logical_or, flags)

    def per_parameter(node: object) -> bool:
        return type(node) is list and len(node) == count

    def select(new: Any, old: Any) -> Any:
        if per_parameter(new):
            return [_where(*choice) for choice in zip(flags, new, old)]
        return _where(anything, new, old)

    moved = jax.tree.map(select, moved, state, is_leaf=per_parameter)
    updated = select([x + change for x, change in zip(wide, changes)], list(values))
    kept = [i for i in range(count) if given[i] is not None]
    new = [updated[i] for i in kept] + jax.tree.leaves(moved)
    return list(_where(proceed, new, [values[i] for i in kept] + list(operands[3 * count :])))


def _where(flag: jax.Array | bool | None, new: Any, old: Any) -> Any:
    """The tree `new`, in `old`'s dtypes, or `old` where `flag` is false. None counts as true."""
    new = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), new, old)
    return new if flag is None else jax.tree.map(functools.partial(jnp.where, flag), new, old)
