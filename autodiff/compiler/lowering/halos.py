"""Rolls by a few places as views. The array is stored with a halo, which repeats its other end."""

from collections import defaultdict

from autodiff.compiler.operations import Ref
from autodiff.compiler.program import Instruction, Program, Value
from autodiff.primitives import shapes

_SHARE = 8  # a halo is at most this part of its axis
_VECTOR = 4  # elements; each row starts on a whole one

Halo = dict[int, tuple[int, int]]
"""For each axis that has one, how many places come before the array and how many after."""


def short_shift(roll: Instruction) -> int | None:
    """The shift of a roll that can be a view, with the sign that makes it least."""
    (value,), axis = roll.operands, roll.options["axis"]
    if value.space.size and value.constant is None:
        length = value.space.shape[axis]
        shift = (roll.options["shift"] + length // 2) % length - length // 2
        return shift if 0 < _SHARE * abs(shift) <= length else None
    return None


def find_halos(program: Program) -> dict[Value, Halo]:
    halos: dict[Value, Halo] = defaultdict(dict)
    for step in program.instructions:
        if step.primitive is shapes.roll and (shift := short_shift(step)) is not None:
            halo, axis = halos[step.operands[0]], step.options["axis"]
            before, after = halo.get(axis, (0, 0))
            halo[axis] = max(before, shift), max(after, -shift)
    return dict(halos)


def with_room(value: Value, halo: Halo) -> Ref:
    """A new array for a Value, in a buffer that has room for its halo."""
    shape = value.space.shape
    margins = [halo.get(axis, (0, 0)) for axis in range(len(shape))]
    before, after = margins[-1]
    if before or after:
        margins[-1] = before + -before % _VECTOR, after + -(shape[-1] + after) % _VECTOR
    whole = Ref.new(tuple([sum(margin, n) for margin, n in zip(margins, shape)]), value.space.dtype)
    return whole.part(tuple([slice(start, start + n) for (start, _), n in zip(margins, shape)]))


def moved(ref: Ref, axis: int, start: int, length: int) -> Ref:
    """So many places along an axis, from a start that may lie in the halo."""
    shape = (*ref.shape[:axis], length, *ref.shape[axis + 1 :])
    return Ref(ref.buffer, ref.offset + start * ref.strides[axis], shape, ref.strides)
