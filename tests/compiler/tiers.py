"""A function as an Executable on a chosen tier, with nothing to catch the compiler's faults."""

import numpy as np

from autodiff.compiler.executable import Executable
from autodiff.compiler.tracing import Trace
from autodiff.core.primitive import settle
from tests.engines import second_tier


def on_tier(tier, f, *args):
    """`f` returns a list of arrays. Tier 2 is as it ships, and tier 3 also tiles and splits small arrays."""
    with Trace() as trace, np.errstate(all="ignore"):
        for result in f(*map(trace.input, args)):
            trace.output(settle(result))
    executable = Executable(trace.program)
    if tier == 2:
        executable.promote()
    elif tier == 3:
        with second_tier():
            executable.promote()
    return executable


def numpy_calls(executable):
    return "".join(line for line in executable.describe() if "through NumPy" in line)


def without_fallback(executable, *args):
    return executable._run(executable._tier, args)
