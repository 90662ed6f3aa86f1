"""NumPy's polynomials, as vectors of coefficients with the highest power first.

NumPy drops leading zeros in `polymul` and from the remainder of `polydiv`. A coefficient that is being
differentiated stays even when it is zero, since its derivative need not be. Where it must go, as in
`roots`, asking for the derivative is an error.
"""

from typing import Any

import numpy as np

from autodiff.core.node import layers
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.numpy.operands import ArrayLike
from autodiff.numpy.reductions import as_dtype
from autodiff.numpy.views import is_mapped
from autodiff.primitives.barrier import barrier
from autodiff.primitives.checks import provided
from autodiff.primitives.spectra import eigvals


def _coefficients(p: ArrayLike) -> Array:
    if isinstance(p, np.poly1d):
        raise TypeError("np.poly1d cannot be combined with tracked values. Pass its .coeffs instead.")
    return np.atleast_1d(as_array(p))


def _from_first(significant: Array, p: Array) -> Array:
    """The coefficients from the first significant one on, and at least the last."""
    kept = np.compress((np.cumsum(significant) > 0) | (np.arange(p.size) == p.size - 1), p)
    reason = (
        "A polynomial's leading coefficient is zero and tracked, and dropping it would lose its derivative.\n"
        "Slice it off if it is constant, or multiply polynomials with np.convolve, which keeps it."
    )
    return kept if kept.size == p.size else barrier(kept, reason=reason)


def _trimmed(p: Array, tolerance: float = 0.0) -> Array:
    if any(layer.progenitor.differentiates for layer in layers(settle(p))):
        return p
    return _from_first(~(np.abs(p) <= tolerance), p)


@implements(np.polyval)
def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    p, x = as_array(p), as_array(x)
    result = np.zeros_like(x)
    for k in range(len(p)):
        result = result * x + p[k]
    return result


def _aligned(a1: ArrayLike, a2: ArrayLike) -> list[Array]:
    pair = _coefficients(a1), _coefficients(a2)
    size = max(map(len, pair))
    return [p if len(p) == size else np.concatenate((np.zeros(size - len(p), p.dtype), p)) for p in pair]


@implements(np.polyadd)
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    return np.add(*_aligned(a1, a2))


@implements(np.polysub)
def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    return np.subtract(*_aligned(a1, a2))


@implements(np.polymul)
def polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    pair = _coefficients(a1), _coefficients(a2)
    if any(p.ndim != 1 for p in pair):
        raise ValueError("The coefficients of a polynomial must be a vector.")
    a, b = [_trimmed(p) if p.size else np.zeros(1, p.dtype) for p in pair]
    return np.convolve(a, b)


@implements(np.polydiv)
def polydiv(u: Any, v: ArrayLike) -> tuple[Array, Array]:
    u, v = _coefficients(u) + 0.0, _coefficients(v) + 0.0
    rest, quotient = as_dtype(u, np.result_type(u.dtype, v.dtype)), []
    while len(rest) >= len(v):
        quotient.append(rest[0] / v[0])
        rest = np.concatenate((rest[1 : len(v)] - quotient[-1] * v[1:], rest[len(v) :]))
    zero = np.zeros(1, rest.dtype)
    return np.stack(quotient) if quotient else zero, _trimmed(rest, 1e-8) if rest.size else zero


