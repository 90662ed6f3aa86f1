"""Finding which values of a journal are smooth, by following them along several rays at once."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, space_of
from autodiff.methods.limits import ray
from autodiff.methods.limits.rays import AHEAD, BEHIND, Rays, gap_of
from autodiff.primitives.batch import Batch
from autodiff.primitives.elementwise import add, detach, subtract
from autodiff.primitives.kinds import Elementwise
from autodiff.transforms.special_points.flags import anywhere
from autodiff.transforms.special_points.journal import Journal, Key, Step


class Verdict(NamedTuple):
    """For each element of a value: whether to take the limit ahead, or behind, and whether it is still."""

    ahead: Array
    behind: Array
    still: Array | None


class Origin(NamedTuple):
    """A special point because of which a value is not smooth."""

    kind: str
    name: str
    place: str


class Followed(NamedTuple):
    """A value at the point and on the rays, and why some of its elements are not smooth."""

    point: Array
    rays: Array
    origins: frozenset[Origin] = frozenset()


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
    """

    verdicts: dict[tuple[int, int], Verdict] = field(default_factory=dict)
    outputs: dict[Key, Array] = field(default_factory=dict)
    rough: set[Origin] = field(default_factory=set)
    lost: set[Origin] = field(default_factory=set)
    gaps: dict[int, Array] = field(default_factory=dict)
    truths: dict[Key, Array] = field(default_factory=dict)


def probe(journal: Journal, given: dict[Key, Array], rays: Rays) -> Findings:
    """Follow a journal along all the rays."""
    findings = Findings()

    def across(value: Array) -> Array:
        return batch.items(settle(value))

    def apply(step: Step, operands: list[Followed]) -> list[Followed]:
        at_point, on_rays = [x.point for x in operands], [x.rays for x in operands]
        results = zip(step(at_point), rays.take(step, on_rays, at_point), strict=True)
        origins = frozenset().union(*[x.origins for x in operands])
        if step.site:
            origins |= {Origin(step.site.kind, step.primitive.name, step.site.place)}
            if journal.branches and (gap := gap_of(step, at_point)) is not None:
                slopes = ray.slope(gap_of(step, on_rays)) + 0 * ray.limit(gap_of(step, on_rays))
                findings.gaps[id(step)] = np.where(gap == 0, across(slopes), 0)
        found = []
        for position, (point, value) in enumerate(results):
            if not origins or not space_of(point).inexact:
                is_rough = bool(origins) and anywhere(value != point)
            else:
                look = _Look(point, across(ray.limit(value)), across(ray.slope(value)))
                wanted, is_rough = look.is_smooth, anywhere(~look.is_smooth)
                if _may_be_steep(step, origins):
                    wanted = wanted | look.is_steep
                still = None
                if step.site and step.site.kind == "singular":
                    still = ~np.any(across(ray.moves(value)), 0) & look.has_side
                    still = still & step.primitive.singular(point, *at_point)  # type: ignore[attr-defined]
                    still = still if anywhere(still) else None
                if anywhere(wanted) or still is not None:
                    sides = [wanted & look.is_valid[side] for side in (AHEAD, BEHIND)]
                    findings.verdicts[id(step), position] = Verdict(sides[0], sides[1], still)
            found.append(Followed(point, value, origins if is_rough else frozenset()))
        return found

    with Batch(rays.count) as batch:
        plain = {key: detach(value) if isinstance(value, Node) else value for key, value in given.items()}
        start = {key: Followed(value, value) for key, value in plain.items()}
        for key, way in rays.ways.items():
            start[key] = Followed(plain[key], plain[key] + rays.epsilon * batch.follow(settle(way)))
        known = journal.replay(start, apply, [branch.key for branch in journal.branches])
        findings.truths = {branch.key: across(known[branch.key].rays) for branch in journal.branches}
        for key in journal.outputs:
            findings.outputs[key], value, origins = known[key]
            findings.rough |= origins
            is_lost = np.isnan(across(ray.limit(value))) | np.isnan(across(ray.slope(value)))
            if anywhere(np.all(is_lost, 0) & np.isfinite(findings.outputs[key])):
                findings.lost |= origins
    return findings


def _may_be_steep(step: Step, origins: frozenset[Origin]) -> bool:
    """Whether an infinite limit is to stand for the slope of this step.

    A sum hides no infinity from the chain rule, and after a choice such as `where` the arm taken decides.
    """
    is_chosen = any(origin.kind == "arbitrary" for origin in origins)
    return isinstance(step.primitive, Elementwise) and step.primitive not in (add, subtract) and not is_chosen


class _Look:
    """How the elements of one value behave, from their limits and slopes on the rays.

    Attributes
    ----------
    is_valid : on which rays it has a series
    is_smooth : it keeps its value on those, and its slope is linear in their directions
    is_steep : it keeps its value, and its slope is infinite, with one sign
    """

    def __init__(self, point: Array, limits: Array, slopes: Array) -> None:
        tolerance = 8 * float(np.finfo(space_of(point).dtype).eps) ** 0.5
        self.is_valid = valid = ~np.isnan(limits) & ~np.isnan(slopes)
        self.has_side = valid[AHEAD] | valid[BEHIND]
        stays = (limits == point) | (np.abs(limits - point) <= _room(limits, valid, tolerance))
        is_continuous = self.has_side & np.all(~valid | stays, 0) & np.isfinite(point)
        steep = np.isinf(slopes) & valid
        sixes = np.reshape(np.where(valid & ~steep, slopes, np.nan), (-1, 6, *space_of(point).shape))
        ahead, behind = sixes[:, :3], sixes[:, 3:]
        sums = [(side[:, 0] + side[:, 1] - side[:, 2])[:, None] for side in (ahead, behind)]
        defects = np.abs(np.concatenate([ahead + behind, *sums], 1))
        is_linear = ~np.any(defects > _room(slopes, valid, tolerance), (0, 1))
        self.is_smooth = is_continuous & is_linear & ~np.any(steep, 0)
        is_no_cusp = (valid[AHEAD] != valid[BEHIND]) | (slopes[AHEAD] == -slopes[BEHIND])
        self.is_steep = is_continuous & is_no_cusp & np.all(steep | ~valid, 0)


def _room(values: Array, valid: Array, tolerance: float) -> Array:
    """How far apart two numbers may be by rounding, for each element. Its neighbours' noise counts too."""
    sizes = np.max(np.where(valid & np.isfinite(values), np.abs(values), 0), 0)
    return tolerance * (sizes + tolerance * np.max(sizes, initial=0))
