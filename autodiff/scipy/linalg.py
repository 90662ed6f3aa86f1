"""A drop-in for `scipy.linalg`. Plain arrays go straight to SciPy, and so do the names not defined here.

The ``overwrite_*`` options permit SciPy to destroy an input. A tracked input is never destroyed.

Examples
--------
>>> import numpy as np, autodiff as ad
>>> from autodiff.scipy import linalg
>>> ad.grad(lambda a: linalg.expm(a)[0, 1])(np.zeros((2, 2)))
array([[0., 1.],
       [0., 0.]])
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np
import scipy.linalg

from autodiff.core.errors import user_line
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, holds_nodes, reveal
from autodiff.numpy.functions.linear_algebra import require_square
from autodiff.primitives import factorizations, scipy_linalg
from autodiff.primitives import linalg as primitives
from autodiff.primitives.elementwise import detach
from autodiff.primitives.linalg import adjoint, hermitian_from, triangle
from autodiff.scipy.namespace import fall_through

__all__ = [
    "block_diag", "cho_factor", "cho_solve", "cholesky", "det", "eigh", "eigvalsh", "expm", "inv", "lu",
    "lu_factor", "lu_solve", "norm", "pinv", "qr", "solve", "solve_banded", "solve_continuous_lyapunov",
    "solve_sylvester", "solve_triangular", "solveh_banded", "sqrtm", "svd", "svdvals", "toeplitz",
]  # fmt: skip
__getattr__, __dir__ = fall_through("scipy.linalg", globals())


def _when_tracked(ours: Callable[..., Any]) -> Callable[..., Any]:
    """SciPy's function of the same name, which turns to ours for tracked values."""
    theirs = getattr(scipy.linalg, ours.__name__)

    @wraps(ours)
    def either(*args: Any, **kwargs: Any) -> Any:
        return (ours if holds_nodes([*args, *kwargs.values()]) else theirs)(*args, **kwargs)

    either.__doc__ = f"`scipy.linalg.{ours.__name__}`, which also takes tracked values."
    return either


def _array(x: Any, check_finite: bool = False) -> Array:
    x = as_array(x)
    x = x.astype(np.result_type(x.dtype, np.float32), copy=False)
    return scipy_linalg.finite(x) if check_finite else x


def _square(a: Any, check_finite: bool = False) -> Array:
    a = np.atleast_2d(_array(a, check_finite))
    require_square(a)
    return a


def _on_columns(solver: Callable[[Array], Array], b: Any, check_finite: bool) -> Array:
    """Apply a solver of matrices to a matrix or a vector."""
    b = np.atleast_1d(_array(b, check_finite))
    return solver(b[:, None])[..., 0] if b.ndim == 1 else solver(b)


def _refuse(option: str, name: str, instead: str) -> None:
    raise TypeError(f"{option} of {name} is not supported on tracked values ({user_line()}). {instead}")


# Triangular factors
def _substitute(a: Array, b: Array, lower: bool, trans: Any = 0, unit_diagonal: bool = False) -> Array:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}.")
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    if trans not in (0, "N"):
        a, lower = a.mT if trans in (1, "T") else adjoint(a), not lower
    return primitives.solve_triangular(a, b, lower=bool(lower))


@_when_tracked
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    a = _square(a, check_finite)
    return _on_columns(lambda b: _substitute(a, b, lower, trans, unit_diagonal), b, check_finite)


@_when_tracked
def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return np.linalg.cholesky(_square(a, check_finite), upper=not lower)


@cache
def _keeps_unused_triangle() -> bool:
    """SciPy's `cho_factor` leaves it as it was up to 1.17, and then fills it with zeros."""
    return bool(scipy.linalg.cho_factor(np.tri(2))[0][1, 0])


@_when_tracked
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, Any]:
    a = _square(a)
    factor = cholesky(a, lower, check_finite=check_finite)
    if _keeps_unused_triangle():
        factor = factor + triangle(a, not lower, strict=True)
    return factor, lower if a.ndim == 2 else np.full(a.shape[:-2], lower)


@_when_tracked
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Array:
    c, lower = _square(c_and_lower[0], check_finite), bool(np.all(c_and_lower[1]))
    c = c if lower else adjoint(c)
    return _on_columns(lambda b: _substitute(c, _substitute(c, b, True), True, "C"), b, check_finite)


@_when_tracked
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    return scipy_linalg.lu_factor(_array(a, check_finite))


