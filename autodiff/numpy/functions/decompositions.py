"""`numpy.linalg`: eigenvalues, singular values, QR, and what rests on the rank of a matrix."""

from typing import Any

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, as_inexact, reveal
from autodiff.numpy.discrete import without_derivative
from autodiff.numpy.dispatch import implements
from autodiff.numpy.functions.linear_algebra import require_square, result_type
from autodiff.numpy.layouts import in_order
from autodiff.numpy.operands import ArrayLike
from autodiff.numpy.quirks import UNSET
from autodiff.primitives import factorizations, spectra
from autodiff.primitives.linalg import adjoint, hermitian_from

without_derivative(np.linalg.matrix_rank)


def _keeping_gaps(x: Array) -> Array:
    """NumPy's real results are the real parts of complex arrays. Only a view keeps its gaps after a write."""
    has_gaps = x.dtype == float and x.size > 1 and x.itemsize not in x.strides
    return x.astype(complex).real if has_gaps else x


@implements(np.linalg.eig)
def eig(a: ArrayLike) -> tuple[Array, Array]:
    return result_type(np.linalg.eig)(*map(_keeping_gaps, spectra.eig(a, cause="repeats")))


@implements(np.linalg.eigvals)
def eigvals(a: ArrayLike) -> Array:
    return _keeping_gaps(spectra.eigvals(a))


def _is_lower(uplo: str) -> bool:
    if uplo.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return uplo.upper() == "L"


@implements(np.linalg.eigh)
def eigh(a: ArrayLike, UPLO: str = "L") -> tuple[Array, Array]:
    return result_type(np.linalg.eigh)(*spectra.eigh(a, lower=_is_lower(UPLO), cause="repeats"))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Array:
    return spectra.eigvalsh(a, lower=_is_lower(UPLO))


@implements(np.linalg.svd)
def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if not compute_uv:
        return np.sort(np.abs(eigvalsh(a)))[..., ::-1] if hermitian else spectra.singular_values(a)
    if not hermitian:
        return result_type(np.linalg.svd)(*spectra.svd(a, full=bool(full_matrices), cause="repeats"))
    w, u = eigh(a)
    order = np.argsort(np.abs(w))[..., ::-1]
    w, u = np.take_along_axis(w, order, -1), np.take_along_axis(u, order[..., None, :], -1)
    flipped = np.signbit(w)
    return result_type(np.linalg.svd)(
        u, np.where(flipped, -w, w), adjoint(np.where(flipped[..., None, :], -u, u))
    )


@implements(np.linalg.qr)
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"Unrecognized mode {mode!r}. Use 'reduced', 'complete', 'r' or 'raw'.")
    if mode == "r":
        return factorizations.qr(a, mode="reduced")[1]
    parts = factorizations.qr(a, mode=mode)
    return parts if mode == "raw" else result_type(np.linalg.qr)(*parts)


def _cutoff(value: object, name: str) -> np.ndarray:
    return np.asarray(reveal(value, f"The cutoff {name}, which has no derivative,"), float)


@implements(np.linalg.pinv)
def pinv(a: ArrayLike, rcond: float | None = None, hermitian: bool = False, *, rtol: Any = UNSET) -> Array:
    a = as_inexact(a)
    if rcond is not None and rtol is not UNSET:
        raise ValueError(f"`rtol` and `rcond` can't be both set ({user_line()}).")
    if rcond is None:
        rcond = 1e-15 if rtol is UNSET else rtol
    cutoff = _cutoff(max(a.shape[-2:]) * np.finfo(a.dtype).eps if rcond is None else rcond, "rcond or rtol")
    if hermitian:
        require_square(a)
        a = hermitian_from(a, lower=True)
    inverse = factorizations.pinv(a, cutoff[..., None, None], deep=factorizations.cuts_deep(cutoff, a.dtype))
    return in_order(inverse) if hermitian else inverse


@implements(np.linalg.lstsq)
def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    a, b = as_array(a), as_array(b)
    dtype = np.result_type(*[x.dtype if x.dtype.kind in "fc" else float for x in (a, b)])
    eps = float(np.finfo(float).eps)
    cutoff = eps * max(a.shape, default=1) if rcond is None else float(_cutoff(rcond, "rcond"))
    a = a.astype(dtype, copy=False)
    x, residuals, rank = factorizations.lstsq(
        a,
        b[:, None] if b.ndim == 1 else b,
        rcond=cutoff if 0 < cutoff < 1 else eps / 2,  # as in LAPACK
    )
    return x[:, 0] if b.ndim == 1 else x, residuals, rank, spectra.singular_values(a)
