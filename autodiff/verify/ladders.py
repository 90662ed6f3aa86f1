"""A ladder: central differences along a line, at steps that differ by a constant ratio.

A whole network has kinks at every scale, so no window of it is a polynomial. A ladder starts at the narrowest
step that rounding allows, where the fewest kinks are crossed. Two neighbouring rungs give a slope and a bound
for four calls. The bound is less sure than a window's, so it takes three rungs to refute a claim.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autodiff.verify.readings import Slope
from autodiff.verify.sampled import Sampled
from autodiff.verify.slopes import Line, measure

RATIO = 2.7  # not a whole number, so that the rungs do not share a pattern of rounding
_MOST_RUNGS, _MOST_RUNGS_IN_DISPUTE = 4, 9


def noise_of(sampled: Sampled, direction: np.ndarray) -> np.ndarray:
    """The scatter of each watched output, over steps that change only the last digits of the inputs."""
    line = sampled.along(direction)
    steps = np.array([-1.0, -0.71, -0.46, -0.19, 0.23, 0.41, 0.77, 0.97])
    # Each side has its own straight line, so that a kink at the point is not taken for noise.
    basis = np.column_stack([np.ones(len(steps)), steps, abs(steps)])
    values = [line.probe(64 * sampled.eps * step)[1] for step in steps]
    floor = sampled.eps / 3 * sampled.watched_sizes() + np.finfo(float).tiny
    if any(value is None for value in values):
        return floor
    changes = np.array(values) - line.centre
    left_over = changes - basis @ np.linalg.lstsq(basis, changes)[0]
    return np.maximum(np.hypot.reduce(left_over, axis=0) / (len(steps) - 3) ** 0.5, floor)


class Target(NamedTuple):
    """What a ladder is to decide, for each output.

    Attributes
    ----------
    wanted : how closely the claim is to be confirmed
    slack : the error that a right claim may have
    start, widest : the first step, and the limit of the steps
    """

    claims: np.ndarray
    wanted: np.ndarray
    slack: np.ndarray
    start: float
    widest: float


class Reading(NamedTuple):
    """What two neighbouring rungs say of each output.

    Attributes
    ----------
    step, value : the narrower rung's step and its central difference
    rounding : the part of the bound that noise explains
    corner : half the gap between the slopes on the two sides, extrapolated to a step of zero
    """

    step: float
    value: np.ndarray
    bound: np.ndarray
    rounding: np.ndarray
    corner: np.ndarray


class Ladder:
    """The readings along one line, from the narrowest to the widest, and the verdicts that they support."""

    def __init__(self, noise: np.ndarray) -> None:
        self.noise = noise
        self.readings: list[Reading] = []
        self._window: list[Reading] = []

    def climb(self, line: Line, target: Target) -> None:
        """Add rungs until each claim is confirmed or refuted, or no more would help."""
        probe, centre, claims, narrowest = line.probe, line.centre, target.claims, 30 * line.eps
        start = max(target.start, narrowest * RATIO**2)
        rungs: dict[int, tuple[np.ndarray, np.ndarray]] = {}

        def add(k: int) -> bool:
            step = start * RATIO**k
            ahead = probe(step)[1]
            behind = None if ahead is None else probe(-step)[1]
            if ahead is None or behind is None:
                return False
            rungs[k] = (ahead - behind) / (2 * step), ((ahead - centre) + (behind - centre)) / (2 * step)
            return True

        while not (add(1) and add(0)):  # out of the domain
            start /= RATIO**3
            if start < narrowest:
                return
        may_narrow = may_widen = True
        while True:
            low, high = min(rungs), max(rungs)
            self.readings = [self._read(start * RATIO**k, rungs[k], rungs[k + 1]) for k in range(low, high)]
            is_disputed = ~self.agrees(target)
            if not np.any(is_open := is_disputed | (self.doubt(claims) > target.wanted)):
                return
            if len(rungs) >= (_MOST_RUNGS_IN_DISPUTE if is_disputed.any() else _MOST_RUNGS):
                return
            first, last = self.readings[0], self.readings[-1]
            gaps = abs(claims - self.best().value)
            # Narrower steps help while rounding is not the main error, or could still show a disagreement.
            helps = (first.bound > 3 * RATIO * first.rounding) | (is_disputed & (gaps > 6 * first.rounding))
            is_refuted = len(rungs) >= 4 and np.all(self.refutes(target)[is_disputed]) and is_disputed.any()
            may_narrow &= first.step / RATIO >= narrowest
            may_widen &= last.step * RATIO**2 <= target.widest
            if is_refuted or (self.is_on_a_kink and not is_disputed.any()):
                return
            if may_narrow and helps[is_open].any():
                may_narrow = add(low - 1)
            elif may_widen and (len(rungs) < 4 or np.any((last.bound < 6 * last.rounding)[is_open])):
                may_widen = add(high + 1)
            else:
                return

    def is_faint(self, target: Target) -> bool:
        """Whether a smooth function's slope is lost in rounding at every step that curvature allows."""
        if not self.readings or self.has_kinks:
            return False
        return bool(np.any(self.best().bound > 16 * target.wanted))

    def look_wider(self, line: Line) -> None:
        """Add the reading of some wide windows, whose polynomials allow for curvature."""
        slopes = measure(replace(line, start=self.readings[-1].step * RATIO), most_windows=3)
        value, bound = np.array([(s.value, np.inf if s.trouble or s.rivals else s.bound) for s in slopes]).T
        self._window = [self.readings[-1]._replace(value=value, bound=bound)]

    def _read(
        self, step: float, narrow: tuple[np.ndarray, np.ndarray], wide: tuple[np.ndarray, np.ndarray]
    ) -> Reading:
        corner = abs(RATIO * narrow[1] - wide[1]) / (RATIO - 1)
        rounding = 2 * self.noise / step
        # Noise alone gives a corner about as large as the rounding, and that is counted once.
        bound = rounding + 1.5 * abs(narrow[0] - wide[0]) + 1.5 * np.maximum(corner - rounding, 0)
        return Reading(step, narrow[0], bound, rounding, corner)

    def best(self) -> Reading:
        """For each output, the sharpest reading that no narrower one contradicts."""
        values, bounds = np.array([(r.value, r.bound) for r in self.readings + self._window]).transpose(
            1, 0, 2
        )
        believed = [
            np.all(abs(values[:k] - values[k]) <= 2 * bounds[:k] + bounds[k], axis=0)
            for k in range(len(values))
        ]
        chosen = np.argmin(np.where(believed, bounds, np.inf), axis=0), np.arange(values.shape[1])
        return self.readings[0]._replace(value=values[chosen], bound=bounds[chosen])

    def doubt(self, claims: np.ndarray) -> np.ndarray:
        """How far each claim may be from the truth."""
        best = self.best()
        return abs(claims - best.value) + best.bound

    def agrees(self, target: Target) -> np.ndarray:
        best = self.best()
        return abs(target.claims - best.value) <= 1.5 * best.bound + target.slack

    def serves(self, target: Target) -> bool:
        """Whether the rungs that there are leave no dispute."""
        return bool(self.readings and self.agrees(target).all())

    def refutes(self, target: Target) -> np.ndarray:
        """Whether two readings in a row, and all the narrower ones that can tell, are far from each claim."""
        claims = target.claims
        refuted, is_open = np.zeros(len(claims), bool), np.ones(len(claims), bool)
        for narrow, wide in zip(self.readings, self.readings[1:]):
            gap = abs(claims - wide.value) - target.slack
            is_open &= abs(narrow.value - wide.value) <= abs(narrow.value - claims) + narrow.rounding
            is_far = (gap > 3 * wide.bound) & (gap > 1.5 * narrow.bound)
            is_far |= (gap > 3 * narrow.bound) & (gap > 1.5 * wide.bound)
            refuted |= is_open & is_far
        best = self.best()
        if self._window:
            is_window = best.bound == self._window[0].bound
            refuted |= is_window & (abs(claims - best.value) > 3 * best.bound + target.slack)
        return refuted

    @property
    def has_kinks(self) -> bool:
        """Whether the two sides differ at some step by more than noise and curvature explain."""
        return any(np.any(r.corner > 3 * r.rounding + abs(r.value) * r.step**2) for r in self.readings)

    @property
    def is_on_a_kink(self) -> bool:
        """Whether the two sides differ as much at the narrowest step as at the next."""
        return len(self.readings) > 1 and bool(
            np.any(
                (self.readings[0].corner > 10 * self.readings[0].rounding)
                & (abs(self.readings[0].corner - self.readings[1].corner) < 0.1 * self.readings[0].corner)
            )
        )

    def slopes(self) -> list[Slope]:
        """The best readings, as a report shows them."""
        if not self.readings:
            return [Slope(np.nan, np.inf, trouble="domain")] * len(self.noise)
        best = self.best()
        return [
            Slope(
                float(best.value[k]),
                float(best.bound[k]),
                noise=float(self.noise[k]),
                curve=tuple((r.step, float(r.value[k]), float(r.bound[k])) for r in self.readings),
            )
            for k in range(len(self.noise))
        ]
