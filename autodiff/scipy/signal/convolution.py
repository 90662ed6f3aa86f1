"""Convolution and correlation, differentiable in both arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage, signal

from autodiff.core.errors import LostDerivativeError
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, as_inexact, holds_nodes
from autodiff.primitives.batching import Flags
from autodiff.primitives.kinds import Multilinear
from autodiff.scipy.quirks import sigtools
from autodiff.staging.adapt.calls import callee
from autodiff.staging.adapt.replacements import replaces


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


def correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    """The cross-correlation of two matrices, as `scipy.signal.correlate2d`."""
    if not holds_nodes([in1, in2, fillvalue]):
        return signal.correlate2d(in1, in2, mode, boundary, fillvalue)
    a, b = as_array(in1), as_array(in2)
    return np.flip(convolve2d(np.flip(a), np.conj(b), mode, boundary, fillvalue))


def upfirdn(
    h: Any, x: Any, up: int = 1, down: int = 1, axis: int = -1, mode: str = "constant", cval: Any = 0
) -> Array:
    """Upsample, filter and downsample, as `scipy.signal.upfirdn`. Tracked signals go on as zeros."""
    if not holds_nodes([h, x, cval]):
        return signal.upfirdn(h, x, up, down, axis, mode, cval)
    if mode != "constant" or holds_nodes([cval]) or cval != 0:
        raise LostDerivativeError(
            "With tracked values, upfirdn and resample_poly pad only with zeros. Pad with np.pad first."
        )
    h, x = as_inexact(h), np.moveaxis(as_inexact(x), axis, -1)
    signal.upfirdn(np.ones(h.shape), [1.0], up, down)  # SciPy's checks
    # Each phase of the filter gives every `up`-th sample of the result, so no zeros are multiplied.
    taps = np.pad(h, (0, -len(h) % up)).reshape(-1, up)
    phases = [convolve(x, taps[:, k].reshape(*[1] * (x.ndim - 1), -1)) for k in range(up)]
    full = np.stack(phases, -1).reshape(*x.shape[:-1], -1)
    return np.moveaxis(full[..., : (x.shape[-1] - 1) * up + len(h) : down], -1, axis)


@replaces(sigtools._medfilt2d)
def _median(image: Array, size: Any) -> Array:
    return callee(ndimage.median_filter)(image, size, mode="constant")
