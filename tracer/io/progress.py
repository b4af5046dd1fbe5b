"""How far a pass over the data has got, in plain values from which another loader can go on.

An iterator cannot be saved. So a pass notes all that decides it as it begins, and a loader that
resumes runs the sampler again from there. A digest shows whether that gave the same batches.
"""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tracer.core.storage import Host
from tracer.core.tensor import Tensor
from tracer.io.streams import State
from tracer.ragged import Ragged

_SAMPLED = 64  # entries of an array that a digest covers


@dataclasses.dataclass
class Progress:
    start: State  # the loader's state as the pass began
    fields: State  # what the collator had learnt by the last batch given
    workers: list[State | None]  # each worker's streams after the last of its batches given
    given: int = 0  # batches
    drawn: int = 0  # lists of indices, which workers get ahead of time
    digest: int = 0  # of those lists, or of a stream's batches
    is_over: bool = False


def digested(item: Any, digest: int) -> int:
    """`digest`, extended by the start of each array and text in a batch."""
    if isinstance(item, Tensor):
        item = item._peek() if type(item._data) is Host else None
    if isinstance(item, Ragged):
        item = item._parts()[1:]
    if isinstance(item, list | tuple | Mapping):
        for part in item.values() if isinstance(item, Mapping) else item[:_SAMPLED]:
            digest = digested(part, digest)
    elif isinstance(item, np.ndarray) and not item.dtype.hasobject:
        return zlib.crc32(item.flat[:_SAMPLED].tobytes(), digest)
    elif isinstance(item, str | bytes | int | float):
        return zlib.crc32(repr(item).encode(errors="replace"), digest)
    return digest


class Counters:
    """The attributes in which samplers and streams remember earlier passes.

    These are numbers, such as an epoch, and a sampler's indices, which it may shuffle in place.
    Only those that have changed are state: the others are settings, such as a rank.
    """

    def __init__(self, sampler: object, stream: object) -> None:
        self._owners = [stream, sampler, getattr(sampler, "sampler", None)]
        self._first = self._read()

    def _read(self) -> list[State]:
        return [
            {
                name: item.copy() if isinstance(item, list | np.ndarray) else item
                for name, item in getattr(owner, "__dict__", {}).items()
                if item is None or isinstance(item, int | float) or (i > 0 and _is_indices(item))
            }
            for i, owner in enumerate(self._owners)
        ]

    def state(self) -> list[State]:
        return [
            {
                name: {"list": np.array(item, np.int64)} if isinstance(item, list) else item
                for name, item in now.items()
                if name not in first or not np.array_equal(item, first[name])
            }
            for first, now in zip(self._first, self._read())
        ]

    def set_state(self, state: list[State]) -> None:
        for owner, first, moved, saved in zip(self._owners, self._first, self.state(), state):
            back = {name: first[name] for name in moved if name in first}
            for name, item in (back | saved).items():
                if isinstance(item, dict):
                    item = np.asarray(item["list"]).tolist()
                vars(owner)[name] = item.copy() if isinstance(item, list | np.ndarray) else item


def _is_indices(item: object) -> bool:
    if isinstance(item, np.ndarray):
        return item.ndim == 1 and item.dtype.kind in "iu"
    return type(item) is list and set(map(type, item)) <= {int, np.int64}
