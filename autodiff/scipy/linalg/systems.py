"""Systems of equations, full and banded, with inverses and determinants."""

import numpy as np

from autodiff.core.spaces import Array
from autodiff.numpy.functions.linear_algebra import require_square
from autodiff.numpy.operands import ArrayLike
from autodiff.primitives import linalg as primitives
from autodiff.primitives import scipy_linalg
from autodiff.primitives.linalg import adjoint, hermitian_from, triangle
from autodiff.scipy.linalg.operands import as_operand, as_square, on_columns, when_tracked
from autodiff.scipy.linalg.triangular import cho_solve, cholesky


def _assumed(a: Array, assume_a: str | None, lower: bool) -> Array:
    """The matrix that SciPy sees, when it reads only the entries that a structure needs."""
    n = a.shape[-1]
    match assume_a:
        case None | "gen" | "general" | "banded":
            return a
        case "diagonal" | "tridiagonal":
            return np.where(abs(np.arange(n)[:, None] - np.arange(n)) <= (assume_a == "tridiagonal"), a, 0)
        case "upper triangular" | "lower triangular":
            return triangle(a, assume_a == "lower triangular")
        case "sym" | "symmetric":
            return triangle(a, lower) + triangle(a, lower, strict=True).mT
        case "her" | "hermitian":
            return hermitian_from(a, lower)
    raise ValueError(f"{assume_a} is not a recognized matrix structure")


@when_tracked
def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a, b = as_square(a, check_finite), as_operand(b, check_finite)
    if transposed and "c" in (a.dtype.kind, b.dtype.kind):
        raise NotImplementedError("SciPy does not solve transposed complex systems. Pass a.T instead.")
    if a.size == 1 and b.ndim == 1 and a.ndim == 2:  # a scalar divides a vector of any length
        return primitives.solve(a, b[None])[0]
    if assume_a in ("pos", "positive definite"):
        return cho_solve((cholesky(a, lower, check_finite=False), lower), b, check_finite=False)
    a = _assumed(a, assume_a, bool(lower))
    return on_columns(lambda b: primitives.solve(a.mT if transposed else a, b), b, False)


@when_tracked
def inv(
    a: ArrayLike, check_finite: bool = True, *, assume_a: str | None = None, lower: bool = False
) -> Array:
    a = as_operand(a, check_finite)
    require_square(a)
    if assume_a == "pos":
        return solve(a, np.eye(a.shape[-1], dtype=a.dtype), lower, check_finite=False, assume_a="pos")
    return primitives.inv(_assumed(a, assume_a, bool(lower)))


@when_tracked
def det(a: ArrayLike, check_finite: bool = True) -> Array:
    a = as_operand(a, check_finite)
    return primitives.det(a.astype(np.result_type(a.dtype, float), copy=False))


@when_tracked
def solve_banded(l_and_u: tuple[int, int], ab: ArrayLike, b: ArrayLike, check_finite: bool = True) -> Array:
    bands, options = as_operand(ab, check_finite), {"below": int(l_and_u[0]), "above": int(l_and_u[1])}
    return on_columns(
        lambda b: scipy_linalg.solve_banded(bands, b, definite=False, **options), b, check_finite
    )


@when_tracked
def solveh_banded(ab: ArrayLike, b: ArrayLike, lower: bool = False, check_finite: bool = True) -> Array:
    given = as_operand(ab, check_finite)
    width = given.shape[-2] - 1
    mirrored = np.conj(scipy_linalg.transposed_bands(given, width if lower else 0))
    top, bottom = (mirrored, given) if lower else (given, mirrored)
    bands = np.concatenate([top[..., :-1, :], np.real(top[..., -1:, :]), bottom[..., 1:, :]], -2)
    options = {"below": width, "above": width, "definite": True}
    return on_columns(lambda b: scipy_linalg.solve_banded(bands, b, **options), b, check_finite)


@when_tracked
def solve_sylvester(a: ArrayLike, b: ArrayLike, q: ArrayLike) -> Array:
    return scipy_linalg.solve_sylvester(as_square(a), as_square(b), np.atleast_2d(as_operand(q)))


@when_tracked
def solve_continuous_lyapunov(a: ArrayLike, q: ArrayLike) -> Array:
    a = as_square(a)
    return solve_sylvester(a, adjoint(a), as_square(q))
