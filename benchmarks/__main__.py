"""Measure autodiff beside autograd, JAX and PyTorch, and print Markdown tables.

The exit status is 1 if a library fails or the results disagree. A missed target does not change it.
"""

import argparse
import json
import math
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.run import Run
from benchmarks.tables import TABLES
from benchmarks.timing import SLOW_SECONDS
from benchmarks.workloads import WORKLOADS


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)

    def add_selection(flag, choices, default):
        text = f"any of {', '.join(choices)} (default: {default})"
        parser.add_argument(flag[1:3], flag, nargs="+", choices=list(choices), metavar="NAME", help=text)

    add_selection("--tables", TABLES, "all that have rows for the workloads and libraries")
    add_selection("--workloads", WORKLOADS, "all")
    add_selection("--libraries", CONTENDERS, "all that are installed, but for eager jax, which is slow")
    parser.add_argument("-s", "--seconds", type=float, default=1.0, help="timing per figure (default: 1)")
    text = "seconds after which a peer's first call is given up (default: %(default)g)"
    parser.add_argument("--limit", type=float, default=Run.limit, help=text)
    text = "also write the times and peaks of the contests to this JSON file, for benchmarks.chart"
    parser.add_argument("--save", type=Path, metavar="FILE", help=text)
    options = parser.parse_args(arguments)

    if not (0 < options.seconds < math.inf and 0 < options.limit < math.inf):
        parser.error("--seconds and --limit must be positive numbers")
    if options.save and (options.save.is_dir() or not options.save.parent.is_dir()):
        parser.error(f"--save needs a file in a folder that exists, which {options.save} is not")
    for name in options.libraries or ():
        if not CONTENDERS[name].installed:
            parser.error(f"{name} is not installed: install it, or leave it out of --libraries")

    libraries = options.libraries or [name for name, c in CONTENDERS.items() if c.installed and c.by_default]
    runnable = [name for name, table in TABLES.items() if set(libraries) & set(table.libraries)]
    for name in options.tables or ():
        if name not in runnable:
            parser.error(f"the table {name} needs {' or '.join(TABLES[name].libraries)} in --libraries")

    tables = options.tables or runnable
    if options.workloads:
        fitting = [name for name in tables if set(options.workloads) & set(TABLES[name].workloads)]
        if not fitting:
            parser.error(f"no row for these workloads in {', '.join(tables)}: add the table gradient")
        tables = options.tables or fitting
    tables, libraries, workloads = (
        list(dict.fromkeys(names)) for names in (tables, libraries, options.workloads or WORKLOADS)
    )
    return tables, Run(libraries, workloads, options.seconds, options.limit), options.save


def machine(run):
    packages = dict.fromkeys(["numpy", "numba", *(CONTENDERS[name].package for name in run.libraries)])
    versions = ", ".join(f"{package} {version(package)}" for package in packages if package != "autodiff")
    system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return f"{system}, Python {platform.python_version()}, {versions}"


def describe(run):
    """The machine, the versions and the method, without which the figures mean little."""
    absent = [name for name, contender in CONTENDERS.items() if not contender.installed]
    return (
        f"# Benchmarks\n\n{machine(run)}.\n"
        + (f"Not installed: {', '.join(absent)}.\n" if absent else "")
        + "Without jit unless named. A time is the fastest of many after a warm-up, "
        f"but a peer's call over {SLOW_SECONDS:g} s is timed once.\n"
        f"A peer is given up if its first call takes over {run.limit:g} s (see --limit).\n"
    )


def main(arguments=None):
    tables, run, file = parse(arguments)
    print(describe(run), flush=True)
    for name in tables:
        for section in TABLES[name].sections(run):
            print(section, flush=True)
        if file:  # after each table, so that a run that is cut short keeps what it has
            saved = {"machine": machine(run), "figures": run.figures, "faults": run.faults}
            file.write_text(json.dumps(saved, indent=1) + "\n")
    for fault in run.faults:
        print(f"error: {fault}", file=sys.stderr)
    return 1 if run.faults else 0


if __name__ == "__main__":
    sys.exit(main())
