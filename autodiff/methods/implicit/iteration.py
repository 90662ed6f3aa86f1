"""Fixed-point iteration, and when to stop it.

A small step proves little: at a contraction of 0.999 the error is a thousand steps long. So the test is
on the distance covered in a window of steps, and windows grow with the count. Once that distance has
halved from one window to the next, all later windows together cover no more than the last.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.spaces import Array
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


def _repeat(paths: np.ndarray, point: np.ndarray, steps: int, previous: np.ndarray, x: np.ndarray) -> bool:
    for _ in range(steps):
        for k in range(x.size):
            previous[k] = point[k]
        if not evaluate(paths, point, x):
            return False
        for k in range(x.size):
            point[k] = x[k]
    return True


@cache
def _native_repeat() -> Any:
    return native_loop(_repeat, "b1(i8[:, ::1], f8[::1], i8, f8[::1], f8[::1])")


def in_native_code(step: CompiledFunction, x: np.ndarray, params: Sequence[Array]) -> Advance | None:
    """An iteration from a vector of float64, or None if the step is not all native."""
    point = step.point(params)
    point[: x.size] = x
    if not step.examples:
        step.learn(point)
    if (table := step.table()) is None:
        return None

    def advance(steps: int) -> tuple[np.ndarray, np.ndarray]:
        ends = np.empty(x.size), np.empty(x.size)
        if not _native_repeat()(table, point, steps, *ends):
            raise NotCompilableError
        step.count(steps)
        return ends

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
