"""The gamma function and those made of it: digamma, polygamma, Hurwitz's zeta, Pochhammer's and beta."""

import math
from functools import cache
from typing import Any

import numpy as np
from scipy import special
from scipy.special._ufuncs import _riemann_zeta, _zeta  # what special.zeta calls

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, holds_nodes
from autodiff.primitives.checks import require
from autodiff.primitives.kinds import chain
from autodiff.scipy.special.kinds import Special, derivatives


def _plain_psi(n: int, x: np.ndarray) -> np.ndarray:
    """The n-th derivative of digamma, at complex points too."""
    if n == 0:
        return special.psi(x)
    s, result = n + 1, np.empty_like(x)
    # ζ(s, x) + (-1)ˢ ζ(s, 1 - x) has period 1, which spares a long sum on the left.
    left = x.real < 0
    near = x[left] - np.floor(x[left].real)
    result[left] = _hurwitz(s, near) + (-1) ** s * (_hurwitz(s, 1 - near) - _hurwitz(s, 1 - x[left]))
    result[~left] = _hurwitz(s, x[~left])
    return (-1) ** s * math.factorial(n) * result


def _hurwitz(s: int, q: np.ndarray) -> np.ndarray:
    """``ζ(s, q)`` in the right half plane. SciPy's takes no complex q, so that goes by Euler-Maclaurin."""
    if q.dtype.kind != "c":
        return special.zeta(s, q)
    inverse, k = 1 / (q + 16), np.arange(2, 20, 2)
    terms = special.bernoulli(18)[k] * special.poch(s, k - 1) / special.factorial(k)
    tail = 1 / (s - 1) + inverse * (0.5 + inverse * np.polyval(terms[::-1], inverse * inverse))
    return sum((q + j) ** -s for j in range(16)) + tail * inverse ** (s - 1)


psi = derivatives(_plain_psi)
"""``psi(n)(x)`` is the n-th derivative of digamma."""


def _plain_psi_rise(n: int, x: np.ndarray, step: np.ndarray) -> np.ndarray:
    result = _plain_psi(n, x + step) - _plain_psi(n, x)
    # Over a short step the difference cancels, so integrate the slope instead.
    short = abs(step) < x / 64
    start, half = x[short], step[short] / 2
    nodes = zip(*np.polynomial.legendre.leggauss(4))
    result[short] = half * sum(weight * _plain_psi(n + 1, start + half * (1 + t)) for t, weight in nodes)
    # Over a whole step on the left, the poles at both ends cancel.
    left = (np.maximum(x, x + step) <= 0) & (step == np.rint(step))
    result[left] = (-1) ** n * (_plain_psi(n, 1 - x[left] - step[left]) - _plain_psi(n, 1 - x[left]))
    return result


@cache
def psi_rise(n: int) -> Special:
    """``psi_rise(n)(x, step)`` is ``ψ⁽ⁿ⁾(x + step) - ψ⁽ⁿ⁾(x)``."""
    return Special(
        lambda x, step: _plain_psi_rise(n, x, step),
        f"psi_rise_{n}",
        x=lambda out, x, step: psi_rise(n + 1)(x, step),
        step=lambda out, x, step: psi(n + 1)(x + step),
    )


def _rgamma_slope(out: Array, x: Array) -> Array:
    """``-ψ/Γ``. On the left both have poles, so differentiate ``Γ(1 - x) sin(πx) / π`` there."""
    left, whole = np.real(x) < 0.5, np.rint(np.real(x))
    mirror, angle = np.where(left, 1.0 - x, 1.0), math.pi * (x - whole)
    wave = np.cos(angle) - special.psi(mirror) * np.sin(angle) / math.pi
    reflected = (1.0 - 2.0 * (whole % 2.0)) * special.gamma(mirror) * wave
    return np.where(left, reflected, -chain(out, special.psi(np.where(left, 1.0, x))))


def _poch_slope(out: Array, z: Array, m: Array) -> Array:
    """At a zero of ``Γ(z + m) / Γ(z)``, the logarithmic derivative has a pole, so use the product rule."""
    at_zero = np.logical_and(np.logical_and(z <= 0, z == np.rint(z)), z + m > 0)
    product = special.gamma(z + m) * _rgamma_slope(special.rgamma(z), z) + out * special.psi(z + m)
    return np.where(at_zero, product, out * psi_rise(0)(z, m))


