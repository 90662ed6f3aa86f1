"""Reads and writes through arrays of indices, as gathers and scatters."""

from typing import NamedTuple

import numpy as np

from autodiff.compiler.lowering.emitter import Emitter
from autodiff.compiler.operations import BOOL, FLOAT64, INT64, MOST_AXES, Ref, Shape
from autodiff.compiler.program import Instruction, Value
from autodiff.primitives import indexing


class _Picked(NamedTuple):
    """An index applied to an array: its basic part as a view, and the arrays that pick from that view.

    `axes` holds the axis of the view that each array picks from. The axes of the arrays go into the result
    before its axis `place`.
    """

    basic: tuple
    arrays: list[Value]
    axes: list[int]
    place: int

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(*[array.space.shape for array in self.arrays])

    def around(self, view: Ref, strides: Shape, offset: int = 0) -> Ref:
        """The view, with the axes of the arrays in place of those that they pick from."""
        others = [axis for axis in range(len(view.shape)) if axis not in self.axes]
        rest, place = view.select(others), self.place
        shape = (*rest.shape[:place], *self.shape, *rest.shape[place:])
        return Ref(
            view.buffer, view.offset + offset, shape, (*rest.strides[:place], *strides, *rest.strides[place:])
        )


def picked(step: Instruction) -> _Picked | None:
    """None for an index that native code does not take, such as a mask that may change."""
    ndim, remaining = step.operands[0].space.ndim, iter(step.operands[step.primitive.operands :])  # type: ignore[attr-defined]
    parts: list = []
    for part in step.options["index"]:
        part = next(remaining) if isinstance(part, str) else Value.of(part) if type(part) is int else part
        if type(part) is not Value:
            if not (part is None or part is ... or type(part) is slice):
                return None
            parts.append(part)
        elif part.space.dtype != BOOL:
            parts.append(part)
        elif part.constant is None or not part.space.ndim:
            return None
        else:
            parts += map(Value.of, part.constant.nonzero())
    index, arrays, axes, axis = [], [], [], 0
    for part in parts:
        if type(part) is Value:
            arrays.append(part)
            axes.append(axis)
        index.append(slice(None) if type(part) is Value else part)
        axis += ndim - sum(p is not None and p is not ... for p in parts) if part is ... else 1
    turns = [k for k, part in enumerate(parts) if type(part) is Value]
    result = _Picked(tuple(index), arrays, axes, axes[0] if turns[-1] - turns[0] < len(turns) else 0)
    is_known = all(a.constant is not None or a.space.dtype == INT64 for a in arrays)
    rank = ndim + index.count(None) - len(axes) + len(result.shape)
    return (
        result
        if is_known and rank <= MOST_AXES and step.operands[0].space.size and 0 not in result.shape
        else None
    )


def _known_offsets(pick: _Picked, view: Ref) -> np.ndarray:
    """The elements by which the constant arrays move from the start of the view."""
    offsets = np.zeros((1,) * len(pick.shape), np.int64)
    for array, axis in zip(pick.arrays, pick.axes):
        if array.constant is not None:
            offsets = offsets + np.asarray(array.constant, np.int64) % view.shape[axis] * view.strides[axis]
    return offsets


def as_view(pick: _Picked, base: Ref) -> Ref | None:
    """What constant indices in even steps pick, such as a diagonal, if no element comes twice."""
    if any(array.constant is None for array in pick.arrays):
        return None
    view = base.part(pick.basic)
    offsets = np.broadcast_to(_known_offsets(pick, view), pick.shape)
    first, strides = int(offsets.flat[0]), []
    for axis, length in enumerate(offsets.shape):
        steps = np.diff(offsets, axis=axis)
        strides.append(int(steps.flat[0]) if length > 1 else 0)
        if np.any(steps != strides[-1]):
            return None
    return pick.around(view, tuple(strides), first) if _are_distinct(offsets) else None


def _are_distinct(offsets: np.ndarray) -> bool:
    return np.unique(offsets).size == offsets.size


def _distances(code: Emitter, pick: _Picked, view: Ref) -> Ref:
    """How many bytes each picked element lies from the start of the view."""
    size = view.buffer.dtype.itemsize
    offsets = _known_offsets(pick, view) * size
    total = code.table(offsets)
    for array, axis in zip(pick.arrays, pick.axes):
        if array.constant is None:
            term = code.emit(
                "multiply", *_checked(code, array, view.shape[axis]), code.number(view.strides[axis] * size)
            )
            shape = np.broadcast_shapes(total.shape, term.shape)
            total = code.emit("add", Ref.new(shape, INT64), total, term)
    before, after = [None] * pick.place, [None] * (len(view.shape) - len(pick.axes) - pick.place)
    return total.select([*before, *range(len(total.shape)), *after])


def _checked(code: Emitter, array: Value, length: int) -> tuple[Ref, Ref]:
    """A new array, and the indices counted from the start. One that is out of range stops the Program.

    That may happen only later, so it is also brought into range.
    """
    index, zero = code.ref(array), code.number(0.0)

    def then(name: str, *sources: Ref) -> Ref:
        return code.emit(name, Ref.new(index.shape, FLOAT64), *sources)

    counted = then("where", then("less", index, zero), then("add", index, code.number(length)), index)
    inside = then("minimum", then("maximum", counted, zero), code.number(length - 1))
    strays = code.emit("copy", Ref.new((), FLOAT64), zero)
    code.emit("not_equal", strays.broadcast(index.shape), counted, inside, mode="+=")
    code.emit("copy", strays, zero, mode="guard")
    return Ref.new(index.shape, FLOAT64), inside


def gather(code: Emitter, step: Instruction, pick: _Picked) -> None:
    view = code.ref(step.operands[0]).part(pick.basic)
    table = pick.around(view, (0,) * len(pick.shape))
    code.emit("gather", code.result(step), table, _distances(code, pick, view))


def scatter(code: Emitter, step: Instruction, pick: _Picked) -> bool:
    """False if the order of the writes might matter."""
    mode = "=" if step.primitive is indexing.put else "+="
    if mode == "=":
        if any(array.constant is None for array in pick.arrays) and np.prod(pick.shape) > 1:
            return False
        dense = Ref.new(step.results[0].space.shape, FLOAT64).part(pick.basic)
        if not _are_distinct(np.broadcast_to(_known_offsets(pick, dense), pick.shape)):
            return False
    base = code.writable(step)
    if (target := as_view(pick, base)) is not None:
        code.emit("copy", target, code.ref(step.operands[1]), mode=mode)
        return True
    view = base.part(pick.basic)
    target = pick.around(view, (0,) * len(pick.shape))
    code.emit("scatter", target, code.ref(step.operands[1]), _distances(code, pick, view), mode=mode)
    return True
