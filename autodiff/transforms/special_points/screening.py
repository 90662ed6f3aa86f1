"""Cheap tests that clear most special points, so that the conventions of single operations can stand.

The first finds the sites that could spoil a derivative. The second drops those that stay special at a point
nearby, and `doubts` has a third. All are made of primitives, with no Python branch on a value but at their
ends. So `jit` compiles them, and guards their answers.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from autodiff.core.node import primal
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.kinds import Elementwise, Multilinear
from autodiff.transforms.special_points.doubts import may_cancel
from autodiff.transforms.special_points.flags import anywhere, either, holds_in_any, is_traced, some
from autodiff.transforms.special_points.journal import Journal, JournalStep, Key, Recalled, Site
from autodiff.transforms.special_points.nearby import (
    Suspects,
    any_moves,
    every_site,
    nearby_point,
    on_the_same_piece,
)
from autodiff.transforms.special_points.sites import COMPARISONS, ORDERINGS, SIDES

_SORTS = ORDERINGS - {"argmax", "argmin"}  # their order at a tie may be one that no point nearby has
_SIGNS = {*SIDES, "sign"}
_AMONG_THE_SLOPES = ("mean", "mixture", "side")  # conventions that are right if all slopes around are one


def needs_limit(journal: Journal, is_nested: bool) -> bool:
    """Whether a convention might differ from the derivative. `is_nested`: that is differentiated in turn."""
    sited = [step for step in journal.steps if step.site]
    branches = {branch.key for branch in journal.branches}
    branches -= {key for step in journal.steps for key in step.operands}
    if all(step.results[0] in branches and step.primitive.name in COMPARISONS for step in sited):
        return _has_lone_branch(journal)
    if branches and _holds_on_one_side(journal, sited):
        return False
    is_one_piece = [step.site.kind for step in sited] == ["side"]  # type: ignore[union-attr]
    suspects, doubts = (every_site(journal), {}) if is_nested and not is_one_piece else _suspects(journal)
    if not (suspects or doubts) or not meets(sited):
        return False
    if _all_stay_under_jit(journal):
        return False
    for step in sited:  # looking into a program is too dear to do for nothing
        if step.site.kind == "program" and not anywhere(step.site.mask):  # type: ignore[union-attr]
            del suspects[id(step)]
    if holds_in_any(suspects.values()) and anywhere(any_moves(journal, suspects, nearby_point(journal))):
        return True
    return holds_in_any(doubts.values()) and may_cancel(journal, doubts)


def _all_stay_under_jit(journal: Journal) -> bool:
    """If no site moves at all, fewer instructions can guard that. Unused ones are dropped from a Program."""
    if not is_traced(journal.outputs.values()) or any(
        isinstance(s.primitive, Recalled) for s in journal.steps
    ):
        return False
    moves = any_moves(journal, every_site(journal), nearby_point(journal), mixes=False)
    return not primal(moves) and not anywhere(moves)


def is_one_plain_kink(sites: Collection[Site]) -> bool:
    """A shortcut of the first test, which needs no journal."""
    return len(sites) == 1 and all(
        kind == "mean" or (kind in _AMONG_THE_SLOPES and not np.ndim(mask)) for kind, mask, _ in sites
    )


def meets(steps: Sequence[JournalStep]) -> bool:
    return holds_in_any(step.site.mask for step in steps)  # type: ignore[union-attr]


def _holds_on_one_side(journal: Journal, sited: Sequence[JournalStep]) -> bool:
    """Whether ties bear on branches alone, as in ``if np.all(x >= 0)``, and all fall so at a point nearby."""
    if any(step.site for step in replace(journal, branches=[]).pruned().steps) or not meets(sited):
        return False
    if any(isinstance(step.primitive, Recalled) for step in journal.steps):
        return False
    for side in (1.0, -1.0):
        known = journal.replay(nearby_point(journal, side), wanted=[each.key for each in journal.branches])
        if not holds_in_any(known[each.key] != each.outcome for each in journal.branches):
            return True
    return False


def _has_lone_branch(journal: Journal) -> bool:
    """Where only Python's branches are tied, each took a smooth piece, unless it holds on neither side."""
    asked = {branch.key for branch in journal.branches if branch.place}
    steps = [step for step in journal.steps if step.site and step.results[0] in asked]
    if not steps or not meets(steps):
        return False
    tested_by = journal.tested_values()

    def failures(side: float) -> dict[frozenset, Array]:
        """For each set of values that is tested, where a test of it falls otherwise on one side."""
        found: dict[frozenset, Array] = {}

        def apply(step: JournalStep, values: list[Array]) -> Sequence[Array]:
            if step.site and step.results[0] in asked:
                tested, fails = tested_by(step), np.logical_xor(step(values)[0], step.out)
                found[tested] = either([found.get(tested), np.logical_and(step.site.mask, fails)])
            return on_the_same_piece(step, values)

        journal.replay(nearby_point(journal, side), apply)
        return found

    ahead = failures(1.0)
    if not holds_in_any(ahead.values()):
        return False
    return holds_in_any(np.logical_and(ahead[key], fails) for key, fails in failures(-1.0).items())