@_when_tracked
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    packed = _square(lu_and_piv[0])
    order = scipy_linalg.row_order(as_array(lu_and_piv[1]), rows=packed.shape[-1])

    def solver(b: Array) -> Array:
        if b.shape[-2] != packed.shape[-1]:
            raise ValueError(f"Shapes of lu {packed.shape} and b {b.shape} are incompatible")
        if trans == 0:
            b = _substitute(packed, scipy_linalg.take_rows(b, order), True, unit_diagonal=True)
            return _substitute(packed, b, False)
        b = _substitute(packed, _substitute(packed, b, False, trans), True, trans, unit_diagonal=True)
        return scipy_linalg.take_rows(b, np.argsort(order))

    return _on_columns(solver, b, check_finite)


@_when_tracked
def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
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


# Systems of equations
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


@_when_tracked
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a, b = _square(a, check_finite), _array(b, check_finite)
    if transposed and "c" in (a.dtype.kind, b.dtype.kind):
        raise NotImplementedError("SciPy does not solve transposed complex systems. Pass a.T instead.")
    if a.size == 1 and b.ndim == 1 and a.ndim == 2:  # a scalar divides a vector of any length
        return primitives.solve(a, b[None])[0]
    if assume_a in ("pos", "positive definite"):
        return cho_solve((cholesky(a, lower, check_finite=False), lower), b, check_finite=False)
    a = _assumed(a, assume_a, bool(lower))
    return _on_columns(lambda b: primitives.solve(a.mT if transposed else a, b), b, False)


@_when_tracked
def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Array:
    a = _array(a, check_finite)
    require_square(a)
    if assume_a == "pos":
        return solve(a, np.eye(a.shape[-1], dtype=a.dtype), lower, check_finite=False, assume_a="pos")
    return primitives.inv(_assumed(a, assume_a, bool(lower)))


@_when_tracked
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    a = _array(a, check_finite)
    return primitives.det(a.astype(np.result_type(a.dtype, float), copy=False))


@_when_tracked
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    bands, options = _array(ab, check_finite), {"below": int(l_and_u[0]), "above": int(l_and_u[1])}
    return _on_columns(
        lambda b: scipy_linalg.solve_banded(bands, b, definite=False, **options), b, check_finite
    )


@_when_tracked
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Array:
    given = _array(ab, check_finite)
    width = given.shape[-2] - 1
    mirrored = np.conj(scipy_linalg.transposed_bands(given, width if lower else 0))
    top, bottom = (mirrored, given) if lower else (given, mirrored)
    bands = np.concatenate([top[..., :-1, :], np.real(top[..., -1:, :]), bottom[..., 1:, :]], -2)
    options = {"below": width, "above": width, "definite": True}
    return _on_columns(lambda b: scipy_linalg.solve_banded(bands, b, **options), b, check_finite)


@_when_tracked
def solve_sylvester(a: Any, b: Any, q: Any) -> Array:
    return scipy_linalg.solve_sylvester(_square(a), _square(b), np.atleast_2d(_array(q)))


@_when_tracked
def solve_continuous_lyapunov(a: Any, q: Any) -> Array:
    a = _square(a)
    return solve_sylvester(a, adjoint(a), _square(q))


# Functions of matrices
@_when_tracked
def expm(A: Any) -> Array:
    A = _array(A)
    return scipy_linalg.expm(A.reshape(1, 1) if A.size == 1 and A.ndim < 2 else A)


@_when_tracked
def sqrtm(A: Any, disp: Any = True, blocksize: Any = None) -> Array:
    if not disp or blocksize is not None:
        _refuse("The deprecated option disp or blocksize", "sqrtm", "Leave it out.")
    return scipy_linalg.sqrtm(_square(A))


