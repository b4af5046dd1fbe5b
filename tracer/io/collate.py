"""From a list of samples to one batch, on the host."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tracer.core.storage import Host
from tracer.core.tensor import Tensor, from_host
from tracer.ragged import Ragged
from tracer.tensor.manipulation import stack

Path = tuple[Any, ...]
_ARRAYS = (np.ndarray, Tensor, jax.Array)
_NUMBERS = (int, float, np.number, np.bool_)
_TEXT = (str, bytes)


class Collator:
    """Stacks each field of the samples. A field that has been a Ragged once stays one."""

    transposed: tuple[Path, ...] = ()  # the lists and tuples that were taken for records of fields

    def __init__(self, ragged: bool | Iterable[Any]) -> None:
        self.everywhere = ragged is True
        fields = [] if isinstance(ragged, bool) else ragged
        if isinstance(fields, int | str):
            raise TypeError(f"DataLoader: ragged takes a list of fields: ragged=[{ragged!r}].")
        self.asked = {field if isinstance(field, tuple) else (field,) for field in fields}
        self.levels: dict[Path, int] = dict.fromkeys(self.asked, 1)
        self.dtypes: dict[Path, Any] = {}  # for batches in which every sequence is empty
        self.dense: set[Path] = set()

    def state(self) -> dict[str, Any]:
        """What it has learnt from the batches so far."""
        return {"levels": {**self.levels}, "dtypes": {**self.dtypes}, "records": self.transposed}

    def set_state(self, state: dict[str, Any]) -> None:
        self.levels, self.dtypes = {**state["levels"]}, {**state["dtypes"]}
        self.transposed = state["records"]

    def __call__(self, samples: Sequence[Any]) -> Any:
        batch = self._collate(samples, ())
        if unknown := self.asked - self.dtypes.keys():
            raise ValueError(
                f"DataLoader: ragged names {_name(unknown.pop())}, which is not there."
            )
        return batch

    def _collate(self, items: Sequence[Any], path: Path) -> Any:
        first = items[0]
        if path in self.levels:
            return self._ragged(items, path)
        if isinstance(first, _TEXT):
            return list(items)
        if isinstance(first, _NUMBERS):
            return _stacked(items, path)
        if isinstance(first, Mapping):
            if any(not isinstance(x, Mapping) or x.keys() != first.keys() for x in items):
                raise ValueError(f"DataLoader: the keys of {_name(path)} differ between samples.")
            return {key: self._collate([x[key] for x in items], (*path, key)) for key in first}
        if not isinstance(first, (*_ARRAYS, Sequence)):
            raise TypeError(
                f"DataLoader cannot batch {_name(path)}, a {type(first).__name__}. Samples hold "
                "numbers, strings, arrays, tensors, lists, tuples and dicts; or pass collate_fn."
            )
        lengths = set(map(_length, items))
        wanted = self.everywhere and (bool(path) or not isinstance(first, tuple))
        if None not in lengths and (len(lengths) > 1 or wanted):
            if all(map(_is_numeric, items)) or all(map(_is_words, items)):
                return self._ragged(items, path)
        if isinstance(first, _ARRAYS):
            self.dense.add(path)
            return _stacked(items, path)
        if len(lengths) > 1:
            raise ValueError(f"DataLoader: {_name(path)} differs in its number of fields.")
        if path not in self.transposed:
            self.transposed += (path,)
        return [self._collate(field, (*path, i)) for i, field in enumerate(zip(*items))]

    def _ragged(self, items: Sequence[Any], path: Path) -> Ragged | list[Any]:
        if path in self.transposed:
            raise ValueError(
                f"DataLoader: {_name(path)} is a sequence, since its length differs between these "
                "samples. In earlier batches it did not, so those came transposed, as a list of "
                f"fields. Pass ragged=[{_field(path)!r}] to get sequences every time."
            )
        are_words = self.dtypes.get(path) == "str" or any(map(_length, items))
        if are_words and all(map(_is_words, items)):
            self.levels[path], self.dtypes[path] = 1, "str"
            return list(items)
        if path in self.dense and path not in self.levels:
            warnings.warn(
                f"DataLoader: {_name(path)} is a Ragged from here on, but earlier batches had one "
                f"length and were not. Pass ragged=[{_field(path)!r}] to get one every time.",
                stacklevel=2,
            )
        nested = [
            x for x in items if isinstance(x, list | tuple) and x and _length(x[0]) is not None
        ]
        uneven = len({_length(row) for x in nested for row in x}) > 1
        levels = self.levels[path] = max(self.levels.get(path, 1), 1 + uneven)
        empty = all(_length(x) == 0 for x in items)
        try:
            batch = Ragged.from_list(items, self.dtypes.get(path) if empty else None, levels)
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"DataLoader cannot batch {_name(path)}. Only the length of a sequence of numbers, "
                f"or an array's first axis, may differ between samples. {error}"
            ) from None
        self.dtypes[path] = batch.dtype.name
        return batch


def _field(path: Path) -> Any:
    return path[0] if len(path) == 1 else path


def _name(path: Path) -> str:
    return f"field {_field(path)!r}" if path else "the sample"


def _length(item: Any) -> int | None:
    if type(item) in (tuple, list):  # each sample comes here, and the tests below are slow
        return len(item)
    if isinstance(item, _ARRAYS):
        return len(item) if item.ndim else None
    return len(item) if isinstance(item, Sequence) and not isinstance(item, _TEXT) else None


def _is_numeric(item: Any) -> bool:
    """Whether `item` reads as one sequence of numbers or rows, and not as a record of fields."""
    if isinstance(item, _ARRAYS):
        return bool(item.dtype.kind not in "OUS")
    if not isinstance(item, Sequence) or isinstance(item, _TEXT):
        return False
    if all(issubclass(kind, _NUMBERS) for kind in set(map(type, item))):
        return True
    return isinstance(item, list) and all(_length(x) is not None and _is_numeric(x) for x in item)


def _is_words(item: Any) -> bool:
    return isinstance(item, list | tuple) and all(isinstance(word, _TEXT) for word in item)


def _stacked(items: Sequence[Any], path: Path) -> Any:
    if isinstance(items[0], Tensor):
        if not all(getattr(x, "stop_gradient", True) for x in items):
            return stack(list(items))
        items = [np.asarray(x._peek()) if isinstance(x, Tensor) else x for x in items]
    try:
        array = np.array(items)
    except ValueError:
        shapes = list(dict.fromkeys(np.shape(x) for x in items))[:3]
        raise ValueError(
            f"DataLoader cannot batch {_name(path)}, which has the shapes {shapes}. Only the "
            "first axis may differ between samples."
        ) from None
    if array.dtype.kind in "OUS" and isinstance(items[0], _NUMBERS):
        odd = [type(x).__name__ for x in items if not isinstance(x, _NUMBERS)]
        if odd:
            raise TypeError(f"DataLoader: {_name(path)} is a number here and a {odd[0]} there.")
        return from_host(array)
    return as_tensors(array)


def as_tensors(batch: Any) -> Any:
    """`batch` with a Tensor in place of each array of numbers."""
    if isinstance(batch, np.ndarray | jax.Array):
        return batch if batch.dtype.kind in "OUS" else from_host(batch)
    if type(batch) in (list, tuple):
        return [as_tensors(item) for item in batch]
    if isinstance(batch, tuple) and hasattr(batch, "_make"):
        return batch._make(map(as_tensors, batch))
    if isinstance(batch, Mapping):
        return {key: as_tensors(item) for key, item in batch.items()}
    return batch


def send_to_device(batch: object) -> None:
    """Start to copy each tensor to the device. It keeps its range, and its copy on the host."""
    if isinstance(batch, Tensor):
        if type(data := batch._data) is Host:
            data.used = True
            data.fetch()
    elif isinstance(batch, Ragged):
        send_to_device(batch._parts())
    elif isinstance(batch, list | tuple | Mapping):
        for item in batch.values() if isinstance(batch, Mapping) else batch:
            send_to_device(item)
