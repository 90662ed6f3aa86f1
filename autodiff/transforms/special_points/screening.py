"""Two cheap tests that clear most special points, so that the conventions of single operations can stand.

Both are made of primitives, with no Python branch on a value but at their ends. So `jit` compiles them, and
guards their answers.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from autodiff.core.spaces import Array, Space, space_of
from autodiff.primitives.folds import fold_at, running
from autodiff.primitives.kinds import Elementwise, Multilinear
from autodiff.primitives.kinks import CORNER, TIE_ALONG_AXES, TIE_OF_TWO
from autodiff.primitives.reductions import restore_axes
from autodiff.transforms.special_points.flags import anywhere, either, some
from autodiff.transforms.special_points.journal import Journal, JournalStep, Key, Recalled, Site, parts_of
from autodiff.transforms.special_points.sites import COMPARISONS, ORDERINGS, special_elements

_SORTS = ORDERINGS - {"argmax", "argmin"}  # their order at a tie may be one that no point nearby has

Suspects = dict[int, Array]
"""By the `id` of a step, the elements whose convention may be wrong."""


def needs_limit(journal: Journal, is_nested: bool) -> bool:
    """Whether a convention might differ from the derivative. `is_nested`: that is differentiated in turn."""
    sited = [step for step in journal.steps if step.site]
    branches = {branch.key for branch in journal.branches}
    branches -= {key for step in journal.steps for key in step.operands}
    if all(step.results[0] in branches and step.primitive.name in COMPARISONS for step in sited):
        return _has_lone_branch(journal)
    suspects = every_site(journal) if is_nested else _suspects(journal)  # type: ignore[union-attr]
    if not suspects or not meets(sited):
        return False
    for step in sited:  # looking into a program is too dear to do for nothing
        if step.site.kind == "program" and not anywhere(step.site.mask):  # type: ignore[union-attr]
            del suspects[id(step)]
    return (
        bool(suspects)
        and anywhere(either(map(some, suspects.values())))
        and anywhere(any_moves(journal, suspects, _nearby_point(journal)))
    )


def is_one_plain_kink(sites: Collection[Site]) -> bool:
    """A shortcut of the first test, which needs no journal."""
    return len(sites) == 1 and all(site.kind in ("mean", "mixture") for site in sites)


def every_site(journal: Journal) -> Suspects:
    return {id(step): step.site.mask for step in journal.steps if step.site}


def meets(steps: Sequence[JournalStep]) -> bool:
    return anywhere(either([some(step.site.mask) for step in steps]))  # type: ignore[union-attr]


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

        journal.replay(_nearby_point(journal, side), apply)
        return found

    ahead = failures(1.0)
    if not anywhere(either(map(some, ahead.values()))):
        return False
    return anywhere(
        either([some(np.logical_and(ahead[key], fails)) for key, fails in failures(-1.0).items()])
    )


def _suspects(journal: Journal) -> Suspects:
    """The first test: which sites could spoil a first derivative?

    Where `abs` or `maximum` is at its kink, its convention is the mean of its two sides. The chain rule is
    linear in each, so it gives the mean of two smooth pieces of the function, and that is the derivative if
    there is one. This fails only if one kink lies behind another, or beside a convention that is no mean.
    """
    suspects: Suspects = {}
    behind: dict[Key, Array] = {}  # the elements that have come through a kink
    mixtures: list[JournalStep] = []
    is_varying = set(journal.moving)
    for step in journal.steps:
        masks = [behind[key] for key in step.operands if key in behind]
        followed = [key in is_varying for key in step.operands]
        if any(followed):
            is_varying.update(step.results)
        if not masks and not step.site:
            continue
        if _is_layer(step, followed):
            masks = []
        mask = either(masks if isinstance(step.primitive, Elementwise) else map(some, masks))
        if site := step.site:
            own = site.mask if isinstance(step.primitive, Elementwise) else some(site.mask)
            if site.kind not in ("mean", "mixture") or step.primitive.name in _SORTS:
                suspects[id(step)] = site.mask
            elif mask is not None:
                suspects[id(step)] = np.logical_and(site.mask, mask)
            if site.kind == "mixture":
                mixtures.append(step)
            elif site.kind == "mean":
                mask = either([mask, own])
        if mask is not None:
            behind.update(dict.fromkeys(step.results, mask))
    _add_mixtures(journal, mixtures, behind, suspects)
    return suspects


def _is_layer(step: JournalStep, followed: Sequence[bool]) -> bool:
    """Whether a step multiplies by a matrix of weights. Kinks on its two sides are a network's, and true."""
    is_product = isinstance(step.primitive, Multilinear) and sum(followed) > 1
    return is_product and any(space_of(arg).ndim > 1 for arg in step.args)


def _add_mixtures(
    journal: Journal, mixtures: list[JournalStep], behind: dict[Key, Array], suspects: Suspects
) -> None:
    """A tie in `max` or `sort` is harmless only as the one kink that bears on the outputs."""
    if not mixtures:
        return
    seen = either([some(behind[key]) for key in journal.outputs if key in behind])
    several: Array = None
    for step in mixtures:
        here = some(step.site.mask)  # type: ignore[union-attr]
        several = either([several, None if seen is None else np.logical_and(seen, here)])
        seen = either([seen, here])
    for step in mixtures if several is not None else ():
        suspects[id(step)] = either([suspects.get(id(step)), np.logical_and(step.site.mask, several)])  # type: ignore[union-attr]


