"""The gradient of a fixed point, as the number of iterations grows, beside that of the unrolled loop."""

import math
from functools import partial

import numpy as np

from benchmarks.markdown import MISSING, duration, size, table
from benchmarks.memory import traced_peak
from benchmarks.timing import time_batch

STATES, ITERATIONS = 200, (100, 1_000, 10_000)
GROWTH, TOLERANCE = 1.1, 1e-10


def step(x, p, rate):
    """A relaxation towards the square root of `p`, whose error shrinks by `rate` near the end."""
    return x + (1 - rate) * (p / x - x) / 2


def implicit(p, rate, step=step):
    import autodiff as ad

    return ad.grad(lambda p: ad.fixed_point(step, np.ones(STATES), p, rate).sum())(p)


def unrolled(p, rate, iterations):
    import autodiff as ad

    def total(p):
        x = np.ones(STATES)
        for _ in range(iterations):
            x = step(x, p, rate)
        return x.sum()

    return ad.grad(total)(p)


def _measure(p, iterations):
    rate, calls = math.exp(math.log(TOLERANCE) / iterations), []
    gradient = implicit(p, rate, lambda *args: calls.append(None) or step(*args))
    call = partial(implicit, p, rate)
    seconds = min(time_batch(call, 1) for _ in range(3))
    error = np.max(np.abs(2 * np.sqrt(p) * gradient - 1))
    return len(calls), seconds, error, traced_peak(call), traced_peak(partial(unrolled, p, rate, iterations))


def implicit_table(run):
    p, rows, first = np.linspace(1.0, 2.0, STATES), [], None
    for iterations in ITERATIONS:
        calls, seconds, error, peak, loop_peak = _measure(p, iterations)
        if not error <= TOLERANCE:
            run.faults.append(f"implicit: the gradient differs from the closed form by {error:.1e}")
        verdict = (
            f"≤ {GROWTH}x the first: {'met' if peak <= GROWTH * first else 'MISSED'}" if first else MISSING
        )
        first = first or peak
        rows.append(
            {
                "Iterations": f"{iterations:,}",
                "Calls of step": f"{calls:,}",
                "Time": duration(seconds),
                "Error": f"{error:.0e}",
                "Peak memory": size(peak),
                "Target": verdict,
                "Unrolled loop": size(loop_peak),
            }
        )
    caption = (
        f"The gradient of a fixed point of {STATES} states, which takes so many iterations to reach 1e-10."
    )
    yield table("Implicit differentiation", caption, rows)
