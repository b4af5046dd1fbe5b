"""The base of the callbacks, and those that save, stop and change the learning rate."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from tracer.core import job
from tracer.core.errors import located
from tracer.hapi.steps import to_list
from tracer.io.samplers import checked_count
from tracer.optimizer import lr
from tracer.storage.tensor_file import FilePath

Logs = dict[str, Any]


class Callback:
    """Override the methods for the moments that you need. `model` is the Model that calls them.

    `params` has "epochs", "steps", "verbose" and the names of the "metrics". After a batch, `logs`
    has "step", "batch_size", the list "loss" and each metric so far; reading it waits for the step.
    """

    model: Any

    def __init__(self) -> None:
        self.model = None
        self.params: dict[str, Any] = {}

    def set_params(self, params: dict[str, Any]) -> None:
        """Called before anything else."""
        self.params = params

    def set_model(self, model: Any) -> None:
        """Called before anything else."""
        self.model = model

    def state_dict(self) -> dict[str, Any]:
        """What a resumed `fit` must give back to this callback, as values that `save` takes."""
        return {}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """By default, each item becomes an attribute."""
        vars(self).update(state_dict)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """`fit` begins."""

    def on_train_end(self, logs: Logs | None = None) -> None:
        """`fit` ends."""

    def on_eval_begin(self, logs: Logs | None = None) -> None:
        """An evaluation begins, in `fit` or `evaluate`. `logs` has its "steps"."""

    def on_eval_end(self, logs: Logs | None = None) -> None:
        """An evaluation ends. `logs` has its mean loss and its metrics."""

    def on_predict_begin(self, logs: Logs | None = None) -> None:
        """`predict` begins."""

    def on_predict_end(self, logs: Logs | None = None) -> None:
        """`predict` ends."""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """An epoch begins, or is resumed. The first is 0."""

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """An epoch's training ends. Its evaluation follows."""

    def on_train_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        """A training step begins. The first of each epoch is 0."""

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """A training step ends."""

    def on_eval_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        """A step of an evaluation begins."""

    def on_eval_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """A step of an evaluation ends."""

    def on_predict_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        """A step of `predict` begins."""

    def on_predict_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """A step of `predict` ends."""


def say(line: str) -> None:
    """Print from the first process only, and clear of any progress bar."""
    if job.rank() == 0:
        with tqdm.external_write_mode():
            print(line, flush=True)


class ModelCheckpoint(Callback):
    """Saves `save_dir/<epoch>` after epoch 0 and every `save_freq`-th, and then `final`."""

    def __init__(self, save_freq: int = 1, save_dir: FilePath | None = None) -> None:
        self.save_freq, self.save_dir = checked_count(save_freq, "save_freq"), save_dir

    def _save(self, name: str) -> None:
        if self.save_dir:
            self.model.save(os.path.join(self.save_dir, name))

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if epoch % self.save_freq == 0:
            self._save(str(epoch))

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._save("final")


class LRScheduler(Callback):
    """Steps the optimizer's schedule after each batch or each epoch. By default `fit` adds one."""

    def __init__(self, by_step: bool = True, by_epoch: bool = False) -> None:
        if by_step and by_epoch:
            raise ValueError(located("LRScheduler: with by_epoch=True, pass by_step=False."))
        self.by_step, self.by_epoch = by_step, by_epoch

    def _step(self) -> None:
        schedule = self.model._optimizer._learning_rate
        if isinstance(schedule, lr.LRScheduler):
            schedule.step()

    def on_train_begin(self, logs: Logs | None = None) -> None:
        needs_metric = isinstance(self.model._optimizer._learning_rate, lr.ReduceOnPlateau)
        if needs_metric and (self.by_step or self.by_epoch) and type(self) is LRScheduler:
            raise TypeError(
                located(
                    "fit cannot step a ReduceOnPlateau schedule, which needs a metric. Give the "
                    "optimizer a number, and use callbacks.ReduceLROnPlateau."
                )
            )

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self.by_epoch:
            self._step()

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        if self.by_step:
            self._step()


