"""Schedules whose rate rises and falls."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tracer.optimizer.lr.base import LRScheduler


def _along_cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


class OneCycleLR(LRScheduler):
    """Climbs from `max_learning_rate / divide_factor` to the maximum, then falls to the end rate.

    The climb takes `phase_pct` of the steps. With `three_phase`, it first comes back down as fast.
    `anneal_strategy` is "cos" or "linear".
    """

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.total_steps = self._count("total_steps", total_steps)
        self._require(end_learning_rate >= 0, "end_learning_rate", end_learning_rate, "0 or more")
        fits = 0 <= phase_pct < 0.5 if three_phase else 0 <= phase_pct <= 1
        self._require(fits, "phase_pct", phase_pct, "in [0, 1], and below 0.5 with three_phase")
        known = anneal_strategy in ("cos", "linear")
        self._require(known, "anneal_strategy", anneal_strategy, "'cos' or 'linear'")
        first, peak = max_learning_rate / divide_factor, phase_pct * total_steps - 1
        back = [(2 * peak, first)] if three_phase else []
        # The (step, rate) at which each phase begins or ends.
        self._turns = (
            (0, first),
            (peak, max_learning_rate),
            *back,
            (total_steps - 1, end_learning_rate),
        )
        self._is_linear = anneal_strategy == "linear"
        super().__init__(first, last_epoch, verbose)

    def get_lr(self) -> float:
        step, turns = self.last_epoch, self._turns
        if step > self.total_steps:
            raise ValueError(f"OneCycleLR has {self.total_steps} steps, and has taken them all.")
        phase = 1
        while phase < len(turns) - 1 and step > turns[phase][0]:
            phase += 1
        (begin, start), (finish, end) = turns[phase - 1], turns[phase]
        done = (step - begin) / (finish - begin) if finish != begin else 1.0
        return start + (end - start) * done if self._is_linear else _along_cosine(start, end, done)


class CyclicLR(LRScheduler):
    """Climbs to `max_learning_rate` and falls back, in straight lines, again and again.

    "triangular2" halves the height in each cycle, and "exp_range" multiplies it by `exp_gamma` in
    each step. `scale_fn` replaces `mode`: it gives the factor from the "cycle" or "iterations".
    """

    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        modes, counts = ("triangular", "triangular2", "exp_range"), ("cycle", "iterations")
        self._require(mode in modes or scale_fn is not None, "mode", mode, f"one of {modes}")
        self._require(scale_mode in counts, "scale_mode", scale_mode, f"one of {counts}")
        self._require(max_learning_rate >= 0, "max_learning_rate", max_learning_rate, "0 or more")
        down = step_size_up if step_size_down is None else step_size_down
        self._up, self._down = (
            self._count("step_size_up", step_size_up),
            self._count("step_size_down", down),
        )
        self.max_lr, self.mode, self.gamma = float(max_learning_rate), mode, exp_gamma
        self.scale_fn, self.scale_mode = scale_fn, scale_mode
        super().__init__(base_learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        step, period = self.last_epoch, self._up + self._down
        cycles, place = step // period, step % period
        height = min(place / self._up, (period - place) / self._down)
        if self.scale_fn is not None:
            height *= self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else step)
        elif self.mode != "triangular":
            height *= 0.5**cycles if self.mode == "triangular2" else self.gamma**step
        return self.base_lr + (self.max_lr - self.base_lr) * height


class CosineAnnealingWarmRestarts(LRScheduler):
    """Follows half a cosine down to `eta_min` in `T_0` epochs, then starts again from the top.

    Each period is `T_mult` times as long as the one before. `step` takes fractions of an epoch.
    """

    def __init__(
        self,
        learning_rate: float,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_0, self.T_mult = self._count("T_0", T_0), self._count("T_mult", T_mult)
        self.eta_min = eta_min
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        place, period = self.last_epoch, self.T_0
        while self.T_mult > 1 and place >= period:
            place, period = place - period, period * self.T_mult
        return _along_cosine(self.base_lr, self.eta_min, place % period / period)

    def step(self, epoch: Any = None) -> None:
        """Move to the next epoch, or to `epoch`, which may be a fraction."""
        self._require(epoch is None or epoch >= 0, "epoch", epoch, "0 or more")
        super().step(epoch)
        if epoch is not None:
            self.last_epoch = math.floor(epoch)
