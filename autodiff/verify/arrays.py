"""The comparison for whole models: each parameter array is moved alone, and judged at its own scale.

An array is moved along its claimed gradient, where the signal is strongest and a wrong factor shows. That
line is blind to what the claim leaves out, so it is also moved at random, and where the claim is zero.
An array that the point leaves undecided, as on a kink or at a minimum, is tried again at nearby points.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from autodiff.verify.claims import Claim, ClaimAt
from autodiff.verify.comparison import Comparison, Runner, random_weights, worst_first
from autodiff.verify.findings import TROUBLES, ArrayVerdict, Entry, Finding
from autodiff.verify.judgement import FAIL, INCONCLUSIVE, PASS, Tolerances, worst_of
from autodiff.verify.ladders import Ladder, Target, noise_of
from autodiff.verify.locating import worst_input
from autodiff.verify.sampled import Sampled

_DISTANCES = (0.01, 0.02, 0.04, 0.08)  # of the nearby points, relative to the inputs
_PROBES = 16  # the products from which a gradient is guessed, if the claim only pushes forward
_ALIGNED, _RANDOM, _ZEROS = "its claimed gradient", "a random direction", "the entries claimed to be zero"
_SMALL = 1000  # a lone array with no more entries is a small function, whose kink at the point is reported


class ArrayLine(NamedTuple):
    """A line on which one array moves. `part` is that array's share of the direction."""

    leaf: int
    kind: str
    part: np.ndarray
    ladder: Ladder


class _Outcome(NamedTuple):
    """The verdict on one array at one point. It `is_blind` if a gradient of zero would do as well."""

    verdict: str
    is_blind: bool
    entries: list[Entry]
    lines: list[ArrayLine]
    precision: float = np.inf
    random_precision: float = np.inf


@dataclass
class _Site:
    """A point, and the lines through it that have been measured. Later claims are judged on the same."""

    sampled: Sampled
    noise: np.ndarray
    lines: dict[tuple[int, int], ArrayLine] = field(default_factory=dict)


def _climb(sampled: Sampled, task: tuple[ArrayLine, Target]) -> tuple[Ladder, int]:
    ((leaf, kind, part, ladder), target), own = task, sampled.fresh()
    line = own.along(own.inputs.embedded(leaf, part))
    ladder.climb(line, target)
    if kind == _ALIGNED and ladder.is_faint(target):
        ladder.look_wider(line)
    return ladder, own.calls


