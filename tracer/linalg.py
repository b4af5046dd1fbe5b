"""Linear algebra."""

from tracer.tensor.matrices import (
    cholesky,
    det,
    eigh,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    triangular_solve,
)
from tracer.tensor.matrices import inverse as inv
from tracer.tensor.norms import matrix_norm, norm, vector_norm
from tracer.tensor.products import cross, matmul

__all__ = [
    "cholesky",
    "cross",
    "det",
    "eigh",
    "inv",
    "matmul",
    "matrix_norm",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "triangular_solve",
    "vector_norm",
]
