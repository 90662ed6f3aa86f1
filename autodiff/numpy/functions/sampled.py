"""NumPy's calculus on sampled functions: interpolation, slopes, integrals and convolutions."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, as_inexact
from autodiff.numpy.dispatch import implements
from autodiff.numpy.functions.selection import take
from autodiff.numpy.layouts import in_order_of
from autodiff.numpy.operands import ArrayLike, Axis
from autodiff.numpy.reductions import as_dtype
from autodiff.primitives.checks import provided
from autodiff.primitives.conventions import current
from autodiff.primitives.convolution import convolution, windows
from autodiff.primitives.kinds import chain
from autodiff.primitives.strictness import interpolation


def _one_period(xp: Array, fp: Array, period: Array) -> tuple[Array, Array]:
    """The knots within one period, in order, with one more beyond each end."""
    order = np.argsort(xp % period)
    xp, fp = take(xp % period, order), take(fp, order)
    return np.concatenate((xp[-1:] - period, xp, xp[:1] + period)), np.concatenate((fp[-1:], fp, fp[:1]))


@implements(np.interp)
def interp(x: ArrayLike, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Array:
    """At a knot the slope is that of the piece to its right, and at the last knot that of the last piece."""
    x, xp, fp = as_array(x), as_array(xp), as_array(fp)
    if "c" in (x.dtype.kind, xp.dtype.kind):
        raise TypeError("The x and xp of interp must be real.")
    if xp.ndim != 1 or xp.shape != fp.shape or (x.size and not xp.size):
        raise ValueError(f"xp and fp must be non-empty vectors of one length, not {xp.shape} and {fp.shape}.")
    x, xp, fp = (
        as_dtype(x, float),
        as_dtype(xp, float),
        as_dtype(fp, complex if fp.dtype.kind == "c" else float),
    )
    if not xp.size:
        return as_dtype(x, fp.dtype).copy()
    if period is not None:
        period = np.abs(provided(as_array(period), period != 0, ValueError, "period must not be zero."))
        x, (xp, fp), left, right = x % period, _one_period(xp, fp, period), None, None

    with np.errstate(all="ignore"):
        widths = np.diff(xp)
        # A piece that starts at an infinity stays there, unless it ends at the other one.
        level = (widths == 0) | (np.isinf(fp[:-1]) & ~np.isnan(fp[:-1] + fp[1:]))
        slopes = np.where(level, 0, np.diff(fp) / widths)
        slopes = np.concatenate((slopes, slopes[-1:] if slopes.size else np.zeros(1)))
        piece = np.searchsorted(xp[1:], x, side="right")
        offset = x - take(xp, piece)
        if current().conventions.strict:
            offset = interpolation(offset, offset == 0)
        result = take(fp, piece) + chain(offset, take(slopes, piece))
    for outside, given, end in ((x < xp[0], left, fp[0]), (x > xp[-1], right, fp[-1])):
        result = np.where(outside, end if given is None else as_dtype(as_array(given), fp.dtype), result)
    return (np.where(np.isnan(x), np.nan, result) if xp.size > 1 else result)[()]


def _slopes_on_even_grid(f: Array, h: Array, edge_order: int) -> tuple[Array, Array, Array]:
    inner = (f[2:] - f[:-2]) / (2.0 * h)
    if edge_order == 1:
        return (f[1:2] - f[:1]) / h, inner, (f[-1:] - f[-2:-1]) / h
    first = (-1.5 * f[:1] + 2.0 * f[1:2] - 0.5 * f[2:3]) / h
    return first, inner, (0.5 * f[-3:-2] - 2.0 * f[-2:-1] + 1.5 * f[-1:]) / h


def _slopes_on_any_grid(f: Array, x: Array, edge_order: int) -> tuple[Array, Array, Array]:
    """The slopes of the parabola through each three points, from Newton's divided differences."""
    h = np.diff(x).reshape(x.size - 1, *[1] * (f.ndim - 1))
    chords = (f[1:] - f[:-1]) / h
    bends = (chords[1:] - chords[:-1]) / (h[1:] + h[:-1])
    inner = chords[:-1] + bends * h[:-1]
    if edge_order == 1:
        return chords[:1], inner, chords[-1:]
    return chords[:1] - bends[:1] * h[:1], inner, chords[-1:] + bends[-1:] * h[-1:]


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Axis = None, edge_order: int = 1) -> Any:
    f = as_inexact(f)
    axes = tuple(range(f.ndim)) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = [settle(h) for h in varargs or [1.0]]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient needs one scalar spacing, or a spacing for each of {len(axes)} axes.")
    if edge_order > 2:
        raise ValueError("edge_order must be 1 or 2.")
    results = []
    for k, h in zip(axes, spacings):
        if np.shape(h) not in ((), (f.shape[k],)):
            raise ValueError(f"The spacing of axis {k} must be a scalar or {f.shape[k]} coordinates.")
        if f.shape[k] <= edge_order:
            raise ValueError(f"gradient needs at least edge_order + 1 elements along axis {k}.")
        lines = np.moveaxis(f, k, 0)
        if np.ndim(h):
            parts = _slopes_on_any_grid(lines, as_inexact(h), edge_order)
        else:
            parts = _slopes_on_even_grid(lines, h, edge_order)
        slopes = np.concatenate([np.moveaxis(part, 0, k) for part in parts], k)
        results.append(in_order_of(as_dtype(slopes, f.dtype), f))
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.trapezoid)
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = as_array(y)
    before = (slice(None),) * range(y.ndim)[axis]
    if x is None:
        widths = settle(dx)
    elif (x := as_array(x)).ndim == 1:
        widths = np.diff(x)[(..., *[None] * (y.ndim - len(before) - 1))]
    else:
        widths = np.diff(x, axis=axis)
    return np.sum(widths * (y[(*before, slice(1, None))] + y[(*before, slice(-1))]) / 2.0, axis)


def _operands(a: Any, v: ArrayLike, mode: Any) -> tuple[Array, Array, str]:
    """Two vectors of one dtype, and the mode by its name."""
    a, v = as_array(a), as_array(v)
    if a.ndim != 1 or v.ndim != 1 or not (a.size and v.size):
        raise ValueError(f"Expected two non-empty vectors, but got shapes {a.shape} and {v.shape}.")
    length = np.convolve(np.zeros(2), np.zeros(2), mode).size  # NumPy knows the spellings of a mode
    dtype = np.result_type(a.dtype, v.dtype)
    return as_dtype(a, dtype), as_dtype(v, dtype), ("valid", "same", "full")[length - 1]


@implements(np.convolve)
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Array:
    a, v, mode = _operands(np.atleast_1d(as_array(a)), np.atleast_1d(as_array(v)), mode)
    start, length = windows(a.size, v.size)[mode]
    return convolution(a, v, start=start, length=length)


@implements(np.correlate)
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Array:
    a, v, mode = _operands(a, v, mode)
    start, length = windows(a.size, v.size)[mode]
    if mode == "same" and a.size < v.size:
        start = a.size // 2  # NumPy swaps the two and reverses the result, which moves an uneven centre
    return convolution(a, (np.conj(v) if v.dtype.kind == "c" else v)[::-1], start=start, length=length)
