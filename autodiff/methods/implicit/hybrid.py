"""Powell's hybrid method as a native loop, for a residual that `jit` has compiled.

It takes the steps that SciPy's takes in eager mode, so that both find the same one of several roots. Each is
a dogleg within a trust region, on a Jacobian that starts from differences and follows by Broyden's updates
(Moré, Garbow and Hillstrom, User Guide for MINPACK-1, 1980).
"""

import math
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from autodiff.methods.callbacks import CompiledFunction, NotCompilableError, evaluate, native_loop

MOST_UNKNOWNS = 64
"""Each step solves its linear system anew. For more unknowns SciPy is quicker, since it updates factors."""


def _norm(scale: np.ndarray, v: np.ndarray) -> float:
    total = 0.0
    for k in range(v.size):
        total += (scale[k] * v[k]) ** 2
    return math.sqrt(total)


def _multiply(matrix: np.ndarray, v: np.ndarray, out: np.ndarray) -> None:
    for i in range(v.size):
        total = 0.0
        for j in range(v.size):
            total += matrix[i, j] * v[j]
        out[i] = total


def _newton_step(jacobian: np.ndarray, r: np.ndarray, rows: np.ndarray, step: np.ndarray) -> None:
    """Gaussian elimination with partial pivoting, in `rows`.

    The compiler's own solver declines a nearly singular matrix, whose long step `_bend` can still use.
    """
    n = r.size
    for i in range(n):
        for j in range(n + 1):
            rows[i, j] = jacobian[i, j] if j < n else -r[i]
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            pivot = i if abs(rows[i, k]) > abs(rows[pivot, k]) else pivot
        for j in range(k, n + 1):
            rows[k, j], rows[pivot, j] = rows[pivot, j], rows[k, j]
        for i in range(k + 1, n):
            factor = rows[i, k] / rows[k, k]
            for j in range(k + 1, n + 1):
                rows[i, j] -= factor * rows[k, j]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            rows[i, n] -= rows[i, j] * step[j]
        step[i] = rows[i, n] / rows[i, i]


def _bend(jacobian: np.ndarray, r: np.ndarray, radius: float, step: np.ndarray, work: np.ndarray) -> None:
    """Shorten a Newton step to where the path through the steepest descent's minimum leaves the region."""
    ones, scale, descent, image = work[0, : r.size], work[1, : r.size], work[2, : r.size], work[3, : r.size]
    for j in range(r.size):
        descent[j] = 0.0
        for i in range(r.size):
            descent[j] -= jacobian[i, j] * r[i] / scale[j] ** 2
    _multiply(jacobian, descent, image)
    size = _norm(scale, descent)
    length = min(size**3 / _norm(ones, image) ** 2, radius)
    along = across = 0.0
    for j in range(r.size):
        descent[j] *= length / size
        step[j] -= descent[j]
        along += scale[j] ** 2 * descent[j] * step[j]
        across += (scale[j] * step[j]) ** 2
    room = radius**2 - length**2
    share = room / (along + math.sqrt(along**2 + across * room)) if room > 0.0 else 0.0
    for j in range(r.size):
        step[j] = descent[j] + share * step[j]


def _search(
    paths: int, point: np.ndarray, x: np.ndarray, tolerance: float, calls: int, work: np.ndarray
) -> int:
    """Move `x` towards a root. The count of calls left is negative if no Program fits `point`."""
    n = x.size
    ones, scale, predicted = work[0, :n], work[1, :n], work[3, :n]
    r, trial, step, jacobian, rows = work[4, :n], work[5, :n], work[6, :n], work[7 : 7 + n], work[7 + n :]
    if not evaluate(paths, point, r):
        return -1
    radius, moves, failures, successes, slow_steps, slow_starts = 0.0, 0, 0, 0, 0, 0
    is_fresh = True
    while calls > 0 and slow_steps < 10 and slow_starts < 5 and _norm(ones, r) > 0.0:
        if is_fresh:
            for j in range(n):
                h = 2.0**-26 * (abs(x[j]) if x[j] != 0.0 else 1.0)
                point[j] = x[j] + h
                if not evaluate(paths, point, trial):
                    return -1
                point[j] = x[j]
                for i in range(n):
                    jacobian[i, j] = trial[i] = (trial[i] - r[i]) / h
                scale[j] = max(scale[j] if moves else 0.0, _norm(ones, trial))
                scale[j] = scale[j] if scale[j] != 0.0 else 1.0
            calls -= n
            if moves == 0:
                radius = 100.0 * (_norm(scale, x) if _norm(scale, x) != 0.0 else 1.0)
        _newton_step(jacobian, r, rows, step)
        if _norm(scale, step) > radius:
            _bend(jacobian, r, radius, step, work)
        stride = _norm(scale, step)
        if not 0.0 < stride < math.inf:
            break
        radius = radius if moves else min(radius, stride)
        for j in range(n):
            point[j] = x[j] + step[j]
        if not evaluate(paths, point, trial):
            return -1
        _multiply(jacobian, step, predicted)
        for i in range(n):
            predicted[i] += r[i]
        gain = 1.0 - (_norm(ones, trial) / _norm(ones, r)) ** 2
        hope = 1.0 - (_norm(ones, predicted) / _norm(ones, r)) ** 2
        ratio = gain / hope if gain > 0.0 and hope > 0.0 else 0.0
        failures, successes = (failures + 1, 0) if ratio < 0.1 else (0, successes + 1)
        if ratio < 0.1:
            radius *= 0.5
        elif abs(ratio - 1.0) <= 0.1:
            radius = 2.0 * stride
        elif ratio >= 0.5 or successes > 1:
            radius = max(radius, 2.0 * stride)
        for i in range(n):
            for j in range(n):
                jacobian[i, j] += (trial[i] - predicted[i]) * step[j] * (scale[j] / stride) ** 2
            x[i], r[i] = (point[i], trial[i]) if ratio >= 1e-4 else (x[i], r[i])
            point[i] = x[i]
        calls, moves = calls - 1, moves + (ratio >= 1e-4)
        slow_steps = 0 if gain >= 0.001 else slow_steps + 1
        slow_starts = 0 if gain >= 0.1 else slow_starts + is_fresh
        is_fresh = failures == 2
        if radius <= tolerance * _norm(scale, x):
            break
    return max(calls, 0)


@cache
def _native_search() -> Any:
    signature = "i8(i8, f8[::1], f8[::1], f8, i8, f8[:, ::1])"
    return native_loop(_search, signature, _norm, _multiply, _newton_step, _bend)


def search(
    residual: CompiledFunction, start: np.ndarray, size: int, tolerance: float, calls: int
) -> np.ndarray | None:
    """Where the search from the head of a point ends, or None if the residual is not all native."""
    with suppress(NotCompilableError):
        if not residual.examples:
            residual.learn(start)
        while (table := residual.table()) is not None:
            point, x, work = start.copy(), start[:size].copy(), np.ones((2 * size + 7, size + 1))
            if (left := _native_search()(table, point, x, tolerance, calls, work)) >= 0:
                residual.count(calls - left)
                return x
            residual.learn(point)
    return None
