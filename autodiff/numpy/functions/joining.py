"""NumPy's functions that join arrays, cut them into views, or repeat them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.spaces import Array
from autodiff.numpy import creation
from autodiff.numpy.conversion import as_array, is_weak
from autodiff.numpy.dispatch import implements, store
from autodiff.numpy.layouts import in_order
from autodiff.numpy.operands import ArrayLike, DTypeLike, Output
from autodiff.numpy.shapes import atleast_1d, atleast_2d, atleast_3d, flat, integers, moveaxis
from autodiff.primitives import shapes as primitives


def _members(arrays: Any, name: str) -> list[Array]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError(f"The arrays to {name} must be a sequence, such as a list or a tuple.")
    members = [as_array(a) for a in arrays]
    if not members:
        raise ValueError(f"need at least one array to {name}")
    return members


def _cast_all(arrays: list[Array], out: Output, dtype: DTypeLike, casting: str) -> list[Array]:
    """The arrays in the dtype that the options ask for. With no options, the primitive promotes them."""
    if out is not None:
        if dtype is not None:
            raise TypeError("Only one of `out` and `dtype` may be given, but both were.")
        dtype = out.dtype
    if dtype is None:
        if casting == "same_kind":
            return arrays
        dtype = np.result_type(*[a.dtype for a in arrays])
    return [a.astype(dtype, casting=casting, copy=False) for a in arrays]


@implements(np.concatenate)
def concatenate(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: Output = None,
    *,
    dtype: DTypeLike = None,
    casting: str = "same_kind",
) -> Array:
    members = _members(arrays, "concatenate")
    if axis is None:
        if dtype is None and out is None:
            dtype = common_dtype(arrays)
        members, axis = [flat(a) for a in members], 0
    if not members[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis, members[0].ndim)
    return store(
        primitives.concatenate(*_cast_all(members, out, dtype, casting), axis=axis), out, "concatenate"
    )


def common_dtype(items: Any) -> np.dtype:
    """The dtype that several operands promote to, where Python's numbers give way to arrays."""
    return np.result_type(
        *[x if type(x) in (int, float, complex) or is_weak(x) else as_array(x) for x in items]
    )


@implements(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: Output = None, *, dtype: DTypeLike = None, casting: str = "same_kind"
) -> Array:
    members = _members(arrays, "stack")
    if len({a.shape for a in members}) > 1:
        raise ValueError("all input arrays must have the same shape")
    axis = normalize_axis_index(axis, members[0].ndim + 1)
    if members[0].ndim > 1 and not members[0].flags.c_contiguous:  # their order in memory carries over
        return concatenate(
            [np.expand_dims(a, axis) for a in members], axis, out, dtype=dtype, casting=casting
        )
    stacked = primitives.stack(*_cast_all(members, out, dtype, casting))
    return store(primitives.copy(moveaxis(stacked, 0, axis), order="C") if axis else stacked, out, "stack")


@implements(np.hstack)
def hstack(tup: Any, *, dtype: DTypeLike = None, casting: str = "same_kind") -> Array:
    members = [atleast_1d(a) for a in _members(tup, "stack")]
    return concatenate(members, 0 if members[0].ndim == 1 else 1, dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: DTypeLike = None, casting: str = "same_kind") -> Array:
    return concatenate([atleast_2d(a) for a in _members(tup, "stack")], 0, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Array:
    return concatenate([atleast_3d(a) for a in _members(tup, "stack")], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Array:
    members = _members(tup, "stack")
    return concatenate([a if a.ndim > 1 else primitives.reshape(a, shape=(a.size, 1)) for a in members], 1)


@implements(np.append)
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    return concatenate((as_array(arr), as_array(values)), axis)


@implements(np.array_split)
def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    ary = as_array(ary)
    length = ary.shape[axis]
    if np.ndim(indices_or_sections):
        edges = [0, *indices_or_sections, length]
    else:
        count = int(indices_or_sections)
        if count <= 0:
            raise ValueError("number sections must be larger than 0.")
        size, longer = divmod(length, count)
        edges = list(accumulate([size + (k < longer) for k in range(count)], initial=0))
    before = (slice(None),) * (axis % ary.ndim)
    return [ary[(*before, slice(start, stop))] for start, stop in pairwise(edges)]


@implements(np.split)
def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    ary = as_array(ary)
    if not np.ndim(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


def _with_axes(ary: ArrayLike, least: int, name: str) -> Array:
    ary = as_array(ary)
    if ary.ndim < least:
        raise ValueError(f"{name} only works on arrays of {least} or more dimensions")
    return ary


@implements(np.hsplit)
def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    ary = _with_axes(ary, 1, "hsplit")
    return split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


@implements(np.vsplit)
def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    return split(_with_axes(ary, 2, "vsplit"), indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    return split(_with_axes(ary, 3, "dsplit"), indices_or_sections, 2)


@implements(np.unstack)
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    x = _with_axes(x, 1, "unstack")
    before = (slice(None),) * normalize_axis_index(axis, x.ndim)
    return tuple(x[(*before, k)] for k in range(x.shape[axis]))


def _stretched(a: Array, narrow: Sequence[int], wide: Sequence[int], shape: Sequence[int]) -> Array:
    """Repeat by broadcasting from `narrow` to `wide`, so that the transpose is a sum and no scatter."""
    if min(wide, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    repeated = primitives.broadcast(primitives.reshape(a, shape=tuple(narrow)), shape=tuple(wide))
    return primitives.reshape(primitives.copy(repeated, order="C"), shape=tuple(shape))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Array:
    a, counts = as_array(A), integers(reps)
    padding = len(counts) - a.ndim
    if all(count == 1 for count in counts):
        return creation.array(a, ndmin=len(counts))
    pairs = list(zip((1,) * -padding + counts, (1,) * padding + a.shape, strict=True))
    narrow = [n for _, length in pairs for n in (1, length)]
    wide = [n for pair in pairs for n in pair]
    return _stretched(a, narrow, wide, [count * length for count, length in pairs])


@implements(np.repeat)
def repeat(a: ArrayLike, repeats: Any, axis: int | None = None) -> Array:
    a = as_array(a)
    if axis is None or not a.ndim:
        a = flat(a)
    axis = normalize_axis_index(0 if axis is None else axis, a.ndim)
    before, length, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if np.size(repeats) != 1:
        return in_order(a[(*[slice(None)] * axis, np.arange(length).repeat(repeats))])
    count = np.zeros(1, bool).repeat(repeats).size  # NumPy reads and checks the count
    narrow, wide = (*before, length, 1, *after), (*before, length, count, *after)
    return _stretched(a, narrow, wide, (*before, length * count, *after))
