"""What to believe of the windows of a sweep: one slope with a bound, or the trouble that hides it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf

import numpy as np

from autodiff.verify.windows import Window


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

    @property
    def readings(self) -> tuple[tuple[float, float], ...]:
        """Each (value, bound) that may be meant."""
        return (self.value, self.bound), *self.rivals

    @property
    def least_size(self) -> float:
        """How large it is for sure."""
        return max(abs(self.value) - self.bound, 0.0) if self.bound < inf else 0.0


def best_reading(windows: Sequence[Window]) -> tuple[Slope, float]:
    """The best reading among windows in order of size, and the radius from which to widen the sweep."""
    curve = tuple((window.radius, window.slope, window.bound) for window in windows)
    usable = [window for window in windows if window.is_resolved]
    # Windows that are all this narrow may show nothing but rounding, so the sweep goes on from the widest.
    onward = windows[-1].radius if windows and windows[-1].radius < 1e-3 else 0.0
    if not usable:
        value = windows[-1].slope if windows else np.nan
        noise = min((window.noise for window in windows), default=0.0)
        trouble = "unresolved" if windows else "domain"
        return Slope(value, inf, noise=noise, trouble=trouble, curve=curve), onward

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
    slope = Slope(best.slope, bound, scale, noise, trouble, rivals=others, curve=curve)
    return slope, best.radius if scale else max(best.radius, onward)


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
    if len(rough) < 2:
        return [], windows[0]
    # The scatter of kinks grows with the window, which shows only between windows of unlike sizes.
    wider = next((window for window in rough if window.radius > 10 * rough[0].radius), rough[-1])
    if not rough[0].noise / 8 < wider.noise < 8 * rough[0].noise:
        return [], windows[0]
    treads = [window for window in windows if window.radius < rough[0].radius]
    riser = min(window.noise for window in rough)
    is_straight = all(window.bend <= max(16 * window.floor, 1e-5 * riser) for window in treads)
    is_fine = any(window.noise <= 1e-3 * window.spread for window in rough[1:])
    return (treads if is_straight and is_fine else []), rough[0]


def compare_sides(both: Slope, left: Slope, right: Slope, windows: Sequence[Window]) -> Slope:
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
