"""Fixed-point iteration, and when to stop it.

A small step proves little: at a contraction of 0.999 the error is a thousand steps long. So the test is
on the distance covered in a window of steps, and windows grow with the count. Once that distance has
halved from one window to the next, all later windows together cover no more than the last.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.errors import user_line
from autodiff.methods.implicit.errors import ConvergenceError
from autodiff.methods.implicit.layout import Layout

RESULT = "The result of step"


def _failure(reason: str) -> ConvergenceError:
    return ConvergenceError(
        f"fixed_point did not converge ({user_line()}): {reason}.\n"
        "The step must be a contraction near the solution. Damp it, start closer, raise max_iterations or "
        "tolerance, or give step(x) - x to ad.root."
    )


def iterate(
    step: Callable[[Any], Any], x: np.ndarray, layout: Layout, tolerance: float | None, limit: int | None
) -> np.ndarray:
    """The limit of ``x = step(x)``, as a vector."""
    tolerance, limit = tolerance or max(1e-11, 8 * layout.eps), limit or 1_000_000
    state, peak, count = layout.unpack(x), np.abs(x), 0
    last_distance = last_stride = np.full(x.shape, np.nan)
    while count < limit:
        # A short cycle divides the window, and so shows as no distance at all.
        window = min(12 * (count // 60) or 4, limit - count)
        try:
            for _ in range(window - 1):
                state = step(state)
            start, previous = x, layout.pack(state, RESULT)
            state = step(state)
        except OverflowError as error:
            raise _failure(
                f"it diverged until Python overflowed, within {count + window} iterations"
            ) from error
        x, count = layout.pack(state, RESULT), count + window
        if not np.isfinite(x).all():
            raise _failure(f"it diverged to infinity or NaN within {count} iterations")
        stride, distance, peak = np.abs(x - previous), np.abs(x - start), np.maximum(peak, np.abs(x))
        if not stride.any():
            return x

        # An entry that tends to 0 has no relative accuracy, so it is judged by how large it once was.
        scale = np.maximum(np.abs(x), 1e-6 * np.minimum(peak, 1)) + np.finfo(x.dtype).tiny
        unsettled = np.maximum(stride, distance) > tolerance * scale
        if not unsettled.any():
            covered = np.max(distance / scale)
            is_jitter = window > 4 and covered <= window / 4 * np.max(stride / scale)
            if is_jitter or covered <= np.max(last_distance / scale) / 2:
                return x
        elif (longest := stride[unsettled].max()) >= 0.99 * last_stride[unsettled].max():
            # Rounding keeps up a jitter that goes nowhere, and the slower the contraction, the larger.
            noise = np.abs(x).max() * (64 * layout.eps if count < 1000 else layout.eps**0.5)
            if window > 4 and longest <= noise and distance[unsettled].max() <= window / 4 * longest:
                return x
            if count >= 1000 and not distance.any():
                raise _failure(f"it oscillates in a cycle, with steps of {longest:.1e}")
        last_distance, last_stride = distance, stride
    raise _failure(f"after {limit} iterations, a step still moves it by {stride.max():.1e}")
