"""The loops of a Model: over epochs, and over the batches of one pass."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from tracer.core import job
from tracer.core.errors import located
from tracer.hapi.batches import each_sample_once, fields_of, length_of, shared_sampler, size_of
from tracer.hapi.callbacks import Callback, say
from tracer.hapi.processes import gathered, in_dataset_order
from tracer.hapi.progress import ProgBarLogger
from tracer.hapi.resuming import Checkpoint, Place, place_in
from tracer.hapi.steps import Results, Steps
from tracer.hapi.tally import Logs, Tally, counting_afresh
from tracer.io import DataLoader
from tracer.io.streams import State, get_rng_state, set_rng_state


class Runner(Protocol):
    """What the loops need of a Model."""

    stop_training: bool
    _steps: Steps
    _tally: Tally | None  # of the pass under way

    def _enter_mode(self, mode: str) -> None: ...
    def _run(self, mode: str, fields: list[Any], *update: bool) -> Results: ...
    def _predicted(self, fields: list[Any]) -> list[Any]: ...


class Callbacks:
    """Calls one method of each callback, in order."""

    def __init__(self, items: Sequence[Callback], model: Runner, params: dict[str, Any]) -> None:
        self.items, self.params = items, params
        for callback in items:
            callback.set_model(model)
            callback.set_params(params)

    def hooks(self, name: str) -> list[Callable[..., None]]:
        """Those that do something."""
        methods = [getattr(callback, name) for callback in self.items]
        return [x for x in methods if getattr(x, "__func__", None) is not getattr(Callback, name)]

    def __call__(self, name: str, *args: Any) -> None:
        for hook in self.hooks(name):
            hook(*args)

    def close(self) -> None:
        for callback in self.items:
            if isinstance(callback, ProgBarLogger):
                callback.close()


@contextlib.contextmanager
def _tallying(model: Runner, tally: Tally) -> Iterator[Tally]:
    outer = model._tally
    with counting_afresh(tally.metrics, outer):
        model._tally = tally
        try:
            yield tally
        finally:
            model._tally = outer


def evaluate(
    model: Runner, loader: Iterable[Any], callbacks: Callbacks, limit: int | None = None
) -> dict[str, Any]:
    """The logs of a pass over `loader`. All processes get those of all their batches together."""
    count = length_of(loader)
    count = count if limit is None else min(limit, count or limit)
    callbacks("on_eval_begin", {"steps": count, "metrics": callbacks.params["metrics"]})
    begins, ends = callbacks.hooks("on_eval_batch_begin"), callbacks.hooks("on_eval_batch_end")
    logs = Logs()
    model._enter_mode("eval")
    with _tallying(model, Tally(model._steps.metrics, True, job.size() > 1)) as tally:
        for step, fields in enumerate(itertools.islice(each_sample_once(loader), limit)):
            for hook in begins:
                hook(step, logs)
            tally.add(*model._run("eval", fields), size := size_of(fields))
            logs.advance(tally, step, size)
            for hook in ends:
                hook(step, logs)
        if not logs and job.size() == 1:
            raise _no_batches("evaluate")
        tally.gather()
        results = {**logs, **tally.values()}
    callbacks("on_eval_end", results)
    return results


def predict(model: Runner, loader: Iterable[Any], callbacks: Callbacks) -> list[list[Any]]:
    """The outputs for each batch: those of all processes, if the loader shares the samples out."""
    callbacks("on_predict_begin", {"steps": length_of(loader)})
    outputs: list[list[Any]] = []
    logs: dict[str, Any] = {}
    model._enter_mode("test")
    for step, fields in enumerate(each_sample_once(loader)):
        callbacks("on_predict_batch_begin", step, logs)
        outputs.append(model._predicted(fields))
        logs.update(step=step, batch_size=size_of(fields))
        callbacks("on_predict_batch_end", step, logs)
    callbacks("on_predict_end", logs)
    return outputs if shared_sampler(loader) is None else in_dataset_order(outputs)


def _no_batches(action: str) -> ValueError:
    return ValueError(
        located(
            f"There is no batch to {action} on. The data is empty, is smaller than one batch with "
            "drop_last, or is an iterator that an earlier pass has used up."
        )
    )


@dataclasses.dataclass
class Fit:
    """One call of `Model.fit`."""

    model: Runner
    loader: Iterable[Any]
    eval_loader: Iterable[Any] | None
    callbacks: Callbacks
    epochs: int
    eval_freq: int
    accumulated: int
    limit: int | None  # of batches in all
    checkpoint: Checkpoint | None
    save_freq: int
    save_steps: int | None

    def run(self, saved: State | None) -> None:
        model, checkpoint = self.model, self.checkpoint
        place = Place() if saved is None else place_in(saved)
        self.callbacks("on_train_begin", None)
        if saved is not None and self.callbacks.params["verbose"]:
            say(f"Resuming after {place.iteration} steps.")
        # A callback may change any state as its epoch begins, so that comes before the restoring.
        is_mid_epoch = place.step > 0 and place.epoch < self.epochs
        if checkpoint is not None and saved is not None and not is_mid_epoch:
            checkpoint.restore(saved)
        model.stop_training = place.is_stopped
        while is_mid_epoch or not self._is_over(place):
            self.callbacks("on_epoch_begin", place.epoch, None)
            with _tallying(model, Tally(model._steps.metrics, False)) as tally:
                if checkpoint is not None and saved is not None and is_mid_epoch:
                    checkpoint.restore(saved)
                self._train(place, tally)
            self._end_epoch(place)
            is_mid_epoch = False
        self.callbacks("on_train_end", place.logs)

    def _is_over(self, place: Place) -> bool:
        is_spent = self.limit is not None and place.iteration >= self.limit
        return is_spent or place.is_stopped or place.epoch >= self.epochs

    def _train(self, place: Place, tally: Tally) -> None:
        model, logs, processes = self.model, Logs(place.logs if place.step else ()), job.size()
        begins = self.callbacks.hooks("on_train_batch_begin")
        ends = self.callbacks.hooks("on_train_batch_end")
        left = None if self.limit is None else max(self.limit - place.iteration, 0)
        last, update = length_of(self.loader), True
        every, saved_at = self.save_steps, place.iteration
        model._enter_mode("train")
        for step, batch in enumerate(itertools.islice(self._batches(place), left), place.step):
            fields = fields_of(batch)
            for hook in begins:
                hook(step, logs)
            place.step, place.iteration = step + 1, place.iteration + 1
            update = place.step % self.accumulated == 0 or place.step == last
            update = update or place.iteration == self.limit
            # With no length, any batch may turn out to be the last before an update.
            results = model._run("train", fields, update, update or last is None)
            tally.add(*results, size := size_of(fields))
            logs.advance(tally, step, size * processes)
            for hook in ends:
                hook(step, logs)
            if every and update and place.iteration // every > saved_at // every:
                place.logs, saved_at = dict(logs), place.iteration
                self._save(place)
        if not place.step:
            raise _no_batches("train")
        if not update:
            model._steps.update()
        place.logs = dict(logs)

    def _batches(self, place: Place) -> Iterator[Any]:
        """The rest of the epoch. A DataLoader knows its place; other batches are read again."""
        if isinstance(self.loader, DataLoader) or self.checkpoint is None:
            return iter(self.loader)
        now = get_rng_state()
        if not place.step or place.streams is None:
            place.streams = now
            return iter(self.loader)
        set_rng_state(place.streams)
        batches = iter(self.loader)
        collections.deque(itertools.islice(batches, place.step), 0)
        set_rng_state(now)
        return batches

    def _end_epoch(self, place: Place) -> None:
        epoch = place.epoch
        self.callbacks("on_epoch_end", epoch, place.logs)
        if self.eval_loader is not None and epoch % self.eval_freq == 0:
            evaluate(self.model, self.eval_loader, self.callbacks)
        # A process that went on would wait for ever for one that has stopped.
        self.model.stop_training = place.is_stopped = any(gathered(bool(self.model.stop_training)))
        place.epoch, place.step = epoch + 1, 0
        if self.save_steps or epoch % self.save_freq == 0 or self._is_over(place):
            self._save(place)

    def _save(self, place: Place) -> None:
        if self.checkpoint is not None:
            self.checkpoint.write(dataclasses.replace(place, is_stopped=self.model.stop_training))