class Monitor(Callback):
    """Follows one result of the evaluations."""

    def __init__(
        self, monitor: str, mode: str, patience: int, verbose: int, min_delta: float
    ) -> None:
        super().__init__()
        if mode not in ("auto", "min", "max"):
            raise ValueError(located(f"mode must be 'auto', 'min' or 'max', not {mode!r}."))
        self.monitor, self.patience, self.verbose = monitor, patience, verbose
        self.min_delta = min_delta
        self._sign = 1 if mode == "max" or (mode == "auto" and "acc" in monitor) else -1

    def _read(self, logs: Logs | None) -> float | None:
        if logs is None or self.monitor not in logs:
            who, names = type(self).__name__, self.params.get("metrics")
            warnings.warn(
                f"{who} monitors {self.monitor!r}, which is not in {names}.", stacklevel=2
            )
            return None
        return float(to_list(logs[self.monitor])[0])

    def _improves(self, current: float, best: float) -> bool:
        return self._sign * current > self._sign * best + self.min_delta


class EarlyStopping(Monitor):
    """Ends `fit` once `patience` evaluations in a row have not improved `monitor` by `min_delta`.

    With mode "auto", more is better if the name contains "acc". The first value to beat is
    `baseline`. With `save_best_model`, the best is saved as `best_model` in `fit`'s `save_dir`.
    """

    def __init__(
        self,
        monitor: str = "loss",
        mode: str = "auto",
        patience: int = 0,
        verbose: int = 1,
        min_delta: float = 0,
        baseline: float | None = None,
        save_best_model: bool = True,
    ) -> None:
        super().__init__(monitor, mode, patience, verbose, abs(min_delta))
        self.baseline, self.save_best_model = baseline, save_best_model
        self.save_dir: FilePath | None = None
        self._restart()

    def _restart(self) -> None:
        self.best_value = -self._sign * math.inf if self.baseline is None else self.baseline
        self.wait_epoch = self.stopped_epoch = 0

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("best_value", "wait_epoch", "stopped_epoch")}

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._restart()

    def on_eval_end(self, logs: Logs | None = None) -> None:
        if (current := self._read(logs)) is None:
            return
        self.stopped_epoch += 1
        if self._improves(current, self.best_value):
            self.best_value, self.wait_epoch = current, 0
            if self.save_best_model and self.save_dir:
                self.model.save(os.path.join(self.save_dir, "best_model"))
            return
        self.wait_epoch += 1
        if self.wait_epoch >= self.patience:
            self.model.stop_training = True
            if self.verbose:
                say(f"Early stopping: the best {self.monitor} was {self.best_value:.4g}.")


class ReduceLROnPlateau(Monitor):
    """Multiplies the learning rate by `factor` once `patience` evaluations have not improved.

    `monitor`, `mode` and `min_delta` are as in EarlyStopping. After a cut, `cooldown` evaluations
    do not count. The rate stays at or above `min_lr`, and must be a number and not a schedule.
    """

    def __init__(
        self,
        monitor: str = "loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 1,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        super().__init__(monitor, mode, patience, verbose, min_delta)
        if factor >= 1:
            raise ValueError(located(f"ReduceLROnPlateau: factor must be below 1, not {factor}."))
        self.factor, self.cooldown, self.min_lr = factor, cooldown, min_lr
        self._restart()

    def _restart(self) -> None:
        self.best = -self._sign * math.inf
        self.wait = self.cooldown_counter = 0

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("best", "wait", "cooldown_counter")}

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._restart()

    def on_eval_end(self, logs: Logs | None = None) -> None:
        optimizer = self.model._optimizer
        if optimizer is None or isinstance(optimizer._learning_rate, lr.LRScheduler):
            warnings.warn("ReduceLROnPlateau needs a learning rate that is a number.", stacklevel=2)
            return
        if (current := self._read(logs)) is None:
            return
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self._improves(current, self.best):
            self.best, self.wait = current, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience and optimizer.get_lr() > self.min_lr:
                optimizer.set_lr(max(optimizer.get_lr() * self.factor, self.min_lr))
                self.cooldown_counter, self.wait = self.cooldown, 0
                if self.verbose:
                    say(f"The learning rate is now {optimizer.get_lr():.4g}.")