class _ClaimAtSite:
    """One claim at one point."""

    def __init__(self, owner: "ArrayByArray", site: _Site, claim: Claim, tolerances: Tolerances) -> None:
        self.owner, self.site, self.claim, self.tolerances = owner, site, claim, tolerances
        self.inputs, self.rows = site.sampled.inputs, None
        if not claim.is_forward:
            self.rows = np.array([claim(u) for u in owner.comparison.cotangents])
        self.effects = {leaf: self._effects(leaf) for leaf in owner.leaves}
        self.norms = {leaf: np.hypot.reduce(effects, axis=1) for leaf, effects in self.effects.items()}
        self.largest = np.max(list(self.norms.values()), axis=0)

    def claims(self, leaf: int, part: np.ndarray) -> np.ndarray:
        if self.rows is not None:
            return self.rows[:, self.inputs.span(leaf)] @ part
        return self.site.sampled.watched(self.claim(self.inputs.embedded(leaf, part)))

    def _effects(self, leaf: int) -> np.ndarray:
        """The claimed change of each output as each entry changes by its own size, or a guess at it."""
        sizes = self.owner.sizes[self.inputs.span(leaf)]
        if self.rows is not None:
            return self.rows[:, self.inputs.span(leaf)] * sizes
        random, total = self.owner.random_for(leaf), np.zeros(())
        for _ in range(_PROBES):
            signs = random.choice([-1.0, 1.0], len(sizes))
            total = total + np.outer(self.claims(leaf, signs * sizes), signs)
        return total / np.sqrt(_PROBES * (len(sizes) + _PROBES))

    def _is_zero(self, leaf: int) -> np.ndarray:
        """For each output, whether the claim is no more than the rounding error of the other arrays'."""
        return self.norms[leaf] <= 4 * self.tolerances.eps * self.largest

    def _directions(self, leaf: int) -> Iterator[tuple[str, np.ndarray]]:
        sizes, effects = self.owner.sizes[self.inputs.span(leaf)], self.effects[leaf]
        random, matters = self.owner.random_for(leaf), ~self._is_zero(leaf)
        if matters.any():
            weights = random.uniform(0.5, 1.0, len(effects))[matters] / self.norms[leaf][matters]
            steepest = weights @ effects[matters]
            yield _ALIGNED, sizes * np.clip(steepest * len(sizes) ** 0.5 / np.hypot.reduce(steepest), -3, 3)
        if len(sizes) > 1 or not matters.any():
            for _ in range(2):
                yield _RANDOM, sizes * random_weights(random, len(sizes))
        if matters.any() and (is_zero := ~effects.any(axis=0)).any():
            yield _ZEROS, sizes * random_weights(random, len(sizes)) * is_zero

    def _target(self, line: ArrayLine) -> tuple[Target, np.ndarray]:
        """What is asked of a line, and the size against which its errors are measured."""
        tolerances, is_zero = self.tolerances, self._is_zero(line.leaf)
        claims = self.claims(line.leaf, line.part)
        scale = np.maximum(abs(claims), 0.75 * self.norms[line.leaf])
        share = tolerances.useful / 8
        if line.kind == _RANDOM and tolerances.is_coarse:
            share = 2 * tolerances.useful  # kinks blur a random line at the steps that more would take
        wanted = np.where(is_zero, tolerances.negligible * self.largest, share * scale)
        slack = tolerances.forgiven * scale + 4 * tolerances.eps * self.largest
        # An array that starts out tiny may need steps far beyond its own size to move the output.
        typical = float(np.median(self.owner.sizes[self.inputs.span(line.leaf)]))
        widest = 1.0 if is_zero.all() else max(1.0, 0.3 / typical)
        leading = is_zero if is_zero.all() else ~is_zero
        start = float(np.max(4 * self.site.noise[leading] / wanted[leading]))
        return Target(claims, wanted, slack, min(start, widest / 10), widest), np.where(
            is_zero, self.largest, scale
        )

    def _judge(self, line: ArrayLine) -> list[Entry]:
        (target, scale), ladder, tolerances = self._target(line), line.ladder, self.tolerances
        verdicts, precision = np.full(len(scale), INCONCLUSIVE), np.full(len(scale), np.inf)
        if ladder.readings:
            doubt = ladder.doubt(target.claims)
            precision = np.where(scale > 0, doubt / scale, 0.0)
            enough = 0.5 if line.kind != _ALIGNED and tolerances.is_coarse else 3 * tolerances.useful
            is_sharp = precision <= np.where(self._is_zero(line.leaf), 30 * tolerances.negligible, enough)
            verdicts[is_sharp & ladder.agrees(target)] = PASS
            verdicts[ladder.refutes(target)] = FAIL
        label = f"({self.inputs.leaf_label(line.leaf, 'x')} along {line.kind})"
        columns = zip(target.claims.tolist(), ladder.slopes(), verdicts.tolist(), precision.tolist())
        return [Entry(self.site.sampled.label(row), label, *each) for row, each in enumerate(columns)]

    def outcomes(self, leaves: Sequence[int]) -> dict[int, _Outcome]:
        """Each array takes its lines in turn, until one does not pass."""
        site, directions = self.site, {leaf: self._directions(leaf) for leaf in leaves}
        found = {leaf: _Outcome(PASS, bool(self._is_zero(leaf).all()), [], []) for leaf in leaves}
        turn = 0
        while lines := [
            site.lines.get((leaf, turn)) or ArrayLine(leaf, *direction, Ladder(site.noise))
            for leaf in leaves
            if found[leaf].verdict == PASS and (direction := next(directions[leaf], None))
        ]:
            # Measuring again for a later claim adds the rungs that it takes to refute it.
            targets = [self._target(line)[0] for line in lines]
            tasks = [(line, target) for line, target in zip(lines, targets) if not line.ladder.serves(target)]
            for (line, _), ladder in zip(tasks, self.owner.run(_climb, site.sampled, tasks)):
                site.lines[line.leaf, turn] = line._replace(ladder=ladder)
            for line in [site.lines[line.leaf, turn] for line in lines]:
                found[line.leaf] = _with_line(found[line.leaf], line, self._judge(line))
            turn += 1
        return found


