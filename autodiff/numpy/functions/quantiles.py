"""NumPy's medians, quantiles and percentiles, with and without NaNs.

Each picks one or two elements by rank, and the derivative goes to those. Of equal elements, one is picked.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, is_weak
from autodiff.numpy.dispatch import implements
from autodiff.numpy.functions.averages import aligned_weights, listed_axes
from autodiff.numpy.functions.selection import take_along_axis, take_by_rank
from autodiff.numpy.layouts import in_order
from autodiff.numpy.operands import ArrayLike, Axis, Output
from autodiff.numpy.reductions import UNSET, as_dtype, deliver, reduced_axes
from autodiff.primitives.batching import by_shifting_axes
from autodiff.primitives.checks import provided, verified
from autodiff.primitives.kinds import chain
from autodiff.primitives.reductions import kept_shape, merge_axes


def _ranked(rows: Array, ranks: Array) -> Array:
    """Where in each row the elements of the given ranks are. NaNs rank last."""
    wanted = np.unique(ranks)
    few = 0 < wanted.size <= 8  # beyond that, one sort is cheaper than a selection for each
    order = np.argpartition(rows, wanted, axis=-1) if few else np.argsort(rows, axis=-1)
    return np.take_along_axis(order, ranks, -1)


ranked = Primitive(_ranked, batch=by_shifting_axes)


def _continuous(alpha: float, beta: float) -> Callable[[Array, Array], Array]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


_POSITIONS: dict[str, Callable[[Array, Array], Array]] = {
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q - 1) + 1) / 2,
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "interpolated_inverted_cdf": _continuous(0, 1),
    "hazen": _continuous(1 / 2, 1 / 2),
    "weibull": _continuous(0, 0),
    "linear": lambda n, q: (n - 1) * q,
    "median_unbiased": _continuous(1 / 3, 1 / 3),
    "normal_unbiased": _continuous(3 / 8, 3 / 8),
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "nearest": lambda n, q: np.rint((n - 1) * q),
}
"""For each method, the fractional rank of quantile q among n elements, counted from 0."""

_DISCRETE = ("inverted_cdf", "closest_observation", "lower", "higher", "nearest")


def _count(rows: Array) -> Array:
    return np.count_nonzero(rows == rows, axis=-1, keepdims=True)


def _pick(rows: Array, count: Array, skips_nans: bool, *ranks: Array) -> list[Array]:
    """The elements of some ranks. Unless NaNs are skipped, a row that has one gives nothing else."""
    joined = np.maximum(np.concatenate(ranks, axis=-1), 0).astype(np.intp)
    if not skips_nans:
        joined = np.where(count < rows.shape[-1], rows.shape[-1] - 1, joined)
    picked = take_by_rank(rows, ranked(rows, joined), -1)
    if skips_nans and rows.dtype.kind in "fc":
        any_left = verified(count > 0, problem=RuntimeWarning, message="All-NaN slice encountered")
        picked = np.where(any_left, picked, np.nan)
    return np.split(picked, len(ranks), axis=-1)


def _interpolated(rows: Array, q: Array, method: str, skips_nans: bool, dtype: np.dtype) -> Array:
    count = _count(rows)
    position, last = _POSITIONS[method](count.astype(q.dtype), q), np.maximum(count - 1, 0)
    # Unlike `clip`, this leaves q its whole one-sided slope at either end.
    position = np.where(position < 0, 0, np.where(position > last, last, position))
    if method in _DISCRETE:
        return _pick(rows, count, skips_nans, position)[0]
    below = np.minimum(position.astype(np.intp), np.maximum(last - 1, 0))
    pair = _pick(rows, count, skips_nans, below, np.minimum(below + 1, last))
    low, high, t = [as_dtype(x, np.result_type(dtype, 0.0)) for x in (*pair, position - below)]
    # Starting from the nearer element makes both ends exact.
    return np.where(t < 0.5, low, high) + chain(np.where(t < 0.5, t, t - 1), high - low)


def _weighted(rows: Array, q: Array, weights: Array, skips_nans: bool) -> Array:
    """The first element at which the running share of the weight reaches q."""
    weights = provided(weights, ~(weights < 0), ValueError, "Weights must be non-negative.")
    count = _count(rows)
    if skips_nans:
        weights = np.where((rows == rows) | (count == 0), weights, 0)
    running = np.cumsum(take_along_axis(weights, np.argsort(rows, axis=-1), -1), axis=-1, dtype=np.float64)
    total = running[..., -1:]
    total = provided(
        total, np.isfinite(total) & (total > 0), ValueError, "Weights must have a finite sum > 0."
    )
    shares = as_dtype(running / total, q.dtype)[..., None, :]
    ranks = np.count_nonzero((shares < q[:, None]) | (shares == 0), axis=-1)
    return _pick(rows, count, skips_nans, np.minimum(ranks, count - 1))[0]


def _reduced_shape(a: Array, axes: tuple[int, ...], keepdims: bool) -> tuple[int, ...]:
    if keepdims is not UNSET and keepdims:
        return kept_shape(a.shape, axes)
    return tuple([n for k, n in enumerate(a.shape) if k not in axes])


def _register_median(function: Callable[..., Any], skips_nans: bool) -> None:
    @implements(function)
    def median(
        a: ArrayLike,
        axis: Axis = None,
        out: Output = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Array:
        a = as_array(a)
        axes = reduced_axes(a, listed_axes(a, axis))
        rows = merge_axes(a if a.dtype.kind in "fc" else a.astype(float), axes)
        if rows.shape[-1]:
            count = _count(rows)
            low, high = _pick(rows, count, skips_nans, (count - 1) // 2, count // 2)
            result = low / 2 + high / 2  # their sum could overflow
        else:
            result = np.mean(rows, axis=-1, keepdims=True)
        return deliver(result.reshape(_reduced_shape(a, axes, keepdims))[()], out, function.__name__)


def _register_quantile(function: Callable[..., Any], whole: int, skips_nans: bool) -> None:
    @implements(function)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: Any = False,
        *,
        weights: ArrayLike | None = None,
        **old_names: Any,
    ) -> Array:
        example = 0.0 if is_weak(q) else type(q)(0) if type(q) in (int, float) else None
        a, q = as_array(a), as_array(q)
        if example is None:
            example = np.zeros((1,) * q.ndim, q.dtype)
        # NumPy checks the options and tells the dtype.
        unit = None if weights is None else np.ones(1)
        dtype = function(np.zeros(1, a.dtype), example, method=method, weights=unit, **old_names).dtype
        method = old_names.get("interpolation") or method
        levels = np.ravel(q) / whole
        message = f"The q of {function.__name__} must be in the range [0, {whole}]."
        levels = provided(levels, (levels >= 0) & (levels <= 1), ValueError, message)

        axis = listed_axes(a, axis)
        axes = reduced_axes(a, axis)
        rows = merge_axes(a, axes)
        if not rows.shape[-1]:
            if not skips_nans:
                raise IndexError(f"{function.__name__} needs at least one element along the axis.")
            return np.nanmean(a, axis, out=out, keepdims=keepdims)
        if weights is None:
            result = _interpolated(rows, levels, method, skips_nans, dtype)
        else:
            weights = np.broadcast_to(aligned_weights(weights, a, axis), a.shape)
            result = _weighted(rows, levels, merge_axes(weights, axes), skips_nans)
        # NumPy skips NaNs line by line, which leaves the quantiles of each line side by side.
        result = np.moveaxis(in_order(result), -1, 0) if skips_nans else in_order(np.moveaxis(result, -1, 0))
        result = result.reshape(q.shape + _reduced_shape(a, axes, keepdims))
        return deliver(as_dtype(result, dtype)[()], out, function.__name__)


_register_median(np.median, skips_nans=False)
_register_median(np.nanmedian, skips_nans=True)
_register_quantile(np.quantile, 1, skips_nans=False)
_register_quantile(np.nanquantile, 1, skips_nans=True)
_register_quantile(np.percentile, 100, skips_nans=False)
_register_quantile(np.nanpercentile, 100, skips_nans=True)
