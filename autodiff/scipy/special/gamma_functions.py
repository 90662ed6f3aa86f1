"""The gamma function and those made of it: digamma, polygamma, Hurwitz's zeta, Pochhammer's and beta."""

import math
from functools import cache
from typing import Any

import numpy as np

from autodiff.core.errors import LostDerivativeError, warn
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, holds_nodes, reveal
from autodiff.primitives.checks import require
from autodiff.primitives.kinds import Rule, chain
from autodiff.scipy.quirks import bare_ufuncs
from autodiff.scipy.special import ufuncs as special
from autodiff.scipy.special.contours import corrected
from autodiff.scipy.special.kinds import Special, derivatives


def _plain_psi(n: int, x: np.ndarray) -> np.ndarray:
    """The n-th derivative of digamma, at complex points too."""
    if n == 0:
        return special.psi(x)
    s, result = n + 1, np.empty_like(x)
    # ζ(s, x) + (-1)ˢ ζ(s, 1 - x) has period 1, which spares a long sum on the left.
    left = x.real < 0
    gap = x[left] - np.rint(x[left].real)
    side = np.where(gap.real < 0, -1.0, 1.0)  # it has the parity of s, and 1 + gap would round a small gap
    periodic = side**s * (_hurwitz(s, side * gap) + (-1) ** s * _hurwitz(s, 1 - side * gap))
    result[left] = periodic - (-1) ** s * _hurwitz(s, 1 - x[left])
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
    left = (np.maximum(x, x + step) < 0.5) & (step == np.rint(step))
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


def _exponential(value: np.ndarray, slopes: list[Array]) -> list[Array]:
    """The derivatives of a function from order 0 on, given those of its logarithm from order 1 on."""
    found: list[Array] = [value]
    for k in range(len(slopes)):
        found.append(sum(math.comb(k, j) * slopes[j] * found[k - j] for j in range(k + 1)))
    return found


@derivatives
def _rgamma(n: int, x: np.ndarray) -> np.ndarray:
    """From ``y' = -ψ y``. On the left ψ has poles, so differentiate ``Γ(1 - x) sin(πx) / π`` there."""
    left, result = x.real < 0.5, np.empty_like(x)
    right, mirror, whole = x[~left], 1 - x[left], np.rint(x[left].real)
    value = special.rgamma(right)
    result[~left] = np.where(value == 0, 0, _exponential(value, [-_plain_psi(k, right) for k in range(n)])[n])
    ratios = _exponential(np.ones_like(mirror), [(-1) ** (k + 1) * _plain_psi(k, mirror) for k in range(n)])
    sine, cosine = np.sin(np.pi * (x[left] - whole)), np.cos(np.pi * (x[left] - whole))
    waves = [np.pi ** (k - 1) * (sine, cosine, -sine, -cosine)[k % 4] for k in range(n + 1)]
    product = sum(math.comb(n, k) * waves[k] * ratios[n - k] for k in range(n + 1))
    result[left] = (1 - 2 * (whole % 2)) * special.gamma(mirror) * product
    return corrected(result, (abs(x) < 2 * n) & (n > 4), special.rgamma, n, x, abs(x) + n)


def _poch_slope(out: Array, z: Array, m: Array) -> Array:
    """Near a zero of ``Γ(z + m) / Γ(z)``, the logarithmic derivative has a pole, so use the product rule."""
    to_pole = lambda x: np.abs(x - np.minimum(np.rint(x), 0.0))
    near_zero = to_pole(z) < 0.5 * np.minimum(np.minimum(np.abs(m), 1.0), to_pole(z + m))
    product = special.gamma(z + m) * _rgamma(1)(z) + out * special.psi(z + m)
    return np.where(near_zero, product, out * psi_rise(0)(z, m))


def _beta_by_logarithm(i: int, j: int, a: np.ndarray, b: np.ndarray, each: Rule = np.asarray) -> np.ndarray:
    """Leibniz's rule, on ``∂B/∂a = B ∂log(B)/∂a``. With `abs` for `each` factor, the size of its terms."""
    in_a = [each(-_plain_psi_rise(p, a, b)) for p in range(i)]
    in_b = [each(-_plain_psi_rise(q, b, a)) for q in range(j)]
    mixed = {n: each(-_plain_psi(n, a + b)) for n in range(1, i + j) if i and j}
    rows = [_exponential(each(special.beta(a, b)), in_b)]

    def entry(k: int, n: int) -> Array:
        return sum(
            math.comb(k, p) * math.comb(n, q) * (mixed[p + q] if q else in_a[p]) * rows[k - p][n - q]
            for p, q in np.ndindex(k + 1, n + 1)
        )

    for k in range(i):
        rows.append([entry(k, n) for n in range(j + 1)])
    return rows[i][j]


