"""Averages gradients over the processes, in a few flat buffers.

What is sent does not depend on a process's tier or on the parameters that it used. Beside each
gradient travel two votes: that it is dense, and that it exists. One vote is enough for either.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.autograd import gradients, sparse
from tracer.core.dispatch import filled, op
from tracer.core.dtypes import as_dtype, converted
from tracer.core.modes import modes, traceable
from tracer.core.tensor import Tensor, from_host
from tracer.runtime.exchanges import How, combined
from tracer.tensor.manipulation import stack

Limits: TypeAlias = tuple[float, float]  # in bytes: of the first buffer, and of the others


def average_gradients(
    parameters: Sequence[Tensor], tables: Sequence[Tensor], limits: Limits
) -> None:
    """Replace each gradient by the mean. One that is missing here is sparse only in `tables`."""
    parameters = [p for p in parameters if not p.stop_gradient]
    found, flags = zip(*map(gradients.gradient_for_update, parameters)) if parameters else ((), ())
    found = tuple(sparse.masked(x) if isinstance(x, sparse.IndexedRows) else x for x in found)
    sparse_ids = set(map(id, tables))
    dense = [
        id(p) not in sparse_ids if x is None else isinstance(x, Tensor)
        for p, x in zip(parameters, found)
    ]
    exists = [x is not None if flag is None else flag for x, flag in zip(found, flags)]
    own = [
        filled(p._type, 0) if x is None else sparse.densified(x) for p, x in zip(parameters, found)
    ]
    *means, any_dense, any_exist = exchanged([*own, _votes(dense), _votes(exists)], "mean", limits)
    for i, (parameter, mean) in enumerate(zip(parameters, means)):
        gradient: Tensor | sparse.Sparse = mean
        if not dense[i] and _is_sparse(any_dense[i]):
            gradient = sparse.MaskedRows(_seen(found[i], mean), mean)
        present = None if exists[i] is True else any_exist[i] > 0
        if present is None or is_traced_whole() or present:
            gradients.set_gradient(parameter, None)
            gradients.accumulate(parameter, gradient, present if is_traced_whole() else None)


def exchanged(tensors: Sequence[Tensor], how: How, limits: Limits) -> list[Tensor]:
    """`combined` for each of `tensors`."""
    buffers: list[list[Tensor]] = []
    room = 0.0
    for tensor in tensors:
        if room <= 0:
            room = limits[1] if buffers else limits[0]
            buffers.append([])
        buffers[-1].append(tensor)
        room -= tensor.size * max(tensor.dtype.itemsize, 4)
    # All are packed first, so that a compiled function has to stop only once.
    results = [combined(row, how) for row in [_pack(*members) for members in buffers]]
    return [
        part
        for flat, members in zip(results, buffers)
        for part in _unpack(flat, types=tuple((x._type.shape, x.dtype.name) for x in members))
    ]


@traceable
def is_traced_whole() -> bool:
    return modes.recorder is not None and modes.recorder.whole


def _votes(flags: Sequence[bool | Tensor]) -> Tensor:
    if not any(isinstance(x, Tensor) for x in flags):
        return from_host(np.array(flags, np.float32))
    parts = [x if isinstance(x, Tensor) else from_host(x) for x in flags]
    return stack([x.astype("float32") for x in parts])


def _is_sparse(dense_share: Tensor) -> bool:
    """A whole trace takes it that the others agree. If they do not, the step's Python runs."""
    if modes.recorder is None or not modes.recorder.whole:
        return not dense_share
    modes.recorder.check(dense_share == 0, RuntimeError("Another process's gradient is dense."))
    return True


def _seen(local: object, table: Tensor) -> Tensor:
    """The rows of a sparse gradient that any process looked up."""
    seen = local.seen if isinstance(local, sparse.MaskedRows) else sparse.no_rows(table._type).seen
    anywhere: Tensor = combined(_pack(seen), "max") > 0
    return anywhere


@op("pack", differentiable=False, complex=True)
def _pack(*arrays: jax.Array) -> jax.Array:
    """One row. Half precision travels, and so adds up, in float32."""
    flat = [x.ravel().astype(jnp.promote_types(x.dtype, "float32")) for x in arrays]
    return jnp.concatenate(flat)[None]


@op("unpack", differentiable=False, complex=True)
def _unpack(flat: jax.Array, *, types: tuple[tuple[tuple[int, ...], str], ...]) -> list[jax.Array]:
    ends = itertools.accumulate(math.prod(shape) for shape, _ in types)
    parts = jnp.split(flat, list(ends)[:-1])
    return [converted(x.reshape(shape), as_dtype(dtype)) for x, (shape, dtype) in zip(parts, types)]
