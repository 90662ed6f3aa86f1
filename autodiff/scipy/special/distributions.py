"""The distribution functions of `scipy.special`, with the private ones on which `scipy.stats` is built."""

import math

import numpy as np

from autodiff.core.spaces import Array
from autodiff.primitives.kinds import Rule, chain
from autodiff.scipy.quirks import bare_ufuncs
from autodiff.scipy.special import ufuncs as special
from autodiff.scipy.special.incomplete import beta_density
from autodiff.scipy.special.kinds import Special, by_formula, by_inverse


def _skew_normal(x: Array, loc: Array, scale: Array, a: Array) -> Array:
    return special.ndtr((x - loc) / scale) - 2.0 * special.owens_t((x - loc) / scale, a)


def _inverse_gaussian(side: float) -> Rule:
    """The distribution function if `side` is 1, and its complement if it is -1."""

    def tail(x: Array, mean: Array, scale: Array) -> Array:
        root = np.sqrt(scale / x)
        mirrored = np.exp(2.0 * scale / mean + special.log_ndtr(-root * (x / mean + 1.0)))
        return special.ndtr(side * root * (x / mean - 1.0)) + side * mirrored

    return tail


def _cauchy(x: Array, loc: Array, scale: Array) -> Array:
    return 0.5 + np.arctan((x - loc) / scale) / math.pi


_FORMULAS: dict[np.ufunc, Rule] = {
    special.chdtr: lambda v, x: special.gammainc(v / 2, x / 2),
    special.chdtrc: lambda v, x: special.gammaincc(v / 2, x / 2),
    special.fdtr: lambda m, n, x: special.betainc(m / 2, n / 2, m * x / (m * x + n)),
    special.fdtrc: lambda m, n, x: special.betainc(n / 2, m / 2, n / (m * x + n)),
    special.gdtr: lambda a, b, x: special.gammainc(b, a * x),
    special.gdtrc: lambda a, b, x: special.gammaincc(b, a * x),
    special.pdtr: lambda k, mean: special.gammaincc(np.floor(k) + 1.0, mean),
    special.pdtrc: lambda k, mean: special.gammainc(np.floor(k) + 1.0, mean),
    bare_ufuncs._beta_pdf: lambda x, a, b: beta_density(a, b, x),
    bare_ufuncs._binom_pmf: lambda k, n, p: beta_density(k + 1.0, n - k + 1.0, p) / (n + 1.0),
    bare_ufuncs._binom_cdf: lambda k, n, p: special.betaincc(k + 1.0, n - k, p),
    bare_ufuncs._binom_sf: lambda k, n, p: special.betainc(k + 1.0, n - k, p),
    bare_ufuncs._nbinom_pmf: lambda k, n, p: (
        beta_density(n + 1.0, k + 1.0, p) * n / ((n + k) * (n + k + 1.0))
    ),
    bare_ufuncs._nbinom_cdf: lambda k, n, p: special.betainc(n, k + 1.0, p),
    bare_ufuncs._nbinom_sf: lambda k, n, p: special.betaincc(n, k + 1.0, p),
    bare_ufuncs._nbinom_mean: lambda n, p: n * (1.0 - p) / p,
    bare_ufuncs._nbinom_variance: lambda n, p: n * (1.0 - p) / (p * p),
    bare_ufuncs._nbinom_skewness: lambda n, p: (2.0 - p) / np.sqrt(n * (1.0 - p)),
    bare_ufuncs._nbinom_kurtosis_excess: lambda n, p: (6.0 + p * p / (1.0 - p)) / n,
    bare_ufuncs._skewnorm_cdf: _skew_normal,
    bare_ufuncs._cosine_cdf: lambda x: (x + np.sin(x)) / (2 * math.pi) + 0.5,
}
_INVERSES: dict[np.ufunc, tuple[Rule, int]] = {
    special.chdtri: (special.chdtrc, 1),
    special.fdtri: (special.fdtr, 2),
    bare_ufuncs._beta_ppf: (lambda x, a, b: special.betainc(a, b, x), 0),
    bare_ufuncs._cauchy_ppf: (_cauchy, 0),
    bare_ufuncs._cauchy_isf: (lambda *args: 1.0 - _cauchy(*args), 0),
    bare_ufuncs._skewnorm_ppf: (_skew_normal, 0),
    bare_ufuncs._skewnorm_isf: (lambda x, loc, scale, a: _skew_normal(-x, -loc, scale, -a), 0),
    bare_ufuncs._invgauss_ppf: (_inverse_gaussian(1.0), 0),
    bare_ufuncs._invgauss_isf: (_inverse_gaussian(-1.0), 0),
    bare_ufuncs._cosine_invcdf: (bare_ufuncs._cosine_cdf, 0),
    special.chndtrix: (special.chndtr, 0),
    bare_ufuncs._ncx2_isf: (bare_ufuncs._ncx2_sf, 0),
}
for _ufunc, _formula in _FORMULAS.items():
    by_formula(_ufunc, _formula)
for _ufunc, _undone in _INVERSES.items():
    by_inverse(_ufunc, *_undone)

# The slopes of the noncentral chi-square are its own densities, with two more degrees of freedom.
_density = bare_ufuncs._ncx2_pdf
Special(
    _density,
    x=lambda out, x, df, nc: (
        0.5 * (chain(chain(df - 2.0, out) + nc * _density(x, df + 2.0, nc), 1.0 / x) - out)
    ),
    df=None,
    nc=lambda out, x, df, nc: 0.5 * (_density(x, df + 2.0, nc) - out),
)
for _ufunc, _sign in ((special.chndtr, 1.0), (bare_ufuncs._ncx2_sf, -1.0)):
    Special(
        _ufunc,
        x=lambda out, x, df, nc, sign=_sign: sign * _density(x, df, nc),
        df=None,
        nc=lambda out, x, df, nc, sign=_sign: -sign * _density(x, df + 2.0, nc),
    )