def _with_line(outcome: _Outcome, line: ArrayLine, entries: list[Entry]) -> _Outcome:
    verdicts, worst = {entry.verdict for entry in entries}, max(entry.precision for entry in entries)
    return _Outcome(
        worst_of(verdicts),
        outcome.is_blind,
        outcome.entries + entries,
        [*outcome.lines, line],
        outcome.precision if outcome.lines else worst,
        min(outcome.random_precision, worst) if line.kind == _RANDOM else outcome.random_precision,
    )


class ArrayByArray:
    """Judges claims one array at a time.

    Attributes
    ----------
    leaves : the places of the arrays among the leaves of the point
    sizes : how far a step of 1 moves each input
    faulty : the inputs that were found to fail by themselves
    """

    def __init__(self, comparison: Comparison, run: Runner) -> None:
        self.comparison, self.run, inputs = comparison, run, comparison.sampled.inputs
        self.leaves, self.sizes = inputs.arrays(), inputs.magnitudes(at_least_typical=True)
        self.faulty: list[int] = []
        self._seed = int(comparison.random.integers(2**32))
        self._sites: dict[float, _Site | None] = {}

    def random_for(self, leaf: int) -> np.random.Generator:
        """The same directions at every point, so that a faint disagreement is looked at again."""
        return np.random.default_rng([self._seed, leaf])

    def lines_at_the_point(self) -> list[ArrayLine]:
        return [line for line in self._here.lines.values() if line.ladder.readings]

    @cached_property
    def _here(self) -> _Site:
        return self._site(self.comparison.sampled)

    def _nearby(self, distance: float) -> _Site | None:
        if distance not in self._sites:
            moved = self.comparison.sampled.nearby(distance, self.comparison.random)
            self._sites[distance] = self._site(moved) if moved else None
        return self._sites[distance]

    def _site(self, sampled: Sampled) -> _Site:
        direction = self.sizes * random_weights(self.comparison.random, len(self.sizes))
        return _Site(sampled, noise_of(sampled, direction))

    def judge(self, check: str, claim_at: ClaimAt, claim: Claim, tolerances: Tolerances) -> Finding:
        """`claim` is the derivative at the point, and `claim_at` gives it at others."""
        first = _ClaimAtSite(self, self._here, claim, tolerances)
        history = {leaf: [outcome] for leaf, outcome in first.outcomes(self.leaves).items()}
        ladders = [line.ladder for line in self._here.lines.values()]
        has_kinks = any(ladder.has_kinks for ladder in ladders)
        is_on_a_kink = any(ladder.is_on_a_kink for ladder in ladders)
        must_stay = is_on_a_kink and len(self.leaves) == 1 and len(self.sizes) <= _SMALL

        for distance in () if must_stay else _DISTANCES:
            pending = [leaf for leaf, outcomes in history.items() if not _decided(outcomes, has_kinks)]
            if not pending:
                break
            if not (site := self._nearby(distance)):
                continue
            trial = _ClaimAtSite(self, site, claim_at(site.sampled), tolerances)
            # A gradient that was computed beforehand, for the point alone, says nothing of other points.
            is_stale = first.largest.any() and all(
                np.array_equal(trial.effects[leaf], first.effects[leaf]) for leaf in self.leaves
            )
            for leaf, outcome in trial.outcomes(pending).items():
                if (
                    is_stale
                    and outcome.verdict == FAIL
                    and (is_on_a_kink or history[leaf][0].verdict != FAIL)
                ):
                    outcome = history[leaf][0]._replace(
                        verdict=PASS if _passes(history[leaf][0]) else INCONCLUSIVE
                    )
                history[leaf].append(outcome)
        return self._finding(check, history, has_kinks, first, is_on_a_kink)

    def _finding(
        self,
        check: str,
        history: dict[int, list[_Outcome]],
        has_kinks: bool,
        first: _ClaimAtSite,
        is_on_a_kink: bool,
    ) -> Finding:
        inputs, arrays, decided_nearby = first.inputs, [], Counter[str]()
        entries: dict[str, list[Entry]] = {PASS: [], FAIL: [], INCONCLUSIVE: []}
        for leaf, outcomes in history.items():
            verdict = _decided(outcomes, has_kinks) or INCONCLUSIVE
            verdict = PASS if all(map(_passes, outcomes)) else verdict  # no nearby point is in the domain
            agreeing = [k for k, outcome in enumerate(outcomes) if outcome.verdict == verdict]
            place = min(agreeing, key=lambda k: outcomes[k].is_blind, default=0)
            shown = outcomes[place]
            decided_nearby[verdict] += bool(place)
            if verdict == FAIL and not place and not self.faulty:
                entries[FAIL] += self._single_entries(first, shown.lines[-1])
            entries[verdict] += [entry for entry in shown.entries if entry.verdict == shown.verdict]
            array = ArrayVerdict(inputs.leaf_label(leaf, "x"), inputs.shape(leaf), verdict)
            notes = ["at a nearby point"] * bool(place)
            if verdict == PASS:
                notes += ["zero, here and nearby"] * shown.is_blind
                anything = shown.precision if shown.random_precision == np.inf else shown.random_precision
                caught = first.tolerances.caught(shown.precision), first.tolerances.caught(anything)
                array = replace(array, precision=shown.precision, catches=caught[0], catches_any=max(caught))
            arrays.append(replace(array, note=", ".join(notes)))

        verdict = worst_of([verdict for verdict, found in entries.items() if found])
        worst = worst_first(entries[verdict])
        finding = Finding(check, verdict, entries=worst, arrays=tuple(arrays))
        count = f"{sum(array.verdict == verdict for array in arrays)} of {len(arrays)} arrays"
        moved = decided_nearby[verdict]
        nearby = (
            f" The point could not decide for {moved}, so nearby points were checked too." if moved else ""
        )
        if verdict == PASS:
            precision = max(array.precision or 0.0 for array in arrays)
            return replace(finding, reason=f"Compared array by array.{nearby}", precision=precision)
        if verdict == FAIL:
            return replace(finding, reason=f"{count} are off by far more than the error bound.{nearby}")
        cause, advice = TROUBLES["kink" if is_on_a_kink else worst[0].slope.trouble or "noise"]
        return replace(finding, reason=f"{count} could not be confirmed, because of {cause}.", advice=advice)

    def _single_entries(self, trial: _ClaimAtSite, line: ArrayLine) -> list[Entry]:
        """An entry that fails by itself, within a line that failed."""
        sampled, span = trial.site.sampled, trial.inputs.span(line.leaf)
        place = worst_input(
            lambda part: sampled.along(trial.inputs.embedded(line.leaf, part)),
            lambda part: trial.claims(line.leaf, part),
            line.part,
            line.ladder,
        )
        claims = trial.claims(line.leaf, np.eye(1, len(line.part), place)[0])
        if failed := self.comparison.failures_alone(span.start + place, claims, most_windows=6):
            self.faulty.append(span.start + place)
        return failed


def _passes(outcome: _Outcome) -> bool:
    return outcome.verdict == PASS


def _decided(outcomes: Sequence[_Outcome], has_kinks: bool) -> str | None:
    """The verdict that these points give an array, the user's own being the first, or None if they give none.

    Kinks that lie very close to a point can bend a slope unseen. So where there are any, it takes two points
    to fail an array, and two to pass one that has failed.
    """
    failures = [outcome for outcome in outcomes if outcome.verdict == FAIL]
    has_kinks = has_kinks or any(line.ladder.has_kinks for outcome in failures for line in outcome.lines)
    if len(failures) > has_kinks:
        return FAIL
    passes = sum(_passes(outcome) and (k > 0 or not outcome.is_blind) for k, outcome in enumerate(outcomes))
    return PASS if passes > len(failures) else None
