"""Sparse gradients: those of a table whose rows were looked up with `sparse=True`.

Such a gradient says which rows were seen, since a lazy optimizer moves a row that was seen even if
its gradient is zero. It starts as IndexedRows, whose size follows the ids. It becomes MaskedRows,
which has the table's size, once the user reads it or it would outgrow the table.

An id that is past the end of the table marks an unused entry, whose row is zeros.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tracer.core.autograd.node import Cotangent
from tracer.core.dispatch import OpNode, execute, filled, op
from tracer.core.eager.free_sizes import kernel_for
from tracer.core.eager.padded import exact
from tracer.core.modes import modes
from tracer.core.registry import Kernel, lookup
from tracer.core.tensor import Tensor
from tracer.ir.sizes import is_free
from tracer.ir.types import TensorType, tensor_type

LOOKUP = "sparse_embedding"


class IndexedRows(NamedTuple):
    """`values[i]` adds to row `ids[i]`. Ids may repeat. Entries from `used` on are free."""

    ids: Tensor
    values: Tensor
    used: int
    size: int  # the table's number of rows


class MaskedRows(NamedTuple):
    """`values` is the dense gradient. A row counts if it was `seen`, or was written to since."""

    seen: Tensor
    values: Tensor


Sparse: TypeAlias = IndexedRows | MaskedRows


# On arrays


def looked_up(
    ids: jax.Array,
    offsets: jax.Array | None,
    size: int,
    padding_idx: int | None,
    exists: jax.Array | bool | None = None,
) -> jax.Array:
    """A lookup's ids, flat, with `size` for the padding and for the spare rows of a Ragged."""
    counts = jnp.full(ids.shape, True if exists is None else exists)
    if offsets is not None:
        counts &= lax.broadcasted_iota(np.int32, ids.shape, 0) < offsets[-1]
    ids = ids.astype(np.int32)
    if padding_idx is not None:
        counts &= ids != padding_idx
    return jnp.where(counts, ids, size).ravel()


def entries(ids: jax.Array, cotangent: jax.Array, size: int) -> jax.Array:
    """One row of the gradient for each of `ids`, which `looked_up` gave."""
    return jnp.where((ids < size)[:, None], cotangent.reshape(ids.size, cotangent.shape[-1]), 0)


def scattered(ids: jax.Array, values: jax.Array, onto: jax.Array) -> jax.Array:
    """`onto` with each of `values` added to its row. Half precision adds up in float32."""
    wide = jnp.promote_types(onto.dtype, np.float32)
    return onto.astype(wide).at[ids].add(values.astype(wide), mode="drop").astype(onto.dtype)


def counted(seen: jax.Array, values: jax.Array) -> jax.Array:
    """Which rows of MaskedRows count."""
    return seen | (values != 0).any(axis=1)


# Ops


@op("sparse_rows", sizes=("size",), differentiable=False)
def _rows(
    ids: jax.Array,
    offsets: jax.Array | None,
    cotangent: jax.Array,
    exists: jax.Array | None,
    *,
    size: int,
    padding_idx: int | None,
) -> tuple[jax.Array, jax.Array]:
    ids = looked_up(ids, offsets, size, padding_idx, exists)
    return ids, entries(ids, cotangent, size)


@op("sparse_append", sizes=("capacity", "size"), differentiable=False)
def _append(
    ids: jax.Array,
    values: jax.Array,
    used: jax.Array,
    more_ids: jax.Array,
    more_values: jax.Array,
    *,
    capacity: int,
    size: int,
) -> tuple[jax.Array, jax.Array]:
    spare = capacity - ids.size
    ids = jnp.pad(ids, (0, spare), constant_values=size)
    values = jnp.pad(values, ((0, spare), (0, 0)))
    return (
        lax.dynamic_update_slice_in_dim(ids, more_ids, used, 0),
        lax.dynamic_update_slice_in_dim(values, more_values, used, 0),
    )


@op("sparse_concat", differentiable=False)
def _concat(
    ids: jax.Array, values: jax.Array, more_ids: jax.Array, more_values: jax.Array
) -> tuple[jax.Array, jax.Array]:
    return jnp.concatenate([ids, more_ids]), jnp.concatenate([values, more_values])


