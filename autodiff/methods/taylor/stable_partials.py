"""Other forms of the few partials that are right at low orders, but lose their digits at high ones.

Dividing a series by x magnifies the error of coefficient k by about ``k / |x|``. So a slope with a
removable singularity is written as an integral wherever x is small beside the order.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from autodiff.core.node import Node
from autodiff.core.spaces import Array
from autodiff.primitives.kinds import chain

FROM_ORDER = 4
"""Below this order, a primitive's own partial is as good, and cheaper."""


@lru_cache(16)
def _quadrature(points: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(points)
    return ((nodes + 1) / 2).astype(dtype), (weights / 2).astype(dtype)


def _mean(integrand: Callable[[Array, Array], Array], x: Array, order: int) -> Array:
    """The integral of ``integrand(x, s)`` over s from 0 to 1."""
    s, weights = _quadrature(order + 12, np.finfo(x.dtype).dtype)
    return np.sum(integrand(np.expand_dims(x, -1), s) * weights, -1)


def _either(condition: Array, first: Callable[[], Array], second: Callable[[], Array]) -> Array:
    """`np.where`, which spares a branch that is known to be unused."""
    if not isinstance(condition, Node) and np.all(condition) == np.any(condition):
        return first() if np.all(condition) else second()
    return np.where(condition, first(), second())


def _sinc(order: int, out: Array, x: Array) -> Array:
    """sinc is the mean of ``cos(πxs)``."""
    return _either(
        np.abs(x) < order / np.pi,
        lambda: _mean(lambda x, s: np.sin(x * (np.pi * s)) * (-np.pi * s), x, order),
        lambda: (np.cos(np.pi * x) - out) / x,
    )


def _exprel(n: int, order: int, out: Array, x: Array) -> Array:
    """The n-th derivative of exprel is the mean of ``sⁿ exp(xs)``."""
    return _either(
        np.abs(x) < order,
        lambda: _mean(lambda x, s: np.exp(x * s) * s ** (n + 1), x, order),
        lambda: (np.exp(x) - (n + 1) * out) / x,
    )


def _power(order: int, out: Array, x: Array, y: Array) -> Array:
    """Ever lower powers sum a binomial series, which cancels. But a whole power's is short."""
    is_whole = np.equal(y, np.abs(np.rint(np.real(y))))
    in_range = np.logical_and(np.isfinite(out), np.abs(out) >= np.finfo(out.dtype).tiny)
    return _either(
        np.logical_and(in_range, np.logical_not(is_whole)),
        lambda: y * (out / x),
        lambda: chain(y, np.power(x, y - 1.0)),
    )


STABLE_PARTIALS: dict[str, Callable[..., Array]] = {
    "sinc": _sinc,
    "power": _power,
    "special_exprel": partial(_exprel, 0),
    "special_exprel_1": partial(_exprel, 1),
}
"""By the primitive's name, its partial in the first argument: ``partial(order, out, *args)``."""
