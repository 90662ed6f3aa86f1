"""Norms of vectors, along a sorted tuple of axes."""

from functools import partial

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.primitives.batching import by_shifting_axes
from autodiff.primitives.elementwise import inverse_length
from autodiff.primitives.kinds import General, chain
from autodiff.primitives.kinks import TIP
from autodiff.primitives.reductions import Axes, restore_axes
from autodiff.primitives.shortcuts import shortcut


def _p_norm(x: Array, axis: Axes, p: float) -> Array:
    if p == 2 and len(axis) == x.ndim:
        return np.linalg.norm(x)
    return np.linalg.vector_norm(x, axis=axis, ord=p)


def _norm_scale(x: Array, axis: Axes, p: float) -> Array:
    """The size of the element that weighs most in a norm, or 1 where that is no use as a divisor."""
    extremum, initial = (np.maximum, 0) if p > 0 else (np.minimum, np.inf)
    size = extremum.reduce(np.abs(x), axis, keepdims=True, initial=initial)
    return np.where((size > 0) & (size < np.inf), size, 1)


def _p_norm_vjp(g: Array, out: Array, x: Array, axis: Axes, p: float) -> tuple[Array]:
    # The slope is the same at every multiple of x, so take it where no power overflows or underflows.
    scaled = x / norm_scale(x, axis=axis, p=p)
    unit = scaled * restore_axes(inverse_length(p_norm(scaled, axis=axis, p=p)), x, axis)
    slope = np.conj(unit) if x.dtype.kind == "c" else unit
    if p < 1:
        slope = chain(np.sign(slope), np.abs(unit) ** (p - 1))
    elif p != 2:  # the same, in a form whose own slope is right where an element is zero
        slope = chain(slope, np.abs(unit) ** (p - 2))
    return (chain(restore_axes(g, x, axis), slope),)


def _along_operand(g: Array, out: Array, x: np.ndarray, axis: Axes) -> tuple[np.ndarray] | None:
    """The slope of a Euclidean norm is ``x / out``, unless the squares left the range of floats."""
    limits = np.finfo(x.dtype)
    smallest = np.sqrt(x.size * float(limits.tiny))  # below it, squares that underflow could matter
    if not np.all((out > smallest) & np.isfinite(out) & np.isfinite(g)):
        return None
    try:
        with np.errstate(over="raise", under="raise"):
            return (x * np.expand_dims(g / out, axis),)
    except FloatingPointError:
        return None


norm_scale = Primitive(_norm_scale, batch=by_shifting_axes)
p_norm = General(_p_norm, vjp=_p_norm_vjp, batch=by_shifting_axes, kink=TIP)
"""``sum(abs(x)**p, axis) ** (1 / p)``, for a finite `p` other than 0 and 1."""

euclidean_norm = General(
    partial(_p_norm, p=2.0),
    vjp=shortcut(_along_operand)(partial(_p_norm_vjp, p=2.0)),
    name="euclidean_norm",
    batch=by_shifting_axes,
    fresh_shares=True,
    kink=TIP,
)
"""The commonest `p_norm`, whose slope needs no scaling at ordinary sizes."""
