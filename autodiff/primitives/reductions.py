"""Primitives that reduce or accumulate along axes.

The `axis` of a reduction is a sorted tuple, and that of a running total is one integer. None is negative.
"""

import math

import numpy as np

from autodiff.core.spaces import Array, space_of
from autodiff.primitives.batching import by_shifting_axes
from autodiff.primitives.elementwise import inverse_length
from autodiff.primitives.kinds import Elementwise, General, Linear, chain
from autodiff.primitives.kinks import TIE_ALONG_AXES, TIP
from autodiff.primitives.shapes import broadcast, concatenate, reshape, transpose
from autodiff.primitives.shortcuts import Axes, by_dividing_product, shortcut, to_few_winners


def kept_shape(shape: tuple[int, ...], axis: Axes) -> tuple[int, ...]:
    """The shape of a reduction under ``keepdims=True``."""
    return tuple([1 if k in axis else n for k, n in enumerate(shape)])


def restore_axes(reduced: Array, x: Array, axis: Axes) -> Array:
    """Reshape the result of a reduction so that it broadcasts against its operand `x`."""
    shape = space_of(x).shape
    return reduced if len(axis) == len(shape) else reshape(reduced, shape=kept_shape(shape, axis))


def _reduced_last(ndim: int, axis: Axes) -> Axes:
    return (*[k for k in range(ndim) if k not in axis], *axis)


def merge_axes(x: Array, axis: Axes) -> Array:
    """Join the given axes into one, which comes last."""
    shape = space_of(x).shape
    others = [n for k, n in enumerate(shape) if k not in axis]
    moved = transpose(x, axes=_reduced_last(len(shape), axis))
    return reshape(moved, shape=(*others, math.prod([shape[k] for k in axis])))


def split_axes(merged: Array, shape: tuple[int, ...], axis: Axes) -> Array:
    """Undo `merge_axes`."""
    order = _reduced_last(len(shape), axis)
    moved = reshape(merged, shape=tuple([shape[k] for k in order]))
    return transpose(moved, axes=tuple(map(order.index, range(len(order)))))


def _flip(x: Array, axis: int) -> Array:
    return x[(slice(None),) * axis + (slice(None, None, -1),)]


def _delay(x: Array, axis: int, first: int) -> Array:
    """Move each element one place on along an axis. The last drops out, and `first` comes in."""
    start = np.full((*x.shape[:axis], min(x.shape[axis], 1), *x.shape[axis + 1 :]), first, x.dtype)
    return concatenate(start, x[(slice(None),) * axis + (slice(-1),)], axis=axis)


# Sums
def _sum(x: Array, axis: Axes) -> Array:
    return np.add.reduce(x, axis)


sum_ = Linear(_sum, lambda g, x, axis: broadcast(restore_axes(g, x, axis), shape=x.shape))
cumsum: Linear = Linear(np.cumsum, lambda g, x, axis: _flip(cumsum(_flip(g, axis), axis=axis), axis))

length = Elementwise(
    lambda squares: np.sqrt(squares), lambda out, _: 0.5 * inverse_length(out), name="length", kink=TIP
)
"""The root of a sum of squares. Its slope at zero is 0, where that of `sqrt` is infinite."""


# Extrema
def _tie_shares(out: Array, x: Array, axis: Axes) -> tuple[Array, Array]:
    """Which elements attain an extremum, and how many of them share its slope."""
    winners = np.equal(x, restore_axes(out, x, axis))
    return winners, np.maximum(sum_(winners, axis=axis).astype(np.finfo(out.dtype).dtype), 1)


def extremum(function: np.ufunc, name: str) -> General:
    """The reduction by a ufunc that picks one of its operands."""

    def jvp(tangents: tuple, out: Array, x: Array, axis: Axes) -> Array:
        winners, count = _tie_shares(out, x, axis)
        return sum_(chain(tangents[0], winners), axis=axis) / count

    @shortcut(to_few_winners)
    def vjp(g: Array, out: Array, x: Array, axis: Axes) -> tuple[Array]:
        winners, count = _tie_shares(out, x, axis)
        return (chain(restore_axes(g / count, x, axis), winners),)

    return General(
        lambda x, axis: function.reduce(x, axis),
        jvp,
        vjp,
        name=name,
        batch=by_shifting_axes,
        kink=TIE_ALONG_AXES,
    )


max_ = extremum(np.maximum, "max")
min_ = extremum(np.minimum, "min")


# Products. Dividing a product by x fails where x is 0, so no rule here divides.
def _solve_by_halves(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Two steps of a recurrence make one step of another, half as long, which gives the odd places."""
    s = b.astype(np.result_type(a, b))
    if len(s) > 1:
        s[1::2] = _solve_by_halves(chain(a[1::2], a[:-1:2]), chain(a[1::2], b[:-1:2]) + b[1::2])
        s[2::2] += chain(a[2::2], s[1:-1:2])
    return s


def _recurrence(a: np.ndarray, b: np.ndarray, axis: int) -> np.ndarray:
    return _solve_by_halves(a.swapaxes(0, axis), b.swapaxes(0, axis)).swapaxes(0, axis)


def _recur_backward(a: Array, g: Array, axis: int) -> Array:
    """The transposed recurrence, ``r[i] = a[i + 1] * r[i + 1] + g[i]``."""
    return _flip(recurrence(_delay(_flip(a, axis), axis, 0), _flip(g, axis), axis=axis), axis)


def _recurrence_vjp(g: Array, out: Array, a: Array, b: Array, axis: int) -> tuple[Array, Array]:
    total = _recur_backward(a, g, axis)
    return chain(total, _delay(out, axis, 0)), total


def _cumprod_vjp(g: Array, out: Array, x: Array, axis: int) -> tuple[Array]:
    # out[i] = x[i] * out[i - 1], so the tangents obey dout[i] = x[i] * dout[i - 1] + out[i - 1] * dx[i].
    return (chain(_recur_backward(x, g, axis), _delay(out, axis, 1)),)


@shortcut(by_dividing_product)
def _prod_vjp(g: Array, out: Array, x: Array, axis: Axes) -> tuple[Array]:
    factors = merge_axes(x, axis)
    last = factors.ndim - 1
    before = cumprod(_delay(factors, last, 1), axis=last)
    after = _flip(cumprod(_delay(_flip(factors, last), last, 1), axis=last), last)
    return (chain(restore_axes(g, x, axis), split_axes(chain(before, after), space_of(x).shape, axis)),)


recurrence = General(_recurrence, vjp=_recurrence_vjp, linear_in=(1,), batch=by_shifting_axes)
"""``s[i] = a[i] * s[i - 1] + b[i]`` along an axis, from ``s[0] = b[0]``. `a` and `b` have one shape."""

cumprod = General(np.cumprod, vjp=_cumprod_vjp, batch=by_shifting_axes)
prod = General(
    lambda x, axis: np.multiply.reduce(x, axis),
    vjp=_prod_vjp,
    name="prod",
    batch=by_shifting_axes,
    fresh_shares=True,
)