@lru_cache(maxsize=64)
def _small_generic(space: Space, seed: int) -> Array:
    return _generic(space, seed)


def _generic(space: Space, seed: int) -> Array:
    generator = np.random.default_rng(seed)
    parts = 0.5 + generator.random((1 + (space.dtype.kind == "c"), *space.shape))
    return (parts[0] + 1j * parts[1] if len(parts) > 1 else parts[0]).astype(space.dtype)


def nearby(x: Array, direction: Array | None, seed: int, side: float = 1.0) -> Array:
    """A value moved a little, along a direction or in a generic one. It only ever decides to look closer."""
    space = space_of(x)
    if not space.inexact:
        return x
    distance = side * float(np.finfo(space.dtype).eps) ** 0.25
    if direction is not None:
        return x + distance * direction
    generic = (_small_generic if space.size <= 1 << 16 else _generic)(space, seed)
    return x + (np.abs(x) + (x == 0)) * (distance * generic)


def _nearby_point(journal: Journal, side: float = 1.0) -> dict[Key, Array]:
    inputs = enumerate(journal.moving.items())
    return journal.given | {key: nearby(journal.given[key], way, seed, side) for seed, (key, way) in inputs}


def any_moves(journal: Journal, suspects: Suspects, point: dict[Key, Array]) -> Array:
    """The second test: does any suspect leave its special point when the inputs move a little?

    One that stays is structural, like the diagonal of a distance matrix, and any convention is right there.
    Kinks that were not tied keep their sides, so that only the ties themselves are put to the test.
    """
    return follow_nearby(journal, suspects, point, ())[0]


def follow_nearby(
    journal: Journal, suspects: Suspects, point: dict[Key, Array], wanted: Sequence[Key]
) -> tuple[Array, list[Array]]:
    """`any_moves`, and some values at the point nearby."""
    moved: list[Array] = []
    last = max((k for k, step in enumerate(journal.steps) if wanted or id(step) in suspects), default=-1)

    def apply(step: JournalStep, values: list[Array]) -> Sequence[Array]:
        results = on_the_same_piece(step, values)
        if id(step) in suspects:
            leaves = _leaves_site(step, values, results)
            moved.append(some(np.logical_and(suspects[id(step)], leaves)))
        return results

    known = Journal(steps=journal.steps[: last + 1]).replay(point, apply, wanted)
    return either(moved) if moved else np.False_, [known[key] for key in wanted]


def on_the_same_piece(step: JournalStep, values: list[Array]) -> Sequence[Array]:
    """The results of a step at other values, with each choice as it fell. A tie takes some of both sides."""
    primitive, kink = step.primitive, getattr(step.primitive, "kink", None)
    if not primitive.differentiable:
        return parts_of(step.out)
    if isinstance(primitive, Recalled):
        return [nearby(part, None, k) for k, part in enumerate(parts_of(step.out))]
    if kink is TIE_OF_TWO:
        (x, y), (was_x, was_y) = values, step.args
        larger = was_x > was_y if "max" in primitive.name else was_x < was_y
        return [
            np.where(was_x == was_y, x + 0.375 * (y - x), np.where(larger, x, y))
            if step.site
            else np.where(larger, x, y)
        ]
    if kink is CORNER and space_of(values[0]).dtype.kind == "f":
        return [np.where(step.args[0] < 0, -values[0], values[0])]
    if kink is TIE_ALONG_AXES:
        return step([_among_winners(step, values[0], -np.inf if "max" in primitive.name else np.inf)])
    return step(values)


def _among_winners(step: JournalStep, x: Array, others: float) -> Array:
    return np.where(step.args[0] == restore_axes(step.out, x, step.options["axis"]), x, others)


def _leaves_site(step: JournalStep, values: list[Array], results: Sequence[Array]) -> Array:
    primitive = step.primitive.original if isinstance(step.primitive, Recalled) else step.primitive
    if step.site.kind == "program":  # type: ignore[union-attr]
        # An operand that is still the recorded one is a constant.
        moves = [
            now - was if space_of(was).inexact and now is not was else None
            for now, was in zip(values, step.args)
        ]
        return primitive.moves_special(moves, step.out, step.args, step.options)  # type: ignore[attr-defined]
    if isinstance(step.primitive, Recalled):
        return True
    if getattr(primitive, "kink", None) is TIE_ALONG_AXES:
        axis = step.options["axis"]
        highest, lowest = [_among_winners(step, values[0], others) for others in (-np.inf, np.inf)]
        return np.max(highest, axis) != np.min(lowest, axis)
    if primitive.name == running.name:
        return np.any((values[0] == results[0]) != (step.args[0] == step.out))
    if primitive.name == fold_at.name:
        leads = [
            np.concatenate([x[0] == y, x[1] == y[x[2]]])
            for x, y in ((values, results[0]), (step.args, step.out))
        ]
        return np.any(leads[0] != leads[1])
    out = tuple(results) if type(step.out) is tuple else results[0]
    return np.logical_not(special_elements(primitive, out, values, step.options)[1])
