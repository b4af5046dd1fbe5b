"""A step length that meets the strong Wolfe conditions.

Nocedal and Wright, Numerical Optimization, algorithms 3.5 and 3.6, with cubic interpolation.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tracer.core.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9
_MAX_TRIALS = 25  # after the first


class Trial(NamedTuple):
    """The function at one step length along a direction. `slope` is its derivative along that."""

    step: float
    loss: float
    slope: float
    gradient: Tensor


def _cubic_minimum(a: Trial, b: Trial, low: float, high: float) -> float:
    """Where in [low, high] the cubic through two trials is least, or else the middle."""
    a, b = (a, b) if a.step < b.step else (b, a)
    bend = a.slope + b.slope - 3 * (b.loss - a.loss) / (b.step - a.step)
    square = bend * bend - a.slope * b.slope
    if square >= 0 and (divisor := b.slope - a.slope + 2 * math.sqrt(square)):
        least = b.step - (b.step - a.step) * (b.slope + math.sqrt(square) - bend) / divisor
        if not math.isnan(least):
            return min(max(least, low), high)
    return (low + high) / 2


def strong_wolfe(
    evaluate: Callable[[float], Trial], start: Trial, step: float, resolution: float
) -> Trial:
    """The best trial found, from `step` on. Steps closer than `resolution` count as the same."""

    def is_too_far(trial: Trial) -> bool:
        return not trial.loss <= start.loss + _DECREASE * trial.step * start.slope  # or NaN

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * start.slope

    before, trial, count = start, evaluate(step), 0
    while not (is_too_far(trial) or (count > 1 and trial.loss >= before.loss)):
        if is_flat(trial) or count == _MAX_TRIALS:
            return trial
        if trial.slope >= 0:
            break
        least = trial.step + (trial.step - before.step) / 100
        before, trial = trial, evaluate(_cubic_minimum(before, trial, least, 10 * trial.step))
        count += 1

    best, other = (trial, before) if trial.loss < before.loss else (before, trial)
    was_near_an_end = False
    for _ in range(count, _MAX_TRIALS):
        low, high = sorted((best.step, other.step))
        if high - low < resolution:
            break
        step, margin = _cubic_minimum(best, other, low, high), (high - low) / 10
        inner = min(max(step, low + margin), high - margin)
        # A step near an end shrinks the bracket little, so it is allowed only every other time.
        was_near_an_end = step != inner and low < step < high and not was_near_an_end
        trial = evaluate(step if was_near_an_end else inner)
        if is_too_far(trial) or trial.loss >= best.loss:
            best, other = (trial, best) if trial.loss < best.loss else (best, trial)
        elif is_flat(trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.step - best.step) >= 0 else other
    return best
