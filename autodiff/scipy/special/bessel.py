"""Bessel functions. The slope of each is half the sum or difference of its neighbours in order."""

import math
from functools import cache

import numpy as np

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.spaces import Array
from autodiff.scipy.special import ufuncs as special
from autodiff.scipy.special.contours import corrected
from autodiff.scipy.special.kinds import Special


def _neighbours(function: np.ufunc, v: Array, z: Array) -> Array:
    """The slope of J, Y and the Hankel functions."""
    return 0.5 * (function(v - 1.0, z) - function(v + 1.0, z))


def _real(name: str, z: Array, part: str) -> Array:
    """The argument of a function that is scaled by the size of one `part` of it."""
    if np.iscomplexobj(z):
        raise LostDerivativeError(
            f"{name} has no derivative at complex z, where it is not analytic ({user_line()}).\n"
            f"Write it as {name[:-1]}(v, z) * np.exp(-abs(z.{part}))."
        )
    return z


def _k_slope(out: Array, v: Array, x: Array) -> Array:
    return -0.5 * (special.kv(v - 1.0, x) + special.kv(v + 1.0, x))


def _plain_order_slope(n: int, m: int, v: np.ndarray, x: np.ndarray) -> np.ndarray:
    """``kve(v, x)`` is ``∫ exp(x - x cosh t) cosh(vt) dt`` over t > 0. The trapezoid rule converges fast."""
    if x.dtype.kind == "c":
        raise LostDerivativeError(
            f"kv and kve have no derivative in their order at complex z ({user_line()}).\n"
            "Pass a real z, or ad.stop_gradient of the order."
        )
    size, curvature = abs(v), np.hypot(v, x)
    end = np.arcsinh(size / x) + 2 * np.arcsinh(np.sqrt((25 + 2 * (n + m)) / curvature))
    steps = end / np.minimum(0.2, 0.5 / np.sqrt(curvature))
    count, total = int(np.max(steps, where=np.isfinite(steps), initial=1)) + 1, np.zeros_like(x)
    for k in range(1, count + 1):
        t = end * (k / count)
        mirrored = -np.sign(v) * np.expm1(-2 * size * t) if n % 2 else 1 + np.exp(-2 * size * t)
        fall = -2 * np.sinh(t / 2) ** 2
        total += t**n * fall**m * np.exp(size * t + x * fall) * mirrored
    return np.where(x == 0, np.copysign(np.inf, v) ** n * (-1) ** m, 0.5 * total * end / count)


@cache
def _order_slope(n: int, m: int = 0) -> Special:
    """The derivative of kve, n times in its order and m times in its argument."""
    return Special(
        lambda v, z: _plain_order_slope(n, m, v, z),
        f"kve_derivative_{n}_{m}",
        v=lambda out, v, z: _order_slope(n + 1, m)(v, z),
        z=lambda out, v, z: _order_slope(n, m + 1)(v, z),
    )


def _struve_slope(function: np.ufunc, sign: float, v: Array, x: Array) -> Array:
    power = np.power(0.5 * x, v) * special.rgamma(v + 1.5) / math.sqrt(math.pi)
    return 0.5 * (function(v - 1.0, x) + sign * function(v + 1.0, x) + power)


Special(special.struve, v=None, x=lambda out, v, x: _struve_slope(special.struve, -1.0, v, x))
Special(special.modstruve, v=None, x=lambda out, v, x: _struve_slope(special.modstruve, 1.0, v, x))
Special(special.jv, v=None, z=lambda out, v, z: _neighbours(special.jv, v, z))
Special(special.iv, v=None, z=lambda out, v, z: 0.5 * (special.iv(v - 1.0, z) + special.iv(v + 1.0, z)))
Special(special.yv, v=None, z=lambda out, v, z: _neighbours(special.yv, v, z))
Special(special.kv, v=lambda out, v, z: np.exp(-z) * _order_slope(1)(v, z), z=_k_slope)
Special(special.hankel1, v=None, z=lambda out, v, z: _neighbours(special.hankel1, v, z))
Special(special.hankel2, v=None, z=lambda out, v, z: _neighbours(special.hankel2, v, z))
Special(special.hankel1e, v=None, z=lambda out, v, z: _neighbours(special.hankel1e, v, z) - 1j * out)
Special(special.hankel2e, v=None, z=lambda out, v, z: _neighbours(special.hankel2e, v, z) + 1j * out)
Special(special.jve, v=None, z=lambda out, v, z: _neighbours(special.jve, v, _real("jve", z, "imag")))
Special(special.yve, v=None, z=lambda out, v, z: _neighbours(special.yve, v, _real("yve", z, "imag")))
Special(special.yn, n=None, x=lambda out, n, x: _neighbours(special.yv, np.trunc(n), x))
Special(special.kn, n=None, x=lambda out, n, x: _k_slope(out, np.trunc(n), x))


# Orders 0 and 1 are many times as fast as the general functions, so first derivatives keep to them.
def _j1_slope(x: np.ndarray) -> np.ndarray:
    return np.where(abs(x) < 1e-9, 0.5, special.j0(x) - special.j1(x) / x)


