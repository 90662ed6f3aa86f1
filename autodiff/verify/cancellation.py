"""Derivatives that cancel to zero, and keep the rounding error of the terms that cancelled.

The second derivative of ``exp(log(x))`` is 1/x - 1/x. Differences over a wide step find that zero far more
precisely than a right rule can compute it. Such terms are about as large as the output over the input.
"""

from dataclasses import replace

import numpy as np

from autodiff.verify.comparison import Comparison
from autodiff.verify.readings import Slope


def allow_for_cancellation(comparison: Comparison, sizes: np.ndarray, is_derivative: bool) -> None:
    """Widen the bounds of the slopes that measure zero, given the sizes of the outputs.

    A higher derivative is then judged against the size of its terms. A first one is not, since a large offset
    would let any claim pass, and it is touched only where no input at all moves its output.
    """
    sampled, columns = comparison.sampled, comparison.slopes
    sizes = sizes if sampled.mixing is None else abs(sampled.mixing) @ sizes
    if not is_derivative:
        sizes = sizes * np.all([list(map(_may_be_zero, column)) for column in columns], axis=0)

    def widened(slope: Slope, term: float) -> Slope:
        rounding = 10 * sampled.eps * term
        if is_derivative and slope.trouble == "unresolved":  # the output may be nothing but rounding error
            level = min((abs(value) + bound for _, value, bound in slope.curve), default=np.inf)
            slope = Slope(0.0, level, curve=slope.curve) if level <= 1e3 * rounding else slope
        if not _may_be_zero(slope):
            return slope
        bound = max(slope.bound, rounding) if abs(slope.value) <= rounding else slope.bound
        return replace(slope, bound=bound, scale=max(slope.scale, term) if is_derivative else slope.scale)

    comparison.slopes = [
        [widened(slope, float(size) / float(reach)) for slope, size in zip(column, sizes, strict=True)]
        for column, reach in zip(columns, comparison.reaches, strict=True)
    ]


def _may_be_zero(slope: Slope) -> bool:
    return abs(slope.value) <= 3 * slope.bound
