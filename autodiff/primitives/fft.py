"""Discrete Fourier transforms along one axis, of length `n`. Padding and cropping happen before them."""

import numpy as np

from autodiff.core.spaces import Array
from autodiff.primitives.kinds import Linear

OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
"""The `norm` under which the inverse transform is scaled as the forward one is under the key."""


def _multiplicity(n: int, axis: int, like: Array, power: int = 1) -> np.ndarray:
    """How often each term of a half spectrum occurs in the whole one, or a power of that."""
    counts = np.empty((n // 2 + 1, *[1] * (like.ndim - 1 - axis)), like.dtype.char.lower())
    counts.fill(2.0**power)
    counts[0] = counts[-1 if n % 2 == 0 else 0] = 1
    return counts


def _rfft_transpose(g: Array, x: Array, n: int, axis: int, norm: str) -> Array:
    return irfft(np.conj(g) * _multiplicity(n, axis, g, -1), n=n, axis=axis, norm=OPPOSITE[norm])


def _irfft_transpose(g: Array, x: Array, n: int, axis: int, norm: str) -> Array:
    return np.conj(rfft(g, n=n, axis=axis, norm=OPPOSITE[norm])) * _multiplicity(n, axis, g)


# The matrix of a complex transform is symmetric.
fft: Linear = Linear(np.fft.fft, lambda g, x, **options: fft(g, **options))
ifft: Linear = Linear(np.fft.ifft, lambda g, x, **options: ifft(g, **options))
rfft = Linear(np.fft.rfft, _rfft_transpose)
irfft = Linear(np.fft.irfft, _irfft_transpose)
