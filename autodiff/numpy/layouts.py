"""Laying a new result out in memory as NumPy's function would have.

It matters because the layout decides whether a later `reshape` or `ravel` is a view, and so whether a
write to that is seen. Each function copies only if the result lies otherwise.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.primitives.shapes import axes_of_a_copy, copy, transpose


def axes_in_memory_order(a: Array) -> list[int]:
    """The axes from the longest stride to the shortest. One with no stride never makes another move."""
    steps = [abs(stride) if length > 1 else 0 for stride, length in zip(a.strides, a.shape, strict=True)]
    axes: list[int] = []
    for axis in reversed(range(a.ndim)):
        place = 0
        for position, other in enumerate(axes):
            if 0 < steps[other] <= steps[axis]:
                break
            if 0 < steps[axis] < steps[other]:
                place = position + 1
        axes.insert(place, axis)
    return axes


def reordering(axes: Sequence[int]) -> list[tuple[Primitive, dict[str, Any]]]:
    """The primitives, with their options, that copy an array so that its axes lie in the given order."""
    if list(axes) == sorted(axes):
        return [(copy, {"order": "C"})]
    back = tuple(np.argsort(axes).tolist())
    return [(transpose, {"axes": tuple(axes)}), (copy, {"order": "C"}), (transpose, {"axes": back})]


def lies_in_order(a: Array, axes: Sequence[int]) -> bool:
    """Whether an array is contiguous, with its axes in the given order."""
    strides, expected = a.strides, a.itemsize
    for axis in reversed(axes):
        if a.shape[axis] > 1 and strides[axis] != expected:
            return False
        expected *= a.shape[axis]
    return True


def in_order(new: Array, axes: Sequence[int] | None = None) -> Array:
    """A new array, with its axes in memory in the given order, or else in C's."""
    axes = range(new.ndim) if axes is None else axes
    if new.ndim > 1 and not lies_in_order(new, axes):
        for primitive, options in reordering(axes):
            new = primitive(new, **options)
    return new


def in_c_or_fortran(new: Array, like: Array) -> Array:
    """`in_order`, in Fortran's if `like` is in that order alone."""
    return in_order(new, range(new.ndim)[::-1] if like.ndim > 1 and like.flags.fnc else None)


def in_order_of(new: Array, like: Array) -> Array:
    """`in_order`, in that of a copy of `like`, which has as many axes."""
    return new if new.ndim < 2 else in_order(new, axes_of_a_copy(like))


def in_order_left_by(new: Array, a: Array, reduced: Sequence[int]) -> Array:
    """`in_order`, in that of the axes of `a` that a reduction leaves."""
    if new.ndim < 2:
        return new
    left = [axis for axis in axes_in_memory_order(a) if new.ndim == a.ndim or axis not in reduced]
    return in_order(new, [sorted(left).index(axis) for axis in left])
