"""Tied truths that leave NumPy and come back as plain numbers, as in ``x * float(x != 0)``.

No Node can follow them through `float` or a mask of pandas. But the user's bytecode tells which operations
such a truth is on its way to. The next such steps that have it for a constant get the comparison in its
place, as if the user had written ``x * (x != 0)``.
"""

import dis
import sys
from collections.abc import Container, Iterable, Iterator
from itertools import islice
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.errors import is_library_frame, place_of
from autodiff.core.primitive import NUMBERS, REGISTRY, Primitive
from autodiff.core.spaces import Array, space_of
from autodiff.numpy import labels
from autodiff.numpy.conversion import holds_nodes
from autodiff.primitives.elementwise import where
from autodiff.primitives.indexing import put, take
from autodiff.primitives.shapes import cast
from autodiff.transforms.special_points.journal import Branch, Journal, JournalStep, Key, is_constant
from autodiff.transforms.special_points.listing import Listing, running, variables_of

_CONVERSIONS = frozenset(
    "float int bool float32 float64 array asarray astype item tolist to_numpy values".split()
)
_OPERATORS = {"*": "multiply", "+": "add", "-": "subtract"}
_MASK_AT: dict[Primitive, int] = {where: 0, take: 1, put: 2}
_HORIZON = 256  # steps, within which a truth is looked for


class Use(NamedTuple):
    """An operation that takes a truth or its opposite, with the primitives that it may become."""

    names: tuple[str, ...]
    is_negated: bool


class Escape(NamedTuple):
    """A truth that has left. `age` is the number of steps that came before."""

    key: Key
    outcome: Array
    uses: list[Use]
    place: str
    age: int


def escape_of(key: Key, outcome: Array, age: int) -> Escape | None:
    """For a truth that the user's running step is making or converting, unless some use of it is unknown."""
    frame = sys._getframe(1)
    while frame.f_back and is_library_frame(frame):
        frame = frame.f_back
    listing, here = running(frame)
    if listing.steps[here].opname != "COMPARE_OP" and listing.name_of(here) not in _CONVERSIONS:
        return None
    uses = list(_uses(frame, listing, here, False))
    place = place_of(frame, frame.f_lineno)
    return Escape(key, outcome, uses, place, age) if uses and all(use.names for use in uses) else None


def _uses(frame: FrameType, listing: Listing, maker: int, is_negated: bool) -> Iterator[Use]:
    """The operations that get what a step makes. One that is unknown has no names."""
    taker = listing.taker_of(maker)
    step, name, others = listing.steps[taker], listing.name_of(taker), listing.beside(taker, maker)
    if step.opname == "STORE_FAST":
        for reader in listing.readers_of(taker):
            yield from _uses(frame, listing, reader, is_negated)
    elif step.opname == "RETURN_VALUE" and (caller := frame.f_back) and not is_library_frame(caller):
        yield from _uses(caller, *running(caller), is_negated)
    elif name in _CONVERSIONS or step.opname == "BUILD_TUPLE":
        yield from _uses(frame, listing, taker, is_negated)
    elif step.opname == "UNARY_INVERT" or (name == "-" and _is_one_before(others, listing.steps[maker])):
        yield from _uses(frame, listing, taker, not is_negated)
    elif _read_a_tracked_value(others, frame):
        yield Use(_primitives_of(step, name), is_negated)
    else:
        yield Use((), is_negated)


def _primitives_of(step: dis.Instruction, name: str) -> tuple[str, ...]:
    if step.opname.endswith("_SUBSCR"):
        return ("put",) if step.opname == "STORE_SUBSCR" else ("take",)
    if name in ("where", "mask"):
        return "where", "put"
    return (_OPERATORS[name[0]],) if name.removesuffix("=") in _OPERATORS else ()


def _is_one_before(steps: list[dis.Instruction], made: dis.Instruction) -> bool:
    return [(step.opname, step.argval, step.offset < made.offset) for step in steps] == [
        ("LOAD_CONST", 1, True)
    ]


def _read_a_tracked_value(steps: list[dis.Instruction], frame: FrameType) -> bool:
    """Whether they read a variable that is tracked, or is yet to be set."""
    variables = variables_of(frame)
    return any(
        name not in variables or _may_be_tracked(variables[name])
        for name in [step.argval for step in steps if step.opname in ("LOAD_FAST", "LOAD_DEREF")]
    )


