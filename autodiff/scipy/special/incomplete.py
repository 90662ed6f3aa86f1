"""The incomplete gamma and beta functions, their inverses, and Student's distribution function.

The slope in `x` is a density. The slopes in the shape parameters have no closed form: they are integrals
of the density times its score, which are taken by quadrature over the nearer tail, where little cancels.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autodiff.core.spaces import Array
from autodiff.primitives.kinds import Rule, chain
from autodiff.scipy.special import ufuncs as special
from autodiff.scipy.special.gamma_functions import psi, psi_rise
from autodiff.scipy.special.kinds import Special

_STIRLING = [1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12]


def _gamma_density(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    """``xᵃ⁻¹ e⁻ˣ / Γ(a)``. For large `a` the logarithms cancel, so Stirling's series takes them out."""
    result = np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))
    large = (a > 20) & (x > a / 4)
    shape, point = a[large], x[large]
    t = (point - shape) / shape
    exponent = shape * (np.log1p(t) - t) - np.polyval(_STIRLING, shape**-2) / shape
    result[large] = np.exp(exponent) * np.sqrt(shape / (2 * np.pi)) / point
    result[x == np.inf] = 0
    return result


def _beta_density(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    """``xᵃ⁻¹ (1 - x)ᵇ⁻¹ / B(a, b)``, as a ratio of gamma densities, which keeps their accuracy."""
    n = a + b
    return n * _gamma_density(a, n * x) * _gamma_density(b, n * (1 - x)) / _gamma_density(n, n)


def _power_slope(out: Array, a: Array, x: Array, lowered: Array) -> Array:
    """``out * (a - 1) / x``. For a > 1 it is `lowered`, a density of shape a - 1, which holds at 0 too."""
    return np.where(a > 1, lowered, chain(out, chain(a - 1.0, np.divide(1.0, x))))


def _gamma_score(a: Array, x: Array) -> Array:
    return np.log(x) - special.psi(a)


def _beta_scores(a: Array, b: Array, x: Array) -> tuple[Array, Array]:
    return np.log(x) + psi_rise(0)(a, b), np.log1p(-x) + psi_rise(0)(b, a)


gamma_density: Special = Special(
    _gamma_density,
    a=lambda out, a, x: chain(out, _gamma_score(a, x)),
    x=lambda out, a, x: _power_slope(out, a, x, gamma_density(a - 1.0, x)) - out,
)
beta_density: Special = Special(
    _beta_density,
    a=lambda out, a, b, x: chain(out, _beta_scores(a, b, x)[0]),
    b=lambda out, a, b, x: chain(out, _beta_scores(a, b, x)[1]),
    x=lambda out, a, b, x: (
        _power_slope(out, a, x, (a + b - 1.0) * beta_density(a - 1.0, b, x))
        - _power_slope(out, b, 1.0 - x, (a + b - 1.0) * beta_density(a, b - 1.0, x))
    ),
)
gamma_density.in_powers = lambda a, x: np.power(x, a - 1.0) * np.exp(-x) * special.rgamma(a)
beta_density.in_powers = lambda a, b, x: (
    np.power(x, a - 1.0) * np.power(1.0 - x, b - 1.0) / special.beta(a, b)
)


def _tail_integral(integrand: Callable[[np.ndarray], tuple[Array, Array]], width: np.ndarray) -> np.ndarray:
    """``∫ decay(s) factor(s) ds`` over s > 0, where the decay starts at 1 and takes at least `width` to fall.

    With ``s = width * exp(t - exp(-t))`` the trapezoid rule in t converges exponentially.
    """
    total = np.zeros_like(width)
    for t in np.arange(-3.75, 700, 0.0625):
        stretch = math.exp(t - math.exp(-t))
        decay, factor = integrand(width * stretch)
        total += chain(decay, factor) * (stretch * (1 + math.exp(-t)))
        if not np.any(decay > 1e-20):
            break
    return total * width * 0.0625


def _gamma_weight(order: int, a: Array) -> Rule:
    """A derivative of the density in `a`, over the density, as a function of the score."""
    bend = psi(1)(a) if order == 2 else 0.0
    return lambda score: score * score - bend if order == 2 else score


def _plain_gammainc_slope(order: int, a: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Integrate in the logarithm of the variable, outward from `x`."""
    side = np.where(x < np.maximum(a, 0.1), -1.0, 1.0)
    score, weight = _gamma_score(a, x), _gamma_weight(order, a)

    def integrand(s: np.ndarray) -> tuple[Array, Array]:
        return np.exp(a * side * s - x * np.expm1(side * s)), weight(score + side * s)

    integral = _tail_integral(integrand, 1 / (1 + abs(a - x) + np.sqrt(x)))
    return np.where((x == 0) | (x == np.inf), 0.0, -side * x * _gamma_density(a, x) * integral)


@cache
def _gammainc_slope(order: int) -> Special:
    """The first or second derivative of gammainc in `a`."""
    return Special(
        lambda a, x: _plain_gammainc_slope(order, a, x),
        f"gammainc_derivative_{order}",
        a=(lambda out, a, x: _gammainc_slope(2)(a, x)) if order == 1 else None,
        x=lambda out, a, x: chain(gamma_density(a, x), _gamma_weight(order, a)(_gamma_score(a, x))),
    )


def _beta_weight(shapes: str, a: Array, b: Array) -> Rule:
    """The derivative of the density in `shapes`, such as "ab", over the density, given the two scores."""
    if len(shapes) == 1:
        return lambda *scores: scores["ab".index(shapes)]
    i, j = map("ab".index, shapes)
    bend = psi(1)(a + b) if i != j else psi_rise(1)(b, a) if i else psi_rise(1)(a, b)
    return lambda *scores: scores[i] * scores[j] + bend


def _plain_betainc_slope(shapes: str, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Integrate in the logit of the variable, from `x` toward the end that lies away from the mean."""
    lower = x * (a + b) < a
    near, far = np.where(lower, x, 1 - x), np.where(lower, 1 - x, x)
    (score_a, score_b), weight = _beta_scores(a, b, x), _beta_weight(shapes, a, b)

    def integrand(s: np.ndarray) -> tuple[Array, Array]:
        # The changes in the logarithms of the distances to the two ends, which differ by s.
        fall = np.where(s < 700, -np.log1p(far * np.expm1(s)), -s - np.log(far))
        rise = np.where(near < 0.5, -np.log1p(near * np.expm1(-s)), np.where(s < 700, fall + s, -np.log(far)))
        of_a, of_b = np.where(lower, fall, rise), np.where(lower, rise, fall)
        return np.exp(a * of_a + b * of_b), weight(score_a + of_a, score_b + of_b)

    integral = _tail_integral(integrand, 1 / (1 + abs(a - (a + b) * x) + np.sqrt((a + b) * near * far)))
    return np.where(
        near * far == 0, 0.0, np.where(lower, 1, -1) * near * far * _beta_density(a, b, x) * integral
    )


@cache
def _betainc_slope(shapes: str) -> Special:
    """The derivative of betainc in one or two of its shape parameters."""

    def further(shape: str) -> Rule | None:
        return (lambda out, *args: _betainc_slope(shapes + shape)(*args)) if len(shapes) == 1 else None

    return Special(
        lambda a, b, x: _plain_betainc_slope(shapes, a, b, x),
        f"betainc_derivative_{shapes}",
        a=further("a"),
        b=further("b"),
        x=lambda out, a, b, x: chain(
            beta_density(a, b, x), _beta_weight(shapes, a, b)(*_beta_scores(a, b, x))
        ),
    )


_STEEP: dict[Rule, Rule] = {
    gamma_density: lambda out, a, x: (x == 0) & (a < 1),
    beta_density: lambda out, a, b, x: ((x == 0) & (a < 1)) | ((x == 1) & (b < 1)),
}
"""Where each density is infinite."""


def _flat_inverse(function: Rule, a: Array, y: Array) -> Array:
    """The inverse near 0 of a function that starts as a multiple of xᵃ. It is NaN unless a < 1.

    Each round gains a power of x, which is smaller than y.
    """
    x = np.power(y, 1.0 / a)
    for _ in range(8):
        x = x * np.power(y / function(x), 1.0 / a)
    return np.where(a < 1, x, np.nan)


_INVERSE_NEAR_AN_END: dict[Rule, Rule] = {
    gamma_density: lambda a, y: np.where(
        y < 0.5, _flat_inverse(lambda x: special.gammainc(a, x), a, y), np.nan
    ),
    beta_density: lambda a, b, y: np.where(
        y < 0.5,
        _flat_inverse(lambda x: special.betainc(a, b, x), a, y),
        1.0 - _flat_inverse(lambda x: special.betainc(b, a, x), b, 1.0 - y),
    ),
}


def _register(function: Any, inverse: Any, sign: float, density: Rule, **slopes: Rule) -> None:
    """A distribution function or its complement, and its inverse by the implicit function theorem."""

    def direct(slope: Rule) -> Rule:
        return lambda out, *args: sign * slope(*args)

    def implicit(slope: Rule) -> Rule:
        return lambda out, *args: chain(slope(*args[:-1], out), -1.0 / density(*args[:-1], out))

    Special(
        function,
        **{name: direct(slope) for name, slope in slopes.items()},
        x=direct(density),
        singular=_STEEP.get(density),
    )
    inverted = Special(
        inverse,
        **{name: implicit(slope) for name, slope in slopes.items()},
        y=lambda out, *args: sign / density(*args[:-1], out),
        singular=lambda out, *args: (args[-1] == 0) | (args[-1] == 1),
    )
    if near := _INVERSE_NEAR_AN_END.get(density):
        inverted.in_powers = lambda *args: near(*args[:-1], args[-1] if sign > 0 else 1.0 - args[-1])


def student_log_density(df: Array, t: Array) -> Array:
    return -special.betaln(0.5 * df, 0.5) - 0.5 * np.log(df) - 0.5 * (df + 1.0) * np.log1p(t * t / df)


def _student_density(df: Array, t: Array) -> Array:
    return np.where(
        np.isinf(df), np.exp(-0.5 * t * t) / math.sqrt(2 * math.pi), np.exp(student_log_density(df, t))
    )


def _stdtr_slope(df: Array, t: Array) -> Array:
    """A tail is ``betainc(df / 2, 1 / 2, df / (df + t²)) / 2``, which is mirrored where t is small."""
    half, ratio, density = 0.5 * df, t * t / df, _student_density(df, t)
    in_shape = np.where(
        ratio < 1,
        _betainc_slope("b")(0.5, half, ratio / (1.0 + ratio)),
        -_betainc_slope("a")(half, 0.5, 1.0 / (1.0 + ratio)),
    )
    # Near 0 the product with the sign hides a smooth function, whose first term serves instead.
    linear = 0.5 * t * density * psi_rise(0)(half, 0.5)
    return np.where(ratio < 1e-40, linear, 0.25 * np.sign(t) * in_shape) - chain(density, 0.5 * t / df)


_IN_GAMMA = {"a": _gammainc_slope(1)}
_IN_BETA = {"a": _betainc_slope("a"), "b": _betainc_slope("b")}
_register(special.gammainc, special.gammaincinv, 1.0, gamma_density, **_IN_GAMMA)
_register(special.gammaincc, special.gammainccinv, -1.0, gamma_density, **_IN_GAMMA)
_register(special.betainc, special.betaincinv, 1.0, beta_density, **_IN_BETA)
_register(special.betaincc, special.betainccinv, -1.0, beta_density, **_IN_BETA)
_register(special.stdtr, special.stdtrit, 1.0, _student_density, df=_stdtr_slope)
