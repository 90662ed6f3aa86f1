"""NumPy's functions that lay out points: ranges, meshes and tables of powers."""

import math
import operator
from typing import Any

import numpy as np

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.numpy.functions.joining import common_dtype, concatenate
from autodiff.numpy.layouts import in_order_of
from autodiff.numpy.operands import ArrayLike, DTypeLike
from autodiff.primitives.checks import verified


def _with_ends(points: Array, first: Array, last: Array) -> Array:
    """Points whose ends, where they are given, are exact and not the result of rounding."""
    ends = [[] if end is None else [np.broadcast_to(end, (1, *points.shape[1:]))] for end in (first, last)]
    inner = points[len(ends[0]) : len(points) - len(ends[1])]
    return in_order_of(concatenate([*ends[0], inner, *ends[1]]), points)


@implements(np.linspace)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    if (num := operator.index(num)) < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    inexact = common_dtype([start, stop, 1.0])
    start, stop = as_array(start).astype(inexact), as_array(stop).astype(inexact)
    span, gaps = stop - start, num - bool(endpoint)
    step = span / max(gaps, 1)
    offsets = np.arange(num, dtype=inexact, device=device).reshape(num, *[1] * span.ndim) * step
    points = in_order_of(offsets + start, offsets)
    if endpoint and num > 1:
        points = _with_ends(points, None, stop)
    if dtype is not None:
        points = (np.floor(points) if np.issubdtype(dtype, np.integer) else points).astype(dtype, copy=False)
    points = np.moveaxis(points, 0, axis)
    return (points, step if gaps > 0 else np.nan) if retstep else points


@implements(np.logspace)
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    if np.ndim(base):
        arrays = [as_array(x) for x in (start, stop, base)]
        ndim = max(x.ndim for x in arrays)
        start, stop, base = [x[(None,) * (ndim - x.ndim)] for x in arrays]
        base = np.expand_dims(base, axis)
    points = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return points if dtype is None else points.astype(dtype, copy=False)


@implements(np.geomspace)
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    start, stop = as_array(start), as_array(stop)
    inexact = np.result_type(start.dtype, stop.dtype, 1.0, np.dtype(dtype))
    start, stop = start.astype(inexact), stop.astype(inexact)
    nonzero = (start != 0) & (stop != 0)
    nonzero = verified(nonzero, problem=ValueError, message="Geometric sequence cannot include zero")
    direction = np.sign(start) * nonzero
    sizes = logspace(np.log10(start / direction), np.log10(stop / direction), num, endpoint)
    points = in_order_of(direction * sizes, sizes)
    if num > 0:
        points = _with_ends(points, start, stop if endpoint and num > 1 else None)
    return np.moveaxis(points, 0, axis).astype(inexact if dtype is None else dtype, copy=False)


@implements(np.arange)
def arange(
    start: Any,
    stop: Any = None,
    step: Any = None,
    dtype: DTypeLike = None,
    *,
    device: Any = None,
    like: object = None,
) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    bounds = start, stop, step = [as_array(x) for x in (start, stop, 1 if step is None else step)]
    counts = np.arange(math.ceil((stop - start) / step), device=device)
    dtype = np.result_type(np.intp, *bounds) if dtype is None else dtype
    first = start.astype(dtype)
    return first + counts.astype(dtype) * ((start + step).astype(dtype) - first)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy") -> tuple[Array, ...]:
    lines = [as_array(x) for x in xi]
    outlines = np.meshgrid(*[np.empty(x.size, "V0") for x in lines], sparse=True, indexing=indexing)
    grids = tuple(np.reshape(x, outline.shape) for x, outline in zip(lines, outlines, strict=True))
    if not sparse:
        grids = np.broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


@implements(np.vander)
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    x = as_array(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    x = x.astype(np.promote_types(x.dtype, int), copy=False)
    columns = len(x) if N is None else N
    powers = np.ones((columns, len(x)), x.dtype)[:1]
    # Each round doubles the table: x**(k + j) = x**k * x**j.
    while len(powers) < columns:
        powers = concatenate([powers, powers[: columns - len(powers)] * x])
        x = x * x if len(powers) < columns else x
    return (powers if increasing else powers[::-1]).T.copy()


@implements(np.kaiser)
def kaiser(M: int, beta: Any) -> Array:
    beta = as_array(beta).astype(float)
    return np.i0(beta * np.sqrt(1 - np.linspace(-1, 1, max(M, 0)) ** 2 * (M > 1))) / np.i0(beta)
