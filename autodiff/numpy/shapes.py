"""NumPy's functions that rearrange one array. Each gives a view wherever NumPy's does.

NumPy itself works out the new shape or order of axes, on an array that has a shape and no contents.
So options mean just what they mean to NumPy, and bad ones raise its errors.
"""

import operator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.numpy.layouts import axes_in_memory_order
from autodiff.numpy.operands import ArrayLike, Axis
from autodiff.numpy.views import view
from autodiff.primitives import shapes as primitives

Shape = tuple[int, ...]


def integers(option: Any) -> Shape:
    """An option that is one integer or a sequence of them, as a tuple."""
    if type(option) is int:
        return (option,)
    try:
        items = iter(option)
    except TypeError:
        return (operator.index(option),)
    return tuple(map(operator.index, items))


def _hollow(shape: Shape) -> np.ndarray:
    """An array of this shape whose elements take no memory."""
    return np.empty(shape, "V0")


def _numbered(ndim: int) -> np.ndarray:
    """An array whose axis k has length k, so that its shape tells how its axes were permuted."""
    return _hollow(tuple(range(ndim)))


@lru_cache(maxsize=1024)
def _reshaped(old: Shape, new: Shape) -> Shape:
    return _hollow(old).reshape(new).shape


@lru_cache(maxsize=1024)
def _permutation(ndim: int, axes: Shape | None) -> Shape:
    return _numbered(ndim).transpose(axes).shape


@lru_cache(maxsize=1024)
def _broadcast_shape(old: Shape, new: Shape) -> Shape:
    return np.broadcast_to(_hollow(old), new).shape


def _reading_order(a: Array, order: str) -> str:
    """An ``order=`` option as "C", "F" or "K"."""
    if order is not None and not isinstance(order, str):
        raise TypeError(f"order must be str, not {type(order).__name__}")
    letter = "C" if order is None else order.upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if letter == "A":
        return "F" if a.flags.fnc else "C"
    return letter


@implements(np.reshape)
def reshape(
    a: ArrayLike, /, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: bool | None = None
) -> Array:
    if newshape is not None:
        np.reshape(0, shape, newshape=())  # type: ignore[call-overload]  # NumPy warns of the old name, or refuses it
        shape = newshape
    a = as_array(a)
    shape = _reshaped(a.shape, integers(shape))
    if order != "C":
        order = _reading_order(a, order)
        if order == "K":
            raise ValueError("order 'K' is not permitted for reshaping")
        if order == "F":
            return transpose(reshape(transpose(a), shape[::-1], copy=copy))
    if copy:
        a = primitives.copy(a, order="C")
    elif copy is not None:
        # NumPy raises if these strides need a copy. It reads no element either way.
        as_strided(np.empty(1, a.dtype), a.shape, a.strides).reshape(shape, copy=False)
    return view(primitives.reshape, a, shape=shape)


def flat(a: Array) -> Array:
    """The elements in one row, to be read only: unlike `ravel` it makes neither a view nor a copy."""
    return a if a.ndim == 1 else primitives.reshape(a, shape=(a.size,))


@implements(np.ravel)
def ravel(a: ArrayLike, order: str = "C") -> Array:
    a = as_array(a)
    if order != "C" and (order := _reading_order(a, order)) != "C":
        a = transpose(a, axes_in_memory_order(a) if order == "K" else None)
    # Unlike `reshape`, which would make a strided view, `ravel` promises contiguous memory.
    if not a.flags.c_contiguous:
        a = primitives.copy(a, order="C")
    return view(primitives.reshape, a, shape=(a.size,))


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Array:
    a = as_array(a)
    return view(primitives.reshape, a, shape=_hollow(a.shape).squeeze(axis).shape)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    a = as_array(a)
    return view(primitives.reshape, a, shape=np.expand_dims(_hollow(a.shape), axis).shape)