def _may_be_tracked(value: Any) -> bool:
    is_table = (
        labels.adapter(type(value)) and getattr(value, "ndim", 0) == 2
    )  # it may have names among its columns
    return bool(is_table) or holds_nodes(value.values() if type(value) is dict else [value])


def bring_back(journal: Journal, escapes: Iterable[tuple[Escape, int]]) -> None:
    """Give each truth to the steps that took it for a constant, which come after the number beside it."""
    takers: dict[int, tuple[Escape, bool]] = {}
    for escape, start in escapes:
        takers |= _takers(journal, escape, start, takers)
    if not takers:
        return
    returned = {escape.key for escape, _ in takers.values()}
    journal.branches = [branch for branch in journal.branches if branch.place or branch.key not in returned]
    steps, journal.steps = journal.steps, []
    for number, step in enumerate(steps):
        if number in takers:
            _add_with_truth(journal, step, *takers[number])
        else:
            journal.steps.append(step)


def _takers(
    journal: Journal, escape: Escape, start: int, taken: Container[int]
) -> dict[int, tuple[Escape, bool]]:
    """A step for each use, and whether it took the opposite truth. None at all, if one is missing."""
    found: dict[int, tuple[Escape, bool]] = {}
    for use in escape.uses:
        is_sure = use.names[0] in _OPERATORS.values()  # pandas turns masks round
        matches = (
            (number, is_negated)
            for number, step in enumerate(journal.steps[start : start + _HORIZON], start)
            if step.primitive.name in use.names and number not in taken and number not in found
            for is_negated in ([use.is_negated] if is_sure else [False, True])
            if _place_of_truth(journal, step, escape.outcome != is_negated) is not None
        )
        if not (match := next(matches, None)):
            return {}
        number, is_negated = match
        found[number] = escape, is_negated
        for later, step in (
            enumerate(islice(journal.steps, number + 1, None), number + 1) if use.names == ("take",) else ()
        ):
            if (
                step.primitive is not take
                or _place_of_truth(journal, step, escape.outcome != is_negated) is None
            ):
                break
            found[later] = escape, is_negated  # the other columns of a table
    return found


def _place_of_truth(journal: Journal, step: JournalStep, truth: Array) -> int | None:
    """The position of the operand that is a plain copy of a truth, or of the places where it holds."""
    for position, key in enumerate(step.operands):
        constant: Array = journal.given[key] if is_constant(key) else None
        is_plain = type(constant) in NUMBERS or type(constant) is np.ndarray
        if is_plain and position == _MASK_AT.get(step.primitive, position):
            are_places = step.primitive is take and space_of(constant).dtype != bool
            if np.array_equal(constant, np.flatnonzero(truth) if are_places else truth):
                return position
    return None


def _add_with_truth(journal: Journal, step: JournalStep, escape: Escape, is_negated: bool) -> None:
    def added(primitive: Primitive, operand: Key, arg: Array, **options: Any) -> Key:
        key = "brought back", len(journal.steps)
        journal.steps.append(
            JournalStep(primitive, [operand], options, [key], [arg], primitive(arg, **options))
        )
        return key

    truth, operands = escape.outcome != is_negated, list(step.operands)
    key = added(REGISTRY["logical_not"], escape.key, escape.outcome) if is_negated else escape.key
    if step.primitive is put and (value := _written(journal, step, truth)) is not None:
        step = step._replace(
            primitive=where, operands=[key, value, operands[0]], options={}, args=[truth, step.out, step.out]
        )
    elif step.primitive in (take, put):  # a shape cannot change, so this is a branch
        journal.branches.append(Branch(escape.key, escape.outcome, escape.place, step.results[0]))
    else:
        if step.primitive is not where:
            key = added(cast, key, truth, dtype=space_of(step.out).dtype)
        operands[_place_of_truth(journal, step, truth)] = key  # type: ignore[index]
        step = step._replace(operands=operands)
    journal.steps.append(step)


def _written(journal: Journal, write: JournalStep, mask: Array) -> Key | None:
    """What a write by a mask stores, if that is one number, or the same elements of another array."""
    if space_of(write.out).shape != np.shape(mask):
        return None
    if not space_of(write.args[1]).ndim:
        return write.operands[1]
    for step in journal.steps[-_HORIZON:]:
        if (
            write.operands[1] in step.results
            and step.primitive is take
            and space_of(step.args[0]) == space_of(write.out)
        ):
            return step.operands[0] if _place_of_truth(journal, step, mask) else None
    return None
