"""B-splines in NumPy's own operations, differentiable in the point, the knots and the coefficients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autodiff.core.spaces import Array
from autodiff.scipy.internals import take


class Taps(NamedTuple):
    """The few coefficients along one axis that count at each point: their indices, and their weights."""

    places: Sequence[Array]
    weights: Sequence[Array]


def interval(knots: Array, x: Array, first: int = 0) -> Array:
    """The index of the last knot at or before each point. Beyond the ends, that of the nearest interval."""
    return np.clip(np.searchsorted(knots, x, "right") - 1, first, len(knots) - 2 - first)


def basis(t: Array, k: int, x: Array, nu: int = 0, left: Array = None) -> Taps:
    """The k + 1 B-splines on the knots `t` that are not zero at each point, by de Boor's recurrence.

    For their derivative of order `nu`, the last `nu` steps take a difference in place of a blend.
    """
    left = interval(t, x, k) if left is None else left
    knots = {j: take(t, left + j) for j in range(1 - k, k + 1)}
    values: list[Array] = [np.where(np.isnan(x), np.nan, float(nu <= k))]
    for degree in range(1, k + 1):
        blended: list[Array] = [0.0]
        for j, value in enumerate(values, 1):
            low, high = knots[j - degree], knots[j]
            share = value / np.where(high == low, np.inf, high - low)
            falling, rising = (high - x, x - low) if degree <= k - nu else (-degree, degree)
            blended[-1:] = blended[-1] + falling * share, rising * share
        values = blended
    return Taps([left - k + j for j in range(k + 1)], values)


def uniform_basis(u: Array, k: int) -> list[Array]:
    """The weights of `basis` on whole-numbered knots, at the fraction `u` of the way through an interval."""
    values = [1.0]
    for degree in range(1, k + 1):
        rising = [(u + (degree - j)) * (value / degree) for j, value in enumerate(values, 1)]
        values = [
            value - up + below for value, up, below in zip([*values, 0.0], [*rising, 0.0], [0.0, *rising])
        ]
    return values


def _trailing(weight: Array, ndim: int) -> Array:
    return weight[(..., *[None] * ndim)] if ndim and np.ndim(weight) else weight


def at_points(c: Array, taps: Sequence[Taps]) -> Array:
    """The sum of coefficients times weights, with taps at the same points for each leading axis of `c`."""
    rest = c.ndim - len(taps)
    flat = c.reshape(-1, *c.shape[len(taps) :])

    def total(axis: int, start: Array) -> Array:
        if axis == len(taps):
            return take(flat, start)
        start = start * c.shape[axis]
        terms = [
            _trailing(weight, rest) * total(axis + 1, start + place) for place, weight in zip(*taps[axis])
        ]
        return sum(terms[1:], terms[0])

    return total(0, 0)


def along_axes(c: Array, taps: Sequence[Taps]) -> Array:
    """`at_points` for the grid that a vector of points along each axis spans, one axis at a time."""
    for axis, each in enumerate(taps):
        c = np.moveaxis(at_points(np.moveaxis(c, axis, 0), [each]), 0, axis)
    return c
