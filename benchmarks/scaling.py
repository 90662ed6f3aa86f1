"""How the time and memory of each workload grow when it is given ten times the work."""

import inspect
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter

from benchmarks import cases, memory, targets, timing
from benchmarks.contenders import COMPILED, CONTENDERS, SUBJECT
from benchmarks.contest import Measurement
from benchmarks.markdown import factor, size, table
from benchmarks.rows import at_most, ratio_of, time_cell
from benchmarks.workloads import WORKLOADS

BEYOND_THE_CACHE = {"lorenz96": 3, "rnn": 5, "rosenbrock": 8, "logsumexp": 8, "mixture": 40, "mlp": 10}
"""A scale at which a workload has left the cache that it starts in. Ten times that needs up to 6 GB."""

# Each large operation gets its kernel in its own time, so the fall to the steady state has level steps.
FEWEST_WARM_CALLS, MOST_WARM_CALLS, WARM_SECONDS = 24, 600, 5.0
SPELL_SECONDS = 0.3  # shorter than a contest's, since there are so many figures to take


def sizes(build, scale):
    """The keyword that gives a workload `scale` times its work."""
    *_, parameter = inspect.signature(build).parameters.values()
    return {parameter.name: scale * parameter.default}


def scaling_tables(run):
    for title, library in (("Ten times the work", SUBJECT), ("Ten times the work, compiled", COMPILED)):
        if library not in run.libraries:
            continue
        rows = []
        for name in run.workloads:
            measured = _tenfold(run, library, name, 1)
            rows.append(_row(name, measured))
            growth = ratio_of(measured, 10, 1, "seconds") or 0
            if growth > targets.TENFOLD_GROWTH and name in BEYOND_THE_CACHE:
                rows.append(_row(name, _tenfold(run, library, name, BEYOND_THE_CACHE[name])))
        caption = (
            f"Value and gradient in {library}, in the steady state. The peak includes the workspace. "
            "Time grows faster than the work where only the smaller size fits a cache of the processor, "
            "so a workload that misses the target comes again, from a size that does not."
        )
        yield table(title, caption, rows)


def _tenfold(run, library, name, start):
    measured = _in_fresh_process(library, name, (start, 10 * start), min(run.seconds, SPELL_SECONDS))
    for scale, measurement in measured.items():
        run.check(f"{name}, {scale} times the work", {library: measurement})
    return measured


def _row(name, measured):
    (start, small), (stop, large) = measured.items()
    ((keyword, reference),) = sizes(WORKLOADS[name], start).items()
    time, peak = (ratio_of(measured, stop, start, quantity) for quantity in ("seconds", "peak_bytes"))
    return {
        "Workload": name,
        "Size": f"{keyword} = {reference:,}",
        "Time": time_cell(small),
        "Tenfold time": time_cell(large),
        "Growth": factor(time),
        "Target": at_most(targets.TENFOLD_GROWTH, time),
        "Peak": size(small.peak_bytes),
        "Tenfold peak": size(large.peak_bytes),
        "Its growth": factor(peak),
        "Its target": at_most(targets.TENFOLD_GROWTH, peak),
    }


def _in_fresh_process(library, name, scales, seconds):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:

        def measure(scale):
            try:
                return process.submit(_measure, library, name, scale, seconds).result()
            except Exception as error:  # one failure must not cost the other figures
                return Measurement(error=f"{type(error).__name__}: {error}")

        return {scale: measure(scale) for scale in scales}


def _measure(library, name, scale, seconds):
    build = WORKLOADS[name]
    call = cases.gradient(CONTENDERS[library].load(), build, **sizes(build, scale))
    deadline = perf_counter() + WARM_SECONDS
    for count in range(MOST_WARM_CALLS):
        if count >= FEWEST_WARM_CALLS and perf_counter() > deadline:
            break
        call()
    fastest = timing.settle(call, seconds).fastest
    return Measurement(fastest, memory.traced_peak(call))
