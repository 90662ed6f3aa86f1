"""Eigenvalues, singular values and QR, with least squares, the pseudo-inverse and norms."""

from functools import cache
from typing import Any

import numpy as np
import scipy.linalg

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import reveal
from autodiff.numpy.operands import ArrayLike
from autodiff.primitives import factorizations, scipy_linalg
from autodiff.primitives.elementwise import detach
from autodiff.primitives.linalg import adjoint, hermitian_from
from autodiff.scipy.found_values import with_derivative_of, without_derivative
from autodiff.scipy.linalg.operands import as_operand, as_square, refuse_option, when_tracked
from autodiff.scipy.linalg.triangular import substitute
from autodiff.scipy.plain_steps import call_on_values, in_any_item


def _order_of(found: np.ndarray, among: np.ndarray) -> np.ndarray:
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(abs(found[:, None] - among))[1]


def _generalised_eig(a: Array, b: Array, right: bool) -> Any:
    """SciPy's results, with the derivatives of those for ``B⁻¹ A``."""
    if a.ndim > 2 or b.ndim > 2:
        refuse_option("A stack of matrices with b", "eig", "Use ad.vmap.")
    found = call_on_values(scipy.linalg.eig, a, b, right=right)
    if not right:
        w = np.linalg.eigvals(np.linalg.solve(b, a))
        return with_derivative_of(found, w[call_on_values(_order_of, found, w)])
    w, v = np.linalg.eig(np.linalg.solve(b, a))
    order = call_on_values(_order_of, found[0], w)
    if found[1].dtype.kind == "c":
        message = (
            "The phases of eig's complex vectors have no derivative if b is given. Use eig(solve(b, a))."
        )
        return with_derivative_of(found[0], w[order]), without_derivative(found[1], v, message=message)
    v = np.real(v[:, order])
    return with_derivative_of(found[0], w[order]), with_derivative_of(
        found[1], v @ detach(np.linalg.solve(v, found[1]))
    )


def as_found(found: Array, vectors: Array, metric: Array | None) -> Array:
    """SciPy's eigenvectors, with the derivatives of a full set that may differ in its signs and order."""
    mixing = detach(adjoint(vectors) @ (found if metric is None else metric @ found))
    return with_derivative_of(
        found, vectors @ np.where(abs(mixing) > np.finfo(found.dtype).eps ** 0.5, mixing, 0)
    )


def _subset(a: Array, b: Array | None, options: dict[str, Any]) -> Any:
    """Some eigenpairs of a Hermitian problem, as part of all of them."""
    if a.ndim > 2:
        refuse_option("A subset for a stack of matrices", "eigh", "Index the whole result instead.")
    found = call_on_values(scipy.linalg.eigh, a, b, **options)
    whole = eigh(a, b, **{name: options[name] for name in ("lower", "type", "eigvals_only")})
    w, count = (whole, len(found)) if options["eigvals_only"] else (whole[0], len(found[0]))
    by_index, by_value = options["subset_by_index"], options["subset_by_value"]
    w = w[np.arange(count) + (np.sum(w <= by_value[0]) if by_index is None else int(by_index[0]))]
    if options["eigvals_only"]:
        return with_derivative_of(found, w)
    metric: Array = None if b is None else hermitian_from(as_square(b), options["lower"])
    metric = np.linalg.inv(metric) if b is not None and options["type"] == 3 else metric
    return with_derivative_of(found[0], w), as_found(found[1], whole[1], metric)


