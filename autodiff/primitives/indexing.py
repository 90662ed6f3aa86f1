"""Reading and writing parts of an array.

An index is split in two: its arrays are operands, and the rest is the static option `index`, a tuple
in which `ARRAY` marks their places. `put` and `add_at` work in place, so that k elements cost O(k).
"""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from autodiff.core.backward import Update
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.batched_indexing import batch_take, batch_write
from autodiff.primitives.kinds import Linear
from autodiff.primitives.shapes import copy

ARRAY = "array"
_MANY_ROWS, _WHOLE = 128, (slice(None), ...)


def fill(index: tuple, arrays: Sequence[Array]) -> tuple:
    """The whole index again."""
    if not arrays:
        return index
    remaining = iter(arrays)
    return tuple([next(remaining) if isinstance(part, str) else part for part in index])


def _may_repeat(arrays: Sequence[Array]) -> bool:
    return any(space_of(array).dtype.kind != "b" for array in arrays)


def _picks_rows(x: Array, arrays: Sequence[Array], index: tuple) -> bool:
    """Whether it is ``x[rows]``, for many whole rows in C order. NumPy has quicker ways to that."""
    if len(arrays) != 1 or type(x) is not np.ndarray or type(rows := arrays[0]) is not np.ndarray:
        return False
    if rows.size < _MANY_ROWS or rows.dtype != np.intp or x.ndim < 2 or not x.size:
        return False
    is_whole = index[0] == ARRAY and len(index) <= x.ndim and all(part in _WHOLE for part in index[1:])
    return is_whole and x.flags.c_contiguous and rows.flags.c_contiguous


def _take(x: Array, *arrays: Array, index: tuple) -> Array:
    if arrays and _picks_rows(x, arrays, index):
        return x.take(arrays[0], 0)
    return np.asarray(x)[fill(index, arrays)]


def _put(buffer: np.ndarray, value: Array, *arrays: Array, index: tuple, part: str = "") -> np.ndarray:
    """``buffer[index] = value``, or with `part`, the same for ``buffer.real`` or ``buffer.imag``."""
    buffer = np.asarray(buffer)  # the tangent of a 0-d array may be a scalar
    # Which of two writes to one place comes last must not depend on how the index lies in memory.
    arrays = tuple([np.asarray(array, order="C") for array in arrays])
    (getattr(buffer, part) if part else buffer)[fill(index, arrays)] = value
    return buffer


def _add_at(buffer: np.ndarray, value: Array, *arrays: Array, index: tuple) -> np.ndarray:
    if arrays and _picks_rows(buffer, arrays, index) and abs(arrays[0]).max() < len(buffer):
        width, value = buffer[0].size, np.broadcast_to(value, arrays[0].shape + buffer.shape[1:])
        places = arrays[0].reshape(-1, 1) * width + np.arange(width)  # `at` is fast on one axis alone
        np.add.at(buffer.reshape(-1), places.reshape(-1), value.reshape(-1))
    elif _may_repeat(arrays):
        np.add.at(buffer, fill(index, arrays), value)
    else:
        buffer[fill(index, arrays)] += value
    return buffer


def _by_axis(index: tuple, ndim: int) -> list[tuple[Array, int | None]]:
    """The parts of a whole index, with masks as integers, and the axis that each picks from, if any."""
    parts: list[Array] = []
    for part in index:
        parts += part.nonzero() if np.ndim(part) and part.dtype == bool else [part]
    widths = [int(type(part) is slice or np.asarray(part).dtype.kind in "iu") for part in parts]
    spans = [ndim - sum(widths) if part is ... else width for part, width in zip(parts, widths)]
    axes = accumulate(spans, initial=0)
    return [(part, axis if width else None) for part, width, axis in zip(parts, widths, axes)]


def _last_writes(*arrays: Array, index: tuple, shape: tuple[int, ...]) -> np.ndarray:
    """Which of the writes through an index survive, where it names some places more than once."""
    parts = _by_axis(fill(index, arrays), len(shape))
    picks = {axis: part for part, axis in parts if axis is not None and type(part) is not slice}
    places = np.zeros((), np.intp)
    for axis, part in picks.items():
        places = places * shape[axis] + np.asarray(part, np.intp) % shape[axis]
    flat, room = np.ravel(places), math.prod([shape[axis] for axis in picks])
    if room > 16 * flat.size:  # number the places afresh, so that the cost is in proportion to the writes
        flat, room = np.unique(flat, return_inverse=True)[1], flat.size
    turns, latest = np.arange(flat.size), np.empty(room, np.intp)
    latest[flat] = turns
    survives = (latest[flat] == turns).astype(np.intp)

    # An index of the same form into a table of two truths puts their axes where NumPy puts the values'.
    first = min(picks)
    table = np.array([False, True]).reshape([2 if axis == first else 1 for axis in range(len(shape))])
    form = dict.fromkeys(picks, np.zeros((), np.intp)) | {first: survives.reshape(places.shape)}
    return table[tuple([part if axis is None else form.get(axis, slice(None)) for part, axis in parts])]


def _transpose_take(g: Array, x: Array, *arrays: Array, index: tuple) -> Update:
    return Update(lambda buffer: add_at(buffer, g, *arrays, index=index))


def _transpose_put(
    g: Array, buffer: Array, value: Array, *arrays: Array, index: tuple, part: str = ""
) -> list[Array]:
    written = copy(take(g, *arrays, index=index))
    if part:
        written = written.real if part == "real" else -written.imag  # the real part of g * 1j
    if _may_repeat(arrays):
        written = np.where(last_writes(*arrays, index=index, shape=g.shape), written, 0)
    return [put(g, 0.0, *arrays, index=index, part=part), written]


def _transpose_add_at(g: Array, buffer: Array, value: Array, *arrays: Array, index: tuple) -> list[Array]:
    return [g, copy(take(g, *arrays, index=index))]


take = Linear(_take, _transpose_take, batch=batch_take)
put = Linear(_put, _transpose_put, operands=2, in_place=True, batch=batch_write)
add_at = Linear(_add_at, _transpose_add_at, operands=2, in_place=True, batch=batch_write)
last_writes = Primitive(_last_writes)
