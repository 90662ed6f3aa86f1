"""Spherical Bessel functions and harmonics, which SciPy writes in Python, so that they cannot dispatch."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from autodiff.core.errors import LostDerivativeError
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, as_inexact, holds_nodes
from autodiff.primitives.kinds import chain
from autodiff.scipy.special import ufuncs as special
from autodiff.scipy.special.kinds import Special


def _spherical(theirs: Callable[..., Any], below: int, above: int) -> Callable[..., Any]:
    """The slope is a weighted mean of the neighbours in order, with the signs `below` and `above`."""

    def slope(n: Array, z: Array) -> Array:
        lower = chain(n, primitive(np.maximum(n - 1, 0), z))
        return (below * lower + above * (n + 1) * primitive(n + 1, z)) / (2 * n + 1)

    primitive = Special(
        lambda n, z: theirs(n.real.astype(int), z), theirs.__name__, n=None, z=lambda out, n, z: slope(n, z)
    )

    @wraps(theirs, assigned=("__name__", "__qualname__"), updated=())
    def function(n: Any, z: Any, derivative: bool = False) -> Array:
        if not holds_nodes([n, z]):
            return theirs(n, z, derivative)
        z = as_inexact(z)
        order = np.trunc(as_inexact(n)).astype(np.finfo(z.dtype).dtype)
        return (slope if derivative else primitive)(order, z)

    function.__doc__ = f"`scipy.special.{theirs.__name__}`, differentiable in `z`."
    return function


spherical_jn = _spherical(special.spherical_jn, 1, -1)
spherical_yn = _spherical(special.spherical_yn, 1, -1)
spherical_in = _spherical(special.spherical_in, 1, 1)
spherical_kn = _spherical(special.spherical_kn, -1, -1)


def _polar_slope(out: Array, n: Array, m: Array, theta: Array) -> Array:
    """By the ladder operators. SciPy takes the sine's absolute value, which mirrors an odd order."""
    rung = lambda k: np.sqrt(np.maximum((n - k) * (n + k + 1), 0))
    slope = 0.5 * (rung(m) * _polar(n, m + 1, theta) - rung(m - 1) * _polar(n, m - 1, theta))
    return np.where(np.sin(theta) < 0, -slope, slope)


_polar: Special = Special(
    lambda n, m, theta: special.sph_legendre_p(n.astype(int), m.astype(int), theta)[0],
    "sph_legendre_p",
    n=None,
    m=None,
    theta=_polar_slope,
)


def _of_degrees(theirs: Any, degrees: int, ours: Callable[..., Array]) -> Callable[..., Any]:
    """One of SciPy's functions whose first arguments are integers, and that offers derivatives itself."""

    def function(*args: Any, **options: Any) -> Array:
        if not holds_nodes(args):
            return theirs(*args, **options)
        if options.get("diff_n"):
            raise LostDerivativeError(f"With tracked values, {theirs.__name__} takes no diff_n. Use ad.grad.")
        theirs(*[np.zeros((), as_array(x).dtype) for x in args], **options)  # SciPy's checks
        return ours(*map(as_array, args[:degrees]), *map(as_inexact, args[degrees:]))

    function.__name__ = function.__qualname__ = theirs.__name__
    function.__doc__ = f"`scipy.special.{theirs.__name__}`, differentiable in all but its integers."
    return function


legendre_p = _of_degrees(special.legendre_p, 1, lambda n, z: special.eval_legendre(n, z)[None])
sph_legendre_p = _of_degrees(special.sph_legendre_p, 2, lambda n, m, theta: _polar(n, m, theta)[None])
sph_harm_y = _of_degrees(
    special.sph_harm_y, 2, lambda n, m, theta, phi: _polar(n, m, theta) * np.exp(1j * m * phi)
)
