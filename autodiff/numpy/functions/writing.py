"""NumPy's functions that write into an array, and those that ask whether a write would show in another."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.node import Node
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.numpy import views
from autodiff.numpy.conversion import as_array, is_weak
from autodiff.numpy.discrete import WITHOUT_DERIVATIVE
from autodiff.numpy.dispatch import implements
from autodiff.numpy.mutation import editing, write_where
from autodiff.numpy.operands import ArrayLike
from autodiff.numpy.reductions import as_dtype, as_mask
from autodiff.numpy.views import ViewStep


def _specimen(value: object) -> Any:
    """A plain scalar that NumPy would let be cast just where it lets `value`."""
    if is_weak(value):
        return 0.0
    return value if type(value) in (int, float, complex) else np.zeros((), as_array(value).dtype)


def _cycle(values: ArrayLike, target: Node, name: str) -> Array:
    """The values of `putmask` or `place` as a vector. Only an array must cast safely."""
    array = as_array(values)
    if isinstance(values, np.ndarray) and array.ndim:
        if not np.can_cast(array.dtype, target.dtype):
            raise TypeError(f"{name} cannot cast {array.dtype} to {target.dtype} by the rule 'safe'.")
    return as_dtype(array, target.dtype).ravel()


def _flat_mask(mask: ArrayLike, target: Node, name: str) -> Array:
    mask = as_array(mask)
    if mask.size != target.size:
        raise ValueError(f"{name}: mask and data must be the same size")
    return as_dtype(mask, bool).reshape(target.shape)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: ArrayLike = True) -> None:
    with editing(dst, "copyto") as target:
        np.copyto(np.zeros((), target.dtype), _specimen(src), casting)  # NumPy's checks
        if (mask := as_mask(where, target)) is None:
            target[...] = src
        else:
            write_where(target, mask, as_array(src))


@implements(np.putmask)
def putmask(a: ArrayLike, /, mask: ArrayLike, values: ArrayLike) -> None:
    with editing(a, "putmask") as target:
        mask, values = _flat_mask(mask, target, "putmask"), _cycle(values, target, "putmask")
        if values.size and values.size not in (1, target.size):
            values = values[np.arange(target.size) % values.size]
        if values.size:
            write_where(target, mask, values.reshape(target.shape if values.size > 1 else ()))


@implements(np.place)
def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike) -> None:
    with editing(arr, "place") as target:
        mask, values = _flat_mask(mask, target, "place"), _cycle(vals, target, "place")
        if values.size:
            turns = (np.cumsum(mask) - 1) % values.size
            write_where(target, mask, np.take(values, turns).reshape(target.shape))
        elif np.any(mask):
            raise ValueError("Cannot insert from an empty array!")


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    np.zeros(1).put(0, 0, mode)  # for its check of the mode
    places = as_array(ind)
    if places.dtype.kind not in "biu" and hasattr(ind, "dtype") and places.ndim:
        raise TypeError(f"The indices of put must be integers, but they are {places.dtype}.")
    places = as_dtype(places, np.intp).ravel()
    with editing(a, "put") as target:
        if places.size and not target.size:
            raise IndexError("cannot replace elements of an empty array")
        if mode in ("wrap", "clip") and places.size:
            places = places % target.size if mode == "wrap" else np.clip(places, 0, target.size - 1)
        target.flat[places] = v


@implements(np.put_along_axis)
def put_along_axis(arr: ArrayLike, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    indices = as_array(indices)
    with editing(arr, "put_along_axis") as target:
        shape = (target.size,) if axis is None else target.shape
        along = normalize_axis_index(axis or 0, len(shape))
        if indices.dtype.kind not in "iu":
            raise IndexError("`indices` must be an integer array")
        if indices.ndim != len(shape):
            raise ValueError("`indices` and `arr` must have the same number of dimensions")
        if axis is None:
            target.flat[indices] = np.broadcast_to(as_array(values), indices.shape)
        else:
            grid = np.indices(shape, sparse=True)
            target[(*grid[:along], indices, *grid[along + 1 :])] = values  # type: ignore[index]


@implements(np.fill_diagonal)
def fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: bool = False) -> None:
    with editing(a, "fill_diagonal") as target:
        shape = target.shape
        if len(shape) < 2:
            raise ValueError("array must be at least 2-d")
        if len(shape) > 2 and len(set(shape)) > 1:
            raise ValueError("All dimensions of input must be of equal length")
        stride = sum(math.prod(shape[k + 1 :]) for k in range(len(shape)))
        target.flat[: shape[1] ** 2 if len(shape) == 2 and not wrap else None : stride] = val


def _exported_by(array: ArrayLike, other: object) -> tuple[Node, ViewStep | None] | None:
    """Where `array` lies, if it is ``np.asarray`` of a Node with the same root as `other`."""
    if isinstance(other, Node) and (root := views.origin(other)[0]).link is not None:
        for reference, _, step in views.memory_of(root).exports:
            if reference() is array:
                return root, step
    return None


def _overlap(test: Callable[..., bool], a: ArrayLike, b: ArrayLike, max_work: int) -> bool:
    """Versions may share buffers that handles do not, and the reverse. So compare how views were taken."""
    options = {} if max_work is None else {"max_work": max_work}
    a, b = [views.contents_of(x) if isinstance(x, Variable) else x for x in (a, b)]
    first, second = [
        (views.origin(x) if views.is_mutable(x) else None) if isinstance(x, Node) else _exported_by(x, other)
        for x, other in ((a, b), (b, a))
    ]
    if first is None or second is None or first[0] is not second[0]:
        for x in (a, b):
            if isinstance(x, Node) and x.progenitor.transparent:  # a caller's arrays may overlap next time
                x.progenitor.notice("which arrays share memory")
                return test(views.layout(a), views.layout(b), **options)
    if first is None or second is None:
        return False
    root, steps = first[0], (first[1], second[1])
    variable = views.memory_of(root).variable
    if second[0] is not root and (variable is None or variable is not views.memory_of(second[0]).variable):
        return False
    blank = np.empty_like(views.layout(root))
    parts = [views.replay(step, blank) for step in steps]
    if all(np.may_share_memory(part, blank) or not part.size for part in parts):
        return test(*parts, **options)
    # A view that is gathered, such as a diagonal, has no strides to compare.
    ours, theirs = [np.ravel(views.positions(root, step)) for step in steps]
    if not ours.size or not theirs.size:
        return False
    if test is np.may_share_memory:
        return bool(ours.min() <= theirs.max() and theirs.min() <= ours.max())
    halves = {views.complex_part(step) for step in steps} - {None}
    return len(halves) < 2 and bool(np.isin(ours, theirs).any())


WITHOUT_DERIVATIVE.update((np.shares_memory, np.may_share_memory))


@implements(np.shares_memory)
def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    return _overlap(np.shares_memory, a, b, max_work)


@implements(np.may_share_memory)
def may_share_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    return _overlap(np.may_share_memory, a, b, max_work)
