"""A window: a function of one real variable, sampled around 0 at one scale, and the polynomial that fits.

The slope of the polynomial extrapolates all the differences at once. What the fit leaves over measures
the noise, and what two more degrees would change measures the truncation.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

Probe = Callable[[float], tuple[float, np.ndarray | None]]
"""From a step to the step that rounding made of it, and the outputs there, or None outside the domain."""

# Near Chebyshev's points, but with no common period that an oscillation or a rounding pattern could hide in.
_NODES = np.array([1.0, 0.9731, 0.9113, 0.8209, 0.6947, 0.5407, 0.3671, 0.1777])
_DEGREE, _SAFETY = 10, 8


class Window(NamedTuple):
    """What one output does within `radius` of the point.

    Attributes
    ----------
    slope, bound : the derivative, and its error if the function holds no surprise at smaller scales
    noise, coarse, bend : the scatter about the fit, about one of lower degree, and about a straight line
    floor : the scatter that rounding alone would cause
    spread : the distance between the highest and the lowest sample
    has_steps : whether two samples are equal to each other but not to the centre, as on a staircase
    """

    radius: float
    slope: float
    bound: float
    noise: float
    coarse: float
    bend: float
    floor: float
    spread: float
    has_steps: bool

    @property
    def is_clean(self) -> bool:
        """Whether the polynomial explains the samples down to their last digits."""
        return self.noise <= 16 * self.floor

    @property
    def is_resolved(self) -> bool:
        return self.is_clean or self.noise <= 1e-2 * self.spread

    @property
    def is_rough(self) -> bool:
        """Whether it has scatter that a higher degree would not remove: noise, jumps, kinks or ripples."""
        return not self.is_clean and self.noise > 0.05 * self.coarse


def sample(probe: Probe, radius: float, side: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Steps and outputs on one side, or on both if `side` is 0. One side serves if the other is shut."""
    if not side:
        ends = [probe(radius), probe(-radius)]
        is_open = [values is not None for _, values in ends]
        if not all(is_open):
            return sample(probe, radius, 1 if is_open[0] else -1) if any(is_open) else None
        samples, rest = ends, [sign * radius * node for node in _NODES[1:] for sign in (1, -1)]
    else:
        samples, rest = [], list(side * radius * np.concatenate([1 + _NODES, 1 - _NODES[1:], [1.0]]) / 2)
    for step in rest:
        samples.append(probe(step))
        if samples[-1][1] is None:
            return None
    return np.array([step for step, _ in samples]), np.array([values for _, values in samples])


def fit(
    steps: np.ndarray, values: np.ndarray, centre: np.ndarray, eps: float, reach: float, order: int = 1
) -> list[Window]:
    """A Window for each output. `reach` is the size of the input in steps, which sets how it is rounded.

    With a higher `order`, the slope is that derivative.
    """
    steps, changes = np.append(steps, 0.0), np.vstack([values - centre, np.zeros_like(centre)])
    low, high = steps.min(), steps.max()
    half, middle = (high - low) / 2, (high + low) / 2
    spread = np.ptp(changes, axis=0)
    unit = np.where(spread > 0, spread, 1.0)  # so that no square overflows or underflows

    def polynomial(degree: int, order: int = order) -> tuple[np.ndarray, np.ndarray, float]:
        basis = chebyshev.chebvander((steps - middle) / half, degree)
        inverse = np.linalg.pinv(basis)
        weights = chebyshev.chebval(-middle / half, chebyshev.chebder(inverse, order)) / half**order
        left_over = (changes - basis @ (inverse @ changes)) / unit
        scatter = unit * np.sqrt(np.sum(left_over**2, axis=0) / (len(steps) - degree - 1))
        return weights @ changes, scatter, float(np.linalg.norm(weights))

    (slope, noise, gain), finer = polynomial(_DEGREE), polynomial(_DEGREE + 2)[0]
    coarse, bend = polynomial(_DEGREE - 4)[1], polynomial(1)[1]
    first = slope if order == 1 else polynomial(_DEGREE, 1)[0]
    floor = eps / 4 * (np.abs(centre) + spread + reach * np.abs(first)) + np.finfo(float).eps * spread
    bound = _SAFETY * gain * np.maximum(noise, floor) + 2 * np.abs(finer - slope)
    is_two_sided = low < 0 < high
    has_steps = [
        len(set(moved := column[column != 0])) < len(moved)
        and (not is_two_sided or _is_monotonic(steps, column))
        for column in changes.T
    ]
    columns = zip(slope, bound, noise, coarse, bend, floor, spread, has_steps, strict=True)
    return [Window(max(high, -low), *column) for column in columns]


def _is_monotonic(steps: np.ndarray, changes: np.ndarray) -> bool:
    """An even function also repeats its values, but a staircase goes one way."""
    rises = np.diff(changes[np.argsort(steps)])
    return bool(np.all(rises >= 0) or np.all(rises <= 0))
