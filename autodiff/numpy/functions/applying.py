"""NumPy's functions that work case by case, or apply a user's function to parts of an array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.primitive import as_buffer
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.numpy.functions.joining import common_dtype, stack
from autodiff.numpy.functions.selection import compress
from autodiff.numpy.layouts import in_order
from autodiff.numpy.operands import ArrayLike
from autodiff.numpy.shapes import flat


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    if not len(condlist):
        raise ValueError("select with an empty condition list is not possible")
    dtype = common_dtype([*choicelist, default])
    result = as_array(default).astype(dtype, copy=False)
    for k in reversed(range(len(condlist))):
        condition = as_array(condlist[k])
        if condition.dtype != bool:
            raise TypeError(f"invalid entry {k} in condlist: should be boolean ndarray")
        result = np.where(condition, as_array(choicelist[k]).astype(dtype, copy=False), result)
    return in_order(result)


@implements(np.extract)
def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    return compress(flat(as_array(condition)), arr)


@implements(np.piecewise)
def piecewise(x: ArrayLike, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    """Each function sees only its own elements, as in NumPy, so it need not be elementwise."""
    x = as_array(x)
    is_single = not isinstance(condlist, (list, tuple)) and not np.ndim(condlist)
    if is_single or (x.ndim and not np.ndim(condlist[0])):
        condlist = [condlist]
    conditions = [as_array(condition).astype(bool) for condition in condlist]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(stack(conditions), axis=0))
    elif len(funclist) != (n := len(conditions)):
        raise ValueError(f"with {n} condition(s), either {n} or {n + 1} functions are expected")
    result = as_buffer(np.zeros_like(x))
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[condition] = piece
        elif (elements := x[condition]).size:
            result[condition] = piece(elements, *args, **kw)
    return result


@implements(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Array:
    arr = as_array(arr)
    axis = normalize_axis_index(axis, arr.ndim)
    outer = arr.shape[:axis] + arr.shape[axis + 1 :]
    lines = (arr[(*index[:axis], slice(None), *index[axis:])] for index in np.ndindex(outer))
    # The function may return the same buffer each time, so its results are copied as they come.
    results = [np.copy(as_array(func1d(line, *args, **kwargs))) for line in lines]
    if not results:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    inner, dtype = results[0].shape, results[0].dtype
    results = [part if part.shape == inner else np.broadcast_to(part, inner) for part in results]
    stacked = stack(results, dtype=dtype, casting="unsafe").reshape(outer + inner)
    return np.moveaxis(stacked, range(-len(inner), 0), range(axis, axis + len(inner)))


@implements(np.apply_over_axes)
def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Array:
    a = as_array(a)
    for axis in np.ravel(axes).tolist():
        axis += a.ndim * (axis < 0)
        result = func(a, axis)
        if result.ndim not in (a.ndim, a.ndim - 1):
            raise ValueError("function is not returning an array of the correct shape")
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis)
    return a
