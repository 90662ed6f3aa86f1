"""A journal's function, written so that differentiating it gives limits wherever they are the derivative.

The steps run three times side by side: at the point, and on two opposite rays. Wherever the probe found an
element smooth, the run at the point takes the mean of the two limits in its place. The value is the same, but
a derivative that reaches it goes on along the rays. Any other derivative meets the usual conventions.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autodiff.core.spaces import Array, space_of
from autodiff.methods.limits import ray
from autodiff.methods.limits.pieces import on_piece
from autodiff.methods.limits.probe import Findings, Verdict
from autodiff.methods.limits.rays import AHEAD, BEHIND, Rays
from autodiff.primitives.elementwise import detach
from autodiff.primitives.spectra import with_checks
from autodiff.transforms.special_points.journal import Journal, JournalStep, Key


def spliced(
    journal: Journal, findings: Findings, rays: Rays, given: dict[Key, Array], checked: str = "never"
) -> list[Array]:
    """The outputs of the journal at the `given` values. `checked` is for the decompositions at the point."""
    at_the_point, on_rays = _needed(journal, findings)

    def on_ray(step: JournalStep, operands: list[list[Array]], side: int) -> Sequence[Array]:
        values = [x[1 + side] for x in operands]
        if findings.choices is None:
            return rays.take(step, values, [x[0] for x in operands])
        choices = findings.choices.get(id(step))
        return step(values) if choices is None else [on_piece(step, values, choices[side])]

    def apply(step: JournalStep, operands: list[list[Array]]) -> list[list[Array]]:
        options = with_checks(step.primitive, step.options, checked)
        points = step._replace(options=options)([x[0] for x in operands])
        if id(step) not in on_rays:
            return [[point] for point in points]
        results = [list(runs) for runs in zip(points, on_ray(step, operands, 0), on_ray(step, operands, 1))]
        for position, runs in enumerate(results):
            if verdict := findings.verdicts.get((id(step), position)):
                if verdict.still is not None:  # its infinite slope is never multiplied by anything but zero
                    runs[:] = [np.where(verdict.still, detach(run), run) for run in runs]
                if (id(step), position) in at_the_point:
                    runs[0] = _joined(runs[0], runs[1], runs[2], verdict)
        return results

    start = {}
    for key, value in given.items():
        if findings.choices is not None or not space_of(value).inexact or type(value) in (float, complex):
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


def _joined(point: Array, ahead: Array, behind: Array, verdict: Verdict) -> Array:
    total = ray.limit(np.where(verdict.ahead, ahead, 0)) + ray.limit(np.where(verdict.behind, behind, 0))
    mean = np.where(verdict.ahead & verdict.behind, 0.5 * total, total)
    mean = mean + (detach(point) - detach(mean))  # the very bits of the point, on which later ties hang
    joined = mean if verdict.is_whole else np.where(verdict.ahead | verdict.behind, mean, point)
    return joined.astype(space_of(point).dtype)[()]


def _needed(journal: Journal, findings: Findings) -> tuple[set[tuple[int, int]], set[int]]:
    """The verdicts that a derivative reaches by way of the point, and the steps to take on the rays."""
    verdicts, steps = set(), set()
    at_the_point: set[Key] = set(journal.outputs)
    on_rays: set[Key] = set()
    for step in reversed(journal.steps):
        is_needed = not on_rays.isdisjoint(step.results)
        for position, key in enumerate(step.results):
            if key in at_the_point:
                if verdict := findings.verdicts.get((id(step), position)):
                    verdicts.add((id(step), position))
                    is_needed = True
                if not (verdict and verdict.is_whole):
                    at_the_point.update(step.operands)
        if is_needed:
            steps.add(id(step))
            on_rays.update(step.operands)
    return verdicts, steps
