"""Spherical Bessel functions, which SciPy writes in Python, so that they cannot dispatch."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from scipy import special

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_inexact, holds_nodes
from autodiff.primitives.kinds import chain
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
