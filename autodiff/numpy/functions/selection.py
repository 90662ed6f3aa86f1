"""NumPy's functions that pick elements out of an array, and those that find which to pick."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.discrete import without_derivative
from autodiff.numpy.dispatch import implements, store
from autodiff.numpy.functions.joining import common_dtype, concatenate, stack
from autodiff.numpy.layouts import axes_in_memory_order, in_order, in_order_of, reordering
from autodiff.numpy.operands import ArrayLike, DTypeLike, Output
from autodiff.numpy.shapes import broadcast_arrays, flat
from autodiff.numpy.views import as_node, gathered_view, item_layout, view
from autodiff.primitives import indexing, shapes
from autodiff.primitives.batching import by_shifting_axes
from autodiff.primitives.conventions import current
from autodiff.primitives.indexing import ARRAY
from autodiff.primitives.strictness import ranking

for _function in (
    *(np.argpartition, np.argwhere, np.digitize, np.flatnonzero, np.isin, np.lexsort, np.searchsorted),
    *(np.ravel_multi_index, np.unravel_index),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
):
    without_derivative(_function)


def _along(a: ArrayLike, axis: int | None) -> tuple[Array, int]:
    """An array and one of its axes. None stands for the flattened array, and a scalar is one element."""
    a = as_array(a)
    if axis is None or not a.ndim:
        a = flat(a)
    return a, normalize_axis_index(0 if axis is None else axis, a.ndim)


def _positions(indices: ArrayLike) -> Array:
    """Indices as `np.intp`. Booleans count as 0 and 1, and not as a mask."""
    array = as_array(indices)
    # An empty list has no dtype of its own to object to.
    if array.dtype.kind not in "biu" and (array.size or not isinstance(indices, (list, tuple, range))):
        raise TypeError(f"The indices must be integers, but they are {array.dtype}.")
    return array.astype(np.intp, copy=False)


@implements(np.take)
def take(
    a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: Output = None, mode: str = "raise"
) -> Array:
    (a, axis), indices = _along(a, axis), _positions(indices)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be one of 'clip', 'raise' or 'wrap' (got {mode!r})")
    length = a.shape[axis]
    if mode != "raise" and length:
        indices = indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)
    if length and 0 in a.shape[:axis]:  # NumPy checks no index where it has no rows to take from
        indices = indices * 0
    taken = indexing.take(a, indices, index=(*[slice(None)] * axis, ARRAY))
    # Indexing by a scalar gives a view, and `take` never does.
    return store(
        shapes.copy(taken, order="C") if taken.ndim and not indices.ndim else in_order(taken), out, "take"
    )


@implements(np.take_along_axis)
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Array:
    arr, indices = as_array(arr), as_array(indices)
    if axis is None:
        arr, axis = flat(arr), 0
    axis = normalize_axis_index(axis, arr.ndim)
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    grid = np.indices(arr.shape, sparse=True)
    return indexing.take(arr, *grid[:axis], indices, *grid[axis + 1 :], index=(ARRAY,) * arr.ndim)


@implements(np.compress)
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Output = None) -> Array:
    condition = as_array(condition)
    if condition.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, np.flatnonzero(condition), axis, out)


@implements(np.choose)
def choose(a: Any, choices: Any, out: Output = None, mode: Any = "raise") -> Array:
    choices = list(choices)
    if not choices:
        raise ValueError("choose needs at least one array to choose from")
    # With one axis, this only wraps, clips or refuses what is out of range, by the same rules as `choose`.
    which = np.ravel_multi_index((_positions(a),), (len(choices),), mode)
    which, *options = broadcast_arrays(which, *choices)
    stacked = stack(options, dtype=common_dtype(choices), casting="unsafe")
    return store(in_order(take_along_axis(stacked, which[None], 0)[0]), out, "choose")


def _stable_order(a: Array, axis: int) -> Array:
    """Where no two elements tie, every sort is stable, and NumPy's default is several times as fast."""
    ranked = np.sort(a, axis).swapaxes(0, axis)
    return np.argsort(a, axis, kind=None if np.all(ranked[:-1] < ranked[1:]) else "stable")


stable_order = Primitive(_stable_order, batch=by_shifting_axes)


def take_by_rank(a: Array, places: Array, axis: int) -> Array:
    """`take_along_axis` at places that an ordering of `a` gave, by a convention where elements tie."""
    taken = take_along_axis(a, places, axis)
    if not (current().conventions.strict and taken.size and a.dtype.kind in "fc"):
        return taken
    rows = np.swapaxes(a, axis, -1)
    order = np.argsort(rows, -1)
    ranked = take_along_axis(rows, order, -1)
    as_last = (ranked == np.roll(ranked, 1, -1)) & (np.arange(rows.shape[-1]) > 0)
    is_tied = take_along_axis(as_last | np.roll(as_last, -1, -1), np.argsort(order, -1), -1)
    return ranking(taken, take_along_axis(np.swapaxes(is_tied, axis, -1), places, axis))


@implements(np.sort)
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: Any = None,
    order: str | None = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> Array:
    """The derivative follows each element to its place. Equal ones keep their order, whatever the `kind`."""
    a = as_array(a)
    if axis is None:
        a, axis = flat(a), 0
    np.sort(np.empty((0,) * a.ndim), axis, kind, order, stable=stable)  # for its checks of the options
    if descending:
        places = np.argsort(a, axis, stable=True, descending=True)  # type: ignore[call-arg]
    else:
        places = stable_order(a, axis=axis % a.ndim)
    return in_order_of(take_by_rank(a, places, axis), a)


@implements(np.diagonal)
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    a = as_array(a)
    if not isinstance(a, Node):
        return np.diagonal(a, offset, axis1, axis2)
    model = item_layout(a).diagonal(offset, axis1, axis2)
    steps = np.arange(model.shape[-1])
    plane = (axis1 % a.ndim, axis2 % a.ndim)
    others = [k for k in range(a.ndim) if k not in plane]
    matrices = as_node(view(shapes.transpose, a, axes=(*others, *plane)))
    # No slice reaches the diagonal of every layout, so it is gathered.
    places = steps + max(-offset, 0), steps + max(offset, 0)
    entries = gathered_view(indexing.take, matrices, *places, index=(..., ARRAY, ARRAY))
    # A gather puts its own axis outermost, and what is computed from the entries would inherit that.
    for primitive, options in reordering(axes_in_memory_order(model)) if model.ndim > 1 else ():
        entries = gathered_view(primitive, entries, **options)
    return entries


@implements(np.trace)
def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None, out: Output = None
) -> Array:
    return store(np.sum(diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype), out, "trace")


@implements(np.diag)
def diag(v: ArrayLike, k: int = 0) -> Array:
    v = as_array(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    if k:
        padding = np.zeros(abs(k), v.dtype)
        v = concatenate((padding, v) if k > 0 else (v, padding))
    return np.where(np.eye(v.size, k=k, dtype=bool), v, v.dtype.type(0))


@implements(np.diagflat)
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    return diag(flat(as_array(v)), k)


def _lower_triangle(m: Array, k: int) -> np.ndarray:
    """A mask for the last two axes. A vector counts as every row of a square matrix."""
    if not m.ndim:
        raise TypeError("tril and triu need an array with at least one axis")
    return np.tri(m.shape[-2:][0], m.shape[-1], k, bool)


@implements(np.tril)
def tril(m: ArrayLike, k: int = 0) -> Array:
    m = as_array(m)
    return np.where(_lower_triangle(m, k), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: ArrayLike, k: int = 0) -> Array:
    m = as_array(m)
    return np.where(_lower_triangle(m, k - 1), m.dtype.type(0), m)
