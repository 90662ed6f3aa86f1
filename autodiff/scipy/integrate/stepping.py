"""An embedded Runge-Kutta method with error control, as loops for numba. `runge_kutta` compiles them.

The step sizes follow Hairer, Nørsett and Wanner (Solving Ordinary Differential Equations I, section II.4)
with SciPy's constants, so that given one of SciPy's tableaus it takes SciPy's steps.
"""

import math

import numpy as np

from autodiff.methods.callbacks import evaluate

DONE, UNKNOWN_PATH, OUT_OF_ROOM, FAILED = range(4)


def rate(system: tuple, t: float, y: np.ndarray, out: np.ndarray) -> bool:
    """The rate at the point ``[t, the first of y, the known solution at t, the parameters]``."""
    paths, point, read, times, pieces = system
    point[0] = t
    for k in range(read):
        point[1 + k] = y[k]
    if pieces.shape[0]:
        low, high = 0, pieces.shape[0] - 1
        while low < high:
            middle = (low + high + 1) // 2
            if (t - times[middle]) * (times[1] - times[0]) >= 0:
                low = middle
            else:
                high = middle - 1
        part = (t - times[low]) / (times[low + 1] - times[low])
        for k in range(pieces.shape[2]):
            total = 0.0
            for power in range(pieces.shape[1] - 1, -1, -1):
                total = total * part + pieces[low, power, k]
            point[1 + read + k] = total
    return evaluate(paths, point, out)


def weighted(weights: np.ndarray, row: int, slopes: np.ndarray, count: int, k: int) -> float:
    total = 0.0
    for j in range(count):
        total += weights[row, j] * slopes[j, k]
    return total


def first_step(
    system: tuple,
    t: float,
    span: float,
    y: np.ndarray,
    slopes: np.ndarray,
    rtol: float,
    atol: np.ndarray,
    order: int,
) -> float:
    """A step over which the state and its slope change little, or -1 if the rate has no Program."""
    size = slope = bend = 0.0
    for k in range(y.size):
        size += (y[k] / (atol[k] + rtol * abs(y[k]))) ** 2 / y.size
        slope += (slopes[0, k] / (atol[k] + rtol * abs(y[k]))) ** 2 / y.size
    trial = min(1e-6 if size < 1e-10 or slope < 1e-10 else 0.01 * math.sqrt(size / slope), abs(span))
    for k in range(y.size):
        slopes[2, k] = y[k] + math.copysign(trial, span) * slopes[0, k]
    if not rate(system, t + math.copysign(trial, span), slopes[2], slopes[1]):
        return -1.0
    for k in range(y.size):
        bend += ((slopes[1, k] - slopes[0, k]) / (atol[k] + rtol * abs(y[k])) / trial) ** 2 / y.size
    largest = math.sqrt(max(slope, bend))
    step = max(1e-6, trial * 1e-3) if largest <= 1e-15 else (0.01 / largest) ** (1 / (order + 1))
    return min(100 * trial, step, abs(span))


def integrate(
    system: tuple,
    tableau: tuple,
    control: tuple,
    y: np.ndarray,
    stops: np.ndarray,
    jumps: np.ndarray,
    kept: tuple,
) -> tuple[int, int, int]:
    """Advance `y` along `stops`, and give the outcome and the numbers of steps taken and tried.

    If there are `jumps`, the equation is linear: each is added at its stop, and `atol` is relative to the
    size of the state there. If `kept` has room, it gets the time and the polynomial of each step.
    """
    (a, c, errors, dense, stages, order), (rtol, tolerances, max_step, size, most_tries) = tableau, control
    (times, pieces), read = kept, system[2]
    slopes, trial, new, atol = np.empty((c.size, y.size)), np.empty(y.size), y.copy(), tolerances.copy()
    taken = tried = 0
    for stop in range(stops.size - 1):
        t, end = stops[stop], stops[stop + 1]
        if jumps.shape[0]:
            scale = 0.0
            for k in range(jumps.shape[1]):
                y[k] += jumps[stop, k]
                scale = max(scale, abs(y[k]))
            if scale == 0:
                continue
            for k in range(y.size):
                atol[k] = tolerances[k] * scale
        if not rate(system, t, y, slopes[0]):
            return UNKNOWN_PATH, taken, tried
        if size == 0 and t != end:
            size = first_step(system, t, end - t, y, slopes, rtol, atol, order)
        if size < 0:
            return UNKNOWN_PATH, taken, tried
        was_rejected = False
        while t != end:
            least = 2e-15 * abs(t) + 1e-300
            size = size if was_rejected else max(min(size, max_step), least)
            tried += 1
            if not size >= least or tried > most_tries:
                return FAILED, taken, tried
            later = t + math.copysign(size, end - t)
            later = end if (later - end) * (end - t) > 0 else later
            h, error, rough = later - t, 0.0, 0.0
            for s in range(1, stages + 1):  # the last is at the new state. The others need what is read.
                for k in range(y.size if s == stages else read):
                    new[k] = y[k] + h * weighted(a, s, slopes, s, k)
                if not rate(system, t + c[s] * h, new, slopes[s]):
                    return UNKNOWN_PATH, taken, tried
            for k in range(y.size):
                allowed = atol[k] + rtol * max(abs(y[k]), abs(new[k]))
                error += (weighted(errors, 0, slopes, stages + 1, k) / allowed) ** 2
                rough += (weighted(errors, 1, slopes, stages + 1, k) / allowed) ** 2
            error = abs(h) * error / math.sqrt((error + 0.01 * rough) * y.size) if error != 0 else 0.0
            factor = 0.9 * error ** (-1 / (order + 1))
            if not error < 1:
                size, was_rejected = abs(h) * (factor if factor > 0.2 else 0.2), True
                continue
            if pieces.shape[0]:
                if taken == pieces.shape[0]:
                    return OUT_OF_ROOM, taken, tried
                for s in range(stages + 1, c.size):
                    for k in range(y.size):
                        trial[k] = y[k] + h * weighted(a, s, slopes, s, k)
                    if not rate(system, t + c[s] * h, trial, slopes[s]):
                        return UNKNOWN_PATH, taken, tried
                times[taken], times[taken + 1] = t, later
                for k in range(y.size):
                    pieces[taken, 0, k] = y[k]
                    for power in range(dense.shape[0]):
                        pieces[taken, 1 + power, k] = h * weighted(dense, power, slopes, c.size, k)
            grown = abs(h) * min(1.0 if was_rejected else 10.0, factor)
            size = max(size, grown) if later == end else grown  # a step that was cut short says little
            t, taken, was_rejected = later, taken + 1, False
            for k in range(y.size):
                y[k], slopes[0, k] = new[k], slopes[stages, k]
    return DONE, taken, tried