# Decompositions
@_when_tracked
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    a, lower = _square(a, check_finite), bool(lower)
    if subset_by_value is not None or (subset_by_index is not None and not eigvals_only):
        _refuse("A subset", "eigh", "Index the whole result instead.")
    if driver not in ((None, "ev", "evd", "evr", "evx") if b is None else (None, "gv", "gvd", "gvx")):
        raise ValueError(f"{driver!r} is no driver for this kind of eigenvalue problem.")
    if b is not None:
        if type not in (1, 2, 3):
            raise ValueError("`type` keyword only accepts 1, 2, and 3.")
        # With B = L Lᴴ, the problem becomes an ordinary one for L⁻¹ A L⁻ᴴ, or for Lᴴ A L.
        b, a = _square(b, check_finite), hermitian_from(a, lower)
        factor = np.linalg.cholesky(b if lower else adjoint(b))
        if type == 1:
            a = _substitute(factor, adjoint(_substitute(factor, a, True)), True)
        else:
            a = adjoint(factor) @ a @ factor
        driver = (driver or "gvd").replace("g", "e")
    if eigvals_only:
        first, last = (0, a.shape[-1] - 1) if subset_by_index is None else map(int, subset_by_index)
        if subset_by_index is not None and not 0 <= first <= last < a.shape[-1]:
            raise ValueError(f"subset_by_index must be two ascending indices below {a.shape[-1]}.")
        return np.linalg.eigvalsh(a, "L" if lower else "U")[..., first : last + 1]
    w, v = scipy_linalg.eigh(a, lower=lower, cause="repeats", driver=driver)
    if b is None:
        return w, v
    return w, factor @ v if type == 3 else _substitute(factor, v, True, "C")


@_when_tracked
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Array:
    return eigh(a, b, eigvals_only=True, **options)


@_when_tracked
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if lapack_driver != "gesdd":
        _refuse(f"lapack_driver={lapack_driver!r}", "svd", "Use 'gesdd'.")
    a = _array(a, check_finite)
    return tuple(np.linalg.svd(a, full_matrices)) if compute_uv else np.linalg.svdvals(a)


@_when_tracked
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return np.linalg.svdvals(_array(a, check_finite))


@_when_tracked
def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    if pivoting or mode == "raw" or lwork not in (None, -1):
        _refuse("pivoting, lwork or mode='raw'", "qr", "Leave it out, or use np.linalg.qr.")
    if mode not in ("full", "qr", "r", "economic"):
        raise ValueError("Mode argument should be one of ['full', 'qr', 'r', 'economic', 'raw']")
    q, r = np.linalg.qr(_array(a, check_finite), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@_when_tracked
def pinv(
    a: Any, *, atol: Any = None, rtol: Any = None, return_rank: bool = False, check_finite: bool = True
) -> Any:
    a = _array(a, check_finite)
    rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else reveal(rtol, "rtol of pinv")
    atol = 0 if atol is None else reveal(atol, "atol of pinv")
    if atol < 0 or rtol < 0:
        raise ValueError("atol and rtol values must be positive.")
    cutoff = np.full((1, 1), rtol)
    if atol or return_rank:
        s = np.linalg.svdvals(detach(a))
        cutoff = cutoff + atol / np.where(s[..., :1] > 0, s[..., :1], 1)[..., None]
    inverse = factorizations.pinv(a, cutoff, deep=bool(atol) or factorizations.cuts_deep(rtol, a.dtype))
    return (inverse, np.sum(s > cutoff[..., 0] * s[..., :1], -1)) if return_rank else inverse


@_when_tracked
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Array:
    return np.linalg.norm(_array(a, check_finite), ord, axis, keepdims)


# Special matrices
def _on_one_stack(arrays: list[Array], core: int) -> list[Array]:
    """The arrays, with all but their last `core` axes broadcast together."""
    stack = np.broadcast_shapes(*[x.shape[:-core] for x in arrays])
    return [np.broadcast_to(x, stack + x.shape[-core:]) for x in arrays]


@_when_tracked
def block_diag(*arrs: Any) -> Array:
    blocks = _on_one_stack([np.atleast_2d(as_array(x)) for x in arrs], 2)
    edges = np.cumsum([0, *[x.shape[-1] for x in blocks]])
    rows = []
    for x, start, stop in zip(blocks, edges, edges[1:], strict=False):
        before, after = (np.zeros((*x.shape[:-1], width), x.dtype) for width in (start, edges[-1] - stop))
        rows.append(np.concatenate([before, x, after], -1))
    return np.concatenate(rows, -2)


@_when_tracked
def toeplitz(c: Any, r: Any = None) -> Array:
    c = np.atleast_1d(as_array(c))
    r = np.conj(c) if r is None else np.atleast_1d(as_array(r))
    # SciPy 1.16 flattens what later releases take for a stack, and warns of it.
    if scipy.linalg.toeplitz(np.ones((1,) * c.ndim), np.ones((1,) * r.ndim)).ndim == 2:
        c, r = np.ravel(c), np.ravel(r)
    c, r = _on_one_stack([c, r], 1)
    m, n = c.shape[-1], r.shape[-1]
    return np.concatenate([c[..., ::-1], r[..., 1:]], -1)[..., np.arange(m)[::-1, None] + np.arange(n)]