@when_tracked
def eig(
    a: ArrayLike,
    b: ArrayLike | None = None,
    left: bool = False,
    right: bool = True,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    if left or homogeneous_eigvals:
        refuse_option("left or homogeneous_eigvals", "eig", "For left vectors, use eig(a.conj().T).")
    a = as_operand(a, check_finite)
    if b is not None:
        return _generalised_eig(a, as_square(b, check_finite), right)
    spectrum = np.result_type(a.dtype, np.complex64)
    if not right:
        return np.linalg.eigvals(a).astype(spectrum, copy=False)
    w, v = np.linalg.eig(a)
    if a.dtype.kind != "c" and v.dtype.kind == "c" and not in_any_item(np.any(w.imag)):
        v = v.real  # as in SciPy, though from 2.5 on NumPy's are always complex
    return w.astype(spectrum, copy=False), v


@when_tracked
def eigvals(a: ArrayLike, b: ArrayLike | None = None, **options: bool) -> Array:
    return eig(a, b, right=False, **options)


@when_tracked
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    a, lower = as_square(a, check_finite), bool(lower)
    if subset_by_value is not None or (subset_by_index is not None and not eigvals_only):
        subsets = {"subset_by_index": subset_by_index, "subset_by_value": subset_by_value}
        return _subset(
            a, b, {"lower": lower, "eigvals_only": eigvals_only, "type": type, "driver": driver} | subsets
        )
    if driver not in ((None, "ev", "evd", "evr", "evx") if b is None else (None, "gv", "gvd", "gvx")):
        raise ValueError(f"{driver!r} is no driver for this kind of eigenvalue problem.")
    if b is not None:
        if type not in (1, 2, 3):
            raise ValueError("`type` keyword only accepts 1, 2, and 3.")
        # With B = L Lᴴ, the problem becomes an ordinary one for L⁻¹ A L⁻ᴴ, or for Lᴴ A L.
        b, a = as_square(b, check_finite), hermitian_from(a, lower)
        factor = np.linalg.cholesky(b if lower else adjoint(b))
        if type == 1:
            a = substitute(factor, adjoint(substitute(factor, a, True)), True)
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
    return w, factor @ v if type == 3 else substitute(factor, v, True, "C")


@when_tracked
def eigvalsh(a: ArrayLike, b: ArrayLike | None = None, **options: Any) -> Array:
    return eigh(a, b, eigvals_only=True, **options)


@when_tracked
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if lapack_driver != "gesdd":
        refuse_option(f"lapack_driver={lapack_driver!r}", "svd", "Use 'gesdd'.")
    a = as_operand(a, check_finite)
    return tuple(np.linalg.svd(a, full_matrices)) if compute_uv else np.linalg.svdvals(a)


@when_tracked
def svdvals(a: ArrayLike, check_finite: bool = True) -> Array:
    return np.linalg.svdvals(as_operand(a, check_finite))


@when_tracked
def qr(
    a: ArrayLike,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    if pivoting or mode == "raw" or lwork not in (None, -1):
        refuse_option("pivoting, lwork or mode='raw'", "qr", "Leave it out, or use np.linalg.qr.")
    if mode not in ("full", "qr", "r", "economic"):
        raise ValueError("Mode argument should be one of ['full', 'qr', 'r', 'economic', 'raw']")
    q, r = np.linalg.qr(as_operand(a, check_finite), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@cache
def _keeps_shape_of_residues() -> bool:
    """After 1.17, SciPy's have the solution's dtype, and at deficient rank they are NaN and not empty."""
    return bool(np.size(scipy.linalg.lstsq(np.zeros((2, 1)), np.ones(2))[1]))


@when_tracked
def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    cond: float | None = None,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Array, ...]:
    a, b = as_operand(a, check_finite), as_operand(b, check_finite)
    if lapack_driver not in (None, "gelsd", "gelss"):
        refuse_option(f"lapack_driver={lapack_driver!r}", "lstsq", "Use 'gelsd'.")
    if a.ndim > 2 or b.ndim > 2:
        refuse_option("A stack of matrices", "lstsq", "Use pinv(a) @ b.")
    cond = np.finfo(np.result_type(a.dtype, b.dtype)).eps if cond is None else cond
    x, residues, rank, s = np.linalg.lstsq(a, b, cond)
    if _keeps_shape_of_residues() and a.shape[0] > a.shape[1] and not residues.size:
        residues = np.full(b.shape[1:] or 1, np.nan)
    if _keeps_shape_of_residues() or not residues.size:
        residues = residues.astype(x.dtype)
    return x, residues[0] if b.ndim == 1 and residues.size else residues, rank, s


@when_tracked
def pinv(
    a: ArrayLike,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a = as_operand(a, check_finite)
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


@when_tracked
def norm(
    a: ArrayLike, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Array:
    return np.linalg.norm(as_operand(a, check_finite), ord, axis, keepdims)
