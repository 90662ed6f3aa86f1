"""Where a function has no derivative, so that a convention stands in for one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.primitives.folds import EXTREMA, fold_at
from autodiff.primitives.indexing import ARRAY, take


class Kink(NamedTuple):
    """A kind of special point, and ``where(out, *args, **options)``: which outputs lie on one."""

    kind: str
    where: Callable[..., Array]


def _tied(out: Array, x: Array, axis: tuple[int, ...]) -> Array:
    return np.sum(x == np.expand_dims(out, axis), axis) > 1


def _tied_so_far(out: Array, x: Array, ufunc: str, axis: int) -> Array:
    """Where the lead is shared: among the places with one result, which are adjacent, two attain it."""
    if ufunc not in EXTREMA:
        return np.False_
    out, x = np.swapaxes(out, axis, -1), np.swapaxes(x, axis, -1)
    places, stays = np.arange(x.shape[-1]), out == np.roll(out, 1, -1)
    latest = lambda mask: np.maximum.accumulate(np.where(mask, places, 0), -1)
    return np.swapaxes(latest(x == out) > latest(np.logical_not(stays)), axis, -1)


def _tied_at(out: Array, base: Array, values: Array, places: Array, ufunc: str) -> Array:
    if ufunc not in EXTREMA:
        return np.False_
    attains = np.where(values == take(out, places, index=(ARRAY,)), 1.0, 0.0)
    return fold_at(np.where(base == out, 1.0, 0.0), attains, places, ufunc="add") > 1


_AT_ZERO = Kink("kink", lambda out, *args, **options: out == 0)
_PAIR = Kink("tie", lambda out, x, y: x == y)
_WHOLE = Kink("jump", lambda out, x: out == x)
_DIVIDES = Kink("jump", lambda out, x, y: np.remainder(x, y) == 0)

KINKS = {
    **dict.fromkeys(["absolute", "copysign", "hypot", "length", "p_norm", "euclidean_norm"], _AT_ZERO),
    **dict.fromkeys(["maximum", "minimum", "fmax", "fmin"], _PAIR),
    **dict.fromkeys(["max", "min", "nanmax", "nanmin"], Kink("tie", _tied)),
    "running": Kink("tie", _tied_so_far),
    "fold_at": Kink("tie", _tied_at),
    **dict.fromkeys(["floor", "ceil"], _WHOLE),
    **dict.fromkeys(["remainder", "fmod", "floor_divide"], _DIVIDES),
    "trunc": Kink("jump", lambda out, x: (out == x) & (x != 0)),
    "rint": Kink("jump", lambda out, x: np.abs(out - x) == 0.5),
    **dict.fromkeys(["sign", "heaviside"], Kink("jump", lambda out, x, *rest: x == 0)),
}
"""By the name of the primitive."""


def kink_of(primitive: Primitive) -> Kink | None:
    return None if primitive.opaque else KINKS.get(primitive.name)


def kind_of_kink(primitive: Primitive, out: Array, args: Sequence[Array], options: dict[str, Any]) -> str:
    """The kind of special point that a call on plain values meets, or nothing."""
    kink = kink_of(primitive)
    with np.errstate(all="ignore"):
        return kink.kind if kink and np.any(kink.where(out, *args, **options)) else ""


def zero_meets_infinity(a: Array, b: Array) -> Array:
    """Where the strong zero decides the product of two factors."""
    return np.logical_or(np.equal(a, 0) & ~np.isfinite(b), np.equal(b, 0) & ~np.isfinite(a))
