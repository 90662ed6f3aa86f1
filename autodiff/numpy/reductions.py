"""NumPy's reductions: sums, products and extrema, with all their options."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, as_where
from autodiff.numpy.discrete import without_derivative
from autodiff.numpy.dispatch import implements, store
from autodiff.numpy.layouts import in_order_left_by
from autodiff.numpy.operands import ArrayLike, Axis, DTypeLike, Output
from autodiff.numpy.quirks import UNSET
from autodiff.primitives import reductions as primitives
from autodiff.primitives.reductions import Axes
from autodiff.primitives.shapes import broadcast, cast, concatenate, reshape

for _function in (np.all, np.any, np.argmax, np.argmin, np.argsort, np.count_nonzero):
    without_derivative(_function, has_axis=True)
without_derivative(np.nonzero)


def reduced_axes(a: Array, axis: Any) -> Axes:
    """An ``axis=`` argument as the primitives want it."""
    if axis is None:
        return tuple(range(a.ndim))
    if not isinstance(axis, tuple):
        return (normalize_axis_index(axis, a.ndim),)
    axes = {normalize_axis_index(k, a.ndim) for k in axis}
    if len(axes) < len(axis):
        raise ValueError(f"duplicate value in 'axis': {axis}")
    return tuple(sorted(axes))


def as_dtype(a: Array, dtype: DTypeLike) -> Array:
    """`a` in the given dtype, if one is given."""
    return a if dtype is None or a.dtype == dtype else cast(a, dtype=np.dtype(dtype))


def working_dtype(a: Array, dtype: Any, out: Any) -> Any:
    """The dtype in which NumPy reduces or accumulates, or None for the operation's own choice."""
    return np.result_type(a.dtype, out.dtype) if dtype is None and hasattr(out, "dtype") else dtype


def deliver(result: Array, out: Output, name: str) -> Array:
    """Honour the ``out=`` of a reduction, which unlike that of a ufunc takes any cast."""
    return result if out is None else store(as_dtype(result, getattr(out, "dtype", None)), out, name)


def as_mask(where: ArrayLike, a: Array) -> Array:
    """A ``where=`` argument as booleans in the shape of `a`, or None if it leaves nothing out."""
    if where is True or where is UNSET:
        return None
    return broadcast(as_dtype(as_where(where), bool), shape=a.shape)


def _neutral(ufunc: np.ufunc, dtype: np.dtype) -> Array:
    """The element that changes no result of `ufunc`."""
    if ufunc.identity is not None:
        return dtype.type(ufunc.identity)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        high = {"b": True, "f": np.inf, "c": complex(np.inf, np.inf)}[dtype.kind]  # type: ignore[assignment]
        low = False if dtype.kind == "b" else -high
    return dtype.type(low if ufunc is np.maximum else high)


def _start_from(initial: ArrayLike, ufunc: np.ufunc, primitive: Primitive, a: Array, axes: Axes) -> Array:
    """Reduce `a` with one more element."""
    initial = as_array(initial)
    if initial.ndim:
        raise ValueError(f"initial= must be a scalar, but has shape {initial.shape}.")
    if ufunc.identity is not None:
        result = primitive(a, axis=axes)
        return ufunc(as_dtype(initial, result.dtype), result)
    # An extremum takes it in with the rest, so that it has an equal share in a tie, and `a` may be empty.
    rows = primitives.merge_axes(a, axes)
    column = broadcast(as_dtype(initial, a.dtype), shape=(*rows.shape[:-1], 1))
    result = primitive(concatenate(column, rows, axis=rows.ndim - 1), axis=(rows.ndim - 1,))
    return in_order_left_by(result, a, axes)


def _reduction(ufunc: np.ufunc, primitive: Primitive) -> Callable[..., Array]:
    """Build the function with the signature of `np.sum` for a ufunc, and register its `reduce` method."""

    def reduce(
        a: Any,
        axis: Axis = None,
        dtype: DTypeLike = None,
        out: Output = None,
        keepdims: bool = UNSET,
        initial: ArrayLike = UNSET,
        where: ArrayLike = UNSET,
    ) -> Array:
        a = as_array(a)
        # A ufunc lets a scalar be reduced along its "first" or "last" axis.
        axes = () if axis in (0, -1) and not a.ndim else reduced_axes(a, axis)
        if dtype is out is None and keepdims is initial is where is UNSET:
            return primitive(a, axis=axes)

        dtype, mask = working_dtype(a, dtype, out), as_mask(where, a)
        a, has_initial = as_dtype(a, dtype), initial is not UNSET and initial is not None
        has_start = has_initial or (initial is UNSET and ufunc.identity is not None)
        if not has_start and (mask is not None or any(a.shape[k] == 0 for k in axes)):
            raise ValueError(f"{primitive.name} needs initial= to use where= or to reduce an empty axis.")
        if mask is not None:
            a = np.where(mask, a, _neutral(ufunc, a.dtype))
        result = _start_from(initial, ufunc, primitive, a, axes) if has_initial else primitive(a, axis=axes)
        if keepdims is not UNSET and keepdims:
            result = reshape(result, shape=primitives.kept_shape(a.shape, axes))
        return deliver(as_dtype(result, dtype), out, primitive.name)

    implements(ufunc.reduce)(partial(reduce, axis=0))
    return reduce


sum_ = implements(np.sum)(_reduction(np.add, primitives.sum_))
prod = implements(np.prod)(_reduction(np.multiply, primitives.prod))
_largest = _reduction(np.maximum, primitives.max_)
_smallest = _reduction(np.minimum, primitives.min_)


@implements(np.max, np.amax)
def max_(
    a: ArrayLike,
    axis: Axis = None,
    out: Output = None,
    keepdims: bool = UNSET,
    initial: ArrayLike = UNSET,
    where: ArrayLike = UNSET,
) -> Array:
    return _largest(a, axis, None, out, keepdims, initial, where)


@implements(np.min, np.amin)
def min_(
    a: ArrayLike,
    axis: Axis = None,
    out: Output = None,
    keepdims: bool = UNSET,
    initial: ArrayLike = UNSET,
    where: ArrayLike = UNSET,
) -> Array:
    return _smallest(a, axis, None, out, keepdims, initial, where)


@implements(np.ptp)
def ptp(a: ArrayLike, axis: Axis = None, out: Output = None, keepdims: bool = UNSET) -> Array:
    a = as_array(a)
    return store(np.subtract(max_(a, axis, None, keepdims), min_(a, axis, None, keepdims)), out, "ptp")
