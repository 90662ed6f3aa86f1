"""NumPy's functions that build an array from pieces, or by adding and removing elements."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autodiff.core.primitive import NUMBERS
from autodiff.core.spaces import Array
from autodiff.numpy import creation
from autodiff.numpy.conversion import as_array, holds_nodes, is_weak, reveal
from autodiff.numpy.dispatch import IMPLEMENTATIONS, implements
from autodiff.numpy.functions.joining import common_dtype, concatenate, tile
from autodiff.numpy.layouts import in_c_or_fortran, in_order
from autodiff.numpy.operands import ArrayLike, Axis, DTypeLike
from autodiff.numpy.shapes import flat, integers

_LARGE_BLOCK = 2 * 512 * 512  # past this, NumPy fills one new array and joins none


def _with_ndim(a: Array, ndim: int) -> Array:
    return a[(None,) * (ndim - a.ndim)] if ndim > a.ndim else a


def _survey(blocks: Any) -> tuple[int, int]:
    """How deep the lists are nested, and the most axes that a block has."""
    if isinstance(blocks, tuple):
        raise TypeError("Only lists can arrange the blocks of np.block, and not tuples.")
    if not isinstance(blocks, list):
        return 0, np.ndim(blocks)
    if not blocks:
        raise ValueError("The lists of np.block cannot be empty.")
    depths, ndims = zip(*map(_survey, blocks), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("List depths are mismatched in np.block.")
    return depths[0] + 1, max(ndims)


@implements(np.block)
def block(arrays: Any) -> Array:
    depth, ndim = _survey(arrays)

    blocks: list[Array] = []

    def join(parts: Any, left: int) -> Array:
        if left:
            return concatenate([join(part, left - 1) for part in parts], -left)
        blocks.append(_with_ndim(as_array(parts), max(depth, ndim)))
        return blocks[-1]

    if not depth:
        return np.copy(as_array(arrays), "C")
    joined = join(arrays, depth)
    if depth * joined.size <= _LARGE_BLOCK:
        return joined
    is_fortran = all(a.flags.f_contiguous for a in blocks) and not all(a.flags.c_contiguous for a in blocks)
    return in_order(joined, range(joined.ndim)[::-1] if is_fortran else None)


class _Concatenator:
    """`r_` or `c_`. NumPy's own take a tracked array apart, element by element."""

    def __init__(self, original: Any) -> None:
        self.original, self.__doc__ = original, original.__doc__

    def __getitem__(self, key: Any) -> Array:
        items = list(key) if isinstance(key, tuple) else [key]
        if not holds_nodes([[x.start, x.stop, x.step] if type(x) is slice else x for x in items]):
            return self.original[key]
        settings = [self.original.axis, self.original.ndmin, self.original.trans1d]
        if isinstance(items[0], str):
            directive = items.pop(0)
            if directive in ("r", "c"):
                raise TypeError("A np.matrix cannot be tracked. Leave out 'r' or 'c', and use reshape.")
            numbers = [int(number) for number in directive.split(",")][:3]
            settings[: len(numbers)] = numbers
        axis, ndmin, place = settings
        parts, kinds = [], []
        for item in items:
            part = _expand(item) if type(item) is slice else as_array(item)
            kinds.append(item if type(item) in NUMBERS or is_weak(item) else part)
            own, part = part.ndim, _with_ndim(part, ndmin)
            if place != -1 and 0 < own < ndmin:
                first = place if place >= 0 else place + ndmin - own + 1
                part = np.moveaxis(part, range(-own, 0), range(first, first + own))
            parts.append(part)
        return concatenate(parts, axis, dtype=common_dtype(kinds), casting="unsafe")


def _expand(points: slice) -> Array:
    """The points that a slice stands for. An imaginary step is their number."""
    start = 0 if points.start is None else points.start
    if np.iscomplexobj(points.step):
        return np.linspace(start, points.stop, int(abs(points.step)))
    return IMPLEMENTATIONS[np.arange](start, points.stop, points.step)


IMPLEMENTATIONS.update({joiner: _Concatenator(joiner) for joiner in (np.r_, np.c_)})  # type: ignore[misc]


def _along(arr: ArrayLike, obj: Any, axis: int | None, name: str) -> tuple[Array, Any, int]:
    """The array, the plain positions and the axis of `insert` or `delete`."""
    arr = flat(as_array(arr)) if axis is None else as_array(arr)
    positions = reveal(obj, f"The positions of {name}", lossless=True) if holds_nodes([obj]) else obj
    return arr, positions, normalize_axis_index(0 if axis is None else axis, arr.ndim)


