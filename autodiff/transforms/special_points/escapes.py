"""Tied truths that leave NumPy and come back as plain numbers, as in ``x * float(x != 0)``.

No Node can follow them through `float` or a mask of pandas. But the user's bytecode tells which operations
such a truth is on its way to. The next such steps that have it for a constant get the comparison in its
place, as if the user had written ``x * (x != 0)``.
"""

import dis
import sys
from collections.abc import Container, Iterable, Iterator
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.errors import is_library_frame, place_of
from autodiff.core.node import Node, layers
from autodiff.core.primitive import NUMBERS, REGISTRY, Primitive
from autodiff.core.spaces import Array, space_of
from autodiff.numpy import labels
from autodiff.numpy.conversion import holds_nodes
from autodiff.primitives.elementwise import add, multiply, subtract, where
from autodiff.primitives.indexing import put, take
from autodiff.primitives.shapes import cast
from autodiff.transforms.special_points.journal import Branch, Journal, JournalStep, Key, is_constant
from autodiff.transforms.special_points.listing import Listing, running, variables_of

_TO_ARRAYS = ("array", "asarray", "astype", "to_numpy", "tolist", "values")
_CONVERSIONS = ("bool", "float", "float32", "float64", "int", "item", *_TO_ARRAYS)
_TAKERS: dict[str, Primitive] = {"*": multiply, "+": add, "-": subtract, "where": where, "mask": put}
_TAKERS |= {"BINARY_SUBSCR": take, "STORE_SUBSCR": put}
_MASK_AT: dict[Primitive, int] = {where: 0, take: 1, put: 2}
_HORIZON = 256  # steps, within which a truth is looked for


class Use(NamedTuple):
    """A primitive that is to take a truth, or its opposite."""

    primitive: Primitive
    is_negated: bool


class Escape(NamedTuple):
    """A truth that has left. `age` is the number of steps that came before."""

    key: Key
    outcome: Array
    uses: list[Use]
    place: str
    age: int


Takers = dict[int, tuple[Escape, bool]]
"""By the number of a step in a journal, the truth that it took, and whether it took the opposite."""


def escape_of(key: Key, outcome: Array, age: int) -> Escape | None:
    """For a truth that the user's running step is making or converting, unless some use of it is unknown."""
    frame = sys._getframe(1)
    while frame.f_back and is_library_frame(frame):
        frame = frame.f_back
    listing, here = running(frame)
    name = listing.name_of(here)
    if listing.steps[here].opname != "COMPARE_OP" and name not in _CONVERSIONS:
        return None
    if name in _TO_ARRAYS and not np.ndim(outcome):  # it may be one of a list
        return None
    uses: list = list(_uses(frame, listing, here, False))
    return Escape(key, outcome, uses, place_of(frame, frame.f_lineno), age) if uses and all(uses) else None


def _uses(frame: FrameType, listing: Listing, maker: int, is_negated: bool) -> Iterator[Use | None]:
    """The operations that get what a step makes, with None for one that is unknown."""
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
    elif (primitive := _TAKERS.get(name.removesuffix("=") or step.opname)) and _are_tracked(others, frame):
        is_of_pandas = (
            primitive is where and type(variables_of(frame).get(others[-1].argval)) is not ModuleType
        )
        yield Use(put, not is_negated) if is_of_pandas else Use(primitive, is_negated)
    else:
        yield None


def _is_one_before(steps: list[dis.Instruction], made: dis.Instruction) -> bool:
    is_one = [(step.opname, step.argval) for step in steps] == [("LOAD_CONST", 1)]
    return is_one and steps[0].offset < made.offset


def _are_tracked(steps: list[dis.Instruction], frame: FrameType) -> bool:
    """Whether they read a variable that is tracked, or is yet to be set."""
    names = [step.argval for step in steps if step.opname in ("LOAD_FAST", "LOAD_DEREF")]
    variables = variables_of(frame)
    return any(name not in variables or _is_tracked(variables[name]) for name in names)


