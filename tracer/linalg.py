"""Linear algebra."""

from tracer.tensor.covariance import corrcoef, cov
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
from tracer.tensor.matrix_functions import cholesky_solve, lu, matrix_exp, matrix_power, multi_dot
from tracer.tensor.norms import matrix_norm, norm, vector_norm
from tracer.tensor.products import cross, matmul
from tracer.tensor.spectra import cond, eig, eigvals, eigvalsh, lstsq, matrix_rank, svdvals

__all__ = [
    "cholesky_solve",
    "lstsq",
    "eig",
    "eigvals",
    "eigvalsh",
    "matrix_exp",
    "matrix_power",
    "matrix_rank",
    "cond",
    "cov",
    "corrcoef",
    "lu",
    "multi_dot",
    "svdvals",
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
