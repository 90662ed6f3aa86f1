"""Time from a fresh interpreter to a first small gradient, the import of NumPy included."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.contest import ROUNDS, Measurement
from benchmarks.timing import SLOW_SECONDS

SCRIPT = """
import sys, time
start = time.perf_counter()
from benchmarks import cases, contenders, workloads
cases.gradient(contenders.CONTENDERS[sys.argv[1]].load(), workloads.tiny)()
print(time.perf_counter() - start)
"""


def startup_contest(names, seconds):
    """The fastest start of each named contender. They take turns until each has had `seconds`."""
    times, errors = {name: [] for name in names}, {}

    # pip compiled the peers' bytecode, so a checkout must be allowed to cache its own.
    options = {"env": os.environ | {"PYTHONDONTWRITEBYTECODE": ""}, "cwd": Path(__file__).parents[1]}

    def finished(name):
        runs = times[name]
        slow = len(runs) >= 2 and min(runs) > SLOW_SECONDS
        return name in errors or slow or (len(runs) >= ROUNDS and sum(runs) >= seconds)

    while waiting := [name for name in names if not finished(name)]:
        for name in waiting:
            run = subprocess.run(
                [sys.executable, "-c", SCRIPT, name], capture_output=True, text=True, **options
            )
            if run.returncode:
                errors[name] = run.stderr.strip().rpartition("\n")[2] or f"exit status {run.returncode}"
            else:
                times[name].append(float(run.stdout))
    return {
        name: Measurement(error=errors[name]) if name in errors else Measurement(min(times[name]))
        for name in names
    }