def _is_tracked(value: Any) -> bool:
    """Any table counts, since it may have text beside a tracked column."""
    if isinstance(value, Node):
        return any(layer.progenitor.differentiates for layer in layers(value))
    is_table = labels.adapter(type(value)) and getattr(value, "ndim", 0) == 2
    return bool(is_table) or holds_nodes(value.values() if type(value) is dict else [value])


def bring_back(journal: Journal, escapes: Iterable[tuple[Escape, int]]) -> None:
    """Give each truth to the steps that took it for a constant, which come after the number beside it."""
    takers: Takers = {}
    for escape, start in escapes:
        takers |= _takers(journal, escape, start, takers)
    if not takers:
        return
    returned = {escape.key for escape, _ in takers.values()}
    journal.branches = [branch for branch in journal.branches if branch.place or branch.key not in returned]
    steps, journal.steps = journal.steps, []
    for number, step in enumerate(steps):
        journal.steps.append(_with_truth(journal, step, *takers[number]) if number in takers else step)


def _takers(journal: Journal, escape: Escape, start: int, taken: Container[int]) -> Takers:
    """The first step that fits each use. None at all, if one is missing."""

    def fits(number: int, use: Use) -> bool:
        step, is_free = journal.steps[number], number not in taken and number not in found
        truth = escape.outcome != use.is_negated
        return step.primitive is use.primitive and is_free and _position(journal, step, truth) is not None

    found: Takers = {}
    numbers = range(len(journal.steps))[start : start + _HORIZON]
    for use in escape.uses:
        if (number := next((k for k in numbers if fits(k, use)), None)) is None:
            return {}
        found[number] = escape, use.is_negated
        while use.primitive is take and (number := number + 1) in numbers and fits(number, use):
            found[number] = escape, use.is_negated  # the other columns of a table
    return found


def _position(journal: Journal, step: JournalStep, truth: Array) -> int | None:
    """That of the operand which is a plain copy of a truth, or of the places where it holds."""
    for position, key in enumerate(step.operands):
        constant: Array = journal.given[key] if is_constant(key) else None
        is_plain = type(constant) in NUMBERS or type(constant) is np.ndarray
        if is_plain and position == _MASK_AT.get(step.primitive, position):
            are_places = step.primitive is take and space_of(constant).dtype != bool
            if np.array_equal(constant, np.flatnonzero(truth) if are_places else truth):
                return position
    return None


def _with_truth(journal: Journal, step: JournalStep, escape: Escape, is_negated: bool) -> JournalStep:
    """The step that is to come next in place of one. This adds the steps that it needs."""

    def added(primitive: Primitive, operand: Key, arg: Array, **options: Any) -> Key:
        key, out = ("brought back", len(journal.steps)), primitive(arg, **options)
        journal.steps.append(JournalStep(primitive, [operand], options, [key], [arg], out))
        return key

    truth, operands = escape.outcome != is_negated, list(step.operands)
    key = added(REGISTRY["logical_not"], escape.key, escape.outcome) if is_negated else escape.key
    if step.primitive is put and (value := _written(journal, step, truth)) is not None:
        args = [truth, step.out, step.out]
        return JournalStep(where, [key, value, operands[0]], {}, step.results, args, step.out)
    if step.primitive in (take, put):  # a shape cannot change, so this is a branch
        journal.branches.append(Branch(escape.key, escape.outcome, escape.place, step.results[0]))
        return step
    if step.primitive is not where:
        key = added(cast, key, truth, dtype=space_of(step.out).dtype)
    operands[_position(journal, step, truth)] = key  # type: ignore[index]
    return step._replace(operands=operands)


def _written(journal: Journal, write: JournalStep, mask: Array) -> Key | None:
    """What a write by a mask stores, if that is one number, or the same elements of another array."""
    if space_of(write.out).shape != np.shape(mask):
        return None
    if not space_of(write.args[1]).ndim:
        return write.operands[1]
    for step in journal.steps[-_HORIZON:]:
        if write.operands[1] in step.results and step.primitive is take and _position(journal, step, mask):
            return step.operands[0] if space_of(step.args[0]) == space_of(write.out) else None
    return None