@implements(np.delete)
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Array:
    arr, obj, axis = _along(arr, obj, axis, "delete")
    length, before = arr.shape[axis], (slice(None),) * axis
    np.delete(np.empty(length, bool), obj)  # for its checks of the positions
    if isinstance(obj, (int, np.integer)):
        cut = int(obj) % length
        head, tail = arr[(*before, slice(cut))], arr[(*before, slice(cut + 1, None))]
        return in_c_or_fortran(concatenate([head, tail], axis), arr)
    kept = np.zeros(length, bool)
    kept[np.delete(np.arange(length), obj)] = True
    is_copied_in_pieces = type(obj) is slice or (np.size(obj) == 1 and np.asarray(obj).dtype != bool)
    return in_c_or_fortran(arr[(*before, kept)], arr) if is_copied_in_pieces else arr[(*before, kept)]


@implements(np.insert)
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    arr, obj, axis = _along(arr, obj, axis, "insert")
    length, before = arr.shape[axis], (slice(None),) * axis
    is_new = np.insert(np.zeros(length, bool), obj, True)
    count, values = len(is_new) - length, as_array(values).astype(arr.dtype, copy=False)

    def stretched(new: Array, count: int) -> Array:
        shape = (*arr.shape[:axis], count, *arr.shape[axis + 1 :])
        spare = max(new.ndim - arr.ndim, 0)  # as in an assignment, leading axes of length 1 are dropped
        return np.broadcast_to(new, (1,) * spare + shape).reshape(shape)

    if count != 1:
        sources = np.insert(np.arange(length), obj, length + np.arange(count))
        return in_c_or_fortran(concatenate([arr, stretched(values, count)], axis)[(*before, sources)], arr)
    # One position takes any number of values.
    cut, values = int(is_new.argmax()), _with_ndim(values, arr.ndim)
    if type(obj) is not slice and not np.ndim(obj):
        values = np.moveaxis(values, 0, axis)
    head, tail = arr[(*before, slice(cut))], arr[(*before, slice(cut, None))]
    return in_c_or_fortran(concatenate([head, stretched(values, values.shape[axis]), tail], axis), arr)


@implements(np.resize)
def resize(a: ArrayLike, new_shape: Any) -> Array:
    a, shape = flat(as_array(a)), integers(new_shape)
    if min(shape, default=0) < 0:
        raise ValueError("all elements of `new_shape` must be non-negative")
    if not a.size:
        return np.zeros_like(a, shape=shape)
    whole, rest = divmod(math.prod(shape), a.size)
    return concatenate([tile(a, whole), a[:rest]]).reshape(shape)


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: Any = "fb", axis: Axis = None) -> Array:
    a, trim = as_array(filt), trim.lower()
    np.trim_zeros(np.ones(1), trim)  # for its check of `trim`
    is_filled = reveal(a != 0, "trim_zeros")
    index = [slice(None)] * a.ndim
    for k in range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim):
        used = np.flatnonzero(is_filled.any(tuple(j for j in range(a.ndim) if j != k)))
        if used.size:
            index[k] = slice(used[0] if "f" in trim else None, used[-1] + 1 if "b" in trim else None)
        else:
            index[k] = slice(0)
    return a[tuple(index)]


@implements(np.ediff1d)
def ediff1d(ary: ArrayLike, to_end: Any = None, to_begin: Any = None) -> Array:
    a = flat(as_array(ary))
    steps = a[1:] - a[:-1]
    parts = [flat(as_array(part)) for part in (to_begin, steps, to_end) if part is not None]
    return concatenate(parts, dtype=a.dtype) if len(parts) > 1 else steps


@implements(np.fromiter)
def fromiter(iter: Iterable[Any], dtype: DTypeLike, count: int = -1, *, like: object = None) -> Array:
    items = list(iter if count < 0 else islice(iter, count))
    if not holds_nodes(items):
        return np.fromiter(items, dtype, count)
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but iterator had only {len(items)} items.")
    return creation.array(items, np.dtype(dtype).base)


@implements(np.require)
def require(a: ArrayLike, dtype: DTypeLike = None, requirements: Any = None, *, like: object = None) -> Array:
    np.require(np.empty(0), dtype, requirements)  # for its checks of the requirements
    letters = {name[0].upper() for name in requirements or ()}
    order = "F" if "F" in letters else "C" if "C" in letters else "A"
    a = creation.asarray(a, dtype, order)
    is_unfit = ("O" in letters and a.base is not None) or ("W" in letters and not a.flags.writeable)
    return a.copy(order) if is_unfit else a


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: ArrayLike, dtype: DTypeLike = None, order: str | None = None) -> Array:
    a = creation.asarray(a, dtype, order)
    if not np.isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    return a
