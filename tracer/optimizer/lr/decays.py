"""Schedules that mostly lower the rate, some after a warm-up."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracer.optimizer.lr.base import LRScheduler


def _passed(epoch: int, boundaries: Sequence[int]) -> int:
    count = 0
    for boundary in boundaries:
        if epoch < boundary:
            break
        count += 1
    return count


class StepDecay(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self,
        learning_rate: float,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(gamma < 1, "gamma", gamma, "below 1")
        self.step_size = self._count("step_size", step_size)
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepDecay(LRScheduler):
    """Multiplies the rate by `gamma` at each of `milestones`."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        rising = all(a < b for a, b in itertools.pairwise(milestones))
        self._require(rising, "milestones", milestones, "rising")
        self._require(gamma < 1, "gamma", gamma, "below 1")
        self.milestones = milestones
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** _passed(self.last_epoch, self.milestones)


class PiecewiseDecay(LRScheduler):
    """`values[i]` before epoch `boundaries[i]`, and the last value after them all."""

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(len(boundaries) > 0, "boundaries", boundaries, "at least one epoch")
        self._require(len(values) > len(boundaries), "values", values, "longer than boundaries")
        self.boundaries = boundaries
        self.values = values
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        index = _passed(self.last_epoch, self.boundaries)
        return self.values[index if index < len(self.boundaries) else -1]


