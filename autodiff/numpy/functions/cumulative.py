"""NumPy's running sums and products, and the differences that undo a running sum."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.numpy.layouts import in_order_of
from autodiff.numpy.operands import ArrayLike, Axis, DTypeLike, Output
from autodiff.numpy.reductions import UNSET, as_dtype, deliver, reduced_axes, working_dtype
from autodiff.numpy.shapes import flat
from autodiff.primitives import reductions as primitives
from autodiff.primitives.shapes import broadcast, concatenate, reshape


def _register(ufunc: np.ufunc, primitive: Primitive, classic: Callable, standard: Callable) -> None:
    """NumPy spells each running total in three ways, which differ in what they make of `axis`."""

    @implements(standard)
    def cumulative(
        x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: bool = False
    ) -> Array:
        x = as_array(x)
        if axis is None and x.ndim > 1:
            raise ValueError("For arrays which have more than one dimension, the axis argument is required.")
        x = x if x.ndim else reshape(x, shape=(1,))
        axis, dtype = normalize_axis_index(0 if axis is None else axis, x.ndim), working_dtype(x, dtype, out)
        result = as_dtype(primitive(as_dtype(x, dtype), axis=axis), dtype)
        if include_initial:
            start = np.full(primitives.kept_shape(x.shape, (axis,)), ufunc.identity, result.dtype)
            result = in_order_of(concatenate(start, result, axis=axis), result)
        return deliver(result, out, primitive.name)

    @implements(classic)
    def flattening(a: ArrayLike, axis: Axis = None, dtype: DTypeLike = None, out: Output = None) -> Array:
        a = as_array(a)
        return cumulative(flat(a) if axis is None else a, axis=axis, dtype=dtype, out=out)

    @implements(ufunc.accumulate)
    def accumulate(array: ArrayLike, axis: Axis = 0, dtype: DTypeLike = None, out: Output = None) -> Array:
        array = as_array(array)
        if not array.ndim:
            raise TypeError("cannot accumulate on a scalar")
        axes = reduced_axes(array, axis)
        if len(axes) != 1:
            raise ValueError("accumulate does not allow multiple axes")
        return cumulative(array, axis=axes[0], dtype=dtype, out=out)


_register(np.add, primitives.cumsum, np.cumsum, np.cumulative_sum)
_register(np.multiply, primitives.cumprod, np.cumprod, np.cumulative_prod)


@implements(np.diff)
def diff(a: ArrayLike, n: int = 1, axis: int = -1, prepend: Any = UNSET, append: Any = UNSET) -> Array:
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n!r}")
    a = as_array(a)
    if not a.ndim:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = normalize_axis_index(axis, a.ndim)
    parts = [as_array(part) for part in (prepend, a, append) if part is not UNSET]
    if len(parts) > 1:
        edge = primitives.kept_shape(a.shape, (axis,))
        a = concatenate(*[part if part.ndim else broadcast(part, shape=edge) for part in parts], axis=axis)
    before, subtract = (slice(None),) * axis, np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = subtract(a[(*before, slice(1, None))], a[(*before, slice(-1))])
    return a
