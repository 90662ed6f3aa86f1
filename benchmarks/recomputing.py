"""A long simulation's gradient with and without checkpoints: its memory, its calls of the step, its time."""

from itertools import count
from math import comb
from time import perf_counter

import numpy as np

import autodiff as ad
from benchmarks.markdown import MISSING, duration, factor, size, table
from benchmarks.memory import traced_peak

STEPS, STATES, SNAPSHOTS = 2000, 50_000, 20
SAVING, TOLERANCE = 10, 1e-10


def binomial_bound(steps, snapshots):
    """The fewest advances with which so many steps can be reversed."""
    repeats = next(r for r in count() if comb(snapshots + r, snapshots) >= steps)
    return repeats * steps - comb(snapshots + repeats, snapshots + 1)


def plain_loop(step, state, steps, snapshots):
    for i in range(steps):
        state = step(state, i)
    return state


def measure(loop):
    """The gradient of a ring that diffuses and reacts, with its calls of the step, time and peak memory."""
    calls = count()

    def loss(start, rate):
        def step(u, i):
            next(calls)
            return u + 0.2 * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) + rate * np.sin(u)

        return np.sum(loop(step, start, STEPS, SNAPSHOTS) ** 2)

    def gradient():
        return np.append(*ad.grad(loss, (0, 1))(np.sin(np.linspace(0, 200, STATES)), 1e-3))

    began = perf_counter()
    result = gradient()
    seconds, used = perf_counter() - began, next(calls)
    return result, used, seconds, traced_peak(gradient)


def _row(quantity, stored, recomputed, target=MISSING, met=None):
    verdict = target if met is None else f"{target}: {'met' if met else 'MISSED'}"
    return {"Quantity": quantity, "Plain loop": stored, "Checkpointed": recomputed, "Target": verdict}


def checkpoint_table(run):
    ad.jit(np.negative)(1.0)  # or the compiler would load, and be counted, in the middle of a measurement
    found, calls, seconds, peak = measure(ad.checkpointed_loop)
    expected, plain_calls, plain_seconds, plain_peak = measure(plain_loop)
    most, saving = binomial_bound(STEPS, SNAPSHOTS) + STEPS, plain_peak / peak
    error = np.max(np.abs(found - expected) / (np.abs(expected) + np.median(np.abs(expected))))
    if not error <= TOLERANCE:
        run.faults.append(f"checkpoint: the gradients differ by {error:.1e}")
    rows = [
        _row("Peak memory", size(plain_peak), size(peak)),
        _row("Saving", MISSING, factor(saving), f"≥ {SAVING}x", saving >= SAVING),
        _row("Calls of the step", f"{plain_calls:,}", f"{calls:,}", f"≤ {most:,}", calls <= most),
        _row("Time", duration(plain_seconds), duration(seconds)),
        _row("Gradients differ by", MISSING, f"{error:.0e}", f"≤ {TOLERANCE:g}", error <= TOLERANCE),
    ]
    caption = f"One gradient of {STEPS:,} steps on {STATES:,} states, with {SNAPSHOTS} snapshots, timed once."
    yield table("Checkpointing", caption, rows)
