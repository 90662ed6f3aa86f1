"""NumPy's indexing, in two steps: which positions an index needs, and how it arranges them."""

import operator
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from autodiff.core.node import Node
from autodiff.numpy.conversion import reveal

Positions: TypeAlias = range | np.ndarray


def as_array(positions: Positions) -> np.ndarray:
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step)
    return positions


def _read(part: Any) -> Any:
    """One part of an index, as None, Ellipsis, a slice, an int, or an array of integers or booleans."""
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, Node):
        part = reveal(part, "Indexing a lazy matrix", lossless=True)
    if type(part) is int:
        return part
    array = np.asarray(part)
    if not array.size and not isinstance(part, np.ndarray):
        return array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise IndexError(
            f"An index is made of integers, slices, Ellipsis, None, and arrays of integers or booleans, "
            f"but this one has {part!r}."
        )
    return array if array.ndim or array.dtype.kind == "b" else operator.index(array)


def _is_mask(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.dtype.kind == "b"


def _axes_taken(part: Any) -> int:
    return 0 if part is None or part is ... else part.ndim if _is_mask(part) else 1


def _by_axis(index: Any, shape: tuple[int, ...]) -> Iterator[tuple[int | None, Any]]:
    """Each part of an index with the one axis that it takes, if any. Masks become positions."""
    parts = [_read(part) for part in (index if isinstance(index, tuple) else (index,))]
    taken, axis = sum(map(_axes_taken, parts)), 0
    if taken > len(shape):
        raise IndexError(f"There are too many indices: {taken}, for a lazy matrix of shape {shape}.")
    if sum(part is ... for part in parts) > 1:
        raise IndexError("An index can have only one Ellipsis.")
    for part in parts:
        count = _axes_taken(part)
        if not count:
            yield None, part
        elif not _is_mask(part):
            yield axis, part
        elif part.shape == shape[axis : axis + count]:
            yield from enumerate(part.nonzero(), axis)
        else:
            raise IndexError(f"A mask of shape {part.shape} does not match the shape {shape} at axis {axis}.")
        axis += len(shape) - taken if part is ... else count


def _in_range(part: Any, axis: int, shape: tuple[int, ...]) -> np.ndarray:
    """Positions along an axis, counted from its start."""
    positions, length = np.asarray(part), shape[axis]
    outside = positions[(positions < -length) | (positions >= length)]
    if outside.size:
        raise IndexError(
            f"Index {outside[0]} is out of range for axis {axis} of a lazy matrix of shape {shape}."
        )
    positions = positions.astype(np.intp)
    return np.where(positions < 0, positions + length, positions)


class Selection:
    """An index into an array of some shape, such that ``array[index] == block[arrangement]``.

    Attributes
    ----------
    positions : for each axis, those that the block has
    paired : whether the last two axes have index arrays of equal length, which name single entries. The
        block then has those entries along its last axis but one, and a last axis of length 1.
    arrangement : an index with the same kinds of part in the same places, so NumPy's own rules apply
    """

    def __init__(self, index: Any, shape: tuple[int, ...]) -> None:
        parts = list(_by_axis(index, shape))
        arrays = {axis: part for axis, part in parts if axis is not None and isinstance(part, np.ndarray)}
        try:
            np.broadcast_shapes(*[array.shape for array in arrays.values()])
        except ValueError:
            shapes = [array.shape for array in arrays.values()]
            raise IndexError(f"Index arrays of shapes {shapes} do not broadcast together.") from None
        rows, columns = arrays.get(len(shape) - 2), arrays.get(len(shape) - 1)
        self.paired = rows is not None and columns is not None and rows.shape == columns.shape
        self.positions: list[Positions] = [range(length) for length in shape]
        self.arrangement = tuple(
            part if axis is None else self._narrow(part, axis, shape) for axis, part in parts
        )

    def _narrow(self, part: Any, axis: int, shape: tuple[int, ...]) -> Any:
        """Note the positions that a part needs, and return what takes its place in the arrangement."""
        if isinstance(part, slice):
            self.positions[axis] = range(shape[axis])[part]
            return slice(None)
        positions = _in_range(part, axis, shape)
        if isinstance(part, int):
            self.positions[axis] = positions.ravel()
            return 0
        if self.paired and axis >= len(shape) - 2:
            self.positions[axis] = positions.ravel()
            return (
                np.arange(part.size).reshape(part.shape)
                if axis == len(shape) - 2
                else np.zeros(part.shape, int)
            )
        self.positions[axis], places = np.unique(positions, return_inverse=True)
        return places.reshape(part.shape)
