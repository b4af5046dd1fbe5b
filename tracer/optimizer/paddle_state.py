"""Reads the state of one of Paddle's optimizers, as a `.pdopt` file holds it.

Its keys are a parameter's name, the accumulator and a serial number: `linear_0.w_0_moment1_0`.
A parameter that has never had a gradient has none.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracer.core.tensor import Tensor

_MASTERS = "master_weights"
_POWERS = ("beta1_pow_acc", "beta2_pow_acc")
_PLAIN_POWER = "beta2_pow"  # of NAdam and RAdam: `beta2 ** steps`, in the parameter's shape
# Paddle's RMSProp keeps the first even where it is not centered. The others follow from the steps.
_UNUSED = ("mean_grad", "beta1_pow", "momentum_decay_pow", "rho")
_TINY = float(np.finfo(np.float32).tiny)


def is_paddle_state(given: Mapping[str, Any]) -> bool:
    return bool(given) and all(key == _MASTERS or re.search(r"_\d+$", str(key)) for key in given)


def by_position(
    given: Mapping[str, Any],
    own: Mapping[str, Tensor],
    parameters: Sequence[Tensor],
    accumulators: Sequence[str],
    betas: Sequence[Sequence[float]],
) -> dict[str, Any]:
    """`given` under the keys of `own`. `betas` are each parameter's, where steps are counted."""
    positions = {parameter.name: i for i, parameter in enumerate(parameters)}
    if len(positions) < len(parameters):
        raise ValueError("Paddle's state goes by name, but two of these parameters share theirs.")
    kinds = "|".join(
        [*accumulators, *((*_POWERS, _PLAIN_POWER) if "steps" in own else ()), *_UNUSED]
    )
    pattern = re.compile(rf"(.+?)(?:_fp32_master_\d+)?__?({kinds})_\d+")
    found: dict[int, dict[str, Any]] = {}
    for key, value in given.items():
        if key != _MASTERS:
            match = pattern.fullmatch(key)
            if match is None:
                raise ValueError(f"{key!r} is the state of another kind of optimizer.")
            found.setdefault(_position(match[1], positions), {})[match[2]] = value
    state: dict[str, Any] = dict(own)
    for i, values in found.items():
        if lacking := [name for name in accumulators if name not in values]:
            raise ValueError(f"The state of {parameters[i].name} lacks {lacking[0]}.")
        state.update({f"{name}.{i}": values[name] for name in accumulators})
    for name, value in given.get(_MASTERS, {}).items():
        state[f"master.{_position(name, positions)}"] = value
    if "steps" in own:
        state["steps"] = steps = own["steps"].numpy()
        for i, values in found.items():
            if _PLAIN_POWER in values:
                power = np.max(np.asarray(values[_PLAIN_POWER]), initial=0) * betas[i][1]
                steps[i] = _steps_taken(betas[i][1:], [power])
            else:
                steps[i] = _steps_taken(betas[i], [values[x] for x in _POWERS if x in values])
    return state


def _position(name: str, positions: Mapping[str, int]) -> int:
    if name not in positions:
        raise ValueError(
            f"The state is for a parameter {name!r}, but this optimizer's are {[*positions][:3]} "
            "and so on. Names count the layers made so far, so make the same ones in the same "
            "order as the program that saved it, or make the model under utils.unique_name.guard()."
        )
    return positions[name]


def _steps_taken(betas: Sequence[float], powers: Sequence[Any]) -> int:
    """Paddle keeps `beta ** (steps + 1)`. The largest beta is the last to underflow."""
    if not powers:
        raise ValueError("The state lacks beta1_pow_acc, so its number of steps is not known.")
    beta, power = max(zip(betas, [float(np.asarray(power).item()) for power in powers]))
    if beta == 0:  # then the count makes no difference
        return 1
    return max(0, round(math.log(max(power, _TINY)) / math.log(np.float32(beta))) - 1)
