"""NumPy's weighted averages, covariances and correlations."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.numpy.operands import ArrayLike, Axis, DTypeLike
from autodiff.numpy.reductions import UNSET, as_dtype
from autodiff.primitives.barrier import barrier
from autodiff.primitives.checks import provided, verified
from autodiff.primitives.elementwise import detach


def listed_axes(a: Array, axis: Axis) -> tuple[int, ...] | None:
    """An ``axis=`` argument as None or a tuple, in the order given."""
    return None if axis is None else normalize_axis_tuple(axis, a.ndim, "axis")


def aligned_weights(weights: ArrayLike, a: Array, axes: tuple[int, ...] | None) -> Array:
    """Weights for all of `a`, or for the given axes of it, in a shape that broadcasts against it."""
    weights = as_array(weights)
    if weights.shape == a.shape:
        return weights
    if axes is None:
        raise TypeError(f"Weights of shape {weights.shape} for an array of shape {a.shape} need an axis.")
    if weights.shape != tuple([a.shape[k] for k in axes]):
        raise ValueError(f"Weights of shape {weights.shape} do not fit axes {axes} of shape {a.shape}.")
    ordered = np.transpose(weights, np.argsort(axes).tolist())
    return ordered.reshape([n if k in axes else 1 for k, n in enumerate(a.shape)])


@implements(np.average)
def average(
    a: ArrayLike,
    axis: Axis = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = UNSET,
) -> Any:
    a = as_array(a)
    axis, keepdims = listed_axes(a, axis), keepdims is not UNSET and keepdims
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        total = result.dtype.type(a.size / result.size)
    else:
        weights = aligned_weights(weights, a, axis)
        dtype = np.result_type(a.dtype, weights.dtype, *["f8"] * (a.dtype.kind in "biu"))
        weights = as_dtype(weights, dtype)
        total = np.sum(weights, axis, keepdims=keepdims)
        total = provided(total, total != 0, ZeroDivisionError, "The weights sum to zero.")
        result = np.sum(a * weights, axis, keepdims=keepdims) / total
    if not returned:
        return result
    return result, total if total.shape == result.shape else np.broadcast_to(total, result.shape).copy()


def _observation_weights(weights: ArrayLike, name: str, count: int) -> Array:
    weights = as_dtype(as_array(weights), float)
    if weights.shape != (count,):
        raise RuntimeError(f"{name} needs one entry for each of {count} observations, not {weights.shape}.")
    return provided(weights, ~(weights < 0), ValueError, f"{name} cannot be negative.")


@implements(np.cov)
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike = None,
) -> Array:
    if ddof is None:
        ddof = 0 if bias else 1
    if ddof != int(ddof):
        raise ValueError("ddof must be an integer.")
    given = [as_array(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ValueError("cov takes arrays with at most 2 dimensions.")
    if dtype is None:
        dtype = np.result_type(*[x.dtype for x in given], np.float64)
    blocks = [np.atleast_2d(as_dtype(x, dtype)) for x in given]
    if not rowvar:
        # NumPy takes a single row for one variable in y, but for one observation in m.
        as_given = [given[0].ndim == 1, blocks[-1].shape[0] == 1]
        blocks = [block if stays else block.T for block, stays in zip(blocks, as_given)]
    if not blocks[0].shape[0]:
        return np.empty((0, 0))
    data = blocks[0] if y is None else np.concatenate(blocks)

    count, weights = data.shape[1], None
    if fweights is not None:
        weights = _observation_weights(fweights, "fweights", count)
        weights = provided(weights, weights == np.rint(weights), TypeError, "fweights must be integers.")
        reason = "cov has no derivative with respect to fweights, which is tracked. Use aweights."
        weights = barrier(weights, reason=reason)
    if aweights is not None:
        aweights = _observation_weights(aweights, "aweights", count)
        weights = aweights if weights is None else weights * aweights
    total = np.float64(count) if weights is None else np.sum(weights)
    freedom = total - (ddof if aweights is None else ddof * np.sum(weights * aweights) / total)
    enough = verified(freedom > 0, problem=RuntimeWarning, message="Degrees of freedom <= 0 for slice")

    centred = as_dtype(data - average(data, 1, weights, keepdims=True), dtype)
    weighted = centred if weights is None else centred * weights
    products = centred @ (np.conj(weighted) if weighted.dtype.kind == "c" else weighted).T
    return np.squeeze(as_dtype(products / np.where(enough, freedom, 0.0), products.dtype))


def _within_one(x: Array) -> Array:
    """Only rounding takes a correlation past 1, so cutting that off must leave the derivative whole."""
    return x - detach(x - np.clip(x, -1, 1))


@implements(np.corrcoef)
def corrcoef(
    x: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    *old: Any,
    dtype: DTypeLike = None,
    **old_names: Any,
) -> Array:
    if old or old_names:  # bias and ddof have no effect: NumPy warns of them, or refuses them
        np.corrcoef([0, 1], None, True, *old, **old_names)
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = np.sqrt(np.diagonal(c).real)
    c = c / spread[:, None] / spread
    return _within_one(c.real) + 1j * _within_one(c.imag) if c.dtype.kind == "c" else _within_one(c)