def _beta_twist(a: Array, b: Array) -> Array:
    """``∂²B/∂a∂b``. B has the poles 1/a and 1/b, which this has not, so near them the plain form cancels.

    ``B(a, b) = B(a, b + 1) + B(b, a + 1)`` leaves one pole in each term.
    """
    near = np.logical_and(np.minimum(a, b) > 0, np.minimum(a, b) < 1 / 64)
    return np.where(near, _twist_near_pole(a, b + 1.0) + _twist_near_pole(b, a + 1.0), _plain_twist(a, b))


def _plain_twist(a: Array, b: Array) -> Array:
    return special.beta(a, b) * (psi_rise(0)(a, b) * psi_rise(0)(b, a) - psi(1)(a + b))


def _twist_near_pole(a: Array, b: Array) -> Array:
    """For a small `a`, the slope of ``∂B/∂b = -(a + b) B(a + 1, b) ∫ ψ'(b + t a) dt``, t from 0 to 1."""
    nodes = [(float(1 + t) / 2, float(w) / 2) for t, w in zip(*np.polynomial.legendre.leggauss(5))]
    mean = sum(w * psi(1)(b + t * a) for t, w in nodes)
    moment = sum(w * t * psi(2)(b + t * a) for t, w in nodes)
    slope = (a + b) * special.beta(a + 1.0, b) * (psi_rise(0)(a + 1.0, b - 1.0) * mean - moment)
    return np.where(a < 1 / 64, slope, _plain_twist(a, b))


_beta_slope = Special(
    lambda a, b: -special.beta(a, b) * _plain_psi_rise(0, a, b),
    "beta_slope",
    a=lambda out, a, b: -out * psi_rise(0)(a, b) - special.beta(a, b) * psi_rise(1)(a, b),
    b=lambda out, a, b: _beta_twist(a, b),
)

Special(special.gamma, x=lambda out, x: out * special.psi(x))
Special(special.gammaln, x=lambda out, x: special.psi(x))
Special(special.loggamma, x=lambda out, x: special.psi(x))
Special(special.rgamma, x=_rgamma_slope)
Special(special.gammasgn, x=lambda out, x: 0.0)
Special(special.psi, x=lambda out, x: psi(1)(x))
Special(_zeta, x=None, q=lambda out, x, q: -x * _zeta(x + 1.0, q))
Special(_riemann_zeta, x=None)
Special(special.poch, z=_poch_slope, m=lambda out, z, m: chain(out, special.psi(z + m)))
Special(special.beta, a=lambda out, a, b: _beta_slope(a, b), b=lambda out, a, b: _beta_slope(b, a))
Special(special.betaln, a=lambda out, a, b: -psi_rise(0)(a, b), b=lambda out, a, b: -psi_rise(0)(b, a))

_polygamma: Special = Special(special.polygamma, n=None, x=lambda out, n, x: _polygamma(n + 1, x))


def polygamma(n: Any, x: Any) -> Array:
    """The n-th derivative of the digamma function, differentiable in `x`.

    Examples
    --------
    >>> import autodiff as ad
    >>> print(round(ad.grad(lambda x: polygamma(0, x))(1.0), 6))  # π²/6
    1.644934
    """
    return _polygamma(as_array(n), as_array(x)) if holds_nodes([n, x]) else special.polygamma(n, x)


def multigammaln(a: Any, d: Any) -> Array:
    """The logarithm of the multivariate gamma function of dimension `d`, differentiable in `a`.

    Examples
    --------
    >>> import autodiff as ad
    >>> print(round(ad.grad(multigammaln)(1.0, 1), 6))  # minus Euler's constant
    -0.577216
    """
    if holds_nodes([d]):
        raise TypeError("multigammaln has no derivative with respect to its dimension d. Pass a plain int.")
    if not holds_nodes([a]):
        return special.multigammaln(a, d)
    if np.ndim(d) or np.floor(d) != d:
        raise ValueError(f"The dimension d of multigammaln must be a positive integer, not {d}.")
    a = as_array(a)
    require(~(a <= (d - 1) / 2), f"multigammaln needs a > (d - 1) / 2, which is {(d - 1) / 2}.")
    terms = special.gammaln(np.stack([a - j / 2 for j in range(int(d))]))
    return d * (d - 1) / 4 * np.log(np.pi) + np.sum(terms, axis=0)
