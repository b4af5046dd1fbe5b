"""Adds up losses and metrics on the host, late enough that no step has to wait for the device."""

from __future__ import annotations

import collections
import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.hapi.processes import in_dataset_order
from tracer.hapi.steps import to_list
from tracer.metric import Accuracy, Metric
from tracer.ragged import Ragged

_LAG = 8  # steps that may be on their way before their results are taken in


class _Batch(NamedTuple):
    losses: list[Any]
    computed: list[list[Any]]
    size: int


def on_host(items: list[Any]) -> list[Any]:
    """Arrays for the tensors. A Ragged gives its rows."""
    rows = [x.values if isinstance(x, Ragged) else x for x in items]
    return [x.numpy() if isinstance(x, Tensor) else x for x in rows]


class Tally:
    """The results of one pass. If it `is_shared`, `gather` adds those of the other processes."""

    def __init__(self, metrics: Sequence[Metric], averages: bool, is_shared: bool = False) -> None:
        self.metrics, self.averages, self.is_shared = metrics, averages, is_shared
        self.losses: list[Any] = []  # of the latest batch
        self._total, self._samples = np.float64(0), 0
        self._waiting: collections.deque[_Batch] = collections.deque()
        self._held: list[_Batch] = []
        known = (Metric.compute, Accuracy.compute)
        self._watched = [x for x in metrics if type(x).compute not in known]
        self._marks = self._marked()

    def add(self, losses: list[Any], computed: list[list[Any]], size: int) -> None:
        self.losses = losses
        self._waiting.append(_Batch(losses, computed, size))
        if self._watched and self._has_noted():
            self.settle()
        elif len(self._waiting) >= 2 * _LAG:
            self.settle(_LAG)

    def _marked(self) -> list[tuple[object, int]]:
        items = [item for metric in self._watched for item in vars(metric).values()]
        return [(x, len(x) if isinstance(x, list | dict | collections.deque) else 0) for x in items]

    def _has_noted(self) -> bool:
        """Whether a `compute` has left something on its metric, which the next would overwrite."""
        now = self._marked()
        return len(now) != len(self._marks) or any(
            a is not b or m != n for (a, m), (b, n) in zip(now, self._marks)
        )

    def settle(self, but_for: int = 0) -> None:
        """Take in the batches that are waiting, but for the latest few."""
        while len(self._waiting) > but_for:
            losses, computed, size = self._waiting.popleft()
            batch = _Batch(
                _numbers(losses) if self.averages else [], [*map(on_host, computed)], size
            )
            if self.is_shared:
                self._held.append(batch)
            self._take_in(batch)
        self._marks = self._marked()

    def _take_in(self, batch: _Batch) -> None:
        for metric, arguments in zip(self.metrics, batch.computed):
            metric.update(*arguments)
        if batch.losses:
            self._total = self._total + np.array(batch.losses) * batch.size
            self._samples += batch.size

    def gather(self) -> None:
        """End the pass. If it is shared, every process takes in the batches of all."""
        self.settle()
        if self.is_shared:
            self._total, self._samples = np.float64(0), 0
            for metric in self.metrics:
                metric.reset()
            for batch in in_dataset_order(self._held):
                self._take_in(batch)

    def values(self) -> dict[str, Any]:
        """The loss of the latest batch, or its mean if the pass `averages`, and each metric."""
        self.settle()
        losses = (self._total / self._samples).tolist() if self._samples else _numbers(self.losses)
        found: dict[str, Any] = {"loss": losses} if losses else {}
        for metric in self.metrics:
            names, results = to_list(metric.name()), to_list(metric.accumulate())
            if len(names) != len(results):
                who = type(metric).__name__
                raise ValueError(located(f"{who} has the names {names}, but gives {results}."))
            found.update(zip(names, results))
        return found


def _numbers(losses: list[Any]) -> list[float]:
    return [float(x.mean(dtype=np.float64)) for x in map(np.asarray, on_host(losses))]


@contextlib.contextmanager
def counting_afresh(metrics: Sequence[Metric], outer: Tally | None) -> Iterator[None]:
    """The metrics start from nothing. Then they do again, or go on with the `outer` pass."""
    if outer is not None:
        outer.settle()
    kept = [
        {name: _snapshot(item) for name, item in vars(metric).items()}
        for metric in (metrics if outer is not None else ())
    ]
    for metric in metrics:
        metric.reset()
    try:
        yield
    finally:
        for metric in metrics:
            metric.reset()
        for metric, state in zip(metrics, kept):
            vars(metric).update(state)


def _snapshot(item: object) -> object:
    return copy.copy(item) if isinstance(item, Sized) else item


def _fresh(method: Callable[..., Any]) -> Callable[..., Any]:
    def read(logs: Logs, *args: Any) -> Any:
        if (tally := logs.stale) is not None:
            logs.stale = None
            dict.update(logs, tally.values())
        return method(logs, *args)

    return read


class Logs(dict[str, Any]):
    """What callbacks get. Reading it waits for the latest step; until then nothing does."""

    stale: Tally | None = None

    def advance(self, tally: Tally | None, step: int, batch_size: int) -> None:
        dict.update(self, step=step, batch_size=batch_size)
        self.stale = tally

    def __bool__(self) -> bool:
        return dict.__len__(self) > 0

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


for _name in (
    *("__contains__", "__eq__", "__getitem__", "__iter__", "__len__", "__ne__", "__or__"),
    *("__repr__", "__reversed__", "__ror__", "__setitem__", "copy", "get", "items", "keys"),
    *("pop", "setdefault", "values"),
):
    setattr(Logs, _name, _fresh(getattr(dict, _name)))
