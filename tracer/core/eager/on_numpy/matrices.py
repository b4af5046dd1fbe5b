"""Rules for factoring and solving small matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.core.eager.on_numpy.translation import Equation, NoRule, results_of, rule
from tracer.core.eager.on_numpy.values import Value, apply, several


def _order(x: Value) -> int:
    """Of one square matrix. XLA takes stacks of them."""
    if len(x.shape) != 2 or x.shape[0] != x.shape[1] or not x.size:
        raise NoRule("a stack of matrices")
    return x.shape[0]


@rule("lu", "f")
def _lu(eqn: Equation, x: Value) -> Sequence[Value]:
    """With partial pivoting, as in LAPACK. NumPy does not offer that one."""
    n = _order(x)

    def factor(matrix: Any) -> Any:
        a, pivots, order = matrix.copy(), np.empty(n, np.int32), np.arange(n, dtype=np.int32)
        for k in range(n):
            p = pivots[k] = k + np.abs(a[k:, k]).argmax()
            if p != k:
                a[[k, p]], order[[k, p]] = a[[p, k]], order[[p, k]]
            if a[k, k] != 0:
                a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]
        return a, pivots, order

    return several(factor, [x], eqn.results, n**3, 18 * n)


@rule("triangular_solve", "f")
def _triangular_solve(
    eqn: Equation,
    a: Value,
    b: Value,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    **_: Any,
) -> Value:
    n, flips = _order(a), transpose_a == left_side

    def solve(a: Any, b: Any) -> Any:
        a, x = a.T if flips else a, np.array(b if left_side else b.T)
        for k in range(n) if lower != flips else reversed(range(n)):
            done = slice(k) if lower != flips else slice(k + 1, n)
            x[k] -= a[k, done] @ x[done]
            if not unit_diagonal:
                x[k] /= a[k, k]
        return x if left_side else x.T

    return apply(solve, [a, b], b.shape, b.dtype, n * b.size, 8 * n)


@rule("custom_linear_solve", "biuf")
def _solve(eqn: Equation, *xs: Value, const_lengths: Any, jaxprs: Any) -> Sequence[Value]:
    first = const_lengths.matvec + const_lengths.vecmat
    operands = [*xs[first : first + const_lengths.solve], *xs[sum(const_lengths) :]]
    return results_of(jaxprs.solve, operands, eqn.size_of)


@rule("cholesky", "f")
def _cholesky(eqn: Equation, x: Value) -> Value:
    def factor(matrix: Any) -> Any:
        try:
            return np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return np.full_like(matrix, math.nan)

    return apply(factor, [x], x.shape, x.dtype, _order(x) ** 3, 12)
