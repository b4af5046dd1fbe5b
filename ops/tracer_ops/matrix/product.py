"""`x @ matrix`. On the CPU, a few rows times a large matrix go to a native kernel."""

import math
from typing import Any

import jax
from jax import Array, lax

from tracer_ops.backend import LAYERS, Lowering, lower
from tracer_ops.matrix.precision import default_precision
from tracer_ops.sharding import vary_alike

# With more rows XLA's repacking of the matrix pays off, and a smaller matrix is not worth a call.
_MOST_ROWS, _LEAST_ELEMENTS = 16, 2**17


def multiply(x: Array, matrix: Array, transposed: bool = False) -> Array:
    """`x @ matrix`, or `x @ matrix.T`, for a 2-D `matrix` and any leading axes of `x`."""
    if (
        not transposed
        and all(type(size) is int for size in (*x.shape, *matrix.shape))
        and math.prod(x.shape[:-1]) <= _MOST_ROWS
        and matrix.size >= _LEAST_ELEMENTS
        and x.shape[-1] == matrix.shape[0]
        and LAYERS.suits(x, matrix)
    ):
        return _thin(*vary_alike((x, matrix)))
    return _pure(x, matrix, transposed)


@default_precision()
def _pure(x: Array, matrix: Array, transposed: bool = False) -> Array:
    # Not `matrix.T`: XLA does not fold a transpose into a product with a vector, but copies.
    return lax.dot_general(x, matrix, (((x.ndim - 1,), (int(transposed),)), ((), ())))


@jax.custom_jvp
def _thin(x: Array, matrix: Array) -> Array:
    def native() -> Array:
        rows, columns = x.reshape(-1, x.shape[-1]), matrix.shape[1]
        y = LAYERS.compute("thin_product", (len(rows), columns), rows, matrix)
        return y.reshape(*x.shape[:-1], columns)

    return lower(Lowering.NATIVE, native, lambda: _pure(x, matrix))


def _thin_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x, matrix), (d_x, d_matrix) = primals, tangents
    terms = [
        _pure(*pair)
        for pair, tangent in (((d_x, matrix), d_x), ((x, d_matrix), d_matrix))
        if not isinstance(tangent, jax.custom_derivatives.SymbolicZero)
    ]
    return _thin(x, matrix), sum(terms[1:], terms[0])


_thin.defjvp(_thin_jvp, symbolic_zeros=True)
