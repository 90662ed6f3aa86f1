"""The cost of a gradient for every differentiable NumPy function: ``python -m benchmarks.sweep [names]``.

At a million elements, or 300 by 300 for linear algebra, a gradient should cost at most six times the
function, or no more than in autograd. This lists the exceptions. Times are the processor's, summed over
threads, so set ``OPENBLAS_NUM_THREADS=1``.
"""

import argparse
import warnings
from statistics import median
from time import process_time

import numpy as np

import autodiff as ad
import autodiff.numpy as anp
from benchmarks.markdown import duration, factor, table
from benchmarks.sweep_cases import arrays, calls, loss

LIMIT = 6
SECONDS = 0.03  # for the repeats of one call


def fastest(function, argument):
    """The least processor time of a call, which unlike the clock's does not count waiting for a core."""
    times = []
    # One slow call, such as that which compiles, must not use up the time for the rest.
    while len(times) < 2 or len(times) * min(times) < SECONDS * (5 if len(times) < 3 else 1):
        start = process_time()
        function(argument)
        times.append(max(process_time() - start, 1e-6))
    return min(times)


def time_autograd(name, call, data):
    """Seconds for autograd's gradient, or None if it has none."""
    import autograd
    import autograd.numpy

    function, argument = loss(autograd.numpy, name, call, data)
    try:
        return fastest(autograd.grad(function), argument)
    except Exception:  # it has many ways to say that it lacks a rule
        return None


def measure(name, call, data):
    """Seconds for the function, for its gradient, and for autograd's where that decides the matter."""
    plain = fastest(*loss(np, name, call, data))
    function, argument = loss(anp, name, call, data)
    ours = fastest(ad.grad(function), argument)
    return plain, ours, time_autograd(name, call, data) if ours > LIMIT * plain else None


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help="functions to time, such as linalg.inv (default: all)")
    known, names = calls(), parser.parse_args(arguments).names
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no differentiable function is named {', '.join(unknown)}")
    data = arrays(1000, 300)
    with warnings.catch_warnings(action="ignore"):
        times = {name: measure(name, known[name], data) for name in names or known}

    late = [n for n, (plain, ours, theirs) in times.items() if ours > max(LIMIT * plain, theirs or 0)]
    rows = []
    for name in sorted(names or late, key=lambda name: times[name][0] / times[name][1]):
        plain, ours, theirs = times[name]
        cells = (name, duration(plain), duration(ours), factor(ours / plain), duration(theirs))
        rows.append(dict(zip(("Function", "NumPy", "Gradient", "Ratio", "autograd"), cells)))
    typical = factor(median(ours / plain for plain, ours, _ in times.values()))
    caption = f"{len(late)} of {len(times)} are over {LIMIT}x and not ahead of autograd. Median: {typical}."
    print(table("Gradients of NumPy's functions", caption, rows) if rows else caption)


if __name__ == "__main__":
    main()
