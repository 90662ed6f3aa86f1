"""A fast path for `screening`, on a tape whose special points are all among its packed scalars.

A simulation may meet a harmless tie at every step, and making a journal of its records would cost many times
the gradient. So this takes the records again as they lie, in Python floats. It only ever says that all is
well, or that it cannot tell.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from autodiff.core.spaces import Array
from autodiff.fastpath.scalar_ops import OPERATIONS
from autodiff.fastpath.scalar_tape import READ, RECORD, UNTRACKED
from autodiff.primitives.kinks import CORNER, TIE_OF_TWO
from autodiff.transforms.special_points.journal import Journal
from autodiff.transforms.special_points.nearby import nearby, on_the_same_piece
from autodiff.transforms.special_points.sites import SIDES

if TYPE_CHECKING:
    from autodiff.transforms.special_points.tape import ReplayableTape


class ScalarBranch(NamedTuple):
    """A tied comparison of scalars that went straight to Python. An operand's slot may be `UNTRACKED`."""

    name: str
    left: int
    right: int
    value: float
    place: str


_QUICKER = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
_OF_ONE = {"negative": operator.neg} | {name: getattr(math, name) for name in ("sin", "cos", "exp", "tanh")}


def _function(primitive: Array) -> Callable[[float, float], float] | None:
    """None for a kink."""
    if primitive.kink in (CORNER, TIE_OF_TWO):
        return None
    if len(primitive.partials) == 2:
        return math.pow if primitive.name == "power" else _QUICKER.get(primitive.name, primitive.function)
    function = _OF_ONE.get(primitive.name, primitive.function)
    return lambda x, y: function(x)


_FUNCTIONS = list(map(_function, OPERATIONS))
_TAKES_LARGER = ["min" not in primitive.name for primitive in OPERATIONS]
_ABSOLUTE = next(code for code, primitive in enumerate(OPERATIONS) if primitive.kink is CORNER)


def _nearby_values(tape: "ReplayableTape", side: float, share: float) -> dict[int, Array]:
    """The value of each slot at a point nearby. A tied kink takes this `share` of its second side."""
    values = {slot: nearby(tape.followed[slot], None, slot, side) for slot in tape.input_slots()}
    constants, records, slot = Journal(), RECORD.iter_unpack(bytes(tape.log)), 0
    for number, mark in enumerate([*tape.marks, len(tape.log)]):
        while slot > -mark:
            code, left, right, _, x, y = next(records)
            slot -= RECORD.size
            if code == READ:
                values[slot] = values[left].item(right)
            elif function := _FUNCTIONS[code]:
                values[slot] = function(values.get(left, x), values.get(right, y))
            else:
                a = values.get(left, x)
                b = -a if code == _ABSOLUTE else values.get(right, y)
                values[slot] = a + share * (b - a) if x == y else a if (x > y) == _TAKES_LARGER[code] else b
        if number < len(tape.entries) and (entry := tape.entries[number]).primitive:
            constants.add(tape.step(constants, number, entry, {}))
            step = constants.steps.pop()
            operands = [
                values[key] if type(key) is int else constants.given.pop(key) for key in step.operands
            ]
            for key, result in zip(step.results, on_the_same_piece(step, list(map(_as_numpy, operands)))):
                values[key] = result  # type: ignore[index]
    return values


def _as_numpy(value: Array) -> Array:
    return np.float64(value) if type(value) is float else value


def drop_unread_sites(tape: "ReplayableTape", results: Iterable[int]) -> None:
    """Forget the sites whose results went nowhere but to a test, as in ``if abs(step) < tolerance``."""
    operands = np.frombuffer(bytes(tape.log), np.int64).reshape(-1, RECORD.size // 8)[:, 1:3]
    is_read = np.zeros(len(operands) + 1, bool)
    is_read[operands[operands < 0] // -RECORD.size] = True
    others = {*results, *[slot for entry in tape.entries for slot in entry.parents]}
    others.update(slot for branch in tape.scalar_branches for slot in (branch.left, branch.right))
    tape.scalar_sites = {
        slot: place
        for slot, place in tape.scalar_sites.items()
        if is_read[slot // -RECORD.size] or slot in others
    }


def all_are_harmless(tape: "ReplayableTape", is_nested: bool) -> bool:
    """Whether it is certain that `screening` would find no need for a limit."""
    if not tape.scalar_sites and not any(branch.place for branch in tape.scalar_branches):
        return True
    try:
        with np.errstate(all="ignore"):
            return _are_harmless(tape, is_nested)
    except (ArithmeticError, ValueError):  # where NumPy's floats would go on with an infinity or a NaN
        return False


def _are_harmless(tape: "ReplayableTape", is_nested: bool) -> bool:
    values, kinks, steps = _nearby_values(tape, 1.0, 0.375), [], 0
    for slot in tape.scalar_sites:
        code, left, right, _, x, y = RECORD.unpack_from(tape.log, -slot - RECORD.size)
        a, b = values.get(left, x), values.get(right, y)
        if _FUNCTIONS[code] is None:
            if a != b:
                kinks.append((left, right, x, y))
        elif OPERATIONS[code].jumps:
            steps += a != x or b != y
        elif (a != x and not (x != 0 and OPERATIONS[code].name == "divide")) or (b != y and y == 0):
            return False
    moving = [branch for branch in tape.scalar_branches if _gap(branch, values) != 0]
    if steps:  # one alone takes one smooth piece
        return steps == 1 and not kinks and not moving
    if kinks:  # each must be a lone kink, whose gap does not depend on the side that any other takes
        others = _nearby_values(tape, 1.0, 0.75)
        gaps = [[each.get(a, x) - each.get(b, y) for a, b, x, y in kinks] for each in (values, others)]
        return not moving and not is_nested and gaps[0] == gaps[1]
    asked = [branch for branch in moving if branch.place]
    if len({_gap(branch, values) for branch in asked}) < len(asked) or any(
        b.name not in SIDES for b in asked
    ):
        return False
    failing = [branch for branch in asked if not _gap(branch, values) * SIDES[branch.name] > 0]
    others = _nearby_values(tape, -1.0, 0.375) if failing else {}
    return all(_gap(branch, others) * SIDES[branch.name] > 0 for branch in failing)


def _gap(branch: ScalarBranch, values: dict[int, Array]) -> float:
    return values[branch.left] - (branch.value if branch.right == UNTRACKED else values[branch.right])
