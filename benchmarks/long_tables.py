"""Programs with millions of loop turns under `jit`, beside the plain function compiled by numba."""

import shutil
from functools import cache
from itertools import count
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks import memory, targets, timing
from benchmarks.compiling import in_fresh_process
from benchmarks.contest import TOLERANCE
from benchmarks.long_programs import LONG, same
from benchmarks.markdown import duration, factor, size, table
from benchmarks.rows import at_most

WAVES_BUDGET = 50_000_000


class Cost(NamedTuple):
    compiling: float  # what the first three calls took beyond three warm ones
    seconds: float
    peak_bytes: int | None
    value: float


def _cost(name, way, scale, seconds, max_memory):
    """In a process with both compilers loaded, and none of this program's code in any cache."""
    import numba

    import autodiff as ad

    numba.njit(lambda x: 2 * x)(1.0)
    _load()
    f, x, data = LONG[name](scale, same if way == "autodiff" else numba.njit)
    f = f if way == "autodiff" else numba.njit(f)
    if way != "numba":
        gradient = ad.jit(ad.value_and_grad(f), max_memory=max_memory)
        f = lambda *args: gradient(*args)[0]
    calls, times = count(1), []

    def call():
        f(x * (1 + 1e-7 * next(calls)), *data)

    peak = memory.resident_peak(lambda: times.append(timing.time_batch(call, 3)))
    first = times[0] if times else timing.time_batch(call, 3)
    warm = timing.warm_up(call, seconds)
    return Cost(max(3 * (first - warm), 0), warm, peak, float(f(x, *data)))


def _load():
    import autodiff as ad

    ad.jit(lambda x: 2 * x)(1.0)


@cache
def _seed():
    """A folder with only what any first use of `jit` leaves in the cache."""
    folder = TemporaryDirectory()
    in_fresh_process(folder.name, _load)
    return folder


def _measure(run, name, way, scale=1.0, max_memory=None):
    with TemporaryDirectory() as folder:
        shutil.copytree(_seed().name, folder, dirs_exist_ok=True)
        return in_fresh_process(folder, _cost, name, way, scale, run.seconds, max_memory)


def long_table(run, with_decorated=True):
    rows, ratios = [], []
    for name in LONG:
        theirs, ours = (_measure(run, name, way) for way in ("numba", "autodiff"))
        decorated = [_measure(run, name, "decorated")] if with_decorated else []
        if not np.allclose([cost.value for cost in (ours, *decorated)], theirs.value, rtol=TOLERANCE, atol=0):
            run.faults.append(f"{name}: the values differ from numba's")
        ratios.append(ours.seconds / theirs.seconds)
        rows.append(
            {
                "Program": name,
                "numba's value": duration(theirs.seconds),
                "Value and gradient": duration(ours.seconds),
                "Ratio": factor(ratios[-1]),
                "Target": at_most(targets.LONG_MOST_RATIO, ratios[-1]),
                **({"Of the njit function": duration(decorated[0].seconds)} if decorated else {}),
                "numba compiles in": duration(theirs.compiling),
                "autodiff in": duration(ours.compiling),
                "Its target": at_most(targets.LONG_COMPILE_RATIO, ours.compiling / theirs.compiling),
            }
        )
    mean = geometric_mean(ratios)
    last = {
        "Program": "geometric mean",
        "Ratio": factor(mean),
        "Target": at_most(targets.LONG_MEAN_RATIO, mean),
    }
    caption = "Each call is at a new point. The time to compile is with an empty cache."
    yield table("Long loops", caption, [*rows, dict.fromkeys(rows[0], "") | last])


def longer_table(run):
    rows = []
    for name in LONG:
        once, tenfold = (_measure(run, name, "autodiff", scale) for scale in (1.0, 10.0))
        rows.append(_growth_row(name, once, tenfold, targets.TENFOLD_GROWTH))
    free, bounded = (
        _measure(run, "waves", "autodiff"),
        _measure(run, "waves", "autodiff", max_memory=WAVES_BUDGET),
    )
    rows.append(_growth_row(f"waves within {size(WAVES_BUDGET)}", free, bounded, targets.BOUNDED_RATIO))
    caption = "Ten times the turns against the reference size, and then a bound on memory against none."
    yield table("Longer loops", caption, rows)


def _growth_row(label, before, after, target):
    return {
        "Program": label,
        "Time": factor(after.seconds / before.seconds),
        "Target": at_most(target, after.seconds / before.seconds),
        "Compiling": f"{duration(before.compiling)} to {duration(after.compiling)}",
        "Peak memory": f"{size(before.peak_bytes)} to {size(after.peak_bytes)}",
    }
