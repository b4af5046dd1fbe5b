"""Measures of a model's quality."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.checks import check_index
from tracer.core.dispatch import op
from tracer.core.errors import located
from tracer.core.modes import traceable
from tracer.core.registry import OpDef
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.ragged.rowwise import dispatcher_of, rows_like
from tracer.tensor.arguments import deliver
from tracer.tensor.sorting import topk
from tracer_ops.exact import quotient

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]


def _accuracy_ragged(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    best, label = operands
    assert isinstance(best, Ragged)
    return dispatcher_of(op)(best._rows, rows_like(best, label, "accuracy"), best._levels[-1])


@op("accuracy", ragged=_accuracy_ragged, differentiable=False)
def _accuracy(
    best: jax.Array, label: jax.Array, offsets: jax.Array | None = None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    hits = jnp.any(best == label.reshape(-1, 1), axis=1)
    total = jnp.asarray(hits.size if offsets is None else offsets[-1], "int32")
    correct = (hits & (jnp.arange(hits.size, dtype="int32") < total)).sum(dtype="int32")
    return quotient(correct.astype("float32"), jnp.maximum(total, 1)), correct, total


@traceable
def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The share of the rows of `input` whose label is among their `k` highest scores.

    `label` is `[rows]` or `[rows, 1]`; both may be Raggeds. `correct` and `total`, if given,
    receive the two counts.
    """
    if input.ndim != 2 or label.shape not in (input.shape[:1], [input.shape[0], 1]):
        shapes = f"{input.shape} and {label.shape}"
        raise ValueError(located(f"accuracy needs [rows, classes] and one label a row: {shapes}."))
    check_index(label, 0, input.shape[1], "accuracy: label")
    results: tuple[Tensor, Tensor, Tensor] = _accuracy(topk(input, k).indices, label)
    share, hits, rows = results
    deliver(hits, correct)
    deliver(rows, total)
    return share


class Metric(abc.ABC):
    """A measure that adds up over batches, on the host: `update(*compute(outputs, labels))`."""

    def __init__(self) -> None:  # noqa: B027  (subclasses call it)
        pass

    def compute(self, *args: Any) -> Any:
        """The part that runs on tensors, and so can be compiled. By default, its arguments."""
        return args

    @abc.abstractmethod
    def update(self, *args: Any, **kwargs: Any) -> Any:
        """Take in one batch."""

    @abc.abstractmethod
    def accumulate(self) -> Any:
        """The measure of all batches since `reset`."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Forget all batches."""

    @abc.abstractmethod
    def name(self) -> Any:
        """What to call the measure, or a list of names if it has several."""


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def _on_host(x: Any) -> np.ndarray:
    return np.asarray(x.values if isinstance(x, Ragged) else x)


class Accuracy(Metric):
    """The share of samples whose label is among their k highest scores, for each k of `topk`."""

    total: list[float]
    count: list[int]

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        self.topk, self.maxk = topk, max(topk)
        name = name or "acc"
        self._name = [name] if self.maxk == 1 else [f"{name}_top{k}" for k in topk]
        self.reset()

    def compute(self, pred: Tensor, label: Tensor, *args: Any) -> Tensor:
        """[..., maxk], with 1 where a sample's label ranks. Labels are class ids, or one-hot."""
        if label.ndim == pred.ndim - 1:
            label = label.unsqueeze(-1)
        elif label.shape[-1] != 1:
            label = label.argmax(-1, keepdim=True)
        best = topk(pred, min(self.maxk, pred.shape[-1])).indices
        return best.equal(label.astype("int64")).astype("float32")

    def update(self, correct: Any, *args: Any) -> Any:
        """Take in what `compute` gave, and return the accuracy of that batch."""
        correct = _on_host(correct)
        count = math.prod(correct.shape[:-1])
        hits = [float(correct[..., :k].sum(dtype=np.float64)) for k in self.topk]
        self.total = [old + new for old, new in zip(self.total, hits)]
        self.count = [old + count for old in self.count]
        return self._shares(hits, [count] * len(hits))

    def _shares(self, hits: list[float], counts: list[int]) -> Any:
        shares = list(map(_share, hits, counts))
        return shares[0] if len(shares) == 1 else shares

    def accumulate(self) -> Any:
        return self._shares(self.total, self.count)

    def reset(self) -> None:
        self.total = [0.0] * len(self.topk)
        self.count = [0] * len(self.topk)

    def name(self) -> list[str]:
        return self._name


