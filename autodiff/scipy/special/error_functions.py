"""The error function and the normal distribution function, with their scaled, log and inverse forms."""

import math

import numpy as np

from autodiff.core.spaces import Array
from autodiff.scipy.special import ufuncs as special
from autodiff.scipy.special.contours import corrected
from autodiff.scipy.special.kinds import Special, by_formula, derivatives

_PEAK = 2 / math.sqrt(math.pi)  # the slope of erf at 0
_ROOT_2, _ROOT_2PI = math.sqrt(2), math.sqrt(2 * math.pi)
_FAR = 4.0  # from here on the continued fraction converges within 24 terms
_ZERO_OF_NDTR = 1.916 + 2.816j


def _is_high(n: int, x: np.ndarray) -> np.ndarray:
    """Where the recurrences here may lose more than three digits in the n-th derivative."""
    return (abs(x) * n**0.5 > 3) & (n > (1 if x.dtype.kind == "c" else 2))


def _erfcx_ratios(n: int, x: np.ndarray) -> np.ndarray:
    """``erfcx⁽ⁿ⁾(x) / erfcx(x)`` for large x, by running the recurrence of the derivatives backward."""
    ratio, product = np.zeros_like(x), np.ones_like(x)
    for k in range(24 + 2 * n, 0, -1):
        ratio = k / (0.5 * ratio - x)
        if k <= n:
            product *= ratio
    return product


@derivatives
def _erfcx(n: int, x: np.ndarray) -> np.ndarray:
    """``y⁽ᵏ⁺¹⁾ = 2x y⁽ᵏ⁾ + 2k y⁽ᵏ⁻¹⁾``, whose terms cancel for large x."""
    value = special.erfcx(x)
    before, result = value, 2 * x * value - _PEAK
    for k in range(1, n):
        before, result = result, 2 * x * result + 2 * k * before
    far = x.real > _FAR
    if x.dtype.kind == "c":  # the fraction lacks a term exp(x²), which also vanishes near the imaginary axis
        far |= abs(x.imag) > np.hypot(6.5, np.minimum(x.real, 0))
    result[far] = value[far] * _erfcx_ratios(n, x[far])
    cancels = _is_high(n, x) & ((x.real > 0) | (x.imag != 0)) & ~(far & (abs(x) > 7 + n))
    return corrected(result, cancels, special.erfcx, n, x, abs(x) + n**0.5)


@derivatives
def _dawsn(n: int, x: np.ndarray) -> np.ndarray:
    """``y⁽ᵏ⁺¹⁾ = -2x y⁽ᵏ⁾ - 2k y⁽ᵏ⁻¹⁾`` near 0, and derivatives of ``Σ (2k-1)!! / (2ᵏ⁺¹ x²ᵏ⁺¹)`` far out."""
    before = special.dawsn(x)
    result = 1 - 2 * x * before
    for k in range(1, n):
        before, result = result, -2 * x * result - 2 * k * before
    far = abs(x.real) > np.hypot(6.3, x.imag)
    inverse, j = 1 / x[far], np.arange(38)
    terms = special.gamma(j + 0.5) * (_PEAK / 4) * special.poch(2 * j + 1, n)
    result[far] = -((-inverse) ** (n + 1)) * np.polyval(terms[::-1], inverse * inverse)
    return corrected(result, _is_high(n, x) & (abs(x) < 7 + n), special.dawsn, n, x, abs(x) + n**0.5)


def _hazard(x: np.ndarray) -> np.ndarray:
    """``φ(x) / Φ(x)``, the slope of log_ndtr, in a form in which neither underflows."""
    return _PEAK / _ROOT_2 / special.erfcx(-x / _ROOT_2)


def _hazard_excess(x: np.ndarray) -> np.ndarray:
    """``x + φ(x) / Φ(x)``, which tends to 0 on the left."""
    result, far = x + _hazard(x), x.real < -_FAR * _ROOT_2
    result[far] = _erfcx_ratios(1, -x[far] / _ROOT_2) / -_ROOT_2
    return result


@derivatives
def _hazard_slope(n: int, x: np.ndarray) -> np.ndarray:
    """``h' = -h e`` for the hazard h and its excess e, whose derivatives are the same from the second on."""
    h: list[Array] = [_hazard(x)]
    e = [_hazard_excess(x)]
    for k in range(n):
        h.append(-sum(math.comb(k, j) * h[j] * e[k - j] for j in range(k + 1)))
        e.append(h[-1] + (k == 0))
    if n == 1:
        return h[1]
    # On the left, h is nearly -x. The nearest poles are the first zeros of Φ.
    reach = 0.8 * np.minimum(abs(x - _ZERO_OF_NDTR), abs(x - _ZERO_OF_NDTR.conjugate()))
    return corrected(h[n], _is_high(n + 1, x) & (x.real < 0), _hazard_excess, n, x, reach)


hazard = Special(_hazard, x=lambda out, x: _hazard_slope(1)(x))

Special(special.erf, x=lambda out, x: _PEAK * np.exp(-x * x))
Special(special.erfc, x=lambda out, x: -_PEAK * np.exp(-x * x))
Special(special.erfi, x=lambda out, x: _PEAK * np.exp(x * x))
Special(special.erfcx, x=lambda out, x: _erfcx(1)(x))
Special(special.wofz, z=lambda out, z: -1j * _erfcx(1)(-1j * z))  # wofz(z) is erfcx(-iz)
Special(special.dawsn, x=lambda out, x: _dawsn(1)(x))
Special(special.erfinv, y=lambda out, y: np.exp(out * out) / _PEAK)
Special(special.erfcinv, y=lambda out, y: np.exp(out * out) / -_PEAK)

Special(special.ndtr, x=lambda out, x: np.exp(-0.5 * x * x) / _ROOT_2PI)
Special(special.log_ndtr, x=lambda out, x: hazard(x))
Special(special.ndtri, p=lambda out, p: _ROOT_2PI * np.exp(0.5 * out * out))
Special(special.ndtri_exp, y=lambda out, y: 1.0 / hazard(out))
Special(
    special.owens_t,
    h=lambda out, h, a: np.exp(-0.5 * h * h) * special.erf(a * h / _ROOT_2) / (-2 * _ROOT_2PI),
    a=lambda out, h, a: np.exp(-0.5 * h * h * (1.0 + a * a)) / (2 * math.pi * (1.0 + a * a)),
)


def _voigt(x: Array, sigma: Array, gamma: Array) -> Array:
    """Where the Gaussian is far narrower than the distance to the pole, a series takes it down to 0."""
    z = x + 1j * gamma
    is_narrow = sigma < 1e-3 * abs(z)
    width, pole = np.where(is_narrow, 1.0, sigma), np.where(is_narrow, z, 1.0)
    ratio = np.square(sigma / pole)
    series = 1j / (math.pi * pole) * (1.0 + ratio * (1.0 + 3.0 * ratio * (1.0 + 5.0 * ratio)))
    return np.real(np.where(is_narrow, series, special.wofz(z / (_ROOT_2 * width)) / (_ROOT_2PI * width)))


by_formula(special.voigt_profile, _voigt)
