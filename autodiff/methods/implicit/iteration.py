"""Fixed-point iteration, and when to stop it.

A small step proves little: at a contraction of 0.999 the error is a thousand steps long. So the test is
on the distance covered in a window of steps, and windows grow with the count. Once that distance has
halved from one window to the next, all later windows together cover no more than the last.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autodiff.core.errors import user_line
from autodiff.methods.callbacks import CompiledFunction, NotCompilableError, evaluate, native_loop
from autodiff.methods.implicit.errors import ConvergenceError

RESULT = "The result of step"

Advance = Callable[[int], tuple[np.ndarray, np.ndarray]]
"""Takes so many steps, and gives the last two iterates."""


def _failure(reason: str) -> ConvergenceError:
    return ConvergenceError(
        f"fixed_point did not converge ({user_line()}): {reason}.\n"
        "The step must be a contraction near the solution. Damp it, start closer, raise max_iterations or "
        "tolerance, or give step(x) - x to ad.root."
    )


def in_python(step: Callable[[Any], Any], state: Any, pack: Callable[[Any], np.ndarray]) -> Advance:
    """An iteration from a state, of which `pack` makes a vector."""

    def advance(steps: int) -> tuple[np.ndarray, np.ndarray]:
        nonlocal state
        for _ in range(steps - 1):
            state = step(state)
        return pack(state), pack(state := step(state))

    return advance


def _repeat(paths: int, point: np.ndarray, steps: int, previous: np.ndarray, x: np.ndarray) -> int:
    """How many of the steps are left, once they end or reach a point that no Program fits."""
    while steps and evaluate(paths, point, x):
        for k in range(x.size):
            previous[k], point[k] = point[k], x[k]
        steps -= 1
    return steps


@cache
def _native_repeat() -> Any:
    return native_loop(_repeat, "i8(i8, f8[::1], i8, f8[::1], f8[::1])")


def in_native_code(step: CompiledFunction, point: np.ndarray, size: int) -> Advance | None:
    """An iteration of the head of a point, or None if the step is not all native."""
    if not step.examples:
        step.learn(point)
    if step.table() is None:
        return None

    def advance(steps: int) -> tuple[np.ndarray, np.ndarray]:
        ends = np.empty(size), np.empty(size)
        step.count(steps)
        while (table := step.table()) is not None:
            if not (steps := _native_repeat()(table, point, steps, *ends)):
                return ends
            step.learn(point)
        raise NotCompilableError

    return advance


def iterate(
    advance: Advance, x: np.ndarray, eps: float, tolerance: float | None, limit: int | None
) -> np.ndarray:
    """The limit of an iteration that starts from `x`."""
    tolerance, limit = tolerance or max(1e-11, 8 * eps), limit or 1_000_000
    peak, count, nowhere = np.abs(x), 0, np.full(x.shape, np.nan)
    last_stride, last_window = nowhere, (nowhere, nowhere)
    while count < limit:
        # A short cycle divides the window, and so shows as no distance at all.
        window = min(12 * (count // 60) or 4, limit - count)
        try:
            start, (previous, x) = x, advance(window)
        except OverflowError as error:
            raise _failure(
                f"it diverged until Python overflowed, within {count + window} iterations"
            ) from error
        count, size, stride = count + window, np.abs(x), np.abs(x - previous)
        if not (largest := float(size.max())) < np.inf:
            raise _failure(f"it diverged to infinity or NaN within {count} iterations")
        np.maximum(peak, size, out=peak)
        if not (farthest := float(stride.max())):
            return x
        if count < 1000 and farthest > max(tolerance, 64 * eps) * max(largest, 1e-6):  # far from done
            last_stride, last_window = stride, (start, x)
            continue
        distance, last_distance = np.abs(x - start), np.abs(last_window[1] - last_window[0])

        # An entry that tends to 0 has no relative accuracy, so it is judged by how large it once was.
        scale = np.maximum(size, 1e-6 * np.minimum(peak, 1)) + np.finfo(x.dtype).tiny
        unsettled = np.maximum(stride, distance) > tolerance * scale
        if not unsettled.any():
            covered = np.max(distance / scale)
            is_jitter = window > 4 and covered <= window / 4 * np.max(stride / scale)
            if is_jitter or covered <= np.max(last_distance / scale) / 2:
                return x
        elif (longest := stride[unsettled].max()) >= 0.99 * last_stride[unsettled].max():
            # Rounding keeps up a jitter that goes nowhere, and the slower the contraction, the larger.
            noise = largest * (64 * eps if count < 1000 else eps**0.5)
            if window > 4 and longest <= noise and distance[unsettled].max() <= window / 4 * longest:
                return x
            if count >= 1000 and not distance.any():
                raise _failure(f"it oscillates in a cycle, with steps of {longest:.1e}")
        last_stride, last_window = stride, (start, x)
    raise _failure(f"after {limit} iterations, a step still moves it by {stride.max():.1e}")
