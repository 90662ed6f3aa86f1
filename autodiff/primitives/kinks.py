"""Where a function has no derivative, so that a convention stands in for one.

A primitive declares its own, with ``kink=``, and the points where its slope is infinite with ``singular=``.
The conventions, the strict mode, `explain` and `autodiff.transforms.special_points` go by those.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array


class Kink(NamedTuple):
    """A kind of special point.

    Attributes
    ----------
    where : ``where(out, *args, **options)`` tells which outputs lie on one
    convention : "mean" if it is the mean of the slopes on two opposite sides, "mixture" if it is some other
        mixture of the slopes around, "side" if it is the slope on one side, and "arbitrary" if it is none
        of these. With None, no limit is ever taken for its sake.
    """

    kind: str
    where: Callable[..., Array]
    convention: str | None = None


def _tied(out: Array, x: Array, axis: tuple[int, ...]) -> Array:
    winners = np.equal(x, out if len(axis) == x.ndim else np.expand_dims(out, axis))
    if type(winners) is np.ndarray and np.count_nonzero(winners) == np.size(out) and not np.isnan(out).any():
        return np.False_
    return np.sum(winners, axis).astype(np.finfo(out.dtype).dtype) > 1


CORNER = Kink("kink", lambda out, *args: out == 0, "mean")
SIGN_CHANGE = Kink("kink", lambda out, x, y: (x == 0) | (y == 0), "arbitrary")
TIP = Kink("kink", lambda out, *args, **options: out == 0, "mean")
"""The origin of a norm, where the convention `norm_at_zero` decides."""

TIE_OF_TWO = Kink("tie", lambda out, x, y: x == y, "mean")
TIE_ALONG_AXES = Kink("tie", _tied, "mixture")

JUMP_AT_ZERO = Kink("jump", lambda out, x, *rest: x == 0, "arbitrary")
JUMP_AT_WHOLES = Kink("jump", lambda out, x: out == x, "side")
JUMP_AT_WHOLES_BUT_ZERO = Kink("jump", lambda out, x: (out == x) & (x != 0), "side")
JUMP_AT_HALVES = Kink("jump", lambda out, x: np.abs(out - x) == 0.5, "side")
JUMP_AT_MULTIPLES = Kink("jump", lambda out, x, y: np.remainder(x, y) == 0, "side")
JUMP_TO_ZERO = Kink("jump", lambda out, x, y: out == 0, "side")
JUMP_AT_HALF_TURN = Kink("jump", lambda out, y, x: (y == 0) & (x <= 0))


def at_zero(out: Array, x: Array) -> Array:
    return x == 0


def at_plus_or_minus_one(out: Array, x: Array) -> Array:
    return (x == 1) | (x == -1)


def at_root_of_zero(out: Array, x: Array, y: Array) -> Array:
    """Whole powers of zero are smooth, and the others have an infinite derivative of some order."""
    if type(y) in (int, float) and y >= 0 and y % 1 == 0:
        return False
    exponent = np.real(y)
    return (x == 0) & ((exponent < 0) | (exponent != np.floor(exponent)))


def kink_of(primitive: Primitive) -> Kink | None:
    return None if primitive.opaque else getattr(primitive, "kink", None)


def kind_of_kink(primitive: Primitive, out: Array, args: Sequence[Array], options: dict[str, Any]) -> str:
    """The kind of special point that a call on plain values meets, or nothing."""
    kink = kink_of(primitive)
    with np.errstate(all="ignore"):
        return kink.kind if kink and np.any(kink.where(out, *args, **options)) else ""


def zero_meets_infinity(a: Array, b: Array) -> Array:
    """Where the strong zero decides the product of two factors."""
    return np.logical_or(np.equal(a, 0) & ~np.isfinite(b), np.equal(b, 0) & ~np.isfinite(a))