def _at_least(ndim: int, pad: Any, arrays: tuple) -> Any:
    padded = tuple(
        a if a.ndim >= ndim else view(primitives.reshape, a, shape=pad(_hollow(a.shape)).shape)
        for a in map(as_array, arrays)
    )
    return padded[0] if len(padded) == 1 else padded


@implements(np.atleast_1d)
def atleast_1d(*arys: Any) -> Any:
    return _at_least(1, np.atleast_1d, arys)


@implements(np.atleast_2d)
def atleast_2d(*arys: Any) -> Any:
    return _at_least(2, np.atleast_2d, arys)


@implements(np.atleast_3d)
def atleast_3d(*arys: Any) -> Any:
    return _at_least(3, np.atleast_3d, arys)


@implements(np.transpose)
def transpose(a: ArrayLike, axes: Axis = None) -> Array:
    a = as_array(a)
    return view(primitives.transpose, a, axes=_permutation(a.ndim, None if axes is None else integers(axes)))


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: ArrayLike, /) -> Array:
    x = as_array(x)
    ndim = x.ndim
    if ndim < 2:
        raise ValueError(f"Input array must be at least 2-dimensional, but it is {ndim}")
    return view(primitives.transpose, x, axes=(*range(ndim - 2), ndim - 1, ndim - 2))


@implements(np.swapaxes)
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    a = as_array(a)
    return view(primitives.transpose, a, axes=_numbered(a.ndim).swapaxes(axis1, axis2).shape)


@implements(np.moveaxis)
def moveaxis(a: ArrayLike, source: Any, destination: Any) -> Array:
    a = as_array(a)
    return view(primitives.transpose, a, axes=np.moveaxis(_numbered(a.ndim), source, destination).shape)


@implements(np.rollaxis)
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    a = as_array(a)
    return view(primitives.transpose, a, axes=np.rollaxis(_numbered(a.ndim), axis, start).shape)


@implements(np.broadcast_to)
def broadcast_to(array: ArrayLike, shape: Any, subok: bool = False) -> Array:
    array = as_array(array)
    if not array.ndim:
        array = array[...]  # a scalar has no views, and only a view can be read-only
    return view(
        primitives.broadcast, array, writeable=False, shape=_broadcast_shape(array.shape, integers(shape))
    )


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    """An array that had to be stretched is read-only, where NumPy has only deprecated writing to it."""
    arrays = [as_array(x) for x in args]
    shape = np.broadcast_shapes(*[a.shape for a in arrays])
    return tuple(a if a.shape == shape else broadcast_to(a, shape) for a in arrays)


@implements(np.flip)
def flip(m: ArrayLike, axis: Axis = None) -> Array:
    m = as_array(m)
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else None) for k in range(m.ndim))]


def _flip_existing(m: Array, axis: int) -> Array:
    if m.ndim <= axis:
        raise ValueError(f"Input must be >= {axis + 1}-d.")
    return flip(m, axis)


@implements(np.flipud)
def flipud(m: ArrayLike) -> Array:
    return _flip_existing(as_array(m), 0)


@implements(np.fliplr)
def fliplr(m: ArrayLike) -> Array:
    return _flip_existing(as_array(m), 1)


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Array:
    m, axes = as_array(m), tuple(axes)
    np.rot90(_hollow(m.shape), 0, axes)  # for its checks of the axes
    first, second = axes
    turns = int(k % 4)
    flipped = flip(m, ((), second, axes, first)[turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    a = as_array(a)
    if axis is None:
        if a.ndim != 1:
            return primitives.reshape(roll(flat(a), shift, 0), shape=a.shape)
        axis = 0
    if type(shift) is int and type(axis) is int:
        return primitives.roll(a, shift=shift, axis=normalize_axis_index(axis, a.ndim))

    pairs = np.broadcast(shift, normalize_axis_tuple(axis, a.ndim, allow_duplicate=True))
    if pairs.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    if not pairs.size:
        return primitives.copy(a)
    for distance, along in pairs:
        a = primitives.roll(a, shift=int(distance), axis=int(along))
    return a
