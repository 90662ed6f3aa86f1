"""Special points inside a primitive that holds a whole program, such as a loop or a compiled call.

Such a primitive is `watched`, and has three more methods:

- ``meets_special(out, args, options)``: whether a step within was at a tie or a singular point
- ``moves_special(tangents, out, args, options)``: whether these tangents lead off such a point
- ``unrolled(*args, **options)``: the same results, by steps that Nodes can follow

A loop has two more, by which it stays compiled if its kinks cancel:

- ``is_smooth(args, options, moved, order)``: whether all its pieces have the same derivatives up to `order`
- ``on_one_piece(*args, moved=moved, **options)``: the same results, by one of those pieces

If its rules go by the operands of its first call, whatever they are given, it sets `keeps_its_operands`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from autodiff.compiler.program import Program
from autodiff.compiler.tracing import Trace
from autodiff.core.errors import user_line
from autodiff.core.primitive import settle
from autodiff.core.progenitor import active
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.shapes import copy
from autodiff.transforms.special_points.decisions import DECISIVE, note_branch
from autodiff.transforms.special_points.flags import (
    anywhere,
    differentiations,
    either,
    holds_in_any,
    some,
    unseen,
)
from autodiff.transforms.special_points.journal import Journal, JournalStep, Key, Recalled, parts_of
from autodiff.transforms.special_points.nearby import any_moves, every_site, nearby_point
from autodiff.transforms.special_points.sites import COMPARISONS
from autodiff.transforms.special_points.tape import ReplayableTape

Function = Callable[..., Sequence[Array]]


def _record(function: Function, args: Sequence[Array], tracked: Sequence[bool]) -> tuple[Journal, list[Key]]:
    """The journal of a call, whose sources are the tracked arguments, and the key of each of its results."""
    with ReplayableTape() as tape:
        nodes = [tape.follow(x) if flag else x for x, flag in zip(args, tracked, strict=True)]
        values, slots = tape.unwrap([settle(result) for result in function(*nodes)])
    results = {slot: value for slot, value in zip(slots, values, strict=True) if slot is not None}
    journal = tape.journal(list(range(sum(tracked))), results)
    for position, slot in enumerate(slots):
        if slot is None:
            slots[position] = "result", position
            journal.given[slots[position]] = journal.outputs[slots[position]] = values[position]
    return journal, slots


def screened(program: Program, args: Sequence[Array], tracked: Sequence[bool]) -> tuple[Array, Array]:
    """`meets_special` for a Program, and whether the tracked inputs lead a branch or a mask off a tie.

    The Program holds one way alone, and the derivative may need the other. So Python must take that call.
    """

    def with_its_branches(*args: Array) -> list[Array]:
        results = replace(program, outputs=[*program.branches, *program.outputs])(*args)
        for truth in results[: len(program.branches)]:
            note_branch(truth)
        return results[len(program.branches) :]

    journal = _record(with_its_branches, args, tracked)[0]
    tests = replace(journal, outputs={}, branches=[b._replace(user=None) for b in journal.branches]).pruned()
    ties = {id(s): s.site.mask for s in tests.steps if s.site and s.primitive.name in COMPARISONS}
    is_tied = holds_in_any(ties.values())
    return _meets_any(replace(journal, branches=[]).pruned()), is_tied and any_moves(
        tests, ties, nearby_point(tests)
    )


def may_be_special(program: Program, tracked: Sequence[bool]) -> bool:
    """Whether the tracked inputs of a Program reach any step that has special points."""
    reached = set(compress(program.inputs, tracked))
    for step in program.instructions:
        if not reached.isdisjoint(step.operands):
            if step.primitive.watched or step.primitive.name in DECISIVE:
                return True
            reached.update(step.results)
    return False


def meets_special(function: Function, args: Sequence[Array], tracked: Sequence[bool]) -> Array:
    """That method, for a program that is a function of primitives."""
    return _meets_any(_record(function, args, tracked)[0])


def _meets_any(journal: Journal) -> Array:
    found = either(map(some, every_site(journal).values()))
    return np.False_ if found is None else found


def moves_special(function: Function, args: Sequence[Array], changes: Sequence[Array | None]) -> Array:
    """That method likewise. The changes are small already."""
    journal = _record(function, args, [change is not None for change in changes])[0]
    given = dict(journal.given)
    for key, change in zip(
        journal.sources, [change for change in changes if change is not None], strict=True
    ):
        given[key] = given[key] + change
    return any_moves(journal, every_site(journal), given)


def opened(journal: Journal, order: int = 1) -> Journal:
    """A journal with the steps of each program that met a special point, in place of that program.

    `order` is that of the derivative which the journal is for, apart from any outer ones.
    """
    if not any(isinstance(step.primitive, Recalled) for step in journal.steps):
        return journal
    traces = [progenitor for progenitor in active() if isinstance(progenitor, Trace)]
    whole = replace(journal, given=dict(journal.given), steps=[], branches=list(journal.branches))
    for step in journal.steps:
        program = getattr(step.primitive, "original", None)
        is_special = step.site and step.site.kind == "program" and anywhere(step.site.mask)
        if is_special or (getattr(program, "keeps_its_operands", False) and differentiations()):
            moved, function = _tracked(whole, step), program.unrolled  # type: ignore[union-attr]
            if _is_smooth(program, step, moved, order):
                function = partial(program.on_one_piece, moved=moved)  # type: ignore[union-attr]
            elif traces:  # tracing each turn of a long loop would take far longer than an eager call
                raise RuntimeError("A loop is at a tie or a singular point, so this call runs uncompiled.")
            _add_steps(whole, step, function, order)
        else:
            whole.steps.append(step._replace(site=None) if isinstance(step.primitive, Recalled) else step)
            for trace in traces if program and not hasattr(program, "unrolled") else ():
                trace.notice("a custom rule at a tie or a singular point")
    return whole.pruned()


def without_compiled_calls(journal: Journal) -> Journal:
    """A journal with the steps of each compiled call, in which a fault touches only what it really does."""
    whole = replace(journal, given=dict(journal.given), steps=[], branches=list(journal.branches))
    for step in journal.steps:
        if step.primitive.name == "jit" and hasattr(getattr(step.primitive, "original", None), "unrolled"):
            _add_steps(whole, step, step.primitive.original.unrolled)  # type: ignore[attr-defined]
        else:
            whole.steps.append(step)
    return whole


def _is_smooth(program: Any, step: JournalStep, moved: tuple[bool, ...], order: int) -> bool:
    if not hasattr(program, "is_smooth"):
        return False
    order += differentiations()
    with unseen():
        return not anywhere(np.logical_not(program.is_smooth(step.args, step.options, moved, order)))


def _tracked(journal: Journal, step: JournalStep) -> tuple[bool, ...]:
    pairs = zip(step.operands, step.args, strict=False)
    return tuple(
        space_of(x).inexact and (key in journal.moving or key not in journal.given) for key, x in pairs
    )


def _add_steps(whole: Journal, step: JournalStep, function: Function, order: int = 1) -> None:
    tracked = _tracked(whole, step)
    inner, results = _record(lambda *args: parts_of(function(*args, **step.options)), step.args, tracked)
    if step.primitive.name == "loop":  # its branches are taken by our code, on the user's behalf
        equalities = {s.results[0] for s in inner.steps if s.primitive.name in ("equal", "not_equal")}
        inner.branches = [b._replace(place=user_line()) if b.key in equalities else b for b in inner.branches]
    inner, outer = opened(inner, order), dict(zip(inner.sources, compress(step.operands, tracked)))

    def renamed(keys: Sequence[Key]) -> list[Key]:
        return [outer.get(key, (id(step), key)) for key in keys]

    whole.given |= {(id(step), key): value for key, value in inner.given.items() if key not in outer}
    whole.steps += [s._replace(operands=renamed(s.operands), results=renamed(s.results)) for s in inner.steps]
    whole.branches += [branch._replace(key=(id(step), branch.key), user=None) for branch in inner.branches]
    for key, result, value in zip(renamed(results), step.results, parts_of(step.out), strict=True):
        whole.steps.append(JournalStep(copy, [key], {}, [result], [value], value))
