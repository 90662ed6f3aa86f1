"""The compiled routines beneath polynomials, piecewise ones and B-splines of one variable."""

import math
from typing import Any

import numpy as np
from scipy.linalg import lapack

from autodiff.core.errors import LostDerivativeError
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.primitives.elementwise import detach
from autodiff.scipy.internals import take
from autodiff.scipy.interpolate.bases import at_points, basis, interval
from autodiff.scipy.linalg import solve_banded
from autodiff.scipy.quirks import barycentric, bsplines, dierckx, ppoly
from autodiff.staging.adapt.replacements import replaces


def _horner(c: Array, s: Array, nu: int) -> Array:
    """A derivative of polynomials with their highest power first. For -1, their integral from 0."""
    total = np.zeros(c.shape[1:])
    for power in range(len(c) - 1, max(nu, 0) - 1, -1):
        total = total * s + c[-1 - power] * (math.perm(power, nu) if nu >= 0 else 1 / (power + 1))
    return total if nu >= 0 else total * s


def _pieces(breaks: Array, x: Array, extrapolate: bool) -> tuple[Array, Array]:
    """The piece that holds each point, and the distance from its start, or NaN if it has no value."""
    sign = np.where(breaks[-1] < breaks[0], -1.0, 1.0)
    piece = interval(sign * breaks, sign * x)
    is_beyond = (sign * (x - breaks[0]) < 0) | (sign * (x - breaks[-1]) > 0)
    return piece, np.where(np.isnan(x) | (is_beyond & (not extrapolate)), np.nan, 0.0)[:, None]


@replaces(ppoly.evaluate)
def _evaluate(c: Array, breaks: Array, x: Array, nu: int, extrapolate: bool, out: Array) -> None:
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    piece, missing = _pieces(breaks, x, extrapolate)
    value = _horner(take(c, piece, 1), (x - take(breaks, piece))[:, None], nu)
    out[...] = np.where(np.isnan(missing), np.nan, value)


def _before(terms: Array) -> Array:
    """The sum of the terms before each."""
    return np.cumsum(np.concatenate([np.zeros((1, *terms.shape[1:])), terms[:-1]]), 0)


@replaces(ppoly.integrate)
def _integrate(c: Array, breaks: Array, a: Any, b: Any, extrapolate: bool, out: Array) -> None:
    ends = as_array([a, b]).astype(float)
    piece, missing = _pieces(breaks, ends, extrapolate)
    whole, count = _horner(c, np.diff(breaks)[:, None], -1), np.arange(len(breaks) - 1)
    parts = _horner(take(c, piece, 1), (ends - take(breaks, piece))[:, None], -1) + missing
    out[...] = ((count < piece[1]) * 1.0 - (count < piece[0])) @ whole + parts[1] - parts[0]


@replaces(ppoly.fix_continuity)
def _join(c: Array, breaks: Array, order: int) -> None:
    """Choose the lowest coefficients of each piece so that it goes on from the one before."""
    for nu in range(order, -1, -1):
        first, c[-1 - nu] = c[-1 - nu, 0].copy(), 0.0
        c[-1 - nu] = first + _before(_horner(c, np.diff(breaks)[:, None], nu)) / math.factorial(nu)


@replaces(dierckx.evaluate_spline)
def spline_values(t: Array, c: Array, k: int, x: Array, nu: int, extrapolate: bool) -> Array:
    if nu < 0:
        raise ValueError(f"Cannot do derivative order nu= {nu}.")
    value = at_points(c, [basis(t, k, x, nu)])
    is_beyond = (x < t[k]) | (x > t[-1 - k])
    return value if extrapolate else np.where(is_beyond.reshape(*x.shape, *[1] * (c.ndim - 1)), np.nan, value)


@replaces(dierckx.find_interval)
def _find_interval(t: Array, k: int, x: Array, guess: int, extrapolate: bool) -> int:
    return int(interval(t, x, k))


@replaces(dierckx.evaluate_all_bspl)
def _all_at(t: Array, k: int, x: Array, left: int, nu: int = 0) -> Array:
    return np.stack(basis(t, k, x, nu, left).weights)


@replaces(dierckx._coloc)
def _collocate(x: Array, t: Array, k: int, columns: Array, offset: int = 0) -> None:
    """Write the value of each B-spline at each point into a matrix in LAPACK's banded form."""
    for column, weight in zip(*basis(t, k, x)):
        columns[column, 2 * k + offset + np.arange(len(x)) - column] = weight


@replaces(lapack.dgbsv, lapack.zgbsv)
def _solve_banded(lower: int, upper: int, ab: Array, b: Array, **overwrites: bool) -> tuple:
    """How `make_interp_spline` solves for its coefficients. It has no use for the factors."""
    return None, None, solve_banded((lower, upper), ab[lower:], b, check_finite=False), 0


@replaces(bsplines._lsq_solve_qr)
def _least_squares(x: Array, y: Array, t: Array, k: int, w: Array, *args: Any, **kwargs: Any) -> tuple:
    """How `make_lsq_spline` solves for its coefficients."""
    if any(args) or any(kwargs.values()):
        raise LostDerivativeError("A periodic or clamped least-squares spline has no derivative.")
    design = w[:, None] * spline_values(t, np.eye(len(t) - k - 1), k, x, 0, True)
    return None, None, np.linalg.lstsq(design, w[:, None] * y)[0], None, None


@replaces(barycentric._evaluate)
def _barycentric(self: Any, x: Array) -> Array:
    """SciPy returns the datum at a node, which has no slope. Here the nearest node's pole is cancelled."""
    gaps = x[..., None] - self.xi
    is_nearest = np.arange(gaps.shape[-1]) == np.argmin(abs(detach(gaps)), -1)[..., None]
    nearest = np.sum(np.where(is_nearest, gaps, 0.0), -1, keepdims=True)
    weights = self.wi * np.where(is_nearest, 1.0, nearest / np.where(is_nearest, 1.0, gaps))
    return weights @ self.yi / np.sum(weights, -1, keepdims=True)