@implements(np.polyder)
def polyder(p: ArrayLike, m: int = 1) -> Array:
    if int(m) < 0:
        raise ValueError("The order of a derivative cannot be negative. See polyint.")
    p = as_array(p)
    for _ in range(int(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: ArrayLike, m: int = 1, k: Any = None) -> Array:
    p, m = as_array(p), int(m)
    if m < 0:
        raise ValueError("The order of an integral cannot be negative. See polyder.")
    constants = np.zeros(m) if k is None else _coefficients(k)
    if len(constants) == 1 and m > 1:
        constants = constants * np.ones(m)
    if len(constants) < m:
        raise ValueError(f"k must be a scalar, or hold a constant for each of the {m} integrations.")
    for step in range(m):
        p = np.concatenate((p / np.arange(len(p), 0, -1), constants[step : step + 1]))
    return p


def _in_conjugate_pairs(zeros: Array) -> bool:
    """This decides a dtype, so `jit` guards it. The items of a `vmap` share their dtype, and stay complex."""
    if is_mapped(settle(zeros)):
        return False
    return bool(np.all(np.sort(zeros) == np.sort(np.conj(zeros))))


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Array:
    given = _coefficients(seq_of_zeros)
    if given.ndim == 1:
        zeros = as_dtype(given, np.mintypecode(given.dtype.char))
    elif given.ndim == 2 and given.shape[0] == given.shape[1] != 0:
        zeros = np.linalg.eigvals(given)
    else:
        raise ValueError(f"poly needs a vector or a non-empty square matrix, not shape {given.shape}.")
    if not zeros.size:
        return 1.0
    p, pad = np.ones(1, zeros.dtype), np.zeros(1, zeros.dtype)
    for k in range(zeros.size):
        p = np.concatenate((p, pad)) - zeros[k] * np.concatenate((pad, p))
    return p.real.copy() if given.dtype.kind != "c" or _in_conjugate_pairs(zeros) else p


@implements(np.roots)
def roots(p: ArrayLike) -> Array:
    p = _coefficients(p)
    if p.ndim != 1:
        raise ValueError("The coefficients of a polynomial must be a vector.")
    p = _from_first(p != 0, p)
    if p.size < 2:
        return np.empty(0)
    row = -p[None, 1:] / p[0]
    companion = np.concatenate((row, np.eye(p.size - 2, p.size - 1, dtype=row.dtype)))
    # Trailing zeros stay in, since a root at 0 moves with them. With their columns in front, LAPACK sets
    # them aside without reordering the rest, and the other roots come out as NumPy lists them.
    places, trailing = np.arange(p.size - 1), np.cumsum(p[:0:-1] != 0)[::-1] == 0
    order = np.argsort(np.where(trailing, -1 - places, places))
    found = eigvals(np.take(np.take(companion, order, 0), order, 1), prefer_real=True)
    return np.take(found, np.argsort(found == 0, kind="stable"))


@implements(np.polyfit)
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Any = None,
    cov: Any = False,
) -> Any:
    x, y, order = as_array(x) + 0.0, as_array(y) + 0.0, int(deg) + 1
    if deg < 0:
        raise ValueError("The degree cannot be negative.")
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError(f"polyfit needs n > 0 points x and n values or rows y, not {x.shape} and {y.shape}.")
    if rcond is None:
        rcond = len(x) * np.finfo(x.dtype).eps
    design, per_row = np.vander(x, order), (..., *[None] * (y.ndim - 1))
    if w is not None:
        w = as_array(w)
        if w.shape != x.shape:
            raise TypeError(f"polyfit needs a weight for each of {len(x)} points, not shape {w.shape}.")
        design, y = as_dtype(design * w[:, None], design.dtype), as_dtype(y * w[per_row], y.dtype)

    scale = np.sqrt(np.sum(design * design, axis=0))  # columns of one size are better conditioned
    design = design / scale
    solution, residuals, rank, singular_values = np.linalg.lstsq(design, y, rcond)
    p = solution / scale[per_row]
    if full:
        return p, residuals, rank, singular_values, rcond
    p = provided(p, rank == order, np.exceptions.RankWarning, "Polyfit may be poorly conditioned")
    if not cov:
        return p
    covariance = (np.linalg.inv(design.T @ design) / np.outer(scale, scale))[per_row]
    if cov == "unscaled":
        return p, covariance
    if len(x) <= order:
        raise ValueError("Scaling the covariance needs more points than coefficients. Use cov='unscaled'.")
    return p, covariance * (residuals / (len(x) - order))
