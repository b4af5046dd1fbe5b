"""The strides that Paddle would give a view. They decide only whether a reshape of it is a copy."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import TypeAlias

from tracer.ir.types import Shape

Strides: TypeAlias = tuple[int, ...]  # in elements


@functools.lru_cache(maxsize=1024)
def contiguous(shape: Shape) -> Strides:
    return tuple(itertools.accumulate(shape[::-1], operator.mul, initial=1))[-2::-1]


def is_dense(shape: Shape, strides: Strides) -> bool:
    return all(n == 1 or a == b for n, a, b in zip(shape, strides, contiguous(shape)))


@functools.lru_cache(maxsize=1024)
def reshaped(shape: Shape, strides: Strides, new: Shape) -> Strides | None:
    """The strides of the same elements in the shape `new`, or None if there are none."""
    # Axes that follow each other in memory form a run. Each new axis has to lie within one.
    runs: list[list[int]] = []  # [size, stride of its last axis]
    for size, stride in zip(shape, strides):
        if size == 1:
            continue
        if runs and runs[-1][1] == size * stride:
            runs[-1] = [runs[-1][0] * size, stride]
        else:
            runs.append([size, stride])
    found, taken = [], 1
    for size in reversed(new):
        if size == 1 or not runs:
            found.append(1)
            continue
        found.append(runs[-1][1] * taken)
        taken *= size
        if taken == runs[-1][0]:
            runs, taken = runs[:-1], 1
    return None if len(runs) > 1 else tuple(found[::-1])
