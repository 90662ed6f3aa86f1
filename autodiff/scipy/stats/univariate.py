"""The frame of every distribution of one variable: its shift, its scale and its support.

SciPy's frame picks out the points within the support, and branches on how many there are, which neither
`vmap` nor `jit` can follow. This one computes all points and then chooses. The standard forms that it calls,
such as ``_logpdf``, are SciPy's own, or those of a user's subclass.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import stats
from scipy.stats import rv_continuous, rv_discrete

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.primitives.elementwise import detach
from autodiff.primitives.kinds import General
from autodiff.scipy.internals import search_result
from autodiff.scipy.quirks import compiled_stats
from autodiff.scipy.special import ufuncs as special
from autodiff.scipy.special.kinds import Special, inverse_tangent
from autodiff.staging.adapt.calls import callee
from autodiff.staging.adapt.replacements import replaces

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


def _parameters(family: Any, args: tuple, kwargs: dict) -> tuple[list[Array], Array, Array, Array]:
    """The shapes, the shift and the scale, and where they are valid."""
    given, loc, scale = family._parse_args(*args, **kwargs)
    shapes = [double(x) if as_array(x).dtype.kind == "f" else as_array(x) for x in given]
    loc, scale = double(loc), double(scale)
    valid = np.logical_and(callee(family._argcheck)(*map(detach, shapes)), detach(scale) > 0)
    return shapes, loc, scale, valid


def _standard(family: Any, name: str, z: Array, shapes: Sequence[Array]) -> Array:
    """A standard form takes vectors of one length, or of length 1."""
    shape = np.broadcast_shapes(*[np.shape(x) for x in (z, *shapes)])
    vectors = [np.ravel(x if np.size(x) == 1 else np.broadcast_to(x, shape)) for x in shapes]
    points = np.ravel(np.broadcast_to(z, shape))
    result = as_array(callee(getattr(family, f"_{name}"))(points, *vectors))
    return np.broadcast_to(result, points.shape).reshape(shape)


def _support(family: Any, shapes: Sequence[Array]) -> list[Array]:
    """Its ends, to compare points with. A point on one has the slope of the side that SciPy counts it to."""
    return [double(end) for end in callee(family._get_support)(*map(detach, shapes))]


def _interior(low: Array, high: Array) -> Array:
    """A point of the support, to stand in for those outside it."""
    beside = np.where(np.isfinite(low), low + 1.0, np.where(np.isfinite(high), high - 1.0, 0.0))
    return np.where(np.isfinite(high - low), 0.5 * (low + high), beside)


@np.errstate(all="ignore")
def _continuous(name: str, self: Any, x: Any, *args: Any, **kwargs: Any) -> Array:
    shapes, loc, scale, valid = _parameters(self, args, kwargs)
    z, (low, high) = (double(x) - loc) / scale, _support(self, shapes)
    inside = callee(self._support_mask if name.endswith("pdf") else self._open_support_mask)(
        *map(detach, (z, *shapes))
    )
    result = _standard(self, name, np.where(inside, z, _interior(low, high)), shapes)
    if name.endswith("pdf"):
        inside = inside & (detach(result) != _OUTSIDE[name][0])
        result = result / scale if name == "pdf" else result - np.log(scale)
    outside = np.where(
        valid & ~np.isnan(z), np.where(detach(z) >= high, *_OUTSIDE[name][::-1]), self.badvalue
    )
    return np.where(inside & valid, result, outside)[()]


@np.errstate(all="ignore")
def _quantile(name: str, self: Any, q: Any, *args: Any, **kwargs: Any) -> Array:
    shapes, loc, scale, valid = _parameters(self, args, kwargs)
    q, ends = double(q), callee(self._get_support)(*shapes)[:: 1 if name == "ppf" else -1]
    level = detach(q)
    inside = (level > 0) & (level < 1)
    z = _standard(self, name, np.where(inside, q, 0.5), shapes)
    z = np.where(inside, z, np.where(level == 0, *ends))
    return np.where(valid & (level >= 0) & (level <= 1), z * scale + loc, self.badvalue)[()]


_count = Special(lambda k, loc: k - loc, "A discrete distribution", k=None, loc=None)


@np.errstate(all="ignore")
def _discrete(name: str, self: Any, k: Any, *args: Any, **kwargs: Any) -> Array:
    shapes, loc, _, valid = _parameters(self, args, kwargs)
    k, (low, high) = _count(double(k), loc), _support(self, shapes)
    inside = (k >= low) & ((k <= high) & (np.floor(k) == k) if name.endswith("pmf") else k < high)
    inside = inside & np.isfinite(k)
    result = _standard(self, name, np.where(inside, k, np.where(np.isfinite(low), low, 0.0)), shapes)
    ends = _OUTSIDE[name.replace("pmf", "pdf")]
    outside = np.where(valid & ~np.isnan(k), np.where(k >= high, *ends[::-1]), self.badvalue)
    return np.where(inside & valid, result, outside)[()]


def _discrete_quantile(name: str, self: Any, q: Any, *args: Any, **kwargs: Any) -> Array:
    """A step function of all but the shift."""
    shapes, loc, _, _ = _parameters(self, args, kwargs)
    return search_result(getattr(self, name), double(q), *shapes) + loc


def _logarithm(own: str, other: str, self: Any, *args: Array) -> Array:
    """The default logcdf and logsf. Near 1, a probability's digits are in its complement."""
    p = callee(getattr(self, own))(*args)
    # The second derivative of the logarithm overflows at a tiny p, so its size is taken out first.
    size = np.where(p > 0, detach(p), 1.0)
    return np.where(p < 0.5, np.log(p / size) + np.log(size), np.log1p(-callee(getattr(self, other))(*args)))