class _Binary(Metric):
    """A measure of predicted probabilities against labels of 0 and 1."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.reset()

    def _vectors(self, preds: np.ndarray, labels: Any) -> tuple[np.ndarray, np.ndarray]:
        labels = _on_host(labels)
        if not preds.ndim or not len(preds) == preds.size == labels.size:
            shapes = f"{list(preds.shape)} and {list(labels.shape)}"
            raise ValueError(
                f"{type(self).__name__} needs one score and one label a row: {shapes}."
            )
        return preds.ravel(), labels.ravel()

    def name(self) -> str:
        return self._name


class Precision(_Binary):
    """Of the samples whose probability rounds to 1, the share with the label 1. A half goes up."""

    tp: int
    fp: int

    def __init__(self, name: str = "precision") -> None:
        super().__init__(name)

    def update(self, preds: Any, labels: Any) -> None:
        preds, labels = self._vectors(_on_host(preds), labels)
        right = labels[np.floor(preds + 0.5) == 1] == 1
        self.tp, self.fp = self.tp + int(right.sum()), self.fp + int((~right).sum())

    def accumulate(self) -> float:
        return _share(self.tp, self.tp + self.fp)

    def reset(self) -> None:
        self.tp = 0
        self.fp = 0


class Recall(_Binary):
    """Of the samples with the label 1, the share whose probability rounds to 1. A half does not."""

    tp: int
    fn: int

    def __init__(self, name: str = "recall") -> None:
        super().__init__(name)

    def update(self, preds: Any, labels: Any) -> None:
        preds, labels = self._vectors(_on_host(preds), labels)
        found = np.rint(preds[labels == 1]) == 1
        self.tp, self.fn = self.tp + int(found.sum()), self.fn + int((~found).sum())

    def accumulate(self) -> float:
        return _share(self.tp, self.tp + self.fn)

    def reset(self) -> None:
        self.tp = 0
        self.fn = 0


class Auc(_Binary):
    """The area under the ROC curve, with probabilities rounded down to 1 / `num_thresholds`."""

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        if curve != "ROC":
            raise NotImplementedError(f"Auc has only the curve 'ROC', not {curve!r}.")
        self._num_thresholds = num_thresholds
        super().__init__(name)

    def update(self, preds: Any, labels: Any) -> None:
        """Take in [rows, 2] probabilities of the labels 0 and 1, and the labels."""
        preds = _on_host(preds)
        if preds.ndim != 2 or preds.shape[1] < 2:
            raise ValueError(f"Auc takes [rows, 2] probabilities, not {list(preds.shape)}.")
        scores, labels = self._vectors(preds[:, 1], labels)
        places = scores.astype(np.promote_types(scores.dtype, np.float32)) * self._num_thresholds
        if not ((places > -1) & (places < self._num_thresholds + 1)).all():
            raise ValueError("Auc takes probabilities in [0, 1]. Apply softmax first.")
        for counts, chosen in ((self._stat_pos, labels != 0), (self._stat_neg, labels == 0)):
            counts += np.bincount(places[chosen].astype(int), minlength=len(counts))

    def accumulate(self) -> float:
        positives, negatives = self._stat_pos, self._stat_neg
        beaten = np.cumsum(negatives) - negatives / 2  # a tie counts as half
        return _share(float(positives @ beaten), positives.sum() * negatives.sum())

    def reset(self) -> None:
        self._stat_pos, self._stat_neg = np.zeros((2, self._num_thresholds + 1))
