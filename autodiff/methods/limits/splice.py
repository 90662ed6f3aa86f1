"""A journal's function, written so that differentiating it gives limits wherever they are the derivative.

The steps run three times side by side: at the point, and on two opposite rays. Wherever the probe found an
element smooth, the run at the point takes the mean of the two limits in its place. The value is the same, but
a derivative that reaches it goes on along the rays. Any other derivative meets the usual conventions.
"""

from dataclasses import replace

import numpy as np

from autodiff.core.spaces import Array, space_of
from autodiff.methods.limits import ray
from autodiff.methods.limits.probe import Findings
from autodiff.methods.limits.rays import AHEAD, BEHIND, Rays
from autodiff.primitives.elementwise import detach
from autodiff.primitives.spectra import with_checks
from autodiff.transforms.special_points.journal import Journal, JournalStep, Key


def spliced(
    journal: Journal, findings: Findings, rays: Rays, given: dict[Key, Array], checked: str = "never"
) -> list[Array]:
    """The outputs of the journal at the `given` values. `checked` is for the decompositions at the point."""
    needed = _needed_on_rays(journal, findings)

    def apply(step: JournalStep, operands: list[list[Array]]) -> list[list[Array]]:
        options = with_checks(step.primitive, step.options, checked)
        at_point = [x[0] for x in operands]
        points = step._replace(options=options)(at_point)
        if id(step) not in needed:
            return [[point] for point in points]
        sides = [rays.take(step, [x[side] for x in operands], at_point) for side in (1, 2)]
        results = [list(runs) for runs in zip(points, *sides, strict=True)]
        for position, runs in enumerate(results):
            if verdict := findings.verdicts.get((id(step), position)):
                if verdict.still is not None:  # its infinite slope is never multiplied by anything but zero
                    runs[:] = [np.where(verdict.still, detach(run), run) for run in runs]
                runs[0] = _joined(runs[0], runs[1], runs[2], verdict.ahead, verdict.behind)
        return results

    start = {}
    for key, value in given.items():
        if not space_of(value).inexact or type(value) in (float, complex):
            start[key] = [value] * 3
        elif key in rays.ways:
            start[key] = [
                value,
                *[ray.limit(value) + rays.epsilon * rays.ways[key][side] for side in (AHEAD, BEHIND)],
            ]
        else:
            start[key] = [value, ray.limit(value), ray.limit(value)]
    known = replace(journal, branches=[]).replay(start, apply)
    return [known[key][0] for key in journal.outputs]


def _joined(point: Array, ahead: Array, behind: Array, takes_ahead: Array, takes_behind: Array) -> Array:
    total = ray.limit(np.where(takes_ahead, ahead, 0)) + ray.limit(np.where(takes_behind, behind, 0))
    mean = np.where(takes_ahead & takes_behind, 0.5 * total, total)
    mean = mean + detach(point - mean)  # the very bits of the point, on which later ties hang
    return np.where(takes_ahead | takes_behind, mean, point).astype(space_of(point).dtype)[()]


def _needed_on_rays(journal: Journal, findings: Findings) -> set[int]:
    spliced_steps, needed = {step for step, _ in findings.verdicts}, set()
    live: set[Key] = set()
    for step in reversed(journal.steps):
        if id(step) in spliced_steps or not live.isdisjoint(step.results):
            needed.add(id(step))
            live.update(step.operands)
    return needed
