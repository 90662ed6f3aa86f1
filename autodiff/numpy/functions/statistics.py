"""NumPy's means, variances and standard deviations."""

import math

import numpy as np

from autodiff.core.errors import warn
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.numpy.operands import ArrayLike, Axis, DTypeLike, Output
from autodiff.numpy.reductions import UNSET, as_dtype, as_mask, deliver, reduced_axes, sum_, working_dtype
from autodiff.primitives.reductions import length


def _count(a: Array, axis: Axis, keepdims: bool, where: ArrayLike) -> Array:
    """How many elements go into each result: a Python integer, unless there is a mask."""
    mask = as_mask(where, a)
    if mask is not None:
        return sum_(mask, axis, keepdims=keepdims)
    return math.prod([a.shape[k] for k in reduced_axes(a, axis)])


def _divide(total: Array, count: Array, complaint: str) -> Array:
    if type(count) in (int, float, np.float64) and count == 0:
        warn(complaint, RuntimeWarning)
    return as_dtype(total / count, total.dtype)


@implements(np.mean)
def mean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: Output = None,
    keepdims: bool = UNSET,
    *,
    where: ArrayLike = UNSET,
) -> Array:
    a = as_array(a)
    final = None
    if dtype is None and a.dtype.kind in "biu":
        dtype = np.float64
    elif dtype is None and a.dtype == np.float16:
        dtype, final = np.float32, a.dtype  # the sum would soon overflow in half precision
    count = _count(a, axis, keepdims, where)
    total = sum_(a, axis, working_dtype(a, dtype, out), None, keepdims, UNSET, where)
    result = _divide(total, count, "Mean of empty slice")
    return as_dtype(result, final) if out is None else deliver(result, out, "mean")


@implements(np.var)
def var(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: Output = None,
    ddof: float = 0,
    keepdims: bool = UNSET,
    *,
    where: ArrayLike = UNSET,
    mean: ArrayLike = UNSET,
    correction: float = UNSET,
) -> Array:
    if correction is not UNSET:
        if ddof != 0:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        ddof = correction
    a, complaint = as_array(a), "Degrees of freedom <= 0 for slice"
    if dtype is None and a.dtype.kind in "biu":
        dtype = np.float64
    if mean is UNSET or mean is None:
        mean = _divide(
            sum_(a, axis, dtype, keepdims=True, where=where), _count(a, axis, True, where), complaint
        )
    deviation = a - settle(mean)
    if deviation.dtype.kind == "c":
        squares = np.square(deviation.real) + np.square(deviation.imag)
    else:
        squares = np.square(deviation)
    freedom = _count(a, axis, keepdims, where) - ddof
    freedom = max(freedom, 0) if type(freedom) in (int, float, np.float64) else np.maximum(freedom, 0)
    total = sum_(squares, axis, working_dtype(squares, dtype, out), keepdims=keepdims, where=where)
    return deliver(_divide(total, freedom, complaint), out, "var")


@implements(np.std)
def std(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: Output = None,
    ddof: float = 0,
    keepdims: bool = UNSET,
    *,
    where: ArrayLike = UNSET,
    mean: ArrayLike = UNSET,
    correction: float = UNSET,
) -> Array:
    variance = var(a, axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction)
    return deliver(as_dtype(length(variance), variance.dtype), out, "std")
