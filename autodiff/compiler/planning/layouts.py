"""Other orders in memory for a buffer. Vectors run along the last axis, so it should be the longest."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from autodiff.compiler.operations import Ref, Shape, dense_strides


def long_axis_last(shape: Shape) -> list[int]:
    """The axes in their order, but for the longest, or the last of several."""
    longest = max(reversed(range(len(shape))), key=shape.__getitem__, default=None)
    return sorted(range(len(shape)), key=lambda axis: axis == longest)


def turned(shape: Shape, dtype: np.dtype) -> Ref:
    """A new array whose longest axis is last in memory."""
    order = long_axis_last(shape)
    return Ref.new(tuple([shape[axis] for axis in order]), dtype).select(
        [*map(order.index, range(len(order)))]
    )


def compact(ref: Ref) -> tuple[Ref, Callable[[Ref], Ref]]:
    """A ref without its broadcast axes, and a function that gives those back to another of that shape."""
    kept = [axis for axis, stride in enumerate(ref.strides) if stride]
    axes = [kept.index(axis) if axis in kept else None for axis in range(len(ref.shape))]
    return ref.select(kept), lambda other: other.select(axes).broadcast(ref.shape)


def turned_over(refs: Sequence[Ref]) -> Sequence[Ref]:
    """All the refs to one buffer, once that is `turned`. They stay as they are if one of them merges axes."""
    buffer = refs[0].buffer
    for whole, _ in sorted(map(compact, refs), key=lambda pair: -len(pair[0].shape)):
        whole = whole.select(sorted(range(len(whole.shape)), key=lambda axis: -whole.strides[axis]))
        if whole.is_dense and prod(whole.shape) == buffer.size:
            moved = [_moved(ref, whole.shape, turned(whole.shape, buffer.dtype).strides) for ref in refs]
            return refs if None in moved else moved  # type: ignore[return-value]
    return refs


def _moved(ref: Ref, shape: Shape, new: Shape) -> Ref | None:
    """A ref into a C-ordered array of this shape, once the array has the strides `new`."""
    old, start = dense_strides(shape), [int(k) for k in np.unravel_index(ref.offset, shape)]
    low, high, strides = list(start), list(start), []
    for length, stride in zip(ref.shape, ref.strides):
        if length == 1 or not stride:
            strides.append(stride and new[0])
            continue
        axis = next(axis for axis, own in enumerate(old) if own <= abs(stride))
        step, rest = divmod(stride, old[axis])
        (low if step < 0 else high)[axis] += step * (length - 1)
        if rest or low[axis] < 0 or high[axis] >= shape[axis]:
            return None
        strides.append(step * new[axis])
    return Ref(ref.buffer, sum(k * stride for k, stride in zip(start, new)), ref.shape, tuple(strides))
