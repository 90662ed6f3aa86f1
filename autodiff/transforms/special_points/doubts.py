"""A cheap test for the ties that are true kinks nearly always, such as those of a ReLU network.

To take their limits on every call would be far too slow. So the steps are taken at two points nearby, on
opposite sides. Only if a result is straight there, with another slope than the conventions give it, are the
limits taken. The numbers of this test are never the answer.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from autodiff.core.spaces import Array, space_of
from autodiff.primitives.inner_passes import pushforward
from autodiff.transforms.special_points.flags import anywhere, either, holds_in_any, some
from autodiff.transforms.special_points.journal import Journal, JournalStep, Key, Recalled, parts_of
from autodiff.transforms.special_points.nearby import Suspects, generic, leaves_site, nearby_point
from autodiff.transforms.special_points.sites import SIDES

_DIGITS = 0.5  # the share of the digits that a point nearby has in common with the point


def may_cancel(journal: Journal, doubts: Suspects) -> bool:
    """Whether the kinks among the `doubts` seem to cancel, in a way that their conventions miss."""
    journal = _without_users_code(journal)
    watched = _watched(journal, doubts)
    moved: list[Array] = []
    turned: dict[int, list[Array]] = defaultdict(list)

    def noting(step: JournalStep, values: list[Array]) -> Sequence[Array]:
        results = step(values)
        if step.site and step.primitive.name in SIDES:
            turned[id(step)].append(np.logical_and(step.site.mask, np.logical_xor(results[0], step.out)))
        if step.site and not has_moved:
            moved.append(some(np.logical_and(step.site.mask, leaves_site(step, values, results))))
        return results

    def totals(point: dict[Key, Array], apply: Callable = JournalStep.__call__) -> list[Array]:
        known = journal.replay(point, apply, watched)
        return [_total(known[key]) for key in watched]

    point, has_moved = nearby_point(journal, 1.0, _DIGITS), False
    try:
        ahead = totals(point, noting)
        if not (has_moved := anywhere(either(moved))):
            return False
        behind = totals(nearby_point(journal, -1.0, _DIGITS), noting)
    except (IndexError, np.linalg.LinAlgError):  # one side is outside the function's domain
        return False
    if holds_in_any(np.logical_and(*sides) for sides in turned.values()):
        return True  # an inequality such as x * x > 0, which falls as it did on neither side
    here = [_total(journal.outputs[key]) for key in watched if key in journal.outputs]
    here = here if len(here) == len(watched) else totals(journal.given)
    inputs = [journal.given[key] for key in journal.moving]
    eps = max(np.finfo(space_of(x).dtype).eps for x in (*inputs, *here) if space_of(x).inexact)
    straight = list(map(partial(_is_straight, eps), behind, here, ahead))
    if not anywhere(either(straight)):
        return False
    changes = pushforward(
        lambda *moving: totals(journal.given | dict(zip(journal.moving, moving, strict=True))),
        inputs,
        [point[key] - journal.given[key] for key in journal.moving],
    )[1]
    missed = map(partial(_is_missed, eps), behind, here, ahead, changes)
    return anywhere(either(map(np.logical_and, straight, missed)))


def _without_users_code(journal: Journal) -> Journal:
    """The results of a loop or a custom rule count as inputs, since that code must not run again."""
    results = {
        key: value
        for step in journal.steps
        if isinstance(step.primitive, Recalled)
        for key, value in zip(step.results, parts_of(step.out), strict=True)
    }
    return replace(
        journal,
        given=journal.given | results,
        moving=journal.moving | {key: None for key, value in results.items() if space_of(value).inexact},
        steps=[step for step in journal.steps if not isinstance(step.primitive, Recalled)],
    )


def _watched(journal: Journal, doubts: Suspects) -> list[Key]:
    """The results that the doubts reach: the outputs, and each number that is added to another kink."""
    reached: set[Key] = set()
    kinked: set[Key] = set()
    terms: list[Key] = []
    for step in journal.steps:
        if step.primitive.name in ("add", "subtract") and kinked.issuperset(step.operands):
            terms += [] if space_of(step.out).ndim else step.operands
        if step.site or not kinked.isdisjoint(step.operands):
            kinked.update(step.results)
        if id(step) in doubts or not reached.isdisjoint(step.operands):
            reached.update(step.results)
    return [key for key in dict.fromkeys([*journal.outputs, *terms]) if key in reached]


def _total(value: Array) -> Array:
    """One real number, in which a kink of any element shows."""
    space = space_of(value)
    return np.real(np.sum(value * generic(space, 0))) if space.size != 1 or space.dtype.kind != "f" else value


def _is_straight(eps: float, behind: Array, here: Array, ahead: Array) -> Array:
    room = eps ** (_DIGITS / 2) * np.abs(ahead - behind) + 16 * eps * np.abs(here)
    return np.abs(ahead + behind - 2 * here) <= room


def _is_missed(eps: float, behind: Array, here: Array, ahead: Array, change: Array | None) -> Array:
    """Whether the `change` by the conventions is further from the true one than bend and rounding explain."""
    error = (ahead - behind) / 2 - (0.0 if change is None else change)
    room = 16 * (eps**_DIGITS * np.abs(ahead - behind) + eps * np.abs(here))
    return np.abs(error) > 4 * np.abs(ahead + behind - 2 * here) + room
