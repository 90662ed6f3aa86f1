"""Sliding windows: a read-only view, whose transpose adds up the windows where they overlap."""

from typing import Any

import numpy as np
from numpy.lib import stride_tricks
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.numpy.shapes import integers
from autodiff.numpy.views import view
from autodiff.primitives.kinds import Linear


def _windows(x: Array, size: int, axis: int) -> Array:
    return stride_tricks.sliding_window_view(x, size, axis)


def _overlap_add(windows: Array, axis: int) -> Array:
    count, size = windows.shape[axis], windows.shape[-1]
    total = np.zeros((*windows.shape[:axis], count + size - 1, *windows.shape[axis + 1 : -1]), windows.dtype)
    # Element j of window i lies at i + j, so either may be looped over. Take the shorter.
    windows = windows.swapaxes(axis, -1) if size > count else windows
    for k in range(windows.shape[-1]):
        total[(*[slice(None)] * axis, slice(k, k + windows.shape[axis]))] += windows[..., k]
    return total


windows: Linear = Linear(_windows, lambda g, x, size, axis: overlap_add(g, axis=axis))
overlap_add: Linear = Linear(_overlap_add, lambda g, x, axis: windows(g, size=x.shape[-1], axis=axis))


@implements(stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    x = as_array(x)
    stride_tricks.sliding_window_view(np.broadcast_to(False, x.shape), window_shape, axis)  # for its checks
    if writeable:
        raise TypeError("Windows on a tracked array cannot be writeable. Write to the array itself.")
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    for size, along in zip(integers(window_shape), axes, strict=True):
        x = view(windows, x, writeable=False, size=size, axis=along)
    return x
