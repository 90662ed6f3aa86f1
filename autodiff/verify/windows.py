"""A window: a function of one real variable, sampled around 0 at one scale, and the polynomial that fits.

The slope of the polynomial extrapolates all the differences at once. What the fit leaves over measures
the noise, and what two more degrees would change measures the truncation.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

Probe = Callable[[float], tuple[float, np.ndarray | None]]
"""From a step to the step that rounding made of it, and the outputs there, or None outside the domain."""

# Near Chebyshev's points, but with no common period that an oscillation or a rounding pattern could hide in.
_NODES = np.array([1.0, 0.9731, 0.9113, 0.8209, 0.6947, 0.5407, 0.3671, 0.1777])
_DEGREE, _SAFETY = 10, 8
_DOUBLE = np.finfo(float)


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


@np.errstate(all="ignore")  # a window that overflows has no finite bound, and is left out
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

    # One orthogonal basis serves every degree: a fit of lower degree takes its first columns.
    basis, triangle = np.linalg.qr(chebyshev.chebvander((steps - middle) / half, _DEGREE + 2))
    coefficients = basis.T @ (changes / unit)

    def weights(order: int) -> np.ndarray:
        """Each basis polynomial's derivative at the point, with `half` as the unit of length."""
        derivatives = chebyshev.chebvander(-middle / half, max(_DEGREE + 2 - order, 0))[0] @ _differentiation(
            order
        )
        return np.linalg.solve(triangle.T, derivatives)

    def scatter(degree: int) -> np.ndarray:
        left_over = changes / unit - basis[:, : degree + 1] @ coefficients[: degree + 1]
        return unit * np.sqrt(np.sum(left_over**2, axis=0) / (len(steps) - degree - 1))

    kept, first = slice(_DEGREE + 1), weights(1)
    wanted = first if order == 1 else weights(order)
    noise, coarse, bend = scatter(_DEGREE), scatter(_DEGREE - 4), scatter(1)
    shift = reach / half * np.abs(first[kept] @ coefficients[kept]) * eps / 4 * unit
    floor = eps / 4 * np.abs(centre) + (eps / 4 + _DOUBLE.eps) * spread + shift + _DOUBLE.smallest_subnormal
    truncation = unit * np.abs(wanted[kept.stop :] @ coefficients[kept.stop :])
    slope = unit * (wanted[kept] @ coefficients[kept]) / half**order
    bound = (_SAFETY * np.linalg.norm(wanted[kept]) * np.maximum(noise, floor) + 2 * truncation) / half**order
    is_two_sided = low < 0 < high
    has_steps = [
        len(set(moved := column[column != 0])) < len(moved)
        and (not is_two_sided or _is_monotonic(steps, column))
        for column in changes.T
    ]
    columns = zip(slope, bound, noise, coarse, bend, floor, spread, has_steps, strict=True)
    return [Window(max(high, -low), *column) for column in columns]


@cache
def _differentiation(order: int) -> np.ndarray:
    """The matrix that takes a Chebyshev series to that of a derivative."""
    return chebyshev.chebder(np.eye(_DEGREE + 3), order)


def _is_monotonic(steps: np.ndarray, changes: np.ndarray) -> bool:
    """An even function also repeats its values, but a staircase goes one way."""
    rises = np.diff(changes[np.argsort(steps)])
    return bool(np.all(rises >= 0) or np.all(rises <= 0))
