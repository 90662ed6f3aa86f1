"""The methods `reduce`, `accumulate`, `reduceat` and `at`, for every ufunc that has them."""

import math
from functools import partial
from typing import Any

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, reveal
from autodiff.numpy.dispatch import IMPLEMENTATIONS
from autodiff.numpy.layouts import axes_in_memory_order, in_order, in_order_left_by
from autodiff.numpy.mutation import editing, writable, write
from autodiff.numpy.operands import ArrayLike, Axis, DTypeLike, Output
from autodiff.numpy.reductions import UNSET, as_dtype, as_mask, deliver, reduced_axes, working_dtype
from autodiff.numpy.views import complex_part, origin, split_index, unravel, waiting
from autodiff.primitives.folds import ORDER_FREE, fold_at, running
from autodiff.primitives.indexing import add_at, take
from autodiff.primitives.reductions import kept_shape, merge_axes
from autodiff.primitives.shapes import broadcast, concatenate, copy, reshape

_RIGHT_NEUTRAL = {"subtract": 0, "divide": 1, "power": 1, "float_power": 1, "left_shift": 0, "right_shift": 0}
_MOST_ROUNDS = 100


def _checked_dtype(
    method: Any, a: Array, *args: Any, dtype: DTypeLike, out: Output, **options: Any
) -> np.dtype:
    """The dtype in which NumPy would work. It finds that, or its own error, on a tiny array."""
    tiny = np.ones([min(length, 1) for length in a.shape], a.dtype)
    if method.__self__.__name__ in ORDER_FREE:
        dtype = working_dtype(a, dtype, out)
    return method(tiny, *args, dtype=dtype, **options).dtype


def _skipping(ufunc: np.ufunc, a: Array, mask: Array, start: Array) -> Array:
    """`a`, with what the mask leaves out replaced by an element that changes no result."""
    name, neutral = ufunc.__name__, _RIGHT_NEUTRAL.get(ufunc.__name__, ufunc.identity)
    if name in ("fmax", "fmin"):
        return np.where(mask, a, a.dtype.type(np.nan) if a.dtype.kind in "fc" else start)
    if neutral is None:
        raise TypeError(
            f"The option where= of {name}.reduce is not supported on tracked values ({user_line()}).\n"
            "Reduce a[where] instead."
        )
    return np.where(mask, a, np.array(neutral).astype(a.dtype))


def reduce(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: Axis = 0,
    dtype: DTypeLike = None,
    out: Output = None,
    keepdims: bool = False,
    initial: Any = UNSET,
    where: ArrayLike = True,
) -> Array:
    a, name = as_array(array), ufunc.__name__
    mask = as_mask(where, a)
    given = {} if initial is UNSET else {"initial": None if initial is None else np.ones(np.shape(initial))}
    masked = {} if mask is None else {"where": np.array(True)}
    dtype = _checked_dtype(ufunc.reduce, a, axis, dtype=dtype, out=out, **given, **masked)
    a, axes = as_dtype(a, dtype), reduced_axes(a, axis) if a.ndim else ()
    start = ufunc.identity if initial is UNSET else initial
    start = None if start is None else as_dtype(as_array(start), dtype)
    rows = merge_axes(a if mask is None else _skipping(ufunc, a, mask, start), axes)
    shape, last = rows.shape[:-1], rows.ndim - 1
    if start is not None:
        rows = concatenate(broadcast(start, shape=(*shape, 1)), rows, axis=last)
    if not rows.size or rows.shape[last] == 1:
        result = rows[..., :1]
    elif name in ORDER_FREE:
        places = np.repeat(np.arange(math.prod(shape)), rows.shape[last] - 1)
        result = fold_at(rows[..., 0].ravel(), rows[..., 1:].ravel(), places, ufunc=name)
    else:
        result = running(rows, ufunc=name, axis=last)[..., -1:]
    result = copy(reshape(result, shape=kept_shape(a.shape, axes) if keepdims else shape))
    return deliver(in_order_left_by(result, a, axes) if result.ndim else result[()], out, f"{name}.reduce")


def accumulate(
    ufunc: np.ufunc, array: ArrayLike, axis: Axis = 0, dtype: DTypeLike = None, out: Output = None
) -> Array:
    a, name = as_array(array), ufunc.__name__
    a = as_dtype(a, _checked_dtype(ufunc.accumulate, a, axis, dtype=dtype, out=out))
    result = running(a, ufunc=name, axis=reduced_axes(a, axis)[0]) if a.size else copy(a)
    return deliver(result, out, f"{name}.accumulate")


