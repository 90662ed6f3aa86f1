"""Special functions made of exponentials and logarithms: logistic, entropy, Box-Cox and the integrals."""

import math

import numpy as np

from autodiff.core.spaces import Array
from autodiff.numpy.dispatch import IMPLEMENTATIONS
from autodiff.primitives.kinds import chain
from autodiff.scipy.quirks import bare_ufuncs
from autodiff.scipy.special import ufuncs as special
from autodiff.scipy.special.kinds import Special, by_formula, by_inverse, derivatives


def _expit_slope(x: np.ndarray) -> np.ndarray:
    """``expit(x) * (1 - expit(x))``, but with its digits where expit saturates."""
    small = np.exp(-abs(x))
    return small / np.square(1 + small)


expit_slope = Special(
    _expit_slope, x=lambda out, x: -out * np.tanh(0.5 * x), in_powers=lambda x: 0.25 / np.cosh(0.5 * x) ** 2
)
Special(special.expit, x=lambda out, x: expit_slope(x), in_powers=lambda x: 1.0 / (1.0 + np.exp(-x)))
Special(special.log_expit, x=lambda out, x: special.expit(-x), in_powers=lambda x: -np.logaddexp(0.0, -x))
Special(
    special.logit, p=lambda out, p: 1.0 / (p * (1.0 - p)), in_powers=lambda p: np.log(p) - np.log(1.0 - p)
)


@derivatives
def _exprel(n: int, x: np.ndarray) -> np.ndarray:
    """``∫ tⁿ exp(xt) dt`` from 0 to 1: by parts, upwards from 0 or downwards to n, whichever damps errors."""
    power, result = np.exp(x), special.exprel(x)
    for k in range(1, n + 1):
        result = (power - k * result) / x
    near = abs(x) < max(n, 0.5)
    small, scaled = x[near], np.zeros_like(x[near])
    for k in range(n + 16 + int(10 * n**0.5), n, -1):
        scaled = (1 - small * scaled) / k
    result[near] = power[near] * scaled
    result[power == np.inf] = np.inf
    return result


Special(special.exprel, x=lambda out, x: _exprel(1)(x))
Special(special.exp2, x=lambda out, x: math.log(2) * out)
Special(special.exp10, x=lambda out, x: math.log(10) * out)
IMPLEMENTATIONS[special.cbrt] = np.cbrt
Special(special.expm1, x=lambda out, x: np.exp(x))
Special(special.log1p, x=lambda out, x: 1.0 / (1.0 + x), in_powers=np.log1p)
Special(special.cosm1, x=lambda out, x: -np.sin(x))
Special(special.expi, x=lambda out, x: np.exp(x) / x)
Special(special.exp1, x=lambda out, x: -np.exp(-x) / x)


def _expn_slope(out: Array, n: Array, x: Array) -> Array:
    return -np.where(n == 0, out + out / x, special.expn(np.maximum(n - 1, 0), x))


Special(special.expn, n=None, x=_expn_slope)
Special(special.spence, z=lambda out, z: -1.0 / special.exprel(np.log(z)))
Special(bare_ufuncs._lambertw, z=lambda out, z, k, tol: np.exp(-out) / (1.0 + out), k=None, tol=None)
Special(special.wrightomega, z=lambda out, z: out / (1.0 + out))
Special(bare_ufuncs._log1mexp, x=lambda out, x: -1.0 / np.expm1(-x))
by_formula(special.powm1, lambda x, y: np.power(x, y) - 1.0)
by_formula(special.huber, lambda d, r: np.where(abs(r) <= d, 0.5 * r * r, d * (abs(r) - 0.5 * d)))
by_formula(special.pseudo_huber, lambda d, r: r * r / (np.sqrt(1.0 + np.square(r / d)) + 1.0))


def _ratio(x: Array, y: Array) -> Array:
    """``x / y``, which is 0 wherever x is, as ``x log y`` is."""
    return chain(x, np.divide(1.0, y))


def _log_ratio(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """``log(x / y)``, with no overflow in the ratio and no cancellation near 1."""
    return np.where(abs(x - y) < y / 2, np.log1p((x - y) / y), np.log(x) - np.log(np.where(x == 0, 1, y)))


def _in_domain(slope: Array, x: Array, y: Array = 0.0) -> Array:
    """Where an argument is negative, the entropies are a constant infinity."""
    return np.where(np.logical_or(x < 0, y < 0), 0.0, slope)


log_ratio = Special(_log_ratio, x=lambda out, x, y: np.divide(1.0, x), y=lambda out, x, y: np.divide(-1.0, y))
Special(
    special.xlogy,
    x=lambda out, x, y: np.log(y),
    y=lambda out, x, y: _ratio(x, y),
    in_powers=lambda x, y: chain(x, np.log(y)),
)
Special(
    special.xlog1py,
    x=lambda out, x, y: special.log1p(y),
    y=lambda out, x, y: _ratio(x, 1.0 + y),
    in_powers=lambda x, y: chain(x, np.log1p(y)),
)
Special(special.entr, x=lambda out, x: _in_domain(-1.0 - np.log(x), x))
Special(
    special.rel_entr,
    x=lambda out, x, y: _in_domain(log_ratio(x, y) + 1.0, x, y),
    y=lambda out, x, y: _in_domain(-_ratio(x, y), x, y),
)
Special(
    special.kl_div,
    x=lambda out, x, y: _in_domain(log_ratio(x, y), x, y),
    y=lambda out, x, y: _in_domain(1.0 - _ratio(x, y), x, y),
)


def _boxcox_slope(log: Array, lmbda: Array) -> Array:
    """The transform is ``log * exprel(lmbda * log)``, and ``-1 / lmbda`` where the power vanishes."""
    exponent = lmbda * log
    return np.where(exponent == -np.inf, np.divide(1.0, lmbda * lmbda), log * log * _exprel(1)(exponent))


Special(
    special.boxcox,
    x=lambda out, x, lmbda: np.power(x, lmbda - 1.0),
    lmbda=lambda out, x, lmbda: _boxcox_slope(np.log(x), lmbda),
)
Special(
    special.boxcox1p,
    x=lambda out, x, lmbda: np.exp(special.xlog1py(lmbda - 1.0, x)),
    lmbda=lambda out, x, lmbda: _boxcox_slope(np.log1p(x), lmbda),
)
by_inverse(special.inv_boxcox, special.boxcox, 0)
by_inverse(special.inv_boxcox1p, special.boxcox1p, 0)