class ExponentialDecay(LRScheduler):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._require(0 < gamma < 1, "gamma", gamma, "between 0 and 1")
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class PolynomialDecay(LRScheduler):
    """Falls to `end_lr` as `(1 - epoch / decay_steps) ** power`.

    With `cycle`, the end moves on by `decay_steps` each time it is passed.
    """

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(power > 0, "power", power, "above 0")
        self.decay_steps = self._count("decay_steps", decay_steps)
        self.end_lr = end_lr
        self.power = power
        self.cycle = cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        epoch, end = self.last_epoch, self.decay_steps
        if self.cycle:
            end = end * max(1, (epoch + end - 1) // end)
        left: float = (1 - min(epoch, end) / end) ** self.power
        return self.end_lr + (self.base_lr - self.end_lr) * left


class CosineAnnealingDecay(LRScheduler):
    """Follows half a cosine down to `eta_min` in `T_max` epochs, and then up again."""

    def __init__(
        self,
        learning_rate: float,
        T_max: int,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_max = self._count("T_max", T_max)
        self.eta_min = float(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        height = (1 + math.cos(math.pi * self.last_epoch / self.T_max)) / 2
        return self.eta_min + (self.base_lr - self.eta_min) * height


class LinearWarmup(LRScheduler):
    """Climbs from `start_lr` to `end_lr`, then follows `learning_rate`, a number or schedule."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        usable = isinstance(learning_rate, (int, float, LRScheduler))
        if not usable or isinstance(learning_rate, ReduceOnPlateau):
            raise TypeError(
                "LinearWarmup: learning_rate must be a number or a schedule that goes by epoch, "
                f"not {type(learning_rate).__name__}."
            )
        self._require(end_lr > start_lr, "end_lr", end_lr, f"above start_lr, {start_lr}")
        self.learning_rate = learning_rate
        self.warmup_steps = self._count("warmup_steps", warmup_steps)
        self.start_lr = start_lr
        self.end_lr = end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        epoch, after = self.last_epoch, self.learning_rate
        if epoch < self.warmup_steps:
            return self.start_lr + (self.end_lr - self.start_lr) * epoch / self.warmup_steps
        if not isinstance(after, LRScheduler):
            return after
        after.step(epoch - self.warmup_steps)
        return after()

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if isinstance(self.learning_rate, LRScheduler):
            state["LinearWarmup_LR"] = self.learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().set_state_dict(state_dict)
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state_dict["LinearWarmup_LR"])

    set_dict = set_state_dict


class NoamDecay(LRScheduler):
    """`learning_rate / sqrt(d_model) * min(epoch ** -0.5, epoch * warmup_steps ** -1.5)`."""

    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        learning_rate: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(d_model > 0, "d_model", d_model, "above 0")
        self._require(warmup_steps > 0, "warmup_steps", warmup_steps, "above 0")
        self.d_model = d_model
        self.warmup_steps = warmup_steps
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        epoch, warmup = self.last_epoch, self.warmup_steps
        factor: float = epoch * warmup**-1.5 if epoch < warmup else epoch**-0.5
        return self.base_lr * factor / math.sqrt(self.d_model)


class LambdaDecay(LRScheduler):
    """`learning_rate * lr_lambda(epoch)`."""

    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not callable(lr_lambda):
            raise TypeError(f"LambdaDecay: lr_lambda must be a function, not {lr_lambda!r}.")
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class InverseTimeDecay(LRScheduler):
    """`learning_rate / (1 + gamma * epoch)`."""

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class NaturalExpDecay(LRScheduler):
    """`learning_rate * exp(-gamma * epoch)`."""

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._require(gamma > 0, "gamma", gamma, "above 0")
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class LinearLR(LRScheduler):
    """The rate times a factor that goes evenly from `start_factor` to `end_factor`, and stays."""

    def __init__(
        self,
        learning_rate: float,
        total_steps: int,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(0 < start_factor <= 1, "start_factor", start_factor, "in (0, 1]")
        self._require(0 <= end_factor <= 1, "end_factor", end_factor, "in [0, 1]")
        self.total_steps = self._count("total_steps", total_steps)
        self.start_factor, self.end_factor = start_factor, end_factor
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        done = min(self.last_epoch, self.total_steps) / self.total_steps
        return self.base_lr * (self.start_factor + (self.end_factor - self.start_factor) * done)


class MultiplicativeDecay(LRScheduler):
    """Multiplies the rate by `lr_lambda(epoch)` in each epoch after the first."""

    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not callable(lr_lambda):
            raise TypeError(
                f"MultiplicativeDecay: lr_lambda must be a function, not {lr_lambda!r}."
            )
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        rate = self.base_lr
        for epoch in range(1, self.last_epoch + 1):
            rate *= self.lr_lambda(epoch)
        return rate


class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for over `patience` epochs.

    An improvement must exceed `threshold`, relative ("rel") or absolute ("abs"). After a cut the
    next `cooldown` epochs do not count. The rate stays at or above `min_lr`, and a cut of no more
    than `epsilon` is not made.
    """

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        self.mode, self.threshold_mode = mode.lower(), threshold_mode.lower()
        self._require(self.mode in ("min", "max"), "mode", mode, "'min' or 'max'")
        known = self.threshold_mode in ("rel", "abs")
        self._require(known, "threshold_mode", threshold_mode, "'rel' or 'abs'")
        self._require(factor < 1, "factor", factor, "below 1")
        self.factor, self.patience, self.threshold = factor, patience, threshold
        self.cooldown, self.min_lr, self.epsilon = cooldown, min_lr, epsilon
        self.best: float | None = None
        self.cooldown_counter = self.num_bad_epochs = 0
        self._start(learning_rate, 0, verbose)

    def get_lr(self) -> float:
        return self.last_lr

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Report this epoch's metric: a number, or a tensor or array with one element."""
        metric = metrics if isinstance(metrics, (int, float)) else metrics.item()
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
        elif self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        elif self.num_bad_epochs < self.patience:
            self.num_bad_epochs += 1
        else:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lowered = max(self.last_lr * self.factor, self.min_lr)
            if self.last_lr - lowered > self.epsilon:
                self.last_lr = lowered
                self._report()

    def _improves(self, metric: float) -> bool:
        if self.best is None:
            return True
        margin = self.threshold * (self.best if self.threshold_mode == "rel" else 1)
        return metric < self.best - margin if self.mode == "min" else metric > self.best + margin
