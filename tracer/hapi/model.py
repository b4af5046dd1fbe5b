"""Model: a network with its optimizer, loss and metrics, and the loops that run them."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracer.amp import GradScaler, auto_cast
from tracer.core import job
from tracer.core.dtypes import DTypeLike
from tracer.core.errors import located
from tracer.core.modes import require_python
from tracer.core.tensor import Parameter, Tensor
from tracer.distributed import init_parallel_env
from tracer.distributed.data_parallel import DataParallel
from tracer.hapi import loops
from tracer.hapi.batches import argument_names, as_tensors, length_of, loader_of
from tracer.hapi.callbacks import Callback, EarlyStopping, LRScheduler, ModelCheckpoint, Monitor
from tracer.hapi.progress import ProgBarLogger
from tracer.hapi.resuming import Checkpoint
from tracer.hapi.steps import Results, Steps, to_list
from tracer.hapi.tally import Tally, on_host
from tracer.io.samplers import checked_count
from tracer.jit import save as save_program
from tracer.jit.history import Explanation
from tracer.metric import Metric
from tracer.nn.layer import Layer, live_state
from tracer.optimizer.base import Optimizer
from tracer.ragged import Ragged
from tracer.static import InputSpec
from tracer.storage.checkpoint import load, save
from tracer.storage.tensor_file import FilePath
from tracer.viz import summary

Specs = InputSpec | Sequence[InputSpec] | None
Callbacks = Callback | Sequence[Callback] | None


class Model:
    """Trains, evaluates and runs `network`, with each step compiled as by `to_static`.

    The first fields of a batch go to the network, and the rest are labels. There are as many
    inputs as `inputs` has specs, or else as `labels` leaves, or else as `forward` has arguments.
    In a job of several processes, each trains on its share of the data.
    """

    def __init__(
        self, network: Layer, inputs: Specs | Mapping[str, InputSpec] = None, labels: Specs = None
    ) -> None:
        require_python("a Model is made")
        if not isinstance(network, Layer):
            raise TypeError(located(f"Model takes a Layer, not {type(network).__name__}."))
        inner = network._layers if isinstance(network, DataParallel) else network
        self._names = argument_names(inner)
        if isinstance(inputs, Mapping):
            inputs = [inputs[name] for name in self._names or inputs if name in inputs]
        self._inputs = _checked(inputs, InputSpec, "inputs")
        self._labels = _checked(labels, InputSpec, "labels")
        self._network, self.mode, self.stop_training = network, "train", False
        self._parallel = network
        if inner is network and job.size() > 1:
            init_parallel_env()
            self._parallel = DataParallel(network)
        self._steps = Steps(inner, self._parallel)
        self._tally: Tally | None = None
        self._latest: list[Any] | None = None  # inputs, which stand in for specs

    def prepare(
        self,
        optimizer: Optimizer | None = None,
        loss: Callable[..., Any] | None = None,
        metrics: Metric | Sequence[Metric] | None = None,
        amp_configs: str | Mapping[str, Any] | None = None,
    ) -> None:
        """Choose how to train. `loss` and each metric's `compute` get the outputs, then the labels.

        If `loss` gives a list, its sum is minimised. `amp_configs` is a level, "O1" or "O2", or a
        dict of arguments for `auto_cast` and `GradScaler`. "O2" casts the network in place.
        """
        if optimizer is not None and not isinstance(optimizer, Optimizer):
            found = type(optimizer).__name__
            raise TypeError(located(f"prepare: optimizer must be an Optimizer, not {found}."))
        if loss is not None and (not callable(loss) or isinstance(loss, type)):
            raise TypeError(located(f"prepare: loss must be a function or a layer, not {loss!r}."))
        chosen = _checked(metrics, Metric, "metrics")
        network = self._steps.network
        self._steps = Steps(network, self._parallel, optimizer, loss, chosen, amp_configs)

    @property
    def network(self) -> Layer:
        """The layer that it trains. For another, make another Model."""
        return self._network

    # Callbacks that were written for Paddle read these.

    @property
    def _optimizer(self) -> Any:
        return self._steps.optimizer

    @property
    def _loss(self) -> Callable[..., Any] | None:
        return self._steps.loss

    @property
    def _scaler(self) -> GradScaler | None:
        return self._steps.scaler

    @property
    def _metrics(self) -> list[Metric]:
        if self._tally is not None:
            self._tally.settle()
        return self._steps.metrics

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """Those of the network."""
        return self.network.parameters(include_sublayers)

    def summary(self, input_size: Any = None, dtype: DTypeLike = None) -> dict[str, int]:
        """`tracer.summary` of the network, by default for `inputs` or else the latest batch."""
        given = self._inputs if input_size is None else input_size
        with self._casting():
            if not given or any(getattr(spec, "lod_level", 0) for spec in to_list(given)):
                return summary(self.network, input=self._latest)
            return summary(self.network, given, dtype)

    def explain(self) -> Explanation:
        """`explain()` of the step that ran last: of training, evaluation or prediction."""
        steps = self._steps
        return {"train": steps.train, "eval": steps.evaluate}.get(
            self.mode, steps.predict
        ).explain()

    def _casting(self) -> contextlib.AbstractContextManager[Any]:
        steps = self._steps
        return auto_cast(**steps.casting) if steps.is_halved else contextlib.nullcontext()

    # One batch

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """One step. Returns the list of losses, paired with that of the metrics if there are any.

        Without `update` the gradients only add up.
        """
        self._require_training()
        self._enter_mode("train")
        return self._reported(self._train(_given(inputs), _given(labels), update, update))

    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        """As `train_batch`, in evaluation mode with no update. With no loss, only the metrics."""
        self._enter_mode("eval")
        self._latest = _given(inputs)
        return self._reported(self._steps.evaluate(self._latest, _given(labels)))

    def predict_batch(self, inputs: Any) -> list[Any]:
        """The list of the network's outputs in evaluation mode, as arrays or Raggeds."""
        if self.mode != "test" or self.network.training:
            self._enter_mode("test")
        self._latest = _given(inputs)
        outputs = self._steps.predict(self._latest)
        return [x.numpy() if isinstance(x, Tensor) else x for x in outputs]

    def _require_training(self) -> None:
        if self._optimizer is None or self._loss is None:
            raise RuntimeError(located("To train, first call prepare(optimizer, loss)."))

    def _enter_mode(self, mode: str) -> None:
        require_python("a Model is run")
        self.mode = mode
        self.network.train() if mode == "train" else self.network.eval()

    def _train(self, inputs: list[Any], labels: list[Any], update: bool, sync: bool) -> Results:
        self._latest = inputs
        if not sync and isinstance(self._parallel, DataParallel):
            with self._parallel.no_sync():
                return self._train(inputs, labels, update, True)
        results: Results = self._steps.train(inputs, labels, bool(update))
        return results

    def _reported(self, results: Results) -> Any:
        losses = on_host(results[0])
        measures = [metric.update(*on_host(x)) for metric, x in zip(self._metrics, results[1])]
        return (losses, measures) if losses and measures else losses or measures

    def _input_count(self, fields: list[Any], has_labels: bool) -> int:
        if self._inputs:
            return len(self._inputs)
        if self._labels and has_labels:
            return len(fields) - len(self._labels)
        if self._latest is not None and not has_labels:
            return len(self._latest)
        return max(len(fields) - has_labels, 1) if self._names is None else len(self._names)

    def _run(self, mode: str, fields: list[Any], *update: bool) -> Results:
        """A step of a loop. Unlike `train_batch`, it leaves its results on the device."""
        count = self._input_count(fields, True)
        inputs, labels = fields[:count], fields[count:]
        own = getattr(self, f"{mode}_batch")
        if getattr(own, "__func__", None) not in (Model.train_batch, Model.eval_batch):
            found = own(inputs, labels, *update[:1])  # a subclass's, which updates the metrics
            return ([] if self._loss is None else found[0] if self._metrics else found), []
        if self.network.training != (mode == "train"):  # a callback has changed it
            self._enter_mode(mode)
        try:
            if mode == "train":
                return self._train(inputs, labels, *update)
            self._latest = inputs
            return self._steps.evaluate(inputs, labels)  # type: ignore[no-any-return]
        except TypeError as error:
            error.add_note(
                f"Of the {len(fields)} fields of a batch, Model gave {len(inputs)} to the network "
                f"and took {len(labels)} for labels. To split them otherwise, give Model(inputs=) "
                "an InputSpec for each input."
            )
            raise

    def _predicted(self, fields: list[Any]) -> list[Any]:
        return self.predict_batch(fields[: self._input_count(fields, False)])

    # The loops

    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: int | Sequence[int] = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: FilePath | None = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        callbacks: Callbacks = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
        *,
        save_steps: int | None = None,
        resume: bool = False,
    ) -> None:
        """Train for `epochs`, or for `num_iters` batches, and evaluate every `eval_freq` epochs.

        The data is a Dataset, or a DataLoader or other batches, which keep their own settings.
        `batch_size` may be a pair, for training and evaluation. An update takes the sum of the
        gradients of `accumulate_grad_batches` batches. `log_freq` and `verbose` are for a
        ProgBarLogger, and `save_freq` and `save_dir` for a ModelCheckpoint.

        `save_dir` also gets the state of the whole run, with each saved epoch and every
        `save_steps` batches. With `resume`, a run goes on from that state, if there is one.
        """
        self._require_training()
        sizes = to_list(batch_size) * (1 if isinstance(batch_size, list | tuple) else 2)
        if len(sizes) != 2:
            raise ValueError(located(f"fit: batch_size is a number or a pair, not {batch_size}."))
        counts = {"eval_freq": eval_freq, "accumulate_grad_batches": accumulate_grad_batches}
        for name, count in {**counts, "num_iters": num_iters, "save_steps": save_steps}.items():
            checked_count(1 if count is None else count, name)
        loader = loader_of(train_data, sizes[0], num_workers, shuffle, drop_last)
        held_out = None if eval_data is None else loader_of(eval_data, sizes[1], num_workers)
        steps = length_of(loader)
        if num_iters is not None and steps:
            epochs, steps = -(-num_iters // steps), min(num_iters, steps)
        defaults = [ModelCheckpoint(save_freq, save_dir), LRScheduler()]
        hooks = self._callbacks(callbacks, log_freq, verbose, defaults, epochs, steps)
        saver = next(x for x in hooks.items if isinstance(x, ModelCheckpoint))
        folder = save_dir or getattr(saver, "save_dir", None)
        if not folder and (resume or save_steps):
            raise ValueError(located("fit: resume and save_steps need a save_dir."))
        for callback in hooks.items:
            if isinstance(callback, EarlyStopping):
                callback.save_dir = folder
            if isinstance(callback, Monitor) and held_out is None:
                warnings.warn(f"{type(callback).__name__} needs eval_data.", stacklevel=2)
        checkpoint = None
        if folder:
            os.makedirs(folder, exist_ok=True)  # now, and not after an epoch's work
            loaders = [loader, held_out]
            checkpoint = Checkpoint(
                folder, self._steps, hooks.items, loaders, accumulate_grad_batches
            )
        run = loops.Fit(
            model=self,
            loader=loader,
            eval_loader=held_out,
            callbacks=hooks,
            epochs=epochs,
            eval_freq=eval_freq,
            accumulated=accumulate_grad_batches,
            limit=num_iters,
            checkpoint=checkpoint,
            save_freq=getattr(saver, "save_freq", save_freq),
            save_steps=save_steps,
        )
        with contextlib.closing(hooks):
            run.run(checkpoint.read() if checkpoint is not None and resume else None)

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: Callbacks = None,
        num_iters: int | None = None,
    ) -> dict[str, Any]:
        """Each metric by name, and "loss": a list with each loss's mean over the samples.

        `num_iters` limits the batches. Every process of a job must call it, and gets the same.
        """
        limit = None if num_iters is None else checked_count(num_iters, "num_iters")
        loader = loader_of(eval_data, batch_size, num_workers)
        with contextlib.closing(self._callbacks(callbacks, log_freq, verbose)) as hooks:
            logs = loops.evaluate(self, loader, hooks, limit)
        return {name: logs[name] for name in hooks.params["metrics"]}

    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Callbacks = None,
    ) -> list[Any]:
        """For each output of the network, a tuple with its array for each batch.

        `stack_outputs` joins those into one array, or one Ragged. Labels in the data are left out.
        """
        loader = loader_of(test_data, batch_size, num_workers)
        with contextlib.closing(self._callbacks(callbacks, 10, verbose)) as hooks:
            columns = list(zip(*loops.predict(self, loader, hooks)))
        return list(map(_joined, columns)) if stack_outputs else columns

    def _callbacks(
        self,
        given: Callbacks,
        log_freq: int,
        verbose: int,
        defaults: Sequence[Callback] = (),
        epochs: int | None = None,
        steps: int | None = None,
    ) -> loops.Callbacks:
        own = _checked(given, Callback, "callbacks")

        def lacking(items: Sequence[Callback]) -> list[Callback]:
            return [x for x in items if not any(isinstance(y, type(x)) for y in own)]

        logger = [ProgBarLogger(log_freq, verbose)] if verbose else []
        names = [name for metric in self._metrics for name in to_list(metric.name())]
        params = {"batch_size": None, "epochs": epochs, "steps": steps, "verbose": verbose}
        measures = {"metrics": names if self._loss is None else ["loss", *names]}
        return loops.Callbacks(lacking(logger) + own + lacking(defaults), self, params | measures)

    # Files

    def save(self, path: FilePath, training: bool = True) -> None:
        """Write `path.pdparams`, and `.pdopt` and `.pdscaler` if there is an optimizer or a scaler.

        With `training=False`, write a Program for `jit.load` instead. Without `inputs` it takes
        the latest batch's shapes, with any batch size. Only the first process of a job writes.
        """
        prefix = os.fspath(path)
        if not os.path.basename(prefix):
            raise ValueError(located(f"save: give a folder and a name, not only {prefix!r}."))
        if job.rank() != 0:
            return
        if not training:
            with self._casting():
                save_program(self._steps.network, prefix, self._inputs or self._latest_specs())
            return
        parts = {".pdparams": self.network, ".pdopt": self._optimizer, ".pdscaler": self._scaler}
        for suffix, part in parts.items():
            if part is not None:
                save(part.state_dict(), prefix + suffix)

    def _latest_specs(self) -> list[Any]:
        if self._latest is None:
            raise RuntimeError(
                located("To save a Program, give Model its inputs as InputSpecs, or run a batch.")
            )
        return [_spec_of(x) for x in self._latest]

    def load(
        self, path: FilePath, skip_mismatch: bool = False, reset_optimizer: bool = False
    ) -> None:
        """Read what `save` wrote, here or in Paddle. If it does not fit, nothing changes.

        `skip_mismatch` leaves out, with a warning, the weights that are missing or have another
        shape. Then, or with `reset_optimizer`, the optimizer's state is not read.
        """
        prefix, suffix = os.path.splitext(os.fspath(path))
        prefix += "" if suffix in (".pdparams", ".pdopt", ".pdscaler") else suffix
        saved, own = load(prefix + ".pdparams"), live_state(self.network)
        unfit = [
            name for name in own if name not in saved or [*saved[name].shape] != own[name].shape
        ]
        if unfit:
            problem = f"{prefix}.pdparams lacks {', '.join(unfit[:5])}, or has another shape there"
            if not skip_mismatch:
                raise ValueError(located(f"{problem}. To load the rest, pass skip_mismatch=True."))
            warnings.warn(f"{problem}. {len(unfit)} tensors stay as they are.", stacklevel=2)
        parts = {".pdopt": self._optimizer, ".pdscaler": self._scaler}
        states = [
            (part, load(prefix + suffix))
            for suffix, part in (() if unfit or reset_optimizer else parts.items())
            if part is not None and os.path.exists(prefix + suffix)
        ]
        for part, state in states:
            part.set_state_dict(state)
        self.network.set_state_dict({k: x if k in unfit else saved[k] for k, x in own.items()})


def _checked(given: Any, kind: type, name: str) -> list[Any]:
    items = to_list(given)
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(located(f"{name} takes instances of {kind.__name__}, not {item!r}."))
    return items


def _given(items: Any) -> list[Any]:
    return as_tensors(to_list(items))


def _spec_of(item: Any) -> Any:
    if isinstance(item, Tensor) and item.ndim:
        return InputSpec([None, *item.shape[1:]], item.dtype)
    return InputSpec.from_tensor(item) if isinstance(item, Tensor | Ragged) else item


def _joined(parts: Sequence[Any]) -> Any:
    if not isinstance(parts[0], Ragged):
        return np.concatenate([np.atleast_1d(x) for x in parts])
    levels = zip(*[x.lod for x in parts])
    lod = [np.cumsum([0, *np.concatenate([np.diff(x) for x in level])]) for level in levels]
    return Ragged.from_lod(np.concatenate([x.values.numpy() for x in parts]), lod)
