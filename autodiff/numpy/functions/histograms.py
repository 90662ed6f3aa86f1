"""NumPy's counts and histograms.

Which bin a sample falls in has no derivative. The weights have one, and so have the edges, which follow the
extreme samples unless a range is given, and a density, which follows both.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.numpy.functions.selection import take
from autodiff.numpy.operands import ArrayLike, DTypeLike
from autodiff.numpy.reductions import as_dtype
from autodiff.primitives.checks import provided
from autodiff.primitives.kinds import Linear


def _bin_sums(weights: Array, bins: Array, minlength: int) -> Array:
    return np.bincount(bins, weights, minlength).astype(float, copy=False)


def _estimated_bins(a: Array, *limits: Array, estimator: str) -> Array:
    return np.intp(np.histogram_bin_edges(a, estimator, limits or None).size - 1)  # type: ignore[arg-type]


bin_sums = Linear(_bin_sums, lambda g, weights, bins, minlength: take(g, bins))
estimated_bins = Primitive(_estimated_bins)


@implements(np.bincount)
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Array:
    x = np.empty(0, np.intp) if isinstance(x, (list, tuple)) and not x else as_array(x)
    if weights is None:
        return bin_sums(np.ones(x.shape), x, minlength=minlength).astype(np.intp)
    weights = as_array(weights)
    if not np.can_cast(weights.dtype, float):
        raise TypeError(f"The weights of bincount must fit in float64, but they are {weights.dtype}.")
    return bin_sums(as_dtype(weights, float), x, minlength=minlength)


def _even_edges(a: Array, count: int, limits: Any) -> Array:
    if count < 1:
        raise ValueError(f"The number of bins must be positive, not {count}.")
    if limits is None:
        limits = (np.min(a), np.max(a)) if a.size else (0, 1)
    low, high = limits
    sound = np.isfinite(low) & np.isfinite(high) & (low <= high)
    margin = provided(as_array(low == high), sound, ValueError, "The range must be finite and in order.")
    margin = margin.astype(np.result_type(low, high, 0.0)) / 2
    return np.linspace(low - margin, high + margin, count + 1)


def _given_edges(bins: Any) -> Array:
    edges = as_array(bins)
    if edges.ndim != 1:
        raise ValueError(f"The edges of bins must be a vector, but have shape {edges.shape}.")
    return provided(edges, ~(edges[:-1] > edges[1:]), ValueError, "The edges of bins must increase.")


def _totals(columns: Sequence[Array], edges: Sequence[Array], weights: Array, dtype: DTypeLike) -> Array:
    """The count or weight in each cell. Each axis gets a spare bin at either end for what falls outside."""
    shape, cell = [each.size + 1 for each in edges], np.intp(0)
    for column, each, size in zip(columns, edges, shape):
        cell = cell * size + (np.searchsorted(each, column, side="right") - (column == each[-1]))
    size = math.prod(shape)
    if weights is not None and weights.dtype.kind == "c":
        totals = bincount(cell, weights.real, size) + 1j * bincount(cell, weights.imag, size)
    else:
        totals = bincount(cell, weights, size)
    return as_dtype(totals, dtype).reshape(shape)[(slice(1, -1),) * len(shape)]


@implements(np.histogram_bin_edges)
def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None
) -> Array:
    a = as_array(a)
    if weights is not None and as_array(weights).shape != a.shape:
        raise ValueError("The weights must have the same shape as a.")
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError("The number of bins cannot be estimated for weighted data.")
        bins = int(estimated_bins(a, *(() if range is None else range), estimator=bins))
    if as_array(bins).ndim:
        return _given_edges(bins)
    dtype = np.result_type(a.dtype, *(() if range is None else range), 0.0)
    return as_dtype(_even_edges(a, operator.index(bins), range), dtype)


@implements(np.histogram)
def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array]:
    edges, samples = histogram_bin_edges(a, bins, range, weights), np.ravel(as_array(a))
    if weights is None:
        totals = _totals([samples], [edges], None, np.intp)
    else:
        weights = np.ravel(as_array(weights))
        totals = _totals([samples], [edges], weights, weights.dtype)
    return totals / as_dtype(np.diff(edges), float) / np.sum(totals) if density else totals, edges


@implements(np.histogramdd)
def histogramdd(
    sample: Any,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, list[Array]]:
    # An array has a row for each sample, but a sequence has one for each coordinate.
    is_table = getattr(sample, "ndim", 0) == 2
    columns = list(as_array(sample).T if is_table else np.atleast_2d(as_array(sample)))
    if not isinstance(bins, (list, tuple)) and not np.ndim(bins):
        bins = [bins] * len(columns)
    limits = [None] * len(columns) if range is None else range
    if not len(bins) == len(limits) == len(columns):
        raise ValueError(f"bins and range need an entry for each of the {len(columns)} coordinates.")
    edges = [
        _given_edges(each) if as_array(each).ndim else _even_edges(column, operator.index(each), ends)
        for column, each, ends in zip(columns, bins, limits)
    ]
    if weights is not None and (weights := as_array(weights)).dtype.kind == "c":
        raise TypeError("The weights of a histogram in several dimensions must be real.")
    totals = _totals(columns, edges, weights, float)
    if density:
        totals = totals / np.sum(totals)
        for k, each in enumerate(edges):
            totals = totals / np.diff(each)[(..., *[None] * (len(edges) - k - 1))]
    return totals, edges


@implements(np.histogram2d)
def histogram2d(
    x: Any,
    y: Any,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, ...]:
    if len(x) != len(y):
        raise ValueError("x and y must have the same length.")
    if (isinstance(bins, (list, tuple)) or np.ndim(bins)) and len(bins) not in (1, 2):
        bins = [bins, bins]
    totals, edges = histogramdd([x, y], bins, range, density, weights)
    return totals, *edges
