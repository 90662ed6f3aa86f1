"""`scipy.signal` with derivatives of convolution and correlation, in both arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import signal

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, holds_nodes
from autodiff.primitives.batching import Flags
from autodiff.primitives.kinds import Multilinear
from autodiff.scipy.namespace import fall_through

__all__ = ["convolve", "convolve2d", "correlate", "fftconvolve"]
__getattr__, __dir__ = fall_through("scipy.signal", globals())


def _covers(shape: Sequence[int], other: Sequence[int]) -> bool:
    return all(n >= m for n, m in zip(shape, other))


def _transpose(position: int, g: Array, a: Array, b: Array, mode: str, method: str) -> Array:
    """Correlate the cotangent with the other operand, in the mode that gives this one's shape."""
    own, other = (b, a) if position else (a, b)
    grows = mode == "valid" and _covers(own.shape, other.shape)
    return _convolution(g, np.flip(other), mode="full" if grows else "valid", method=method)


def _batch(primitive: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    """A batch is one more axis, along which the other operand has length 1."""
    items, other = args if batched[0] else args[::-1]
    if all(batched) or not items.size:
        return NotImplemented
    if options["mode"] == "full" or _covers(items.shape[1:], other.shape):
        return primitive(items, other[None], **options)
    if not _covers(other.shape, items.shape[1:]):
        return NotImplemented
    full = primitive(items, other[None], mode="full", method=options["method"])
    return full[:, *[slice(m - 1, n) for m, n in zip(items.shape[1:], other.shape)]]


def _convolve(a: Array, b: Array, mode: str, method: str) -> Array:
    return signal.convolve(a, b, mode, method)


_convolution = Multilinear(_convolve, _transpose, name="signal_convolve", batch=_batch)


def _cropped(full: Array, shape: Sequence[int]) -> Array:
    """The middle of a full convolution."""
    return full[tuple([slice((n - m) // 2, (n - m) // 2 + m) for n, m in zip(full.shape, shape)])]


def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    """The convolution of two arrays with the same number of axes, as `scipy.signal.convolve`.

    Examples
    --------
    >>> import autodiff as ad
    >>> ad.grad(lambda x: convolve(x, [1.0, 2.0], "valid").sum())(np.ones(3))
    array([2., 3., 1.])
    """
    if not holds_nodes([in1, in2]):
        return signal.convolve(in1, in2, mode, method)
    a, b = as_array(in1), as_array(in2)
    if a.ndim == b.ndim == 0:
        return a * b
    if mode == "same":
        return _cropped(_convolution(a, b, mode="full", method=method), a.shape)
    return _convolution(a, b, mode=mode, method=method)


def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    """The cross-correlation of two arrays, as `scipy.signal.correlate`.

    Examples
    --------
    >>> import autodiff as ad
    >>> ad.grad(lambda x: correlate(x, [1.0, 2.0], "valid").sum())(np.ones(3))
    array([1., 3., 2.])
    """
    if not holds_nodes([in1, in2]):
        return signal.correlate(in1, in2, mode, method)
    return convolve(in1, np.conj(np.flip(as_array(in2))), mode, method)


def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Array:
    """`convolve` by the fast Fourier transform. Along any axis that is not in `axes`, the arrays broadcast.

    Examples
    --------
    >>> import autodiff as ad
    >>> ad.grad(lambda x: fftconvolve(x, [1.0, 2.0]).sum())(np.ones(2))
    array([3., 3.])
    """
    if not holds_nodes([in1, in2]):
        return signal.fftconvolve(in1, in2, mode, axes)
    a, b = as_array(in1), as_array(in2)
    if not (a.size and b.size):
        return signal.fftconvolve(np.zeros(a.shape), np.zeros(b.shape), mode, axes)
    if not a.ndim or (axes is None and 1 not in a.shape + b.shape):  # an axis of length 1 broadcasts
        return convolve(a, b, mode, "fft")
    shape = signal.fftconvolve(np.zeros(a.shape), np.zeros(b.shape), mode, axes).shape  # with SciPy's checks
    axes = np.ravel(range(a.ndim) if axes is None else axes).tolist()
    lengths = [a.shape[k] + b.shape[k] - 1 for k in axes]
    there, back = np.fft.fftn, np.fft.ifftn
    if "c" not in (a.dtype.kind, b.dtype.kind):
        there, back = np.fft.rfftn, np.fft.irfftn  # type: ignore[assignment]
    return _cropped(back(there(a, lengths, axes) * there(b, lengths, axes), lengths, axes), shape)


def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    """The convolution of two matrices, of which the first goes on past its edges as `boundary` says.

    Examples
    --------
    >>> import autodiff as ad
    >>> ad.grad(lambda x: convolve2d(x, np.ones((2, 2)), "same", "wrap").sum())(np.ones((1, 2)))
    array([[4., 4.]])
    """
    if not holds_nodes([in1, in2, fillvalue]):
        return signal.convolve2d(in1, in2, mode, boundary, fillvalue)
    a, b, fill = as_array(in1), as_array(in2), as_array(fillvalue)
    signal.convolve2d(np.ones((1,) * a.ndim), np.ones((1,) * b.ndim), mode, boundary, np.ones(fill.shape))
    if mode == "valid":
        return convolve(a, b, mode)
    margins = [(n - 1, n - 1) for n in b.shape]
    wraps = boundary in ("wrap", "circular")
    places = [np.pad(np.arange(n), m, "wrap" if wraps else "symmetric") for n, m in zip(a.shape, margins)]
    extended = a[np.ix_(*places)]
    if boundary in ("fill", "pad"):
        inside = np.pad(np.ones(a.shape, bool), margins)
        extended = np.where(inside, extended, fill.reshape(()).astype(np.result_type(a.dtype, b.dtype)))
    full = convolve(extended, b, "valid")
    return _cropped(full, a.shape) if mode == "same" else full
