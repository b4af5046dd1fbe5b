"""The derivatives of pooling, over any of its lowerings.

One rule serves both `values` and the fused lookup `values[ids]`. The first derivative is a
`custom_vjp`. Its two halves may be kernels that JAX cannot look into, so each has a
`custom_jvp` in pure XLA: that is what second derivatives use.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import NamedTuple, TypeAlias

import jax
import numpy as np

from tracer_ops.backend import Lowering, lower
from tracer_ops.segment import native, xla
from tracer_ops.segment.arguments import Pooling

_Arrays: TypeAlias = tuple[jax.Array, ...]
_Winners: TypeAlias = tuple[jax.Array | None, ...]
_Residuals: TypeAlias = tuple[jax.Array | None, jax.Array, _Winners]


class Plan(NamedTuple):
    """What is static about a call. The backward pass gets it too, so both use one lowering."""

    poolings: tuple[Pooling, ...]
    rows: int  # of the values or the table
    lowering: Lowering

    @property
    def kernels(self) -> ModuleType:
        """The module with this lowering's `pool` and `unpool`."""
        if self.lowering is Lowering.NATIVE:
            return native
        from tracer_ops.segment import mosaic_gpu, mosaic_tpu  # Pallas is slow to import

        return mosaic_gpu if self.lowering is Lowering.MOSAIC_GPU else mosaic_tpu


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def pool(plan: Plan, values: jax.Array, ids: jax.Array | None, offsets: jax.Array) -> _Arrays:
    """Pool the rows of `values`, or of `values[ids]`, in each of the plan's ways."""
    return _run_forward(plan, values, ids, offsets, track=False)[0]


def _run_forward(
    plan: Plan, values: jax.Array, ids: jax.Array | None, offsets: jax.Array, track: bool
) -> tuple[_Arrays, _Winners]:
    def fast() -> list[tuple[jax.Array, jax.Array | None]]:
        return [
            plan.kernels.pool(values, ids, offsets, pooling, track and pooling.has_winners)
            for pooling in plan.poolings
        ]

    def pure() -> list[tuple[jax.Array, jax.Array | None]]:
        rows = _widen(values if ids is None else xla.take_rows(values, ids))
        results = []
        for pooling in plan.poolings:
            pooled = xla.pool(rows, offsets, pooling)
            tracked = track and pooling.has_winners
            winners = xla.find_winners(rows, offsets, pooled) if tracked else None
            results.append((pooled.astype(values.dtype), winners))
        return results

    pooled, winners = zip(*lower(plan.lowering, fast, pure))
    return pooled, winners


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _forward(
    plan: Plan, values: jax.Array, ids: jax.Array | None, offsets: jax.Array
) -> tuple[_Arrays, _Winners]:
    return _run_forward(plan, values, ids, offsets, track=True)


@_forward.defjvp
def _forward_jvp(
    plan: Plan, primals: tuple[jax.Array, jax.Array | None, jax.Array], tangents: _Arrays
) -> tuple[tuple[_Arrays, _Winners], tuple[_Arrays, _Winners]]:
    _, ids, offsets = primals
    pooled, winners = _forward(plan, *primals)
    rows = tangents[0] if ids is None else xla.take_rows(tangents[0], ids)
    pooled_tangents = tuple(
        xla.pool_tangent(_widen(rows), offsets, won, pooling).astype(rows.dtype)
        for won, pooling in zip(winners, plan.poolings)
    )
    no_tangents = jax.tree.map(lambda won: np.zeros(won.shape, jax.dtypes.float0), winners)
    return (pooled, winners), (pooled_tangents, no_tangents)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _backward(plan: Plan, cotangents: _Arrays, residuals: _Residuals) -> jax.Array:
    ids, offsets, winners = residuals

    def fast() -> jax.Array:
        if ids is not None and plan.lowering is Lowering.NATIVE:
            return native.lookup_grad(cotangents, ids, offsets, winners, plan.poolings, plan.rows)
        return _unpool_all(plan.kernels.unpool, plan, cotangents, residuals)

    return lower(plan.lowering, fast, lambda: _pure_backward(plan, cotangents, residuals))


def _pure_backward(plan: Plan, cotangents: _Arrays, residuals: _Residuals) -> jax.Array:
    gradient = _unpool_all(xla.unpool, plan, tuple(map(_widen, cotangents)), residuals)
    return gradient.astype(cotangents[0].dtype)


def _unpool_all(
    unpool: Callable[..., jax.Array], plan: Plan, cotangents: _Arrays, residuals: _Residuals
) -> jax.Array:
    ids, offsets, winners = residuals
    rows = plan.rows if ids is None else ids.shape[0]
    first, *others = (
        unpool(cotangent, offsets, won, pooling, rows)
        for cotangent, won, pooling in zip(cotangents, winners, plan.poolings)
    )
    gradient = sum(others, first)
    return gradient if ids is None else xla.add_rows(gradient, ids, plan.rows)


def _widen(rows: jax.Array) -> jax.Array:
    """Half precision accumulates in float32."""
    is_half = rows.dtype.kind not in "iu" and rows.dtype.itemsize < 4
    return rows.astype(np.float32) if is_half else rows


@_backward.defjvp
def _backward_jvp(
    plan: Plan, primals: tuple[_Arrays, _Residuals], tangents: tuple[_Arrays, object]
) -> tuple[jax.Array, jax.Array]:
    return _backward(plan, *primals), _pure_backward(plan, tangents[0], primals[1])


def _pool_fwd(
    plan: Plan, values: jax.Array, ids: jax.Array | None, offsets: jax.Array
) -> tuple[_Arrays, _Residuals]:
    pooled, winners = _forward(plan, values, ids, offsets)
    return pooled, (ids, offsets, winners)


def _pool_bwd(
    plan: Plan, residuals: _Residuals, cotangents: _Arrays
) -> tuple[jax.Array, None, None]:
    return _backward(plan, cotangents, residuals), None, None


pool.defvjp(_pool_fwd, _pool_bwd)
