"""Taking the steps of a journal at a point nearby, to see which of its special points are left behind."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from autodiff.core.spaces import Array, Space, space_of
from autodiff.primitives.folds import fold_at, running
from autodiff.primitives.kinks import CORNER, TIE_ALONG_AXES, TIE_OF_TWO
from autodiff.primitives.reductions import restore_axes
from autodiff.transforms.special_points.flags import either, some
from autodiff.transforms.special_points.journal import Journal, JournalStep, Key, Recalled, parts_of
from autodiff.transforms.special_points.sites import special_elements

Suspects = dict[int, Array]
"""By the `id` of a step, the elements whose convention may be wrong."""


def every_site(journal: Journal) -> Suspects:
    return {id(step): step.site.mask for step in journal.steps if step.site}


def generic(space: Space, seed: int) -> Array:
    """Positive numbers with no pattern, which are the same on every run."""
    return (_small_generic if space.size <= 1 << 16 else _generic)(space, seed)


def _generic(space: Space, seed: int) -> Array:
    generator = np.random.default_rng(seed)
    parts = 0.5 + generator.random((1 + (space.dtype.kind == "c"), *space.shape))
    return (parts[0] + 1j * parts[1] if len(parts) > 1 else parts[0]).astype(space.dtype)


_small_generic = lru_cache(maxsize=64)(_generic)


def nearby(x: Array, direction: Array | None, seed: int, side: float = 1.0, digits: float = 0.25) -> Array:
    """A value moved a little, along a direction or in a generic one. It keeps this share of its `digits`."""
    space = space_of(x)
    if not space.inexact:
        return x
    distance = side * float(np.finfo(space.dtype).eps) ** digits
    if direction is not None:
        return x + distance * direction
    return x + (np.abs(x) + (x == 0)) * (distance * generic(space, seed))


def nearby_point(journal: Journal, side: float = 1.0, digits: float = 0.25) -> dict[Key, Array]:
    return journal.given | {
        key: nearby(journal.given[key], way, seed, side, digits)
        for seed, (key, way) in enumerate(journal.moving.items())
    }


def any_moves(journal: Journal, suspects: Suspects, point: dict[Key, Array], mixes: bool = True) -> Array:
    """Does any suspect leave its special point when the inputs move a little?

    One that stays is structural, like the diagonal of a distance matrix, and any convention is right there.
    Kinks that were not tied keep their sides, so that only the ties themselves are put to the test.
    """
    return follow_nearby(journal, suspects, point, (), mixes)[0]


def follow_nearby(
    journal: Journal, suspects: Suspects, point: dict[Key, Array], wanted: Sequence[Key], mixes: bool = True
) -> tuple[Array, list[Array]]:
    """`any_moves`, and some values at the point nearby."""
    moved: list[Array] = []
    last = max((k for k, step in enumerate(journal.steps) if wanted or id(step) in suspects), default=-1)

    def apply(step: JournalStep, values: list[Array]) -> Sequence[Array]:
        results = on_the_same_piece(step, values, mixes)
        if id(step) in suspects:
            leaves = leaves_site(step, values, results)
            moved.append(some(np.logical_and(suspects[id(step)], leaves)))
        return results

    known = Journal(steps=journal.steps[: last + 1]).replay(point, apply, wanted)
    return either(moved) if moved else np.False_, [known[key] for key in wanted]


def on_the_same_piece(step: JournalStep, values: list[Array], mixes: bool = True) -> Sequence[Array]:
    """The results of a step at other values, with each choice as it fell. A tie `mixes` its two sides."""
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
            if step.site and mixes
            else np.where(larger, x, y)
        ]
    if kink is CORNER and space_of(values[0]).dtype.kind == "f":
        return [np.where(step.args[0] < 0, -values[0], values[0])]
    if kink is TIE_ALONG_AXES:
        return step([_among_winners(step, values[0], -np.inf if "max" in primitive.name else np.inf)])
    return step(values)


def _among_winners(step: JournalStep, x: Array, others: float) -> Array:
    return np.where(step.args[0] == restore_axes(step.out, x, step.options["axis"]), x, others)


def leaves_site(step: JournalStep, values: list[Array], results: Sequence[Array]) -> Array:
    """Where a step is off its special point, at other values."""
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
        was_winner = step.args[0] == restore_axes(step.out, values[0], axis)
        return some(np.logical_and(was_winner, values[0] != restore_axes(results[0], values[0], axis)))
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
