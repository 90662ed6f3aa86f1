"""The slope of a function of one real variable, by a sweep that chooses which windows to look through."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from autodiff.verify.readings import Slope, best_reading, compare_sides
from autodiff.verify.windows import Probe, Window, fit, sample

_STRIDE = 48.0


@dataclass(frozen=True)
class Line:
    """A line through the point, with the function on it.

    Attributes
    ----------
    centre : the outputs at the point
    start, largest, smallest : the first step to try, and the limits of the sweep
    eps : the precision of the arithmetic
    reach : the size of the input, in steps
    order : which derivative is wanted
    """

    probe: Probe
    centre: np.ndarray
    start: float
    largest: float
    smallest: float
    eps: float
    reach: float
    order: int = 1

    def ahead_only(self) -> "Line":
        """The same line, as if all behind the point were outside the domain."""
        return replace(self, probe=lambda step: self.probe(step) if step > 0 else (step, None))


def measure(line: Line, most_windows: int = 40) -> list[Slope]:
    """The slope of each output. A window costs 16 calls of the function."""
    sweep = _Sweep(line, 0, most_windows)
    slopes = sweep.run()
    suspects = [
        k for k, slope in enumerate(slopes) if not _is_precise(slope, line.eps**0.45) and sweep.descended
    ]
    if suspects and sweep.budget >= 2:
        left, right = (_Sweep(line, side, sweep.budget // 2).run() for side in (-1, 1))
        for k in suspects:
            slopes[k] = compare_sides(slopes[k], left[k], right[k], sweep.windows_of(k))
    return slopes


def _is_precise(slope: Slope, precision: float) -> bool:
    size = abs(slope.value) if abs(slope.value) > slope.bound else slope.scale
    return slope.bound <= precision * size


class _Sweep:
    """Goes down until the function is smooth to its last digits, and then up while that gains precision."""

    def __init__(self, line: Line, side: int, budget: int) -> None:
        self.line, self.side, self.budget = line, side, budget
        self.tried: dict[float, list[Window] | None] = {}
        self.descended = False

    def look(self, radius: float) -> list[Window] | None:
        if radius not in self.tried and self.budget > 0:
            line, samples = self.line, sample(self.line.probe, radius, self.side)
            self.budget -= 1
            is_usable = samples is not None and len(set(samples[0])) == len(samples[0])
            self.tried[radius] = (
                fit(*samples, line.centre, line.eps, line.reach, line.order)
                if samples and is_usable
                else None
            )
        return self.tried.get(radius)

    def windows_of(self, output: int) -> list[Window]:
        found = [windows[output] for _, windows in sorted(self.tried.items()) if windows]
        return [window for window in found if np.isfinite(window.bound)]

    def run(self) -> list[Slope]:
        line, radius = self.line, self.line.start
        while radius >= line.smallest and self.budget > 0:
            windows = self.look(radius)
            if windows and all(window.is_clean for window in windows) and not self._hides_more(windows):
                break
            is_nearly_clean = windows and not any(window.is_rough for window in windows)
            radius, self.descended = radius / (6.0 if is_nearly_clean else _STRIDE), True

        self._find_moving_scale()
        slopes = self._choose()
        for factor in (_STRIDE, 6.0, 2.0):
            while wanting := [
                (slope, radius) for slope, radius in slopes if self._may_gain(slope, radius, factor)
            ]:
                before = len(self.tried)
                self.look(min(radius for _, radius in wanting) * factor)
                slopes = self._choose()
                if len(self.tried) == before:
                    break
        return [slope for slope, _ in slopes]

    def _find_moving_scale(self) -> None:
        """From an input too tiny to move some output, find by single steps the scale that does move it."""
        line = self.line
        low, high, first = line.start, line.eps**0.5, self.tried.get(line.start)
        if not first or low > line.eps or not any(flat := [window.spread == 0 for window in first]):
            return
        while high > _STRIDE * low:
            step = low**0.5 * high**0.5
            values = line.probe(step * (self.side or 1))[1]
            values = line.probe(-step)[1] if values is None and not self.side else values
            is_still = values is not None and np.all((values == line.centre)[flat])
            low, high = (step, high) if is_still else (low, step)
        for radius in (low, low * _STRIDE, low * _STRIDE**2):
            self.look(radius)

    def _may_gain(self, slope: Slope, radius: float, factor: float) -> bool:
        """Whether a wider window is worth a try. The bolder the leap, the worse the bound must be."""
        wider, eps = radius * factor, self.line.eps
        wanted = {_STRIDE: eps**0.45, 6.0: eps**0.55, 2.0: eps**0.4}[factor]
        is_flat = slope.scale == 0
        in_range = 0 < wider <= self.line.largest * (1 if is_flat else 1e9)
        is_new = all(not 0.8 < wider / tried < 1.25 for tried in self.tried)
        return in_range and is_new and not _is_precise(slope, wanted)

    def _hides_more(self, windows: Sequence[Window]) -> bool:
        """Whether a clean window is too coarse, or single steps show a feature that it stepped over."""
        step, line = windows[0].radius, self.line
        if line.order > 1:
            return False
        slopes, bounds, bends, floors = np.array([(w.slope, w.bound, w.bend, w.floor) for w in windows]).T
        if line.reach:  # close by, the outputs are not rounded as coarsely as at the window's ends
            nearby = line.eps * (np.abs(line.centre) + line.reach * np.abs(slopes))
            if step > 1 and np.any(floors > 16 * nearby + np.finfo(float).tiny):
                return True
            floors = np.minimum(floors, nearby)
        while (step := step * line.eps**0.2) >= max(line.smallest, windows[0].radius * line.eps):
            taken, values = line.probe(step * (self.side or 1))
            allowed = 64 * floors + 100 * (bounds * step + bends * (step / windows[0].radius) ** 2)
            if values is not None and np.any(np.abs(values - line.centre - slopes * taken) > allowed):
                return True
        return False

    def _choose(self) -> list[tuple[Slope, float]]:
        return [best_reading(self.windows_of(output)) for output in range(len(self.line.centre))]