for _name in _OUTSIDE:
    _mass = _name.replace("pdf", "pmf")
    replaces(getattr(rv_continuous, _name))(partial(_continuous, _name))
    replaces(getattr(rv_discrete, _mass))(partial(_discrete, _mass))
for _name in ("ppf", "isf"):
    replaces(getattr(rv_continuous, _name))(partial(_quantile, _name))
    replaces(getattr(rv_discrete, _name))(partial(_discrete_quantile, _name))
replaces(rv_continuous._logcdf, rv_discrete._logcdf)(partial(_logarithm, "_cdf", "_sf"))
replaces(rv_continuous._logsf, rv_discrete._logsf)(partial(_logarithm, "_sf", "_cdf"))

# With no formula for a quantile, SciPy searches for the root. The distribution function gives its derivative.
_searched = General(
    lambda q, *shapes, family: family._ppfvec(q, *shapes),
    lambda *args, family: inverse_tangent(callee(family._cdf), 0, *args),
    name="special_searched_quantile",
)
replaces(rv_continuous._ppf)(
    lambda self, q, *shapes: (
        search_result(self._ppf, q, *shapes)
        if isinstance(self, rv_discrete)
        else _searched(q, *shapes, family=self)
    )
)
for _family in {type(x) for x in vars(stats).values() if isinstance(x, rv_discrete)}:
    if "_ppf" in vars(_family):  # the sum for an entropy starts from the median
        replaces(_family._ppf)(lambda self, *args: search_result(self._ppf, *args))


@replaces(type(stats.zipf)._pmf)
def _zipf(self: Any, k: Array, a: Array) -> Array:
    """The divisor is Riemann's zeta function, by the formula of Euler and Maclaurin."""
    orders, a = np.arange(2, 16, 2), double(a)[..., None]
    terms = special.bernoulli(14)[orders] / special.factorial(orders) * special.poch(a, orders - 1.0)
    tail = np.concatenate([20.0 / (a - 1.0) + 0.5, terms * 20.0 ** (1.0 - orders)], -1) * 20.0**-a
    return k ** -a[..., 0] / (np.sum(np.arange(1.0, 20.0) ** -a, -1) + np.sum(tail, -1))


@replaces(compiled_stats.von_mises_cdf)
def _von_mises(kappa: Array, x: Array) -> Array:
    """A Fourier series. As in SciPy, a normal distribution takes over from a concentration of 50."""
    turns, orders = np.rint(x / (2 * np.pi)), np.arange(1.0, 65.0)
    x, scale = x - 2 * np.pi * turns, special.i0e(kappa)
    waves = np.sum(special.ive(orders, kappa[..., None]) / orders * np.sin(orders * x[..., None]), -1)
    normal = special.ndtr(np.sqrt(2 / np.pi) / scale * np.sin(x / 2))
    return turns + np.where(kappa < 50, 0.5 + (0.5 * x + waves / scale) / np.pi, normal)
