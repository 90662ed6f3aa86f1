"""Distributions of one variable: the standard form of each, and its shift, scale and support."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.primitives.elementwise import detach
from autodiff.primitives.kinds import Rule
from autodiff.scipy.special.incomplete import beta_density, gamma_density, student_log_density
from autodiff.scipy.special.kinds import Special
from autodiff.scipy.stats.distribution import Distribution

_OUTSIDE = {
    "pdf": (0.0, 0.0),
    "logpdf": (-np.inf, -np.inf),
    "cdf": (0.0, 1.0),
    "logcdf": (-np.inf, 0.0),
    "sf": (1.0, 0.0),
    "logsf": (0.0, -np.inf),
}
"""The value of each method below its support and above it."""


def double(value: Any) -> Array:
    """SciPy's distributions compute in double precision, whatever they are given."""
    array = as_array(value)
    return array if array.dtype == np.float64 else array.astype(np.float64, casting="same_kind")


def _with_logarithms(standard: dict[str, Rule]) -> dict[str, Rule]:
    """Add logcdf and logsf where they are missing. Near 1, a probability's digits are in its complement."""

    def logarithm(own: str, other: str, *args: Array) -> Array:
        p = standard[own](*args)
        # The second derivative of the logarithm overflows at a tiny p, so its size is taken out first.
        size = np.where(p > 0, detach(p), 1.0)
        return np.where(p < 0.5, np.log(p / size) + np.log(size), np.log1p(-standard[other](*args)))

    return {"logcdf": partial(logarithm, "cdf", "sf"), "logsf": partial(logarithm, "sf", "cdf")} | standard


def _continuous(
    original: Any, parse: Callable[..., tuple], support: tuple[float, float], **standard: Rule
) -> Distribution:
    """A family from its standard forms, which take the shape parameters and then the points."""
    standard = _with_logarithms(standard)

    def evaluate(name: str, *args: Any) -> Array:
        x, *shapes, loc, scale = map(double, args)
        z = (x - loc) / scale
        is_density = name.endswith("pdf")
        if is_density and support == _LINE:
            result = standard[name](*shapes, z)
        else:
            below, above = (
                (z < support[0], z > support[1]) if is_density else (z <= support[0], z >= support[1])
            )
            result = standard[name](*shapes, np.where(below | above, 0.5, z))
            result = np.where(below, _OUTSIDE[name][0], np.where(above, _OUTSIDE[name][1], result))
        if is_density:
            outside = result == _OUTSIDE[name][0]
            result = result / scale if name == "pdf" else np.where(outside, -np.inf, result - np.log(scale))
        return _if_positive(result, scale, *shapes)

    def invert(name: str, *args: Any) -> Array:
        q, *shapes, loc, scale = map(double, args)
        at_zero, at_one = support if name == "ppf" else support[::-1]
        z = standard[name](*shapes, np.where((q == 0) | (q == 1), 0.5, q))
        z = np.where(q == 0, at_zero, np.where(q == 1, at_one, z))
        return _if_positive(loc + scale * z, scale, *shapes)

    return Distribution(
        original, parse, {name: partial(evaluate if name in _OUTSIDE else invert, name) for name in standard}
    )


def _if_positive(result: Array, scale: Array, *shapes: Array) -> Array:
    """SciPy gives NaN unless all of these parameters are positive."""
    valid = scale > 0
    for shape in shapes:
        valid = valid & (shape > 0)
    return np.where(valid, result, np.nan)[()]


def _normal_log_density(z: Array) -> Array:
    return -0.5 * z * z - 0.5 * math.log(2 * math.pi)


def _t_log_density(df: Array, z: Array) -> Array:
    return np.where(np.isinf(df), _normal_log_density(z), student_log_density(df, z))


def _gamma_log_density(a: Array, z: Array) -> Array:
    return special.xlogy(a - 1.0, z) - z - special.gammaln(a)


_LINE, _HALF_LINE = (-np.inf, np.inf), (0.0, np.inf)

norm = _continuous(
    stats.norm,
    lambda loc=0, scale=1: (loc, scale),
    _LINE,
    logpdf=_normal_log_density,
    pdf=lambda z: np.exp(_normal_log_density(z)),
    cdf=special.ndtr,
    sf=lambda z: special.ndtr(-z),
    logcdf=special.log_ndtr,
    logsf=lambda z: special.log_ndtr(-z),
    ppf=special.ndtri,
    isf=lambda q: -special.ndtri(q),
)
t = _continuous(
    stats.t,
    lambda df, loc=0, scale=1: (df, loc, scale),
    _LINE,
    logpdf=_t_log_density,
    pdf=lambda df, z: np.exp(_t_log_density(df, z)),
    cdf=special.stdtr,
    sf=lambda df, z: special.stdtr(df, -z),
    ppf=special.stdtrit,
    isf=lambda df, q: -special.stdtrit(df, q),
)
gamma = _continuous(
    stats.gamma,
    lambda a, loc=0, scale=1: (a, loc, scale),
    _HALF_LINE,
    logpdf=_gamma_log_density,
    pdf=gamma_density,
    cdf=special.gammainc,
    sf=special.gammaincc,
    ppf=special.gammaincinv,
    isf=special.gammainccinv,
)
chi2 = _continuous(
    stats.chi2,
    lambda df, loc=0, scale=1: (df, loc, scale),
    _HALF_LINE,
    logpdf=lambda df, z: _gamma_log_density(df / 2, z / 2) - math.log(2),
    pdf=lambda df, z: gamma_density(df / 2, z / 2) / 2,
    cdf=lambda df, z: special.gammainc(df / 2, z / 2),
    sf=lambda df, z: special.gammaincc(df / 2, z / 2),
    ppf=lambda df, q: 2 * special.gammaincinv(df / 2, q),
    isf=lambda df, q: 2 * special.gammainccinv(df / 2, q),
)
beta = _continuous(
    stats.beta,
    lambda a, b, loc=0, scale=1: (a, b, loc, scale),
    (0.0, 1.0),
    logpdf=lambda a, b, z: special.xlogy(a - 1.0, z) + special.xlog1py(b - 1.0, -z) - special.betaln(a, b),
    pdf=beta_density,
    cdf=special.betainc,
    sf=special.betaincc,
    ppf=special.betaincinv,
    isf=special.betainccinv,
)

_count = Special(lambda k, loc: k - loc, "poisson", k=None, loc=None)
_POISSON = _with_logarithms(
    {
        "logpmf": lambda k, mu: _gamma_log_density(k + 1.0, mu),
        "pmf": lambda k, mu: gamma_density(k + 1.0, mu),
        "cdf": lambda k, mu: special.gammaincc(k + 1.0, mu),
        "sf": lambda k, mu: special.gammainc(k + 1.0, mu),
    }
)


def _poisson(name: str, k: Any, mu: Any, loc: Any) -> Array:
    k, mu = _count(double(k), double(loc)), double(mu)
    whole, (low, high) = np.floor(k), _OUTSIDE[name.replace("pmf", "pdf")]
    below, above = (k < 0) | ((k > whole) & name.endswith("pmf")), k == np.inf
    result = _POISSON[name](np.where(below | above, 0.0, whole), mu)
    return np.where(mu >= 0, np.where(below, low, np.where(above, high, result)), np.nan)[()]


poisson = Distribution(
    stats.poisson, lambda mu, loc=0: (mu, loc), {name: partial(_poisson, name) for name in _POISSON}
)
