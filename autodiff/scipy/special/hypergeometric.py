"""Hypergeometric functions and orthogonal polynomials, in their last argument.

The slope of each is a multiple of the same function with its parameters shifted.
"""

import math

import numpy as np

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.primitives.kinds import Rule, chain
from autodiff.scipy.special import ufuncs as special
from autodiff.scipy.special.kinds import Special

Special(
    special.hyp2f1,
    a=None,
    b=None,
    c=None,
    z=lambda out, a, b, c, z: chain(a * b / c, special.hyp2f1(a + 1, b + 1, c + 1, z)),
)
Special(special.hyp1f1, a=None, b=None, x=lambda out, a, b, x: chain(a / b, special.hyp1f1(a + 1, b + 1, x)))
Special(special.hyp0f1, v=None, z=lambda out, v, z: special.hyp0f1(v + 1, z) / v)
Special(special.hyperu, a=None, b=None, x=lambda out, a, b, x: chain(-a, special.hyperu(a + 1, b + 1, x)))


def _lowered(function: np.ufunc, n: Array, *args: Array) -> Array:
    """The polynomial of degree n - 1, which is 0 if n is."""
    return np.where(n == 0, 0.0, function(np.where(n == 0, n, n - 1), *args))


def _legendre(n: Array, x: Array) -> Array:
    """A negative degree is a positive one in disguise, here and for Chebyshev's."""
    return _lowered(special.eval_gegenbauer, np.maximum(n, -n - 1), 1.5, x)


def _first_kind(n: Array, x: Array) -> Array:
    return abs(n) * _lowered(special.eval_chebyu, abs(n), x)


def _second_kind(n: Array, x: Array) -> Array:
    degree = np.where(n == -1, 0, abs(n + 1) - 1)
    return 2.0 * np.sign(n + 1) * _lowered(special.eval_gegenbauer, degree, 2.0, x)


def _whole(n: Array) -> Array:
    """Hermite's take only integers, and a partial is traced with floats."""
    return as_array(n).astype(int)


_SLOPES: dict[np.ufunc, Rule] = {
    special.eval_legendre: _legendre,
    special.eval_sh_legendre: lambda n, x: 2.0 * _legendre(n, 2.0 * x - 1.0),
    special.eval_chebyt: _first_kind,
    special.eval_chebyc: lambda n, x: _first_kind(n, 0.5 * x),
    special.eval_sh_chebyt: lambda n, x: 2.0 * _first_kind(n, 2.0 * x - 1.0),
    special.eval_chebyu: _second_kind,
    special.eval_chebys: lambda n, x: 0.5 * _second_kind(n, 0.5 * x),
    special.eval_sh_chebyu: lambda n, x: 2.0 * _second_kind(n, 2.0 * x - 1.0),
    special.eval_laguerre: lambda n, x: -_lowered(special.eval_genlaguerre, n, 1.0, x),
    special.eval_hermite: lambda n, x: 2.0 * n * _lowered(special.eval_hermite, _whole(n), x),
    special.eval_hermitenorm: lambda n, x: n * _lowered(special.eval_hermitenorm, _whole(n), x),
}
for _function, _slope in _SLOPES.items():
    Special(_function, n=None, x=lambda out, n, x, slope=_slope: slope(n, x))
Special(
    special.eval_genlaguerre,
    n=None,
    alpha=None,
    x=lambda out, n, alpha, x: -_lowered(special.eval_genlaguerre, n, alpha + 1, x),
)
Special(
    special.eval_gegenbauer,
    n=None,
    alpha=None,
    x=lambda out, n, alpha, x: 2.0 * alpha * _lowered(special.eval_gegenbauer, n, alpha + 1, x),
)
Special(
    special.eval_jacobi,
    n=None,
    alpha=None,
    beta=None,
    x=lambda out, n, a, b, x: 0.5 * (n + a + b + 1) * _lowered(special.eval_jacobi, n, a + 1, b + 1, x),
)


def _ferrers_slope(out: Array, m: Array, v: Array, x: Array) -> Array:
    """The function is a multiple of ``(1 - x²) ** (m/2)`` times Gegenbauer's of degree v - m."""
    order, v, gap = abs(m), np.maximum(v, -v - 1), 1.0 - x * x
    factor = np.power(2.0, order) * special.gamma(order + 0.5) / math.sqrt(math.pi)
    factor = factor * np.where(m < 0, 1.0 / special.poch(v - order + 1, 2 * order), np.power(-1.0, order))
    vanishes = (v < order) & (v == np.rint(v))
    degree = np.where(vanishes, 0.0, v - order)
    inner = (2 * order + 1) * _lowered(special.eval_gegenbauer, degree, order + 1.5, x)
    outer = chain(order * special.eval_gegenbauer(degree, order + 0.5, x), np.power(gap, 0.5 * order - 1))
    return np.where(vanishes, 0.0, factor * (np.power(gap, 0.5 * order) * inner - x * outer))


Special(special.lpmv, m=None, v=None, x=_ferrers_slope)
