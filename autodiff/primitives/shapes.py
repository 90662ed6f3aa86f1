"""Primitives that move elements about and change none of them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from autodiff.core.node import primal
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.primitives.batching import Flags, all_batched, by_broadcasting, padded
from autodiff.primitives.kinds import Linear


def axes_of_a_copy(a: Array) -> list[int]:
    """The order in memory of the axes of ``np.empty_like(a)``, which puts one with no stride innermost."""
    axes, flags = list(range(a.ndim)), a.flags
    if flags.c_contiguous or flags.f_contiguous:
        return axes if flags.c_contiguous else axes[::-1]
    strides = a.strides
    return sorted(axes, key=lambda axis: -abs(strides[axis]))


def _reshape(x: Array, shape: tuple[int, ...]) -> Array:
    return np.asarray(x).reshape(shape) if shape or type(x) is np.ndarray else x


def _transpose(x: Array, axes: tuple[int, ...]) -> Array:
    return x.transpose(axes) if axes else x


def _broadcast(x: Array, shape: tuple[int, ...]) -> Array:
    if isinstance(x, np.generic):  # every full sum needs this, and NumPy's way is ten times slower
        return np.ndarray(shape, x.dtype, x.tobytes(), 0, (0,) * len(shape))
    return np.broadcast_to(x, shape)


def _copy(x: Array, order: str = "K") -> Array:
    return x.copy(order) if type(x) is np.ndarray else x  # type: ignore[arg-type]


def _cast(x: Array, dtype: np.dtype) -> Array:
    return x.astype(dtype) if hasattr(x, "astype") else dtype.type(x)


def _concatenate(*arrays: Array, axis: int) -> Array:
    return np.concatenate(arrays, axis)


def _split(g: Array, *arrays: Array, axis: int) -> list[Array]:
    edges = accumulate([array.shape[axis] for array in arrays], initial=0)
    return [g[(slice(None),) * axis + (slice(start, stop),)] for start, stop in pairwise(edges)]


def _stack(*arrays: Array) -> Array:
    return np.array(arrays)


def _roll(x: Array, shift: int, axis: int) -> Array:
    before, cut = (slice(None),) * axis, -shift % (x.shape[axis] or 1)
    return np.concatenate((x[(*before, slice(cut, None))], x[(*before, slice(cut))]), axis, np.empty_like(x))


def _batch_broadcast(broadcast: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    (x,), shape = args, options["shape"]
    return broadcast(padded(x, len(shape)), shape=(x.shape[0], *shape))


def _batch_copy(copy: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    """The order is that of each item. Fortran's for the whole would put the items inside one another."""
    (x,), order = args, str(options.get("order")).upper()
    if order == "A":
        order = "F" if np.asarray(primal(x))[:1].flags.fnc else "C"
    elif order != "F":
        return copy(x, **options)
    if order == "C" or x.ndim < 3:
        return copy(x, order="C")
    axes = (0, *range(x.ndim - 1, 0, -1))
    return transpose(copy(transpose(x, axes=axes), order="C"), axes=axes)


def _batch_stack(stack: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    joined = concatenate(*[x[:, None] for x in all_batched(args, batched)], axis=1)
    return joined if np.asarray(primal(joined))[:1].flags.c_contiguous else copy(joined, order="C")


# Options are in normal form: shapes have no -1, and axes are not negative.
reshape: Linear = Linear(_reshape, lambda g, x, shape: reshape(g, shape=x.shape))
transpose: Linear = Linear(
    _transpose, lambda g, x, axes: transpose(g, axes=tuple(map(axes.index, range(len(axes)))))
)
broadcast = Linear(_broadcast, lambda g, x, shape: g, batch=_batch_broadcast)
copy = Linear(_copy, lambda g, x, order="K": g, batch=_batch_copy)
cast = Linear(_cast, lambda g, x, dtype: g, batch=by_broadcasting)
weaken = Linear(float, lambda g, x: g, name="weaken", batch=lambda _, args, *rest: args[0])
"""A float64 as a Python float, which yields to the dtype of an array."""
concatenate = Linear(_concatenate, _split, operands=None)
stack = Linear(
    _stack, lambda g, *arrays: [g[k] for k in range(len(arrays))], operands=None, batch=_batch_stack
)
roll: Linear = Linear(_roll, lambda g, x, shift, axis: roll(g, shift=-shift, axis=axis))
