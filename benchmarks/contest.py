"""Measure one case in several libraries, and check that their results agree.

Each library gets a fresh process for each case, so that no allocator, cache or thread pool carries over.
The processes take turns, round after round, so that a busy spell on the machine slows all of them.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from math import inf
from types import SimpleNamespace

import numpy as np

from benchmarks import memory, timing
from benchmarks.contenders import CONTENDERS

ROUNDS = 5
TOLERANCE = 1e-9  # far above float64 rounding, and far below float32's
SINGLE_TOLERANCE = 1e-4  # for a program that is written in float32


@dataclass
class Measurement:
    """What one library did on one case. A quantity that was not measured is None."""

    seconds: float | None = None
    peak_bytes: int | None = None
    results: list = field(default_factory=list)  # of a cold and a warm call, whose engines may differ
    error: str | None = None
    given_up: bool = False  # its first call outlasted the limit


def contest(case, names, seconds, limit, with_memory=False):
    """Time `case` for about `seconds` in each named contender, and return their measurements by name.

    A contender whose first call takes over `limit` seconds is given up, unless it is one that compiles.
    """
    measurements = {name: Measurement() for name in names}
    context = _context(names)
    with ExitStack() as stack:
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in names}

        def ask(name, step, *args):
            if measurements[name].error is None and not measurements[name].given_up:
                try:
                    measurements[name] = processes[name].submit(step, *args).result()
                except Exception as error:  # one library's failure must not cost the others' figures
                    measurements[name] = Measurement(error=f"{type(error).__name__}: {error}")

        wait([processes[name].submit(_import, name) for name in names])  # a failure recurs in the warm-up
        for name in names:
            ask(name, _warm_up, name, case, seconds / 2, limit)
        for _ in range(ROUNDS):
            for name in names:
                ask(name, _time_round, seconds / ROUNDS)
        for name in names if with_memory else ():
            ask(name, _measure_memory, name)
    return measurements


def _context(names):
    """Compiled functions make no garbage, so their processes may start with both compilers imported."""
    if sys.platform != "linux" or not all(CONTENDERS[name].jit for name in names):
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload(["numba", "numba.np.arraymath", "scipy.linalg", "jax.numpy"])
    return multiprocessing.get_context("forkserver")


def disagreement(measurements):
    """The largest relative difference between any result and the first; None without two libraries.

    A result of another shape, or one that is not finite, differs infinitely.
    """
    finished = [measurement for measurement in measurements.values() if measurement.results]
    if len(finished) < 2:
        return None
    first, *others = (result for measurement in finished for result in measurement.results)
    return max(_difference(a, b) for other in others for a, b in zip(first, other, strict=True))


def _difference(a, b):
    if a.shape != b.shape or not (np.isfinite(a).all() and np.isfinite(b).all()):
        return inf
    scale = max(np.abs(a).max(), np.abs(b).max())
    return float(np.abs(a - b).max() / scale) if scale else 0.0


# The steps below run in a contender's process, where this is what one step leaves for the next.
_process = SimpleNamespace(call=None, measurement=Measurement())


def _import(name):
    CONTENDERS[name].load().prepare()


def _warm_up(name, case, seconds, limit):
    contender = CONTENDERS[name]
    call = case(contender.load())
    results = [call() if contender.compiles else timing.call_within(call, limit)]
    if results[0] is None:
        return Measurement(given_up=True)

    def call_and_keep():
        results[1:] = [call()]

    _process.call = call
    if contender.compiles:
        if contender.jit:  # it waits for a number of calls, however slow they are
            timing.repeat_times(call, 100, 15 * seconds)
        timing.repeat_for(call, contender.warm_seconds * min(1, 10 * seconds))  # a hasty run does without
        _process.measurement.seconds = timing.settle(
            call_and_keep, min(4 * seconds, timing.SPELL_SECONDS)
        ).fastest
    else:
        _process.measurement.seconds = timing.warm_up(call_and_keep, seconds)
    _process.measurement.results = [[np.asarray(part) for part in result] for result in results]
    return _process.measurement


def _time_round(seconds):
    measurement = _process.measurement
    if measurement.seconds <= timing.SLOW_SECONDS:
        fastest = timing.fastest_batch(_process.call, measurement.seconds, seconds)
        measurement.seconds = min(measurement.seconds, fastest)
    return measurement


def _measure_memory(name):
    measurement = _process.measurement
    if CONTENDERS[name].traceable:
        measurement.peak_bytes = memory.traced_peak(_process.call)
    elif measurement.seconds <= timing.SLOW_SECONDS:
        measurement.peak_bytes = memory.resident_peak(_process.call)
    return measurement
