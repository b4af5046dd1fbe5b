"""The checkpoint that `fit` resumes from: one file with all that decides the rest of the run.

It holds the weights and the optimizer's state once, and for each process what is its own: its
buffers, metrics, callbacks, random streams and place in the data.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.core import job
from tracer.core.autograd import gradients
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.hapi.batches import length_of
from tracer.hapi.callbacks import Callback
from tracer.hapi.processes import gathered
from tracer.hapi.steps import Steps
from tracer.io import DataLoader
from tracer.io.streams import State, get_rng_state, set_rng_state
from tracer.nn.layer import Layer, live_state
from tracer.optimizer.lr import LRScheduler
from tracer.storage.checkpoint import load, save
from tracer.storage.tensor_file import FilePath

FILE_NAME = "last.pdrun"


@dataclasses.dataclass
class Place:
    """How far a run has got."""

    epoch: int = 0
    step: int = 0  # batches done in this epoch
    iteration: int = 0  # batches done in all
    is_stopped: bool = False  # by a callback
    logs: dict[str, Any] = dataclasses.field(default_factory=dict)
    streams: State | None = None  # as the epoch began, for batches that are not a DataLoader's


class Checkpoint:
    """Of a run with these steps, callbacks, and loaders: for training and for evaluation."""

    def __init__(
        self,
        folder: FilePath,
        steps: Steps,
        callbacks: Sequence[Callback],
        loaders: Sequence[Any],
        accumulated: int,
    ) -> None:
        self.path, self.steps = os.path.join(folder, FILE_NAME), steps
        self.callbacks = callbacks
        self.loaders = [x for x in reversed(loaders) if isinstance(x, DataLoader)]
        self.layers = [x for x in (steps.network, steps.loss) if isinstance(x, Layer)]
        self.settings = {
            "processes": job.size(),
            "data": [type(x).__name__ for x in loaders],
            "accumulate_grad_batches": accumulated,
            "optimizer": type(steps.optimizer).__name__,
            "amp level": steps.casting.get("level"),
            "loss scaling": steps.scaler is not None,
            "metrics": [type(x).__name__ for x in steps.metrics],
            "batches": None if isinstance(loaders[0], DataLoader) else length_of(loaders[0]),
        }

    def write(self, place: Place) -> None:
        """Every process calls this, after an update, when no gradient is waiting."""
        steps = self.steps
        buffers = steps.network.named_buffers() if job.rank() else self._unsaved_buffers()
        own = {
            "place": {**vars(place), "logs": {k: x for k, x in place.logs.items() if _is_plain(x)}},
            "buffers": dict(buffers),
            "cleared": list(map(_has_dense_gradient, self._parameters())),
            "metrics": [vars(x) if _is_plain(vars(x)) else {} for x in steps.metrics],
            "callbacks": [[type(x).__name__, x.state_dict()] for x in self.callbacks],
            "loaders": [loader.state_dict() for loader in self.loaders],
            "streams": get_rng_state(),
        }
        processes = gathered(own)
        if job.rank() == 0:
            state = {
                "settings": self.settings,
                "layers": [live_state(layer) for layer in self.layers],
                "optimizer": steps.optimizer.state_dict(),
                "rate": steps.optimizer.get_lr(),
                "scaler": steps.scaler and steps.scaler.state_dict(),
                "processes": processes,
            }
            save(state, self.path)

    def _parameters(self) -> list[Tensor]:
        parameters: list[Tensor] = self.steps.optimizer._parameter_list
        return parameters

    def _unsaved_buffers(self) -> list[tuple[str, Tensor]]:
        saved = set(live_state(self.steps.network).values())
        return [pair for pair in self.steps.network.named_buffers() if pair[1] not in saved]

    def read(self) -> State | None:
        """The saved state, or None if there is none yet. Nothing changes."""
        exists = gathered(os.path.exists(self.path))
        if not any(exists):
            return None
        if not all(exists):
            raise FileNotFoundError(located(f"fit: not every process can see {self.path}."))
        state: State = load(self.path)
        saved = state.get("settings") if isinstance(state, dict) else None
        if not isinstance(saved, dict):
            raise self._refusal("fit did not write it")
        for name, value in self.settings.items():
            if saved.get(name) != value:
                raise self._refusal(f"its {name} was {saved.get(name)}, and is now {value}")
        for loader, before in zip(self.loaders, state["processes"][job.rank()]["loaders"]):
            if before["settings"] != loader._settings():
                raise self._refusal(f"its data had {before['settings']}, not {loader._settings()}")
        for layer, weights in zip(self.layers, state["layers"]):
            if _shapes(weights) != _shapes(live_state(layer)):
                raise self._refusal(f"its {type(layer).__name__} had other parameters")
        return state

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            located(
                f"fit cannot resume from {self.path}: {cause}. Call it as before, or begin a new "
                "run with another save_dir."
            )
        )

    def restore(self, state: State) -> None:
        steps, own = self.steps, state["processes"][job.rank()]
        steps.optimizer.set_state_dict(state["optimizer"])
        if not isinstance(steps.optimizer._learning_rate, LRScheduler):
            steps.optimizer.set_lr(state["rate"])
        if steps.scaler is not None:
            steps.scaler.load_state_dict(state["scaler"])
        for layer, weights in zip(self.layers, state["layers"]):
            layer.set_state_dict(weights)
        for name, buffer in steps.network.named_buffers():
            if name in own["buffers"] and own["buffers"][name].shape == buffer.shape:
                buffer.set_value(own["buffers"][name])
        # Momentum moves a parameter whose gradient was cleared, but not one that never had any.
        for parameter, is_cleared in zip(self._parameters(), own["cleared"]):
            parameter._grad = gradients.CLEARED if is_cleared else None
        for metric, counts in zip(steps.metrics, own["metrics"]):
            vars(metric).update(counts)
        waiting = [*own["callbacks"]]
        for callback in self.callbacks:
            kinds = [kind for kind, _ in waiting]
            if type(callback).__name__ in kinds:
                callback.set_state_dict(waiting.pop(kinds.index(type(callback).__name__))[1])
        set_rng_state(own["streams"])
        for loader, before in zip(self.loaders, own["loaders"]):
            loader.set_state_dict(before)


def place_in(state: State) -> Place:
    return Place(**state["processes"][job.rank()]["place"])


def _has_dense_gradient(parameter: Tensor) -> bool:
    state = parameter._grad
    return state is gradients.CLEARED or (state is not None and isinstance(state.value, Tensor))


def _shapes(weights: dict[str, Tensor]) -> dict[str, list[int]]:
    return {name: tensor.shape for name, tensor in weights.items()}


def _is_plain(item: object) -> bool:
    """Whether `item` comes back from a file as it is."""
    if type(item) is dict:
        return _is_plain(list(item.items()))
    if isinstance(item, list | tuple):
        return type(item) in (list, tuple) and all(map(_is_plain, item))
    if isinstance(item, np.ndarray | np.generic):
        return item.dtype.kind in "biuf"
    return item is None or type(item) in (bool, int, float, str)