def _i1_slope(x: np.ndarray) -> np.ndarray:
    even = special.i0(x)
    return np.where(abs(x) < 1e-9, 0.5, np.where(even == np.inf, even, even - special.i1(x) / x))


j1_slope = Special(_j1_slope, x=lambda out, x: 0.25 * (special.jv(3.0, x) - 3.0 * special.j1(x)))
i1_slope = Special(_i1_slope, x=lambda out, x: 0.25 * (special.iv(3.0, x) + 3.0 * special.i1(x)))
Special(special.j0, x=lambda out, x: -special.j1(x))
Special(special.j1, x=lambda out, x: j1_slope(x))
Special(special.y0, x=lambda out, x: -special.y1(x))
Special(special.y1, x=lambda out, x: np.where(x == 0, np.inf, special.y0(x) - out / x))
Special(special.i0, x=lambda out, x: special.i1(x))
Special(special.i1, x=lambda out, x: i1_slope(x))
Special(special.k0, x=lambda out, x: -special.k1(x))
Special(special.k1, x=lambda out, x: -special.k0(x) - out / x)

_QUICK = {"ive": {0: special.i0e, 1: special.i1e}, "kve": {0: special.k0e, 1: special.k1e}}
_ANALYTIC = {"ive": lambda v, z: special.ive(v, z) * np.exp(-1j * z.imag), "kve": special.kve}


def _by_neighbours(name: str, n: int, v: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The n-th derivative of a scaled function, from the rule that gives the first, taken as a stencil."""
    stencil = np.ones(1)
    for _ in range(n):
        stencil = np.convolve(stencil, [0.5, -1, 0.5] if name == "ive" else [-0.5, 1, -0.5])
    is_one_order = x.dtype.kind == "f" and v.size and (v == v[0]).all()
    total = np.zeros_like(x)
    for shift, weight in enumerate(stencil, -n):
        quick = _QUICK[name].get(abs(v[0] + shift)) if is_one_order else None
        value = quick(x) if quick else getattr(special, name)(v + shift, x)
        # At 0, the factor exp(-|x|) of ive has a kink, where it counts as flat.
        total += weight * (np.where(x == 0, 0, value) if (name, n, shift) == ("ive", 1, 0) else value)
    return total


def _by_asymptotics(name: str, n: int, v: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The n-th derivative of Hankel's expansion in powers ``x ** -(k + 1/2)``, term by term."""
    sign, factor = (-1, 1 / math.sqrt(2 * math.pi)) if name == "ive" else (1, math.sqrt(math.pi / 2))
    inverse, term, total = 1 / x, np.ones_like(x), np.zeros_like(x)
    for k in range(38):
        total += term * special.poch(k + 0.5, n)
        term *= (v * v - (k + 0.5) ** 2) * inverse * (sign / (2 * k + 2))
    return factor * total * np.sqrt(inverse) * (-inverse) ** n


def _plain_scaled_slope(name: str, n: int, v: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The neighbours cancel for large x, where the expansion takes over."""
    v, parity = v.real, np.ones(1)
    if name == "ive":
        parity, x = np.where(_real(name, x, "real") < 0, (-1.0) ** (v + n), 1.0), abs(x)
    far, result = x.real > 19 + v * v / 4, np.empty_like(x)
    result[far] = _by_asymptotics(name, n, v[far], x[far])
    result[~far] = _by_neighbours(name, n, v[~far], x[~far])
    if n > 2:  # the expansion of a higher derivative starts to hold further out
        cancels = (x.real > 2) & (x.real < 19 + v * v / 4 + 3 * n)
        result = corrected(result, cancels, _ANALYTIC[name], n, x, 0.8 * x.real, v)
    if name == "kve":  # at 0 and on overflow, infinities of both signs met
        result[np.isnan(result) & (x.imag == 0) & (x.real >= 0) & ~np.isnan(v)] = (-1) ** n * np.inf
    return parity * result


@cache
def _scaled_slope(name: str, n: int) -> Special:
    """The n-th derivative of ive or kve."""
    return Special(
        lambda v, z: _plain_scaled_slope(name, n, v, z),
        f"{name}_{n}",
        v=(lambda out, v, z: _order_slope(1, n)(v, z)) if name == "kve" else None,
        z=lambda out, v, z: _scaled_slope(name, n + 1)(v, z),
    )


Special(special.ive, v=None, z=lambda out, v, z: _scaled_slope("ive", 1)(v, z))
Special(
    special.kve, v=lambda out, v, z: _order_slope(1)(v, z), z=lambda out, v, z: _scaled_slope("kve", 1)(v, z)
)
Special(special.i0e, x=lambda out, x: _scaled_slope("ive", 1)(0.0, x))
Special(special.i1e, x=lambda out, x: _scaled_slope("ive", 1)(1.0, x))
Special(special.k0e, x=lambda out, x: _scaled_slope("kve", 1)(0.0, x))
Special(special.k1e, x=lambda out, x: _scaled_slope("kve", 1)(1.0, x))
