"""The limit of a derivative as one primitive, so that `jit`, `vmap` and outer derivatives can follow it.

It holds a *task*: a function of ε and the operands, made of primitives. The primitive's own rules wrap
the task in another pass, so a second derivative is the limit of the second derivative on the same rays.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from autodiff.core.node import Node, primal
from autodiff.core.primitive import Primitive, settle
from autodiff.core.progenitor import isolated
from autodiff.core.semantics import using
from autodiff.core.spaces import Array, space_of
from autodiff.methods.limits.judging import Undecided, check_branches, check_limits, check_replay
from autodiff.methods.limits.probe import Findings, probe
from autodiff.methods.limits.ray import Ray
from autodiff.methods.limits.rays import Rays
from autodiff.methods.limits.series import TooShort
from autodiff.methods.limits.splice import spliced
from autodiff.primitives.batch import Batch
from autodiff.primitives.elementwise import detach
from autodiff.primitives.inner_passes import pullback, pushforward
from autodiff.transforms.special_points.journal import Journal, JournalStep, Key, parts_of
from autodiff.transforms.special_points.mending import LinearMap, Outputs, filled
from autodiff.transforms.special_points.sites import SIDES

_SMALL, _LARGE = 50_000, 1_000_000  # elements in all, where each step counts as 100 more


class Limit(Primitive):
    """The limit of ``task(epsilon, *operands)``.

    Attributes
    ----------
    degree : the order of the derivative that it gives
    margin : how many more powers of ε the series keep at first
    count : how many operands come before the vectors, in which it is linear
    """

    differentiable = opaque = True

    def __init__(self, task: Callable[..., Sequence[Array]], degree: int, margin: int, count: int) -> None:
        super().__init__(
            partial(_evaluate, task, degree, margin), "limit_along_rays", register=False, batch=_batched
        )
        self.task, self.degree, self.margin, self.count = task, degree, margin, count

    def is_linear(self, tracked: tuple[bool, ...]) -> bool:
        return not any(tracked[: self.count])

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        count, moving = len(args), [tangent is not None for tangent in tangents]

        def task(epsilon: Array, *operands: Array) -> list[Array]:
            rest = iter(operands[count:])
            given = [next(rest) if flag else None for flag in moving]
            return filled(*pushforward(partial(self.task, epsilon), operands[:count], given)[::-1])

        return Limit(task, self.degree + 1, self.margin, count)(
            *args, *[t for t in tangents if t is not None]
        )

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        count, seeded = len(args), [part is not None for part in g]

        def task(epsilon: Array, *operands: Array) -> list[Array]:
            rest = iter(operands[count:])
            seeds = [next(rest) if flag else None for flag in seeded]
            found = pullback(partial(self.task, epsilon), operands[:count], tracked)(seeds, True)
            return list(compress(filled(found, operands[:count]), tracked))

        shares = iter(Limit(task, self.degree + 1, self.margin, count)(*args, *compress(g, seeded)))
        return [next(shares) if wanted else None for wanted in tracked]


def _evaluate(
    task: Callable[..., Sequence[Array]], degree: int, margin: int, *operands: Array
) -> tuple[Array, ...]:
    with isolated(), using(None), np.errstate(all="ignore"):
        for more in (0, 3, 8):
            try:
                with Ray(degree + margin + more, degree) as ray:
                    return tuple(np.array(primal(part))[()] for part in task(ray.epsilon, *operands))
            except (TooShort, Undecided) as error:
                failure = error
    raise (failure if isinstance(failure, Undecided) else Undecided()).error()


def _batched(limit: Any, args: Sequence[Array], batched: Sequence[bool], options: dict) -> Array:
    size = next(compress(args, batched)).shape[0]

    def task(epsilon: Array, *operands: Array) -> list[Array]:
        with Batch(size) as batch:
            items = [batch.follow(x) if flag else x for x, flag in zip(operands, batched, strict=True)]
            found = list(map(settle, limit.task(epsilon, *items)))
        return [batch.items(part) for part in found]

    return Limit(task, limit.degree, limit.margin, limit.count)(*args)


def along_rays(
    journal: Journal, linear: LinearMap, vectors: Sequence[Array], degree: int = 1
) -> Sequence[Array]:
    """Apply the pullback or the pushforward of a journal to some vectors, with limits where they exist.

    `linear` may instead find the Taylor coefficients up to a higher `degree`.
    """
    groups: list[dict[Key, Array]] = [
        journal.given,
        {key: way for key, way in journal.moving.items() if way is not None},
        {key: detach(value) for key, value in journal.outputs.items()},
        dict(enumerate(branch.outcome for branch in journal.branches)),
    ]
    operands, layout = [value for group in groups for value in group.values()], list(map(list, groups))
    size = sum(100 + sum(space_of(part).size for part in parts_of(step.out)) for step in journal.steps)
    # A true kink looks smooth on a few rays more often than on many, and short series miss a close contact.
    count, margin = (36, 3) if size < _SMALL else (12 if size < _LARGE else 6, 1)
    if degree == 1 and all(map(_is_plain_kink, [step for step in journal.steps if step.site])):
        margin = 1
    has_poles = any(step.site and step.site.kind in ("singular", "spectral") for step in journal.steps)
    margin += 1 if has_poles else min(4 - degree, 0)
    task = partial(_derivative, _outline(journal), layout, linear, count)
    return Limit(task, degree, margin, len(operands) + (degree > 1) * len(vectors))(*operands, *vectors)


def _is_plain_kink(step: JournalStep) -> bool:
    """Whether a site is one that the first term of a gap settles, as a rule."""
    return step.primitive.name in (*SIDES, "absolute", "sign", "maximum", "minimum", "max", "min")


def _derivative(
    journal: Journal, layout: list[list[Key]], linear: LinearMap, count: int, epsilon: Array, *operands: Array
) -> list[Array]:
    rest = iter(operands)
    given, tangents, outputs, outcomes = [{key: next(rest) for key in keys} for keys in layout]
    rays = Rays.of(journal, given, tangents, epsilon, count)

    def look_loosely() -> Findings:
        with epsilon.progenitor.loosely():
            return probe(journal, given, rays)

    findings = _first_probe(journal, given, rays)
    check_replay(findings, outputs)
    check_branches(journal, list(outcomes.values()), findings, look_loosely)
    if rays.follow_branches(journal, findings.gaps):
        findings = probe(journal, given, rays)
    function = partial(spliced, journal, findings, rays)
    derivatives = linear(function, given, list(rest))
    check_limits(findings, derivatives)
    if any(origin.kind == "spectral" for origin in findings.rough):
        _check_vectors(journal, partial(function, checked="as a last resort"), given, outputs)
    return derivatives


def _first_probe(journal: Journal, given: dict[Key, Array], rays: Rays) -> Findings:
    """If a whole number went to Python as an index, the journal holds on one side only, and jumps."""
    with suppress(IndexError):
        if not (findings := probe(journal, given, rays)).jumps:
            return findings
    rays.takes_jumps = False
    return probe(journal, given, rays)


def _check_vectors(
    journal: Journal, function: Outputs, given: dict[Key, Array], outputs: dict[Key, Array]
) -> None:
    """A backward pass, in which the rules raise if it reaches vectors that have no limit."""
    plain = {key: detach(value) if isinstance(value, Node) else value for key, value in given.items()}
    sources, generator = [plain[key] for key in journal.sources], np.random.default_rng(0)
    pull = pullback(
        lambda *xs: function(plain | dict(zip(journal.sources, xs))), sources, [True] * len(sources)
    )
    pull([space_of(value).random(generator) for value in outputs.values()], True)


def _outline(journal: Journal) -> Journal:
    """The journal without its values, which a task gets as operands."""

    def bare(step: JournalStep) -> JournalStep:
        site = step.site and step.site._replace(mask=None)
        return step._replace(args=(), out=None, site=site)

    return replace(
        journal,
        given={},
        steps=list(map(bare, journal.steps)),
        moving=dict.fromkeys(journal.moving),
        outputs=dict.fromkeys(journal.outputs),
        branches=[branch._replace(outcome=None) for branch in journal.branches],
    )