def reduceat(
    ufunc: np.ufunc,
    array: ArrayLike,
    indices: ArrayLike,
    axis: Axis = 0,
    dtype: DTypeLike = None,
    out: Output = None,
) -> Array:
    a, name = as_array(array), f"{ufunc.__name__}.reduceat"
    # How many elements the segments hold depends on the values of the indices.
    starts = np.asarray(reveal(indices, f"The indices of {name}", lossless=True))
    zeros = np.zeros_like(starts) if hasattr(indices, "dtype") else np.zeros(starts.shape, np.intp)
    a = as_dtype(a, _checked_dtype(ufunc.reduceat, a, zeros, axis, dtype=dtype, out=out))
    (axis,), starts = reduced_axes(a, axis), starts.astype(np.intp)
    if np.any((starts < 0) | (starts >= a.shape[axis])):
        raise IndexError(f"The indices of {name} must lie in [0, {a.shape[axis]}), but they are {starts}.")
    counts = np.maximum(np.diff(starts, append=a.shape[axis]) - 1, 0)  # after the first of each segment
    segments = np.repeat(np.arange(starts.size), counts)
    members = np.arange(segments.size) + (starts + 1 + counts - np.cumsum(counts))[segments]
    before = (slice(None),) * axis
    total = writable(a[(*before, starts)])
    _apply_at(ufunc, name, total, (*before, segments), [a[(*before, members)]])
    return deliver(in_order(copy(total), axes_in_memory_order(a[(*before, slice(1))])), out, name)


def at(ufunc: np.ufunc, a: ArrayLike, indices: ArrayLike, *operands: Any) -> None:
    name, values = f"{ufunc.__name__}.at", [as_array(x) for x in operands]
    with editing(a, name) as target:
        ufunc.at(np.ones(1, target.dtype), [], *[np.ones((), x.dtype) for x in values])  # NumPy's checks
        _apply_at(ufunc, name, target, indices, values)


def _apply_at(ufunc: np.ufunc, name: str, target: Any, index: Any, values: list[Array]) -> None:
    static, arrays = split_index(index)
    dtype, (root, step) = target.dtype, origin(target)
    if all(array.dtype == bool for array in arrays):  # no place comes twice
        current = target[index]
        target[index] = ufunc(current, *[broadcast(x, shape=current.shape) for x in values])
        return
    is_sum = ufunc in (np.add, np.subtract) and dtype.kind in "fc" and root.space.ndim
    if is_sum and np.can_cast(values[0].dtype, dtype, "same_kind") and not complex_part(step):
        terms = as_dtype(values[0], dtype)
        write(target, index, terms if ufunc is np.add else -terms, add_at)
        return

    # The flat position of each element that the index picks, at a cost in proportion to their number.
    flat: Array = 0
    for length, grid in zip(target.shape, np.indices(target.shape, sparse=True), strict=True):
        flat = flat * length + take(np.broadcast_to(grid, target.shape), *arrays, index=static)
    places, values = flat.ravel(), [broadcast(x, shape=flat.shape).ravel() for x in values]
    if not places.size:
        return
    if not values or (dtype.kind in "fc" and ufunc.__name__ not in ORDER_FREE):
        _in_rounds(ufunc, name, target, places, values)
    elif 8 * places.size < target.size or waiting():
        touched = np.sort(places)
        slots = np.searchsorted(touched, places)
        folded = fold_at(target[unravel(touched, target.shape)], values[0], slots, ufunc=ufunc.__name__)
        target[unravel(places, target.shape)] = np.take(folded, slots)
    else:
        folded = fold_at(target.ravel(), values[0], places, ufunc=ufunc.__name__)
        target[...] = folded.reshape(target.shape)


def _in_rounds(ufunc: np.ufunc, name: str, target: Any, places: Array, values: list[Array]) -> None:
    """Where the order matters: first all the first visits to a place, then all the second, and so on."""
    places = reveal(places, f"The indices of {name}", lossless=True)
    order = np.argsort(places, kind="stable")
    visits = np.arange(order.size) - np.searchsorted(places[order], places[order])
    if visits.max() >= _MOST_ROUNDS:
        raise TypeError(
            f"{name} on tracked values takes at most {_MOST_ROUNDS} steps at one place ({user_line()}).\n"
            f"Call {ufunc.__name__} in a loop, or use {ufunc.__name__}.reduce on each group."
        )
    for visit in range(visits.max() + 1):
        chosen = order[visits == visit]
        index = unravel(places[chosen], target.shape)
        target[index] = ufunc(target[index], *[x[chosen] for x in values])


for _ufunc in list(vars(np).values()):  # another thread may make NumPy load a submodule
    if isinstance(_ufunc, np.ufunc) and _ufunc.nout == 1 and not _ufunc.signature:
        for _method in (at, reduce, accumulate, reduceat) if _ufunc.nin == 2 else (at,):
            # Sums, products and extrema have quicker primitives of their own.
            IMPLEMENTATIONS.setdefault(getattr(_ufunc, _method.__name__), partial(_method, _ufunc))
