"""The rays along which a journal is followed, and how a step is taken on them.

A smooth value has a slope that is linear in the ray's direction. So the directions come in sixes: a, b,
a + b, and their opposites. They are fixed by a seed of their own, so one point always gives the same bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from autodiff.core.node import Node
from autodiff.core.spaces import Array, Space, space_of
from autodiff.methods.limits import ray
from autodiff.methods.limits.pieces import gap_of, on_side
from autodiff.methods.limits.spectra import STAND_INS
from autodiff.methods.limits.steps import WITH_JUMPS
from autodiff.primitives.elementwise import detach
from autodiff.primitives.linalg import slogdet
from autodiff.primitives.transposition import NotLinearError
from autodiff.transforms.custom.user_code import is_differentiated
from autodiff.transforms.special_points.flags import anywhere, either, some
from autodiff.transforms.special_points.journal import Journal, JournalStep, Key, Recalled
from autodiff.transforms.special_points.sites import SIDES

AHEAD, BEHIND = 0, 3
"""The two opposite rays whose limits give the derivative."""


_MOST_PAIRS = 1 << 22  # of ties, to compare each with each


def _directions(space: Space, seed: int, count: int) -> np.ndarray:
    """Generic directions. The first three are positive, so they stay within a bound at zero."""
    generator = np.random.default_rng([seed, 17])
    found: list[np.ndarray] = []
    while len(found) < count:
        a, b = space.random(generator), space.random(generator)
        if not found and space.dtype.kind == "f":
            a, b = 0.25 + np.abs(a), 0.25 + np.abs(b)
        found += [a, b, a + b, -a, -b, -a - b]
    return np.array(found, space.dtype)


@dataclass
class Rays:
    """Some rays from one point.

    Attributes
    ----------
    ways : for each input, its directions along a first axis
    sides : by the `id` of a step, the sign that its gap is to count as having, or 0 where the ray decides
    takes_jumps : whether `floor` and its kin jump as a ray leaves the point, or stay as they fell there
    """

    epsilon: Array
    count: int
    ways: dict[Key, Array]
    sides: dict[int, Array] = field(default_factory=dict)
    takes_jumps: bool = True

    @classmethod
    def of(
        cls, journal: Journal, given: dict[Key, Array], tangents: dict[Key, Array], epsilon: Array, count: int
    ) -> "Rays":
        """An input that moves along its tangent gets multiples of that."""
        multiples, ways = _directions(Space((), np.dtype(np.float32)), 0, count), {}
        for seed, key in enumerate(journal.moving):
            if key in tangents:
                ways[key] = np.multiply.outer(multiples, detach(tangents[key]))
            else:
                ways[key] = _directions(space_of(given[key]), seed, count)
        return cls(epsilon, count, ways)

    def take(self, step: JournalStep, values: Sequence[Array], at_point: Sequence[Array]) -> Sequence[Array]:
        """Take a step on values that may be series."""
        if isinstance(step.primitive, Recalled):
            return self._recall(step, values, at_point)
        if step.site and step.site.kind == "side" and self.takes_jumps:
            return [WITH_JUMPS[step.primitive.name](step(values)[0], *values, **step.options)]
        stand_in = STAND_INS.get(step.primitive.name) if step.site or step.primitive is not slogdet else None
        results = step(values, stand_in and partial(stand_in, self.epsilon))
        if step.site and step.site.kind == "arbitrary" and (gap := gap_of(step, values)) is not None:
            ray.has_a_sign(gap)
        if (side := self.sides.get(id(step))) is None:
            return results
        chosen: Array = np.where(side == 0, results[0], on_side(step, values, side))
        return [chosen.astype(results[0].dtype)[()]]

    def _recall(
        self, step: JournalStep, values: Sequence[Array], at_point: Sequence[Array]
    ) -> Sequence[Array]:
        """The user's own rule gets plain values, and its first derivative carries the ray on.

        Where an operand jumps as the ray leaves the point, the result is not known.
        """
        limits = [ray.limit(value) if space_of(value).inexact else value for value in values]
        slopes = [ray.slope(value) if anywhere(ray.moves(value)) else None for value in values]
        plain = [detach(x) if isinstance(x, Node) else x for x in at_point]
        results = step(limits) if any(map(is_differentiated, values)) else step(plain)
        jumps = either([some(~np.isclose(x, y, equal_nan=True)) for x, y in zip(limits, plain, strict=True)])
        try:
            found = step.primitive.jvp(slopes, tuple(step(plain)), plain, step.options)
        except NotLinearError:
            found = [None] * len(results)
        lost = np.where(jumps, np.float32("nan"), np.float32(0))
        return [
            y + lost + self.epsilon * space_of(y).spread(0.0 if dy is None else dy)
            if space_of(y).inexact
            else y
            for y, dy in zip(results, found, strict=True)
        ]

    def follow_branches(self, journal: Journal, gaps: dict[int, Array]) -> bool:
        """Make each tie take the side that Python took at the same tie, and tell whether any has to.

        In ``max(z, 0.0) + abs(z)`` only one side of `max` was computed, so `abs` must take that side too.
        """
        taken = _inequalities_taken(journal, gaps)
        if not taken:
            return False
        own_lines = {
            id(step): np.moveaxis(_finite(gaps[id(step)]), 0, -1) * SIDES[step.primitive.name]
            for step in taken
        }
        lines = np.concatenate([np.reshape(each, (-1, self.count)) for each in own_lines.values()])
        for step in journal.steps:
            if id(step) not in gaps:
                continue
            own = np.moveaxis(_finite(gaps[id(step)]), 0, -1)
            if id(step) in own_lines:
                side = np.where(np.any(own != 0, -1), SIDES[step.primitive.name], 0.0)
            elif own.size * len(lines) <= _MOST_PAIRS * self.count:
                side = _side_of_nearest(own[..., None, :], lines)
            elif alike := [each for each in own_lines.values() if each.shape == own.shape]:
                side = _side_of_nearest(own[..., None, :], np.stack(alike, -2))
            else:
                continue
            if anywhere(side != 0):
                self.sides[id(step)] = side
        if self.sides.keys() <= own_lines.keys():
            self.sides.clear()
        return bool(self.sides)


def _inequalities_taken(journal: Journal, gaps: dict[int, Array]) -> list[JournalStep]:
    """The tied inequalities that a branch tests, or that a mask is made of."""
    tested, taken = {branch.key for branch in journal.branches}, []
    in_masks = {branch.key for branch in journal.branches if branch.user is not None}
    for step in reversed(journal.steps):
        key = step.results[0]
        if step.primitive.name in SIDES and id(step) in gaps:
            taken += [step] * (key in tested or key in in_masks)
        elif key in in_masks and not step.site:
            in_masks.update(step.operands)
    return taken


def _side_of_nearest(own: Array, lines: Array) -> Array:
    """The sign that a gap has along the line that is parallel to it, or 0 if none is.

    The rays lie along the last axis, and the lines along the one before. Of several lines at one tie, the
    one that is most like the gap belongs to the same formula.
    """
    products = (own @ lines.mT)[..., 0, :]
    size, lengths = np.sum(own * own, -1), np.sum(lines * lines, -1)
    is_parallel = (products * products >= (1 - 1e-5) * size * lengths) & (products != 0)
    distances = np.where(is_parallel, size + lengths - 2 * np.abs(products) - 1e-4 * products, np.inf)
    is_nearest = is_parallel & (distances == np.min(distances, -1, keepdims=True))
    return np.sign(np.sum(np.where(is_nearest, np.sign(products), 0), -1))


def _finite(slopes: Array) -> Array:
    return np.where(np.isfinite(slopes), slopes, 0)
