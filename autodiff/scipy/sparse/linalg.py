"""`scipy.sparse.linalg`, with solves that are differentiable in the right-hand side."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from autodiff.core.errors import warn
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, holds_nodes
from autodiff.primitives.kinds import Linear
from autodiff.primitives.sparse_products import batch_as_columns
from autodiff.scipy.namespace import fall_through
from autodiff.scipy.sparse.matrices import constant, convert

__all__ = ["factorized", "splu", "spsolve"]
__getattr__, __dir__ = fall_through("scipy.sparse.linalg", globals())


def _solve(b: np.ndarray, factors: Any, trans: str) -> np.ndarray:
    return factors.solve(b.reshape(len(b), math.prod(b.shape[1:])), trans).reshape(b.shape)


def _transpose(g: Array, b: Array, factors: Any, trans: str) -> Array:
    return _sparse_solve(g, factors=factors, trans="T" if trans == "N" else "N")


_sparse_solve = Linear(_solve, _transpose, name="sparse_solve", batch=batch_as_columns)


class _Factors:
    """SciPy's `SuperLU` object, whose `solve` takes tracked values."""

    def __init__(self, factors: Any) -> None:
        self._factors = factors

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return convert(getattr(self._factors, name))

    def solve(self, rhs: Any, trans: str = "N") -> Array:
        if not holds_nodes([rhs]):
            return self._factors.solve(rhs, trans)
        b = as_array(rhs)
        if b.ndim not in (1, 2):
            raise ValueError(f"The right-hand side must be a vector or a matrix, not of shape {b.shape}.")
        if trans == "H":
            return np.conj(self.solve(np.conj(b), "T"))
        return _sparse_solve(b, factors=self._factors, trans=trans)


def splu(A: Any, *args: Any, **kwargs: Any) -> _Factors:
    """The LU factors of a constant matrix, as `scipy.sparse.linalg.splu`. Their `solve` is differentiable.

    Examples
    --------
    >>> import autodiff as ad
    >>> factors = splu(sparse.csc_array([[2.0, 0.0], [0.0, 4.0]]))
    >>> ad.grad(lambda b: factors.solve(b).sum())(np.ones(2))
    array([0.5 , 0.25])
    """
    return _Factors(linalg.splu(constant(A), *args, **kwargs))


def factorized(A: Any) -> Callable[..., Array]:
    """A differentiable function that solves ``A @ x = b``, with `A` factored once.

    Examples
    --------
    >>> import autodiff as ad
    >>> solve = factorized(sparse.csc_array([[2.0]]))
    >>> ad.grad(lambda b: solve(b)[0])(np.ones(1))
    array([0.5])
    """
    return splu(A).solve


def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Array:
    """Solve ``A @ x = b`` for a constant `A`. A tracked `b` goes by SuperLU, whose factors serve both modes.

    Examples
    --------
    >>> import autodiff as ad
    >>> ad.grad(lambda b: spsolve(sparse.csr_array([[2.0]]), b)[0])(np.ones(1))
    array([0.5])
    """
    A = constant(A)
    if not holds_nodes([b]):
        return convert(linalg.spsolve(A, b, permc_spec, use_umfpack))
    b = as_array(b)
    b = b[:, 0] if b.shape[1:] == (1,) else b
    matrix = sparse.csc_array(A)
    matrix = matrix.astype(np.result_type(matrix.dtype, b.dtype, np.float32))
    try:
        factors = splu(matrix, permc_spec)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        warn("Matrix is exactly singular", linalg.MatrixRankWarning)
        return b * matrix.dtype.type(np.nan)
    return factors.solve(b)
