"""Reading and writing parts of an array.

An index is split in two: its arrays are operands, and the rest is the static option `index`, a tuple
in which `ARRAY` marks their places. `put` and `add_at` work in place, so that k elements cost O(k).
"""

from collections.abc import Sequence

import numpy as np

from autodiff.core.backward import Update
from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.kinds import Linear
from autodiff.primitives.shapes import copy

ARRAY = "array"


def fill(index: tuple, arrays: Sequence[Array]) -> tuple:
    """The whole index again."""
    if not arrays:
        return index
    remaining = iter(arrays)
    return tuple([next(remaining) if isinstance(part, str) else part for part in index])


def _may_repeat(arrays: Sequence[Array]) -> bool:
    return any(space_of(array).dtype.kind != "b" for array in arrays)


def _take(x: Array, *arrays: Array, index: tuple) -> Array:
    return np.asarray(x)[fill(index, arrays)]


def _put(buffer: np.ndarray, value: Array, *arrays: Array, index: tuple) -> np.ndarray:
    buffer = np.asarray(buffer)  # the tangent of a 0-d array may be a scalar
    buffer[fill(index, arrays)] = value
    return buffer


def _add_at(buffer: np.ndarray, value: Array, *arrays: Array, index: tuple) -> np.ndarray:
    if _may_repeat(arrays):
        np.add.at(buffer, fill(index, arrays), value)
    else:
        buffer[fill(index, arrays)] += value
    return buffer


def _last_writes(*arrays: Array, index: tuple, shape: tuple[int, ...]) -> np.ndarray:
    """Which of the writes through an index survive, where it names some places more than once."""
    whole, places = fill(index, arrays), np.empty(shape, np.intp)
    selected = places[whole]
    turns = np.arange(selected.size).reshape(selected.shape)
    places[whole] = turns
    return places[whole] == turns


def _transpose_take(g: Array, x: Array, *arrays: Array, index: tuple) -> Update:
    return Update(lambda buffer: add_at(buffer, g, *arrays, index=index))


def _transpose_put(g: Array, buffer: Array, value: Array, *arrays: Array, index: tuple) -> list[Array]:
    written = copy(take(g, *arrays, index=index))
    if _may_repeat(arrays):
        written = np.where(last_writes(*arrays, index=index, shape=g.shape), written, 0)
    return [put(g, 0.0, *arrays, index=index), written]


def _transpose_add_at(g: Array, buffer: Array, value: Array, *arrays: Array, index: tuple) -> list[Array]:
    return [g, copy(take(g, *arrays, index=index))]


take = Linear(_take, _transpose_take)
put = Linear(_put, _transpose_put, operands=2, in_place=True)
add_at = Linear(_add_at, _transpose_add_at, operands=2, in_place=True)
last_writes = Primitive(_last_writes)
