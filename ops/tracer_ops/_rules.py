"""The derivatives of pooling, and the choice between its two lowerings.

One rule serves both `values` and the fused lookup `values[ids]`. The first derivative is a
`custom_vjp`. Its two halves may be native calls, which JAX cannot look into, so each has a
`custom_jvp` in pure XLA: that is what second derivatives use.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np
from jax import lax

from tracer_ops import _native, _xla
from tracer_ops._arguments import Pooling

_T = TypeVar("_T")
_Arrays: TypeAlias = tuple[jax.Array, ...]
_Winners: TypeAlias = tuple[jax.Array | None, ...]
_Residuals: TypeAlias = tuple[jax.Array | None, jax.Array, _Winners]


class Plan(NamedTuple):
    """What is static about a call. The backward pass gets it too, so both use one lowering."""

    poolings: tuple[Pooling, ...]
    rows: int  # of the values or the table
    native: bool


def lower(use_native: bool, native: Callable[[], _T], pure: Callable[[], _T]) -> _T:
    """Run `native` on the CPU if it is to be used at all, and `pure` everywhere else."""
    return lax.platform_dependent(cpu=native, default=pure) if use_native else pure()


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def pool(plan: Plan, values: jax.Array, ids: jax.Array | None, offsets: jax.Array) -> _Arrays:
    """Pool the rows of `values`, or of `values[ids]`, in each of the plan's ways."""
    return _run_forward(plan, values, ids, offsets, track=False)[0]


def _run_forward(
    plan: Plan, values: jax.Array, ids: jax.Array | None, offsets: jax.Array, track: bool
) -> tuple[_Arrays, _Winners]:
    def native() -> list[tuple[jax.Array, jax.Array | None]]:
        return [
            _native.pool(values, ids, offsets, pooling, track and pooling.has_winners)
            for pooling in plan.poolings
        ]

    def pure() -> list[tuple[jax.Array, jax.Array | None]]:
        rows = values if ids is None else _xla.take_rows(values, ids)
        results = []
        for pooling in plan.poolings:
            pooled = _xla.pool(rows, offsets, pooling)
            tracked = track and pooling.has_winners
            results.append((pooled, _xla.find_winners(rows, offsets, pooled) if tracked else None))
        return results

    pooled, winners = zip(*lower(plan.native, native, pure))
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
    rows = tangents[0] if ids is None else _xla.take_rows(tangents[0], ids)
    pooled_tangents = tuple(
        _xla.pool_tangent(rows, offsets, won, pooling)
        for won, pooling in zip(winners, plan.poolings)
    )
    no_tangents = jax.tree.map(lambda won: np.zeros(won.shape, jax.dtypes.float0), winners)
    return (pooled, winners), (pooled_tangents, no_tangents)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _backward(plan: Plan, cotangents: _Arrays, residuals: _Residuals) -> jax.Array:
    ids, offsets, winners = residuals

    def native() -> jax.Array:
        if ids is None:
            return _native.unpool(cotangents[0], offsets, winners[0], plan.poolings[0], plan.rows)
        return _native.lookup_grad(cotangents, ids, offsets, winners, plan.poolings, plan.rows)

    return lower(plan.native, native, lambda: _pure_backward(plan, cotangents, residuals))


def _pure_backward(plan: Plan, cotangents: _Arrays, residuals: _Residuals) -> jax.Array:
    ids, offsets, winners = residuals
    rows = plan.rows if ids is None else ids.shape[0]
    first, *others = (
        _xla.unpool(cotangent, offsets, won, pooling, rows)
        for cotangent, won, pooling in zip(cotangents, winners, plan.poolings)
    )
    gradient = sum(others, first)
    return gradient if ids is None else _xla.add_rows(gradient, ids, plan.rows)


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
