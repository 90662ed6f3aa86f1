"""Where a function has no derivative, so that a convention stands in for one.

A primitive declares its own, with ``kink=``. The conventions, the strict mode and `explain` go by that.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array


class Kink(NamedTuple):
    """A kind of special point, and ``where(out, *args, **options)``: which outputs lie on one."""

    kind: str
    where: Callable[..., Array]


def _tied(out: Array, x: Array, axis: tuple[int, ...]) -> Array:
    return np.sum(x == np.expand_dims(out, axis), axis) > 1


CORNER = Kink("kink", lambda out, *args: out == 0)
SIGN_CHANGE = Kink("kink", lambda out, x, y: (x == 0) | (y == 0))
TIP = Kink("kink", lambda out, *args, **options: out == 0)
"""The origin of a norm, where the convention `norm_at_zero` decides."""

TIE_OF_TWO = Kink("tie", lambda out, x, y: x == y)
TIE_ALONG_AXES = Kink("tie", _tied)

JUMP_AT_ZERO = Kink("jump", lambda out, x, *rest: x == 0)
JUMP_AT_WHOLES = Kink("jump", lambda out, x: out == x)
JUMP_AT_WHOLES_BUT_ZERO = Kink("jump", lambda out, x: (out == x) & (x != 0))
JUMP_AT_HALVES = Kink("jump", lambda out, x: np.abs(out - x) == 0.5)
JUMP_AT_HALF_TURN = Kink("jump", lambda out, y, x: (y == 0) & (x <= 0))
JUMP_AT_MULTIPLES = Kink("jump", lambda out, x, y: np.remainder(x, y) == 0)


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