@op("sparse_scatter", sizes=("size",), differentiable=False)
def _scatter(ids: jax.Array, values: jax.Array, *, size: int) -> tuple[jax.Array, jax.Array]:
    seen = jnp.zeros(size, bool).at[ids].set(True, mode="drop")
    return seen, scattered(ids, values, jnp.zeros((size, values.shape[1]), values.dtype))


@op("sparse_add", differentiable=False)
def _add(
    seen: jax.Array, values: jax.Array, more_seen: jax.Array, more_values: jax.Array
) -> tuple[jax.Array, jax.Array]:
    return seen | more_seen, values + more_values


@op("sparse_any", differentiable=False)
def any_counted(seen: jax.Array, values: jax.Array) -> jax.Array:
    return counted(seen, values).any()


# On tensors


def mask_type(table: TensorType) -> TensorType:
    return tensor_type(table.shape[:1], np.dtype(bool))


def no_rows(table: TensorType) -> MaskedRows:
    return MaskedRows(filled(mask_type(table), False), filled(table, 0))


def masked(gradient: Sparse) -> MaskedRows:
    if isinstance(gradient, MaskedRows):
        return gradient
    return MaskedRows(*_scatter(gradient.ids, gradient.values, size=gradient.size))


def densified(gradient: Tensor | Sparse) -> Tensor:
    return gradient if isinstance(gradient, Tensor) else masked(gradient).values


def replaced(old: Tensor | Sparse | None, new: Tensor) -> Tensor | Sparse:
    """`new` in the place of `old`, whose rows still count as seen if it is sparse."""
    return new if old is None or isinstance(old, Tensor) else MaskedRows(masked(old).seen, new)


def joined(a: Sparse, b: Sparse) -> Sparse:
    """The sum of two gradients. The capacity doubles, so a long accumulation compiles little."""
    if isinstance(a, IndexedRows) and isinstance(b, IndexedRows):
        capacity, more = a.ids._type.size, b.ids._type.size
        # Not one that an earlier call left: its size would be new on every call.
        if is_free(capacity) and is_free(more):
            ids, values = _concat(*a[:2], *b[:2])
            return IndexedRows(ids, values, ids._type.size, b.size)
        if a.used + more > capacity:
            capacity += max(capacity, more)
        if capacity <= b.size:
            ids, values = _append(*a[:3], *b[:2], capacity=capacity, size=b.size)
            return IndexedRows(ids, values, a.used + more, b.size)
    return MaskedRows(*_add(*masked(a), *masked(b)))


# On the tape


def backward(node: OpNode, cotangents: dict[int, Cotangent], wrt: tuple[bool, ...]) -> list[Any]:
    """`node.backward`, with sparse gradients, for a lookup or control flow that may hold one."""
    kernel = node.kernel
    types: Any = kernel.signature
    if kernel.op.name == LOOKUP:
        given, size = cotangents[0], types[1].shape[0]
        if node.segment is not None:
            node.segment.restore([given[0]])
        signature = [types[0], types[2], *[None if x is None else x._type for x in given]]
        data = [node.data[0], node.data[2], *[None if x is None else x._snapshot() for x in given]]
        rows = kernel_for(lookup("sparse_rows"), signature, {"size": size, **kernel.attrs}, given)
        ids, values = _run(rows, data, node)
        return [(IndexedRows(ids, values, ids._type.size, size), given[1])]
    results = list(node.backward(cotangents, wrt, False))
    for i, position in enumerate(itertools.compress(range(len(wrt)), wrt)):
        if results[i] and (finder := kernel.op.reverse.ids_kernel(kernel, position)):
            (ids,), (values, exists) = _run(finder, node.data, node), results[i]
            results[i] = IndexedRows(ids, values, ids._type.size, ids._type.size), exists
    return results


def _run(kernel: Kernel, data: Sequence[Any], node: OpNode) -> list[Tensor]:
    recorder = modes.recorder
    operands = exact(data) if recorder is None and kernel.at_capacity is None else list(data)
    return execute(kernel, operands, None, recorder, node.origin)
