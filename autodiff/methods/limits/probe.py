"""Finding which values of a journal are smooth, by following them along several rays at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, space_of
from autodiff.methods.limits import ray
from autodiff.methods.limits.pieces import choice_of, gap_of
from autodiff.methods.limits.rays import AHEAD, BEHIND, Rays
from autodiff.primitives.batch import Batch
from autodiff.primitives.elementwise import add, detach, subtract
from autodiff.primitives.kinds import Elementwise, Linear
from autodiff.transforms.special_points.flags import anywhere
from autodiff.transforms.special_points.journal import Journal, JournalStep, Key


class Verdict(NamedTuple):
    """For each element of a value: whether to take the limit ahead, or behind, and whether it is still."""

    ahead: Array
    behind: Array
    still: Array | None

    @property
    def is_whole(self) -> bool:
        return not anywhere(~(self.ahead | self.behind))


class Origin(NamedTuple):
    """A special point because of which a value is not smooth."""

    kind: str
    name: str
    place: str


class Followed(NamedTuple):
    """A value at the point and on the rays.

    Attributes
    ----------
    origins : why some of its elements are not smooth
    bends : for each element, how far its slopes ahead and behind are from opposite
    is_shown : whether its only faults are infinite slopes, which the chain rule will show
    is_blended : whether it is a sum in which kinks have partly cancelled
    """

    point: Array
    rays: Array
    origins: frozenset[Origin] = frozenset()
    bends: Array = 0.0
    is_shown: bool = False
    is_blended: bool = False


@dataclass
class Findings:
    """What a probe found. Steps are known by their `id`, and the rays lie along the first axis.

    Attributes
    ----------
    verdicts : by step and position among its results
    outputs : their values at the point
    rough : why outputs are not smooth
    lost : the same, for outputs that have a series on no ray
    gaps : if there are branches, how fast the two sides of each tie come apart
    truths : how each branch falls
    choices : those of the rays ahead and behind at each kink, or None if they meet more than kinks
    jumps : whether an output leaves its value as soon as a ray leaves the point
    """

    verdicts: dict[tuple[int, int], Verdict] = field(default_factory=dict)
    outputs: dict[Key, Array] = field(default_factory=dict)
    rough: set[Origin] = field(default_factory=set)
    lost: set[Origin] = field(default_factory=set)
    gaps: dict[int, Array] = field(default_factory=dict)
    truths: dict[Key, Array] = field(default_factory=dict)
    choices: dict[int, tuple[Array, Array]] | None = field(default_factory=dict)
    jumps: bool = False


def probe(journal: Journal, given: dict[Key, Array], rays: Rays) -> Findings:
    """Follow a journal along all the rays."""
    findings, passed_on = Findings(), _only_passed_on(journal)

    def across(value: Array) -> Array:
        return batch.items(settle(value))

    def apply(step: JournalStep, operands: list[Followed]) -> list[Followed]:
        at_point, on_rays = [x.point for x in operands], [x.rays for x in operands]
        points, values = step(at_point), rays.take(step, on_rays, at_point)
        origins = frozenset().union(*[x.origins for x in operands])
        if step.site:
            origins |= {Origin(step.site.kind, step.primitive.name, step.site.place)}
            if journal.branches and (gap := gap_of(step, at_point)) is not None:
                slopes = ray.slope(gap_of(step, on_rays)) + 0 * ray.limit(gap_of(step, on_rays))
                findings.gaps[id(step)] = np.where(gap == 0, across(slopes), 0)
        if origins and findings.choices is not None:
            choose(step, on_rays, values)
        return [judge(step, operands, origins, k, *pair) for k, pair in enumerate(zip(points, values))]

    def choose(step: JournalStep, operands: list[Array], values: Sequence[Array]) -> None:
        primitive: Any = step.primitive
        if isinstance(primitive, Elementwise) and primitive.singular:
            limits = [ray.limit(x) if space_of(x).inexact else x for x in (*values, *operands)]
            if anywhere(primitive.singular(*limits)):
                findings.choices = None
        elif primitive.watched or not primitive.differentiable:
            choice = choice_of(step, operands, values[0], rays.sides.get(id(step)))
            if choice is None or len(values) > 1:
                findings.choices = None
            else:
                choice = across(choice)
                findings.choices[id(step)] = np.copy(choice[AHEAD])[()], np.copy(choice[BEHIND])[()]  # type: ignore[index]

    def judge(
        step: JournalStep,
        operands: list[Followed],
        origins: frozenset,
        position: int,
        point: Array,
        value: Array,
    ) -> Followed:
        if not origins or not space_of(point).size:
            return Followed(point, value)
        if step.results[position] in passed_on and all(origin.kind != "singular" for origin in origins):
            return Followed(point, value, origins)
        if not space_of(point).inexact:
            return Followed(point, value, origins if anywhere(value != point) else frozenset())
        is_at_pole = all(origin.kind == "singular" for origin in origins)
        look = _Look(point, across(ray.limit(value)), across(ray.slope(value)), is_at_pole)
        wanted, is_shown, is_blended = look.is_smooth, False, False
        rough = [x for x in operands if x.origins]
        if step.primitive in (add, subtract) or isinstance(step.primitive, Linear):
            is_shown = all(x.is_shown for x in rough)
            if (blend := _partly_cancelled(step, rough, origins)) is not None:
                blend = blend & look.has_linear_mean
                wanted, is_blended = wanted | blend, anywhere(blend)
        elif isinstance(step.primitive, Elementwise) and all(x.kind != "arbitrary" for x in origins):
            wanted = wanted | look.is_steep  # after a choice such as `where`, the arm taken decides
            is_shown = not anywhere(~wanted)
        still = None
        if step.site and step.site.kind == "singular" and isinstance(step.primitive, Elementwise):
            still = ~np.any(across(ray.moves(value)), 0) & look.has_side & look.stays
            still = still & step.primitive.singular(point, *[x.point for x in operands])  # type: ignore[misc]
            still = still if anywhere(still) else None
        if anywhere(wanted) or still is not None:
            ahead, behind = [wanted & look.is_valid[side] for side in (AHEAD, BEHIND)]
            findings.verdicts[id(step), position] = Verdict(ahead, behind, still)
        if not anywhere(~look.is_smooth):
            return Followed(point, value)
        return Followed(point, value, origins, look.bends, is_shown, is_blended)

    with Batch(rays.count) as batch:
        plain = {key: detach(value) if isinstance(value, Node) else value for key, value in given.items()}
        start = {key: Followed(value, value) for key, value in plain.items()}
        for key, way in rays.ways.items():
            start[key] = Followed(plain[key], plain[key] + rays.epsilon * batch.follow(settle(way)))
        known = journal.replay(start, apply, [branch.key for branch in journal.branches])
        findings.truths = {branch.key: across(known[branch.key].rays) for branch in journal.branches}
        for key in journal.outputs:
            findings.outputs[key], value, origins, _, is_shown, _ = known[key]
            findings.rough |= origins
            if any(origin.kind == "side" for origin in origins):
                look = _Look(findings.outputs[key], across(ray.limit(value)), across(ray.slope(value)))
                findings.jumps |= anywhere(~look.stays)
            is_lost = np.isnan(across(ray.limit(value))) | np.isnan(across(ray.slope(value)))
            if not is_shown and anywhere(np.all(is_lost, 0) & np.isfinite(findings.outputs[key])):
                findings.lost |= origins
    return findings


def _only_passed_on(journal: Journal) -> set[Key]:
    """The values that only smooth functions of one variable read. To judge those results is enough."""
    varying, judged = set(journal.moving), {*journal.outputs}
    for step in journal.steps:
        operands = varying.intersection(step.operands)
        if step.site or len(operands) > 1 or not isinstance(step.primitive, Elementwise):
            judged.update(operands)
        if (step.site and step.site.kind == "singular") or not step.primitive.differentiable:
            judged.update(step.results)
        varying.update(step.results)
    return varying - judged


def _partly_cancelled(step: JournalStep, rough: list[Followed], origins: frozenset[Origin]) -> Array | None:
    """Where the kinks of two terms may cancel, while a third term's kink keeps their sum from being smooth.

    The mean of both sides is then right for the smooth part, and is the convention for a lone kink.
    """
    if len(rough) != 2 or step.primitive not in (add, subtract) or any(x.kind != "mean" for x in origins):
        return None
    product = np.real(rough[0].bends * np.conj(rough[1].bends))
    return (product < 0 if step.primitive is add else product > 0) | rough[0].is_blended | rough[1].is_blended


class _Look:
    """How the elements of one value behave, from their limits and slopes on the rays.

    Attributes
    ----------
    is_valid : on which rays it has a series
    stays : it keeps its value on those
    is_smooth : it stays, and its slope is linear in their directions
    has_linear_mean : the same of the mean of its slopes on opposite rays
    is_steep : it keeps its value, and its slope is infinite, with one sign
    """

    def __init__(self, point: Array, limits: Array, slopes: Array, is_at_pole: bool = False) -> None:
        tolerance = 8 * float(np.finfo(space_of(point).dtype).eps) ** 0.5
        valid = ~np.isnan(limits) & ~np.isnan(slopes)
        stays = ~valid | (limits == point)
        if anywhere(~stays):
            stays = stays | (np.abs(limits - point) <= _room(limits, valid & np.isfinite(limits), tolerance))
        if is_at_pole:  # its far side is outside the domain, if the value jumps as arctan(1 / x) does
            valid = valid & stays
        self.is_valid, self.has_side = valid, valid[AHEAD] | valid[BEHIND]
        self.stays = np.all(stays | ~valid, 0)
        is_continuous = self.has_side & self.stays & np.isfinite(point)
        steep = np.isinf(slopes) & valid
        is_finite = valid & ~steep
        is_plain = not anywhere(~is_finite)
        room = _room(slopes, None if is_plain else is_finite, tolerance)
        known = slopes if is_plain else np.where(is_finite, slopes, np.nan)
        sixes = np.reshape(known, (len(slopes) // 6, 6, *space_of(point).shape))
        bends = sixes[:, :3] + sixes[:, 3:]
        sums = [sixes[:, k] + sixes[:, k + 1] - sixes[:, k + 2] for k in (AHEAD, BEHIND)]
        is_bent = np.any(np.abs(bends) > room, 1) | (np.abs(sums[0]) > room) | (np.abs(sums[1]) > room)
        self.bends = np.copy(bends[0, 0])
        self.has_linear_mean = is_continuous & np.all(np.abs(sums[0] - sums[1]) <= room, 0)
        self.is_smooth = is_continuous & ~np.any(is_bent, 0) & ~np.any(steep, 0)
        is_no_cusp = (valid[AHEAD] != valid[BEHIND]) | (slopes[AHEAD] == -slopes[BEHIND])
        self.is_steep = is_continuous & is_no_cusp & np.all(steep | ~valid, 0)


def _room(values: Array, counted: Array | None, tolerance: float) -> Array:
    """How far apart two numbers may be by rounding, for each element. Its neighbours' noise counts too."""
    sizes = np.max(np.abs(values if counted is None else np.where(counted, values, 0)), 0)
    return tolerance * (sizes + tolerance * np.max(sizes, initial=0))
