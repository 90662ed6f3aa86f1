"""`numpy.fft`: every transform is a series of transforms along single axes."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.errors import warn
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements, store
from autodiff.numpy.layouts import in_order_of
from autodiff.numpy.operands import ArrayLike, Axis, Output
from autodiff.primitives.fft import OPPOSITE, fft, ifft, irfft, rfft


def _scaling(norm: Any) -> str:
    if norm is not None and norm not in OPPOSITE:
        raise ValueError(f'Invalid norm value {norm!r}; should be "backward", "ortho" or "forward".')
    return norm or "backward"


def _along(transform: Primitive, a: Array, n: int, axis: int, norm: Any) -> Array:
    axis = normalize_axis_index(axis, a.ndim)
    length = a.shape[axis]
    if n is None:
        n = 2 * (length - 1) if transform is irfft else length
    if (n := operator.index(n)) < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    needed = n // 2 + 1 if transform is irfft else n
    if needed < length:
        a = a[(*[slice(None)] * axis, slice(needed))]
    elif needed > length:
        padding = np.zeros((*a.shape[:axis], needed - length, *a.shape[axis + 1 :]), a.dtype)
        a = in_order_of(np.concatenate([a, padding], axis), a)
    return transform(a, n=n, axis=axis, norm=_scaling(norm))


def _deliver(result: Array, out: Output, name: str) -> Array:
    if out is not None:
        np.positive(np.empty(0, result.dtype), out=np.empty(0, out.dtype))  # a ufunc's check of the cast
    return store(result, out, name)


def _of_one_axis(transform: Primitive) -> Callable[..., Array]:
    def run(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Array:
        return _deliver(_along(transform, as_array(a), n, axis, norm), out, transform.name)

    return run


def _lengths(a: Array, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """Each length with its axis. None stands for the default of a transform along one axis."""
    if axes is None:
        if s is not None:
            warn("`axes` should not be `None` if `s` is not `None`. Name the axes.", DeprecationWarning)
        axes = range(-(a.ndim if s is None else len(s)), 0)
    if s is None:
        return [(None, axis) for axis in axes]
    if len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    if any(n is None for n in s):
        warn("`None` in `s` is deprecated. Give each length, or leave `s` out.", DeprecationWarning)
    return [(a.shape[axis] if n == -1 else n, axis) for n, axis in zip(s, axes, strict=True)]


def _of_many_axes(last: Primitive, others: Primitive, default_axes: Any) -> Callable[..., Array]:
    def run(a: Any, s: Any = None, axes: Any = default_axes, norm: Any = None, out: Any = None) -> Array:
        a = as_array(a)
        lengths = _lengths(a, s, axes)
        steps = [(others, *pair) for pair in lengths]
        if last is not others:
            steps[-1] = (last, *lengths[-1])
        for transform, n, axis in steps if last is irfft else reversed(steps):
            a = _along(transform, a, n, axis, norm)
        return _deliver(a, out, f"{last.name}n")

    return run


for _last, _others in [(fft, fft), (ifft, ifft), (rfft, fft), (irfft, ifft)]:
    implements(getattr(np.fft, _last.name))(_of_one_axis(_last))
    implements(getattr(np.fft, f"{_last.name}2"))(_of_many_axes(_last, _others, (-2, -1)))
    implements(getattr(np.fft, f"{_last.name}n"))(_of_many_axes(_last, _others, None))


@implements(np.fft.hfft)
def hfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Array:
    return _deliver(_along(irfft, np.conj(as_array(a)), n, axis, OPPOSITE[_scaling(norm)]), out, "hfft")


@implements(np.fft.ihfft)
def ihfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Array:
    return _deliver(np.conj(_along(rfft, as_array(a), n, axis, OPPOSITE[_scaling(norm)])), out, "ihfft")


def _shifted(x: ArrayLike, axes: Axis, sign: int) -> Array:
    x = as_array(x)
    axes = tuple(range(x.ndim) if axes is None else np.ravel(axes).tolist())
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


@implements(np.fft.fftshift)
def fftshift(x: ArrayLike, axes: Axis = None) -> Array:
    return _shifted(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: ArrayLike, axes: Axis = None) -> Array:
    return _shifted(x, axes, -1)
