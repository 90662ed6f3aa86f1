"""Convolution of two vectors, as a window on the full result, since that is what its transposes are too."""

import numpy as np

from autodiff.core.spaces import Array
from autodiff.primitives.kinds import Multilinear


def windows(n: int, m: int) -> dict[str, tuple[int, int]]:
    """Where each of NumPy's modes starts in the full convolution, and its length."""
    short, long = sorted((n, m))
    return {"full": (0, n + m - 1), "same": ((short - 1) // 2, long), "valid": (short - 1, long - short + 1)}


def _convolution(a: Array, v: Array, start: int, length: int) -> Array:
    """``out[k] = sum(a[i] * v[start + k - i] for i in ...)``, for k below `length`."""
    for mode, window in windows(a.size, v.size).items():
        if window == (start, length):
            return np.convolve(a, v, mode)  # type: ignore[call-overload]
    # Slicing the full result would cost n * m, however short the window.
    a, v = (a, v) if a.size >= v.size else (v, a)
    first, stop = start - v.size + 1, start + length
    return np.convolve(np.pad(a[max(first, 0) : stop], (max(-first, 0), max(stop - a.size, 0))), v, "valid")


def _transpose(position: int, g: Array, *operands: Array, start: int, length: int) -> Array:
    other = operands[1 - position]
    return convolution(g, other[::-1], start=other.shape[0] - 1 - start, length=operands[position].shape[0])


convolution: Multilinear = Multilinear(_convolution, _transpose)
