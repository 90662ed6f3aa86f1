"""Step functions along a ray. A ray takes each as it fell at the point, and these add the jump beside it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.spaces import Array
from autodiff.numpy.functions.selection import take
from autodiff.transforms.special_points.sites import search_of


def _jump(where: Array, like: Array) -> Array:
    return where.astype(like.dtype)


def _wraps(x: Array, y: Array) -> Array:
    """Where ``x % y`` has left the interval from 0 to y."""
    return (x % y) * np.sign(y) < 0


def _searchsorted(out: Array, *operands: Array, **options: Any) -> Array:
    knots, x, is_right = search_of(operands, options)
    knot = take(knots, out - is_right, mode="clip")
    return out - ((x < knot) & (out > 0)) if is_right else out + ((x > knot) & (out < len(knots)))


WITH_JUMPS: dict[str, Callable[..., Array]] = {
    "floor": lambda out, x: out - _jump(x < out, out),
    "ceil": lambda out, x: out + _jump(x > out, out),
    "trunc": lambda out, x: out - np.sign(out) * _jump(np.abs(x) < np.abs(out), out),
    "rint": lambda out, x: out + _jump(x - out > 0.5, out) - _jump(x - out < -0.5, out),
    "floor_divide": lambda out, x, y: out - _jump(_wraps(x, y), out),
    "remainder": lambda out, x, y: out + y * _jump(out * np.sign(y) < 0, out),
    "fmod": lambda out, x, y: out + np.sign(x) * np.abs(y) * _jump(out * np.sign(x) < 0, out),
    "searchsorted": _searchsorted,
}
"""Each takes the result that ignores the jump, and the operands."""
