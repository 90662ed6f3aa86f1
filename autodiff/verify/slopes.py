"""The slope of a function of one real variable: a sweep of windows, and what to believe of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf

import numpy as np

from autodiff.verify.windows import Probe, Window, fit, sample

_STRIDE = 48.0


@dataclass(frozen=True)
class Slope:
    """The derivative of one output along one line.

    Attributes
    ----------
    value, bound : the estimate and its error bound, which is infinite if no step gave one
    scale : how fast the output varies nearby, against which a derivative of zero is judged. It is
        infinite if the slope grows without limit as the step shrinks.
    noise : the measured scatter of the output
    trouble : "", or "kink", "jump", "noise", "domain" or "unresolved"
    sides : at a kink, the slopes on the left and on the right
    rivals : other (value, bound) readings. Small jumps, such as a solver's or those of rounding, leave it
        open whether the slope between them or the slope across them is meant.
    curve : (step, slope, bound) for each window
    """

    value: float
    bound: float
    scale: float = 0.0
    noise: float = 0.0
    trouble: str = ""
    sides: tuple[float, float] | None = None
    rivals: tuple[tuple[float, float], ...] = ()
    curve: tuple[tuple[float, float, float], ...] = field(default=(), repr=False)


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
            slopes[k] = _compare_sides(slopes[k], left[k], right[k], sweep.windows_of(k))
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

        self._leap()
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

    def _leap(self) -> None:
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
        return [_choose(self.windows_of(output)) for output in range(len(self.line.centre))]


def _choose(windows: Sequence[Window]) -> tuple[Slope, float]:
    """The best reading among windows in order of size, and the radius from which to widen the sweep."""
    curve = tuple((window.radius, window.slope, window.bound) for window in windows)
    usable = [window for window in windows if window.is_resolved]
    # Windows that are all this narrow may show nothing but rounding, so the sweep goes on from the widest.
    onward = windows[-1].radius if windows and windows[-1].radius < 1e-3 else 0.0
    if not usable:
        value = windows[-1].slope if windows else np.nan
        noise = min((window.noise for window in windows), default=0.0)
        return Slope(
            value, inf, noise=noise, trouble="unresolved" if windows else "domain", curve=curve
        ), onward

    rivals = [window for window in usable if window.is_rough and window.noise <= 1e-4 * window.spread]
    treads, stairs = _staircase(windows)
    if treads:
        above = [window for window in usable if window.radius > treads[-1].radius]
        tread, across = min(treads, key=lambda w: w.bound), min(above or [stairs], key=lambda w: w.bound)
        # A few large jumps further off, as in the gradient of a network of ramps, only blur the same slope.
        is_blur = abs(tread.slope - across.slope) <= across.bound > 1e-4 * abs(across.slope)
        if above and is_blur and tread.bound < 1e-4 * across.bound:
            rivals, usable = [], treads
        else:
            rivals, usable = ([tread], above) if above else ([stairs], usable)

    # A wider window is believed only if it agrees with all the narrower ones, which see more detail.
    best = usable[0]
    for k, window in enumerate(usable):
        if any(abs(window.slope - other.slope) > window.bound + 3 * other.bound for other in usable[:k]):
            break
        best = window if window.bound < 0.95 * best.bound else best
    trouble = "" if best.is_clean else "noise"
    others = tuple(
        (window.slope, window.bound)
        for window in rivals
        if window is not best and not _is_outdone(window, [best, *rivals])
    )
    noise, scale = max(best.noise, best.floor), best.spread / best.radius / 2
    # The best window may be one whose few samples were quiet by luck. The narrower ones have the same noise.
    narrower = [window.noise for window in windows if window.is_rough and window.radius < best.radius]
    luck = max(1.0, float(np.median(narrower)) / noise) if narrower and not best.is_clean else 1.0
    bound = max(best.bound * luck, _drift(windows, best))
    if bound == inf:
        return Slope(best.slope, inf, inf, noise, "unresolved", curve=curve), 0.0
    return Slope(
        best.slope, bound, scale, noise, trouble, None, others, curve
    ), best.radius if scale else max(best.radius, onward)


def _is_outdone(window: Window, others: Sequence[Window]) -> bool:
    """Whether a wider window gives the same reading more sharply, so that this one adds only doubt."""
    return any(
        other.radius > window.radius
        and other.bound < window.bound
        and abs(other.slope - window.slope) <= window.bound
        for other in others
    )


def _drift(windows: Sequence[Window], best: Window) -> float:
    """How far the slope would still move from the best reading, if the sweep could go on for ever.

    A power, such as ``sqrt(x)`` at 0, looks alike at every scale. From window to window, the misfit per unit
    of radius and the change of slope then shrink or grow by one ratio, so the changes are a geometric series.
    """
    unclean = [window for window in windows if not window.is_clean]
    for near, middle, far in zip(unclean, unclean[1:], unclean[2:]):
        inner, outer = near.slope - middle.slope, middle.slope - far.slope
        ratios = [a.noise / b.noise * b.radius / a.radius for a, b in ((near, middle), (middle, far))]
        is_power = outer and all(abs(inner / outer - ratio) < 0.05 * ratio for ratio in ratios)
        if is_power and middle.noise > 1.1 * near.noise and ratios[0] > near.radius / middle.radius:
            power = np.log(middle.noise / near.noise) / np.log(middle.radius / near.radius)
            if any(
                30 * max(window.noise, window.floor) < near.noise * (window.radius / near.radius) ** power
                for window in windows
                if window.radius < near.radius
            ):
                break  # a narrower window fits far better than the power would, so the function does settle
            rest = 2 * abs(inner) * ratios[0] / (1 - ratios[0]) if ratios[0] < 0.95 else inf
            return abs(best.slope - near.slope) + rest
    return 0.0


def _staircase(windows: Sequence[Window]) -> tuple[list[Window], Window]:
    """The narrow windows that lie on one tread of a staircase, if there is one, and the first beyond them.

    Cancellation, as in ``(1e9 + x) - 1e9``, leaves a function that is perfectly straight up close, with the
    wrong slope. From further off the steps look like noise, whose size does not depend on the window's.
    """
    flat = [window for window in windows if window.spread == 0]
    moving = [window for window in windows if window.spread > 0]
    if flat and moving and flat[-1].radius < moving[0].radius:
        first = moving[0]
        has_steps = any(window.has_steps for window in moving[:3]) or first.bend <= 0.1 * first.spread
        # Steps of the output's last digit are no more than the bound already allows for.
        return (flat if has_steps and not first.is_clean else []), first
    rough = [window for window in windows if window.is_rough]
    if len(rough) < 2 or not rough[0].noise / 8 < rough[1].noise < 8 * rough[0].noise:
        return [], windows[0]
    treads = [window for window in windows if window.radius < rough[0].radius]
    riser = min(window.noise for window in rough)
    is_straight = all(window.bend <= max(16 * window.floor, 1e-5 * riser) for window in treads)
    is_fine = any(window.noise <= 1e-3 * window.spread for window in rough[1:])
    return (treads if is_straight and is_fine else []), rough[0]


def _compare_sides(both: Slope, left: Slope, right: Slope, windows: Sequence[Window]) -> Slope:
    """Explain a poor two-sided reading by the one-sided ones, if they can."""
    gap, slack = abs(left.value - right.value), left.bound + right.bound
    sharp = [window for window in windows if window.is_clean and window.bound < gap / 100]
    if any(abs(window.slope - both.value) <= both.bound for window in sharp):
        return both  # it is smooth across the point, so what the sides disagree about lies further off
    if gap > 2 * slack:
        middle, sides = (left.value + right.value) / 2, (left.value, right.value)
        return replace(both, value=middle, bound=gap / 2 + slack, trouble="kink", sides=sides, rivals=())
    if inf in (left.scale, right.scale):
        return replace(both, bound=inf, trouble="unresolved", rivals=())
    wider = [window for window in windows if window.radius > 1e3 * windows[0].radius]
    if wider and not windows[0].is_clean and windows[0].spread > 1e3 * windows[0].floor:
        # The narrowest window spreads as far as a much wider one, yet one side is smooth.
        is_smooth = any(not side.trouble for side in (left, right))
        if is_smooth and windows[0].spread > wider[0].spread / 4:
            return replace(both, bound=inf, trouble="jump", rivals=())
    return both
