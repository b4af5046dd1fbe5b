"""Shows a Model's progress: one bar in a terminal or a notebook, and plain lines in a file."""

from __future__ import annotations

import numbers
import time
from typing import Any, NoReturn

from tqdm import tqdm

from tracer.core import job
from tracer.hapi.callbacks import Callback, Logs, say
from tracer.hapi.steps import to_list
from tracer.io.samplers import checked_count
from tracer.runtime.progress import screen

_READ_SECONDS = 0.5  # between two readings of the results for the bar, since each waits for a step
_BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}{postfix}]"


class ProgBarLogger(Callback):
    """Shows the latest loss and the metrics so far, every `log_freq` steps at most.

    A terminal or a notebook gets one bar, and a line for each epoch and evaluation. A file gets
    those lines, and from `verbose=2` one every `log_freq` steps. 3 adds the speed, and 0 is silent.
    """

    _bar: tqdm[NoReturn] | None = None

    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        self.log_freq, self.verbose = checked_count(log_freq, "log_freq"), verbose

    def _begin(self, title: str, steps: int | None) -> None:
        self._title, self._steps, self._done = title, steps, 0
        self._began = self._read_at = time.monotonic()
        self._stream = screen() if self.verbose and job.rank() == 0 else None
        self._writes_steps = self.verbose > 1 and self._stream is None and job.rank() == 0

    def _advance(self, step: int, logs: Logs | None) -> None:
        self._done += 1
        is_due = (step + 1) % self.log_freq == 0
        if self._stream is None:
            if is_due and self._writes_steps and step + 1 != self._steps:
                total = f"/{self._steps}" if self._steps else ""
                say(f"{self._title}, step {step + 1}{total}: {self._results(logs)}")
        elif self._bar is None:  # only now, so that its estimate leaves the first compile out
            self._bar = tqdm(
                desc=self._title,
                total=self._steps,
                initial=step + 1,
                file=self._stream,
                leave=False,
                dynamic_ncols=self._stream.isatty(),
                bar_format=_BAR if self._steps else None,
            )
        else:
            if is_due and time.monotonic() - self._read_at > _READ_SECONDS:
                self._bar.set_postfix_str(self._results(logs), refresh=False)
                self._read_at = time.monotonic()
            self._bar.update()

    def _end(self, logs: Logs | None) -> None:
        self.close()
        if self.verbose:
            seconds = time.monotonic() - self._began
            results = self._results(logs) or f"{self._done} steps"
            say(f"{self._title}: {results} ({seconds:.1f} s)")

    def close(self) -> None:
        """Take the bar away. Model calls this after an error too."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _results(self, logs: Logs | None) -> str:
        logs = logs or {}
        parts = [f"{name} {_shown(logs[name])}" for name in self.params["metrics"] if name in logs]
        if self.verbose > 2 and self._done:
            parts.append(f"{1e3 * (time.monotonic() - self._began) / self._done:.2f} ms a step")
        return ", ".join(parts)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._begin(f"Epoch {epoch + 1}/{self.params['epochs']}", self.params["steps"])

    def on_eval_begin(self, logs: Logs | None = None) -> None:
        self._begin("Eval", (logs or {}).get("steps"))

    def on_predict_begin(self, logs: Logs | None = None) -> None:
        self._begin("Predict", (logs or {}).get("steps"))

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._end(logs)

    on_train_batch_end = on_eval_batch_end = on_predict_batch_end = _advance  # type: ignore[assignment]
    on_eval_end = on_predict_end = _end  # type: ignore[assignment]


def _shown(value: Any) -> str:
    parts = to_list(value)
    return " ".join(f"{x:.4g}" if isinstance(x, numbers.Real) else str(x) for x in parts)