def _suspects(journal: Journal) -> tuple[Suspects, Suspects]:
    """Which sites could spoil a first derivative, and which others are in doubt?

    Where `abs` or `maximum` is at its kink, its convention is the mean of its two sides. The chain rule is
    linear in each, so it gives the mean of two smooth pieces of the function, and that is the derivative if
    there is one. This fails only if one kink lies behind another, or beside a convention that is no mean.

    A kink behind an earlier layer of a network is only in doubt. So is a site such as ``x > 0``, which has no
    mean for its convention, if it is the one tie in its formula.
    """
    suspects: Suspects = {}
    doubts: Suspects = {}
    behind: dict[Key, Array] = {}  # the elements that have come through a kink
    is_layered: set[Key] = set()
    is_varying, formulas = set(journal.moving), _Formulas()
    for step in journal.steps:
        masks = [behind[key] for key in step.operands if key in behind]
        followed = [key in is_varying for key in step.operands]
        if any(followed):
            is_varying.update(step.results)
        is_layer = _is_layer(step, followed)
        if (is_layer and formulas.has_any(step.operands)) or not is_layered.isdisjoint(step.operands):
            is_layered.update(step.results)
        if is_layer:
            masks = []
        elif step.site or not _is_total(step):
            formulas.join(step)
        mask = either(masks if isinstance(step.primitive, Elementwise) else map(some, masks))
        if site := step.site:
            is_sign = step.primitive.name in _SIGNS and not journal.branches
            if not (site.kind in _AMONG_THE_SLOPES or is_sign) or step.primitive.name in _SORTS:
                suspects[id(step)] = site.mask
            elif site.kind != "mean" or step.results[0] in is_layered:
                doubts[id(step)] = site.mask
            if mask is not None:
                suspects.setdefault(id(step), np.logical_and(site.mask, mask))
            if site.kind in ("mean", "program"):
                mask = either(
                    [mask, site.mask if isinstance(step.primitive, Elementwise) else some(site.mask)]
                )
        if mask is not None:
            behind.update(dict.fromkeys(step.results, mask))
    for steps in formulas.with_several_sites():
        if unsure := [step for step in steps if id(step) in doubts and step.site.kind != "mean"]:  # type: ignore[union-attr]
            counts: list = [np.where(some(step.site.mask), 1.0, 0.0) for step in steps if step.site]
            are_several = sum(counts) > 1
            for step in unsure:
                here = np.logical_and(doubts[id(step)], are_several)
                suspects[id(step)] = either([suspects.get(id(step)), here])
    return suspects, doubts


def _is_layer(step: JournalStep, followed: Sequence[bool]) -> bool:
    """Whether a step multiplies by a matrix of weights."""
    is_product = isinstance(step.primitive, Multilinear) and sum(followed) > 1
    return is_product and any(space_of(arg).ndim > 1 for arg in step.args)


def _is_total(step: JournalStep) -> bool:
    return step.primitive.name == "sum" and not space_of(step.out).ndim


class _Formulas:
    """Sites whose results meet, other than by way of a layer or a total, belong to one formula."""

    def __init__(self) -> None:
        self._sites: dict[int, list[JournalStep]] = {}  # by the `id` of each site, all those of its formula
        self._behind: dict[Key, int] = {}  # for each value, one of the sites on which it depends

    def has_any(self, keys: Sequence[Key]) -> bool:
        return any(key in self._behind for key in keys)

    def join(self, step: JournalStep) -> None:
        members = [self._behind[key] for key in step.operands if key in self._behind]
        if step.site:
            self._sites[id(step)] = [step]
            members.append(id(step))
        for member in members[1:]:
            small, large = sorted((self._sites[members[0]], self._sites[member]), key=len)
            if small is not large:
                large += small
                self._sites.update(dict.fromkeys(map(id, small), large))
        if members:
            self._behind.update(dict.fromkeys(step.results, members[0]))

    def with_several_sites(self) -> list[list[JournalStep]]:
        return list({id(steps): steps for steps in self._sites.values() if len(steps) > 1}.values())