def _beta_by_integral(i: int, j: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """``∫ tᵃ⁻¹ (1 - t)ᵇ⁻¹ logⁱ(t) logʲ(1 - t) dt``, by the trapezoid rule in the logit of t."""
    peak, total, step = np.log((a + j) / (b + i)), np.zeros_like(a), 0.1 / math.sqrt(i + j + 2)
    end = math.asinh(90 + 8 * (i + j))  # the tails fall at least as fast as exp(-|logit| / 2)
    for u in np.arange(-end, end, step):
        logs = special.log_expit(peak + math.sinh(u)), special.log_expit(-peak - math.sinh(u))
        exponent = a * logs[0] + b * logs[1] + i * np.log(-logs[0]) + j * np.log(-logs[1])
        total += np.exp(exponent) * math.cosh(u)
    return (-1) ** (i + j) * step * total


def _plain_beta_slope(i: int, j: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """B has poles, such as 1/a, that a mixed derivative has not. Near those, only the integral is sound."""
    result = _beta_by_logarithm(i, j, a, b)
    if i + j == 1:
        return result
    converges = (a > 0.5 - j) & (b > 0.5 - i)
    near = converges & (np.minimum(a, b) < 64 ** (-1 / (i + j - 1))) & (i * j > 0)
    if near.any():
        result[near] = _beta_by_integral(i, j, a[near], b[near])
    left = (np.minimum(a, b) < 0) & ~near
    if left.any() and np.any(_beta_by_logarithm(i, j, a[left], b[left], abs) > 1e7 * abs(result[left])):
        warn(
            f"A derivative of order {i + j} of beta lost half its digits or more, at a negative argument "
            "near a pole of gamma. If a + b is near the pole, write gamma(a) * gamma(b) * rgamma(a + b). "
            "Otherwise shift a negative b up, with beta(a, b) = beta(a, b + 1) + beta(a + 1, b).",
            RuntimeWarning,
        )
    return result


@cache
def _beta_slope(i: int, j: int) -> Special:
    """The derivative of beta, i times in `a` and j times in `b`."""
    return Special(
        lambda a, b: _plain_beta_slope(i, j, a, b),
        f"beta_derivative_{i}_{j}",
        a=lambda out, a, b: _beta_slope(i + 1, j)(a, b),
        b=lambda out, a, b: _beta_slope(i, j + 1)(a, b),
    )


Special(special.gamma, x=lambda out, x: out * special.psi(x))
Special(special.gammaln, x=lambda out, x: special.psi(x))
Special(special.loggamma, x=lambda out, x: special.psi(x))
Special(special.rgamma, x=lambda out, x: _rgamma(1)(x))
Special(special.gammasgn, x=lambda out, x: 0.0)
Special(special.psi, x=lambda out, x: psi(1)(x))
# special.zeta calls these two.
Special(bare_ufuncs._zeta, x=None, q=lambda out, x, q: -x * bare_ufuncs._zeta(x + 1.0, q))
Special(bare_ufuncs._riemann_zeta, x=None)
Special(special.poch, z=_poch_slope, m=lambda out, z, m: chain(out, special.psi(z + m)))
Special(
    special.beta, a=lambda out, a, b: _beta_slope(1, 0)(a, b), b=lambda out, a, b: _beta_slope(0, 1)(a, b)
)
Special(special.betaln, a=lambda out, a, b: -psi_rise(0)(a, b), b=lambda out, a, b: -psi_rise(0)(b, a))


def _binom_in_n(out: Array, n: Array, k: Array) -> Array:
    rest = n - k + 1.0
    product = _poch_slope(special.poch(rest, k), rest, k) * special.rgamma(k + 1.0)
    return np.where(rest > 0.5, out * psi_rise(0)(rest, k), product)


def _binom_in_k(out: Array, n: Array, k: Array) -> Array:
    """Where the coefficient may vanish, ψ has poles, so use the product rule."""
    a, b = k + 1.0, n - k + 1.0
    product = _rgamma(1)(a) * special.rgamma(b) - special.rgamma(a) * _rgamma(1)(b)
    return np.where(np.minimum(a, b) > 0.5, out * psi_rise(0)(a, b - a), special.gamma(n + 1.0) * product)


Special(special.binom, n=_binom_in_n, k=_binom_in_k)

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
        raise LostDerivativeError("multigammaln has no derivative in its dimension d. Pass a plain int.")
    if not holds_nodes([a]):
        return special.multigammaln(a, d)
    if np.ndim(d) or np.floor(d) != d:
        raise ValueError(f"The dimension d of multigammaln must be a positive integer, not {d}.")
    a = as_array(a)
    require(~(a <= (d - 1) / 2), f"multigammaln needs a > (d - 1) / 2, which is {(d - 1) / 2}.")
    terms = special.gammaln(np.stack([a - j / 2 for j in range(int(d))]))
    return d * (d - 1) / 4 * np.log(np.pi) + np.sum(terms, axis=0)


def factorial(n: Any, exact: bool = False, extend: str = "zero") -> Array:
    """``gamma(n + 1)``, which is 0 for a negative `n` unless `extend` is "complex".

    Examples
    --------
    >>> import autodiff as ad
    >>> print(round(ad.grad(factorial)(0.0), 6))  # minus Euler's constant
    -0.577216
    """
    if not holds_nodes([n]) or as_array(n).dtype.kind not in "fc":
        return special.factorial(reveal(as_array(n), "factorial") if holds_nodes([n]) else n, exact, extend)
    n = as_array(n)
    special.factorial(np.ones(1, n.dtype), exact, extend)  # SciPy's checks
    is_zero = (np.real(n) < 0) & (extend == "zero")
    return np.where(is_zero, 0.0, special.gamma(np.where(is_zero, 0.0, n) + np.float64(1)))[()]
