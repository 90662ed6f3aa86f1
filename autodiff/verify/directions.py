"""The comparison for many inputs: along random directions, and more closely where those leave doubt."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import isqrt
from typing import NamedTuple

import numpy as np

from autodiff.core.spaces import Array
from autodiff.verify.claims import Claim, LinearMap
from autodiff.verify.comparison import SHOWN, Comparison, Rows, Runner, finding_of, random_weights, restricted
from autodiff.verify.findings import Entry, Finding, all_pass
from autodiff.verify.judgement import INCONCLUSIVE
from autodiff.verify.readings import Slope
from autodiff.verify.sampled import FIRST_STEP, Sampled
from autodiff.verify.slopes import Line, measure

_CALLS_PER_WINDOW = 21  # with the single steps that test it
_SUSPICIOUS = 3  # the excess at which a direction is searched for inputs to blame
_KINKS_TOO = "Among many inputs, a kink at or near the point looks the same: move the point a little."


class _Budget(NamedTuple):
    """The windows for each direction, and the calls for those and for any closer looks together."""

    windows: int
    calls: int


# With the engine's own calls and the check against values, a pass at second order takes under 500.
_FIRST_ORDER, _LATER = _Budget(6, 240), _Budget(5, 135)
_BESIDE_ARRAYS = _Budget(4, 0)  # each array has had a look of its own


class _MeasuredLine(NamedTuple):
    direction: np.ndarray
    slopes: list[Slope]


def _measure_direction(sampled: Sampled, direction: np.ndarray, windows: int) -> tuple[list[Slope], int]:
    own = sampled.fresh()
    return measure(own.along(direction), windows), own.calls


class AlongDirections(Comparison):
    """Moves all inputs at once.

    One direction moves each by at least the typical size in its leaf, so that small inputs count. At first
    order, another moves each by its own size.
    """

    def __init__(self, sampled: Sampled, random: np.random.Generator, order: int) -> None:
        super().__init__(sampled, random)
        inputs, self.budget = sampled.inputs, _FIRST_ORDER if order == 1 else _LATER
        if order == 1 and len(inputs.arrays()) > 1:
            self.budget = _BESIDE_ARRAYS
        sizes = [inputs.magnitudes(at_least_typical=True)]
        if order == 1:
            sizes.append(inputs.magnitudes(at_least_typical=False))
        self.directions = [inputs.rounded(random_weights(random, inputs.size) * size) for size in sizes]
        self.reaches = np.ones(len(sizes))
        self._spare_calls = 0
        self._retries: dict[int, list[_MeasuredLine]] = {}

    def measure(self, run: Runner) -> None:
        task = partial(_measure_direction, windows=self.budget.windows)
        self.slopes = run(task, self.sampled, self.directions)
        self._spare_calls = self.budget.calls - self.sampled.calls

    def judge(self, check: str, claim: Claim) -> Finding:
        along, rows = self.read(claim)
        entries: list[Entry] = []
        for k, direction in enumerate(self.directions):
            measured = _MeasuredLine(direction, self.slopes[k])
            verdicts, excess = self._judge_line(k, measured, along, rows)
            if excess > _SUSPICIOUS and (faulty := self._bisect(direction, along, rows)):
                entries += faulty + verdicts
                break
            if excess <= 1 and not all_pass(verdicts):  # the claim agrees, but the slope is blurred
                verdicts = self._confirm_by_retry(k, along, rows) or verdicts
            entries += verdicts
        finding, inputs = finding_of(check, entries, "along random directions"), self.sampled.inputs
        if len(leaves := inputs.arrays()) == 1:
            finding = replace(finding, arrays=(self._on_array(leaves[0], finding),))
        if finding.verdict == INCONCLUSIVE and finding.entries[0].slope.trouble in ("noise", "unresolved"):
            return replace(finding, advice=f"{finding.advice} {_KINKS_TOO}")
        return finding

    def _judge_line(
        self, k: int, measured: _MeasuredLine, along: LinearMap, rows: Rows
    ) -> tuple[list[Entry], float]:
        """The verdicts along one direction, and its excess."""
        claims, terms = along(measured.direction), _terms(rows, measured.direction)
        verdicts = self._entries(f"(random direction {k})", claims, measured.slopes, terms)
        return verdicts, self._excess(claims, measured.slopes, terms)

    def _confirm_by_retry(self, k: int, along: LinearMap, rows: Rows) -> list[Entry]:
        """Passes along every part of a retry, or nothing. One side cannot refute, as it may be a kink's."""
        if any(slope.trouble in ("kink", "jump") for slope in self.slopes[k]):
            return []
        if k not in self._retries:
            self._retries[k] = self._retry(self.directions[k])
        judged = [self._judge_line(k, measured, along, rows) for measured in self._retries[k]]
        if any(excess > _SUSPICIOUS or not all_pass(verdicts) for verdicts, excess in judged):
            return []
        return [entry for verdicts, _ in judged for entry in verdicts]

    def _spare_windows(self) -> int:
        return self._spare_calls // _CALLS_PER_WINDOW

    def _spend(self, line: Line, windows: int) -> list[Slope]:
        before = self.sampled.calls
        slopes = measure(line, windows)
        self._spare_calls -= self.sampled.calls - before
        return slopes

    def _retry(self, blurred: np.ndarray) -> list[_MeasuredLine]:
        """The parts of a new direction like one that was too blurred to confirm, if there are calls to spare.

        Kinks gather at zero, and the smallest of a million inputs gets there after a millionth of a step. So
        the few smallest move apart from the rest, and only away from zero. With more than the square root of
        their number, a sum of terms with one sign would outweigh the random sum, and hide errors.
        """
        sampled, point, windows = self.sampled, self.sampled.inputs.point, self._spare_windows()
        if windows < 2:
            return []
        rest = blurred * self.random.choice([-1.0, 1.0], len(point))
        steps_to_zero = np.where(point != 0, abs(point / rest), np.inf)
        count = isqrt(len(point))
        clearance = min(float(np.partition(steps_to_zero, count)[count]), 2 * FIRST_STEP)
        is_small = steps_to_zero < clearance
        if not is_small.any():
            return [_MeasuredLine(rest, self._spend(sampled.along(rest), windows))]
        outward, rest = np.where(is_small, np.copysign(rest, point), 0.0), np.where(is_small, 0.0, rest)
        first = _MeasuredLine(outward, self._spend(sampled.along(outward).ahead_only(), windows // 2))
        line = replace(sampled.along(rest), start=clearance / 2)
        return [first, _MeasuredLine(rest, self._spend(line, self._spare_windows()))]

    def _excess(self, claims: np.ndarray, slopes: Sequence[Slope], terms: Array) -> float:
        """The largest disagreement, in units of what the bound and rounding could explain."""
        rounding = np.broadcast_to(1e3 * self.tolerances.eps * terms, len(claims))
        errors = [
            min(abs(claim - value) / (3 * bound + slack + 1e-300) for value, bound in slope.readings)
            for claim, slope, slack in zip(claims, slopes, rounding, strict=True)
            if slope.bound < np.inf
        ]
        return max(errors, default=0.0)

    def _bisect(self, direction: np.ndarray, along: LinearMap, rows: Rows) -> list[Entry]:
        """A few entries that fail by themselves, within a direction that disagrees."""
        found = list[Entry]()
        for coordinate in self._suspects(direction, along, _terms(rows, direction)):
            claims = along(restricted(np.ones(len(direction)), coordinate))
            if failed := self.failures_alone(coordinate, claims):
                self.faulty.append(coordinate)
                found += failed
            if len(found) >= 3 or not found:
                break
        return found

    def _suspects(self, direction: np.ndarray, along: LinearMap, terms: Array) -> Iterator[int]:
        """The inputs that are reached by halving what disagrees, worse half first."""
        moved = np.flatnonzero(direction)
        spans = [(int(moved[0]), int(moved[-1]) + 1)]
        for _ in range(SHOWN * len(direction).bit_length()):
            if not spans:
                return
            start, stop = spans.pop()
            if stop - start == 1:
                yield start
                continue
            halves = []
            for span in ((start, (start + stop) // 2), ((start + stop) // 2, stop)):
                part = restricted(direction, slice(*span))
                halves.append((self._excess(along(part), measure(self.sampled.along(part), 6), terms), span))
            spans += [span for excess, span in sorted(halves) if excess > 1]


def _terms(rows: Rows, direction: np.ndarray) -> Array:
    """The size of the terms of each directional derivative, whose sum may be small by chance."""
    return 0.0 if rows is None else np.hypot.reduce(rows * direction, axis=1)
