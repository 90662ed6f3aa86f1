"""Smooth forms for what SciPy computes apart at one value of a parameter.

``if c == 0: return -x`` has the right value, but no slope in `c`. Those values are just where fits start.
"""

import inspect
import math
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_inexact, holds_nodes
from autodiff.primitives.elementwise import detach
from autodiff.scipy.found_values import with_derivative_of
from autodiff.scipy.quirks import extreme_value, morestats
from autodiff.scipy.special import ufuncs as special
from autodiff.scipy.special.incomplete import gamma_density
from autodiff.staging.adapt.replacements import replaces
from autodiff.staging.adapt.scipy_calls import own_code

# SciPy takes the exponential of a logarithm for these, which has no slope where the density is 0.
replaces(type(stats.gamma)._pdf)(lambda self, x, a: gamma_density(a, x))
replaces(type(stats.chi2)._pdf)(lambda self, x, df: gamma_density(df / 2, x / 2) / 2)
replaces(type(stats.poisson)._pmf)(lambda self, k, mu: gamma_density(k + 1.0, mu))

_skew_normal, _extreme, _pareto = type(stats.skewnorm), type(stats.genextreme), type(stats.genpareto)
replaces(_skew_normal._pdf)(
    lambda self, x, a: math.sqrt(2 / math.pi) * np.exp(-0.5 * x * x) * special.ndtr(a * x)
)
replaces(_skew_normal._logpdf)(
    lambda self, x, a: 0.5 * (math.log(2 / math.pi) - x * x) + special.log_ndtr(a * x)
)


def _log_power(x: Array, c: Array) -> Array:
    """``log(1 + c x) / c``, which is x at c = 0."""
    is_small = abs(c * x) < 0.5
    near = x / special.exprel(np.log1p(np.where(is_small, c * x, 0.0)))
    return np.where(is_small, near, np.where(c == 0, x, np.log1p(c * x) / np.where(is_small, 1.0, c)))


def _pareto_log_density(self: Any, x: Array, c: Array) -> Array:
    return np.where((c == -1) & (x == 1), 0.0, -(1.0 + c) * _log_power(x, c))


def _extreme_log_density(self: Any, x: Array, c: Array) -> Array:
    level = _log_power(-x, c)
    edge = np.where((c == 1) & (x == 1), 0.0, -np.inf)
    return np.where(np.isfinite(level), (1.0 - c) * level - np.exp(level), edge)


replaces(_pareto._logsf)(lambda self, x, c: -_log_power(x, c))
replaces(_pareto._logpdf)(_pareto_log_density)
replaces(extreme_value._loglogcdf)(lambda self, x, c: _log_power(-x, c))
replaces(_extreme._logpdf)(_extreme_log_density)
replaces(_extreme._ppf)(lambda self, q, c: -special.boxcox(-np.log(q), c))
replaces(_extreme._isf)(lambda self, q, c: -special.boxcox(-np.log1p(-q), c))


@replaces(morestats._yeojohnson_transform)
def _yeo_johnson(x: Any, lmbda: Any, xp: Any = None) -> Array:
    x = as_inexact(x)
    side = np.where(x >= 0, 1, -1).astype(x.dtype)
    return side * special.boxcox1p(side * x, side * lmbda + (1 - side))


@replaces(morestats._boxcox_llf.__wrapped__)
def _box_cox_likelihood(data: Any, axis: int = 0, *, lmb: Any) -> Array:
    """The data are divided by their geometric mean, so that their powers do not overflow."""
    logs = np.log(as_inexact(data))
    centred = logs - np.mean(logs, axis, keepdims=True)
    variance = np.var(centred * special.exprel(lmb * centred), axis)
    return -np.sum(logs, axis) - 0.5 * logs.shape[axis] * np.log(variance)


@replaces(inspect.unwrap(stats.pmean))
def _power_mean(a: Any, p: Any, *, axis: Any = 0, dtype: Any = None, weights: Any = None) -> Array:
    if not holds_nodes([p]):
        return own_code(inspect.unwrap(stats.pmean))(a, p, axis=axis, dtype=dtype, weights=weights)
    a = as_inexact(a)
    size = detach(np.max(a))
    return size * special.inv_boxcox(np.average(special.boxcox(a / size, p), axis, weights), p)


@replaces(type(stats.gennorm)._cdf)
def _generalised_normal(self: Any, x: Array, beta: Array) -> Array:
    """At its centre, SciPy's is a sign of 0 times a function with an infinite slope."""
    is_centre = detach(x) == 0
    elsewhere = own_code(type(stats.gennorm)._cdf)(self, np.where(is_centre, 1.0, x), beta)
    return np.where(is_centre, 0.5 + 0.5 * x * special.rgamma(1.0 + 1.0 / beta), elsewhere)


_NODES = 0.01 * np.array([-3, -2, -1, 1, 2, 3])


def _bridged(method: Any, positions: tuple[int, ...], *args: Any) -> Any:
    """A method with no smooth form at shapes of 0. There its slopes are a polynomial's through `_NODES`."""
    if not positions:
        return own_code(method)(*args)
    k, inner = positions[0], partial(_bridged, method, positions[1:])
    shape = args[k]
    if not holds_nodes([shape]) or not np.any(is_near := abs(detach(shape)) < 1e-4):
        return inner(*args)
    result = inner(*args[:k], np.where(is_near, detach(shape), shape), *args[k + 1 :])
    weights = [
        math.prod((shape - other) / (node - other) for other in _NODES if other != node) for node in _NODES
    ]
    samples = [inner(*args[:k], np.full(shape.shape, node), *args[k + 1 :]) for node in _NODES]

    def blend(exact: Array, *values: Array) -> Array:
        smooth = sum(weight * value for weight, value in zip(weights, values))
        return np.where(is_near, with_derivative_of(detach(exact), smooth), exact)

    return tuple(map(blend, result, *samples)) if isinstance(result, tuple) else blend(result, *samples)


replaces(_extreme._stats)(partial(_bridged, _extreme._stats, (1,)))
replaces(type(stats.kappa4)._ppf)(lambda self, q, h, k: -special.boxcox(-special.boxcox(q, h), k))
replaces(type(stats.pearson3)._ppf)(partial(_bridged, type(stats.pearson3)._ppf, (2,)))
for _family, _positions in ((type(stats.pearson3), (2,)), (type(stats.kappa4), (2, 3))):
    for _name in {"_logpdf", "_pdf", "_cdf", "_logcdf", "_sf"} & vars(_family).keys():
        replaces(vars(_family)[_name])(partial(_bridged, vars(_family)[_name], _positions))
