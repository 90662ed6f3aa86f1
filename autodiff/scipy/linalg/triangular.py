"""Triangular systems, and the Cholesky and LU factors that lead to them."""

from functools import cache
from typing import Any

import numpy as np
import scipy.linalg

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.operands import ArrayLike
from autodiff.primitives import linalg as primitives
from autodiff.primitives import scipy_linalg
from autodiff.primitives.linalg import adjoint, triangle
from autodiff.scipy.linalg.operands import as_operand, as_square, on_columns, when_tracked


def substitute(a: Array, b: Array, lower: bool, trans: int | str = 0, unit_diagonal: bool = False) -> Array:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}.")
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    if trans not in (0, "N"):
        a, lower = a.mT if trans in (1, "T") else adjoint(a), not lower
    return primitives.solve_triangular(a, b, lower=bool(lower))


@when_tracked
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    check_finite: bool = True,
) -> Array:
    a = as_square(a, check_finite)
    return on_columns(lambda b: substitute(a, b, lower, trans, unit_diagonal), b, check_finite)


@when_tracked
def cholesky(a: ArrayLike, lower: bool = False, check_finite: bool = True) -> Array:
    return np.linalg.cholesky(as_square(a, check_finite), upper=not lower)


@cache
def _keeps_unused_triangle() -> bool:
    """SciPy's `cho_factor` leaves it as it was up to 1.17, and then fills it with zeros."""
    return bool(scipy.linalg.cho_factor(np.tri(2))[0][1, 0])


@when_tracked
def cho_factor(a: ArrayLike, lower: bool = False, check_finite: bool = True) -> tuple[Array, Any]:
    a = as_square(a)
    factor = cholesky(a, lower, check_finite=check_finite)
    if _keeps_unused_triangle():
        factor = factor + triangle(a, not lower, strict=True)
    return factor, lower if a.ndim == 2 else np.full(a.shape[:-2], lower)


@when_tracked
def cho_solve(c_and_lower: Any, b: ArrayLike, check_finite: bool = True) -> Array:
    c, lower = as_square(c_and_lower[0], check_finite), bool(np.all(c_and_lower[1]))
    c = c if lower else adjoint(c)
    return on_columns(lambda b: substitute(c, substitute(c, b, True), True, "C"), b, check_finite)


@when_tracked
def lu_factor(a: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    return scipy_linalg.lu_factor(as_operand(a, check_finite))


@when_tracked
def lu_solve(lu_and_piv: Any, b: ArrayLike, trans: int = 0, check_finite: bool = True) -> Array:
    packed = as_square(lu_and_piv[0])
    order = scipy_linalg.row_order(as_array(lu_and_piv[1]), rows=packed.shape[-1])

    def solver(b: Array) -> Array:
        if b.shape[-2] != packed.shape[-1]:
            raise ValueError(f"Shapes of lu {packed.shape} and b {b.shape} are incompatible")
        if trans == 0:
            b = substitute(packed, scipy_linalg.take_rows(b, order), True, unit_diagonal=True)
            return substitute(packed, b, False)
        b = substitute(packed, substitute(packed, b, False, trans), True, trans, unit_diagonal=True)
        return scipy_linalg.take_rows(b, np.argsort(order))

    return on_columns(solver, b, check_finite)


@when_tracked
def lu(
    a: ArrayLike, permute_l: bool = False, check_finite: bool = True, p_indices: bool = False
) -> tuple[Array, ...]:
    packed, pivots = lu_factor(a, check_finite=check_finite)
    m, k = packed.shape[-2], min(packed.shape[-2:])
    lower = triangle(packed[..., :k], lower=True, strict=True) + np.eye(m, k, dtype=bool)
    upper = triangle(packed[..., :k, :], lower=False)
    places = np.argsort(scipy_linalg.row_order(pivots, rows=m))
    if permute_l:
        return scipy_linalg.take_rows(lower, places), upper
    if p_indices:
        return places.astype(np.int32), lower, upper
    return (places[..., None] == np.arange(m)).astype(np.finfo(packed.dtype).dtype), lower, upper
