"""Primitives that reduce or accumulate along axes. `axis` is a sorted tuple, none of it negative."""

import numpy as np

from autodiff.core.spaces import Array
from autodiff.primitives.kinds import General, Linear, chain
from autodiff.primitives.shapes import broadcast, reshape

Axes = tuple[int, ...]


def restore_axes(reduced: Array, x: Array, axis: Axes) -> Array:
    """Reshape the result of a reduction so that it broadcasts against its operand `x`."""
    if len(axis) == x.ndim:
        return reduced
    return reshape(reduced, shape=tuple([1 if k in axis else n for k, n in enumerate(x.shape)]))


def _sum(x: Array, axis: Axes) -> Array:
    return np.add.reduce(x, axis)


sum_ = Linear(_sum, lambda g, x, axis: broadcast(restore_axes(g, x, axis), shape=x.shape))


def _tie_shares(out: Array, x: Array, axis: Axes) -> tuple[Array, Array]:
    """Which elements attain an extremum, and how many of them share its slope."""
    winners = x == restore_axes(out, x, axis)
    return winners, np.maximum(sum_(winners, axis=axis), 1).astype(x.real.dtype)


def _extremum(function: np.ufunc, name: str) -> General:
    def jvp(tangents: tuple, out: Array, x: Array, axis: Axes) -> Array:
        winners, count = _tie_shares(out, x, axis)
        return sum_(chain(tangents[0], winners), axis=axis) / count

    def vjp(g: Array, out: Array, x: Array, axis: Axes) -> tuple[Array]:
        winners, count = _tie_shares(out, x, axis)
        return (chain(restore_axes(g / count, x, axis), winners),)

    return General(lambda x, axis: function.reduce(x, axis), jvp, vjp, name=name)


max_ = _extremum(np.maximum, "max")
min_ = _extremum(np.minimum, "min")
