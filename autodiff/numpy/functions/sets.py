"""NumPy's partitions, unique elements and set routines.

Each finds indices and then gathers, so the derivative follows an element to its place. Where equal elements
merge into one, it goes to the first of them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.discrete import without_derivative
from autodiff.numpy.dispatch import implements
from autodiff.numpy.functions.selection import sort, take, take_by_rank
from autodiff.numpy.layouts import in_order, in_order_of
from autodiff.numpy.operands import ArrayLike
from autodiff.numpy.reductions import as_dtype


def _partition_order(a: Array, kth: Array, axis: int, kind: str) -> Array:
    """Where each element of `np.partition` came from. `np.argpartition` arranges them differently."""
    arranged = np.partition(a, kth, axis, kind)  # type: ignore[call-overload]
    order = np.empty(a.shape, np.intp)
    np.put_along_axis(order, np.argsort(arranged, axis), np.argsort(a, axis), axis)
    return order


def _first_occurrences(a: Array, axis: int | None, equal_nan: bool, inverse: bool) -> tuple[Array, ...]:
    """The indices, the inverse if it is wanted, and the counts of `np.unique`."""
    if inverse or axis is not None or not np.size(a) or np.isnan(a).any():
        return tuple(np.unique(a, True, inverse, True, axis, equal_nan=equal_nan)[1:])  # type: ignore[call-overload]
    # NumPy sorts stably, which is several times slower than finding the least index in each run afterwards.
    order, ranked = np.argsort(a, None), np.sort(a, None)
    changes = ranked[1:] != ranked[:-1]
    if changes.all():
        return order, np.ones_like(order)
    starts = np.flatnonzero(np.append(True, changes))
    return np.minimum.reduceat(order, starts), np.diff(starts, append=order.size)


partition_order = Primitive(_partition_order)
first_occurrences = Primitive(_first_occurrences)


@implements(np.partition)
def partition(
    a: Any, kth: ArrayLike, axis: int | None = -1, kind: str = "introselect", order: str | None = None
) -> Array:
    if order is not None:
        raise ValueError("Cannot specify order when the array has no fields.")
    a = np.ravel(a) if axis is None else as_array(a)
    axis = normalize_axis_index(0 if axis is None else axis, a.ndim)
    return in_order_of(take_by_rank(a, partition_order(a, as_array(kth), axis=axis, kind=kind), axis), a)


@implements(np.sort_complex)
def sort_complex(a: ArrayLike) -> Array:
    a = as_array(a)
    return as_dtype(sort(a), np.sort_complex(np.empty(0, a.dtype)).dtype)


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The result is always sorted, which ``sorted=False`` allows too."""
    ar = as_array(ar)
    firsts, *inverse, counts = first_occurrences(
        ar, axis=axis, equal_nan=equal_nan, inverse=bool(return_inverse)
    )
    values = take(ar, firsts, axis)
    if axis is not None and values.ndim > 1:
        values = in_order(values, [axis % ar.ndim, *[k for k in range(ar.ndim) if k != axis % ar.ndim]])
    extras = [firsts] * bool(return_index) + inverse + [counts] * bool(return_counts)
    return (values, *extras) if extras else values


@implements(np.unique_values)
def unique_values(x: ArrayLike) -> Array:
    return unique(x, equal_nan=False)


def _register_named(function: Callable[..., Any], *wanted: bool) -> None:
    named_tuple = type(function(np.empty(0)))
    implements(function)(lambda x: named_tuple(*unique(x, *wanted, equal_nan=False)))  # type: ignore[arg-type]


_register_named(np.unique_all, True, True, True)
_register_named(np.unique_inverse, False, True, False)
_register_named(np.unique_counts, False, False, True)


def _members(a: ArrayLike, assume_unique: bool) -> Array:
    return np.ravel(as_array(a)) if assume_unique else unique(a)


@implements(np.union1d)
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    return unique(np.concatenate((as_array(ar1), as_array(ar2)), axis=None))


@implements(np.intersect1d)
def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    (a, in_a), (b, in_b) = unique(ar1, True), unique(ar2, True)
    shared = np.flatnonzero(np.isin(a, b))
    values = as_dtype(take(a, shared), np.result_type(a.dtype, b.dtype))
    if not return_indices:
        return values
    return values, take(in_a, shared), take(in_b, np.flatnonzero(np.isin(b, a)))


@implements(np.setdiff1d)
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    a = _members(ar1, assume_unique)
    return np.compress(np.isin(a, as_array(ar2), invert=True), a)


@implements(np.setxor1d)
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    a, b = _members(ar1, assume_unique), _members(ar2, assume_unique)
    return sort(np.concatenate((setdiff1d(a, b, True), setdiff1d(b, a, True))))


if "in1d" in vars(np):  # until NumPy 2.4
    without_derivative(vars(np)["in1d"])
