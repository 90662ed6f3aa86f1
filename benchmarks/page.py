"""Measure again the tables of docs/performance.md, write them into that page, and draw its chart.

A table on the page follows a comment with the title under which ``python -m benchmarks`` prints it.
"""

import argparse
import re
import sys
from functools import partial
from pathlib import Path

from benchmarks import eager_tables, long_tables
from benchmarks.__main__ import machine
from benchmarks.contenders import BASELINE, COMPILED, COMPILED_BASELINE, SUBJECT
from benchmarks.run import Run
from benchmarks.tables import TABLES
from benchmarks.workloads import WORKLOADS

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
SECTIONS = {
    **{name: TABLES[name].sections for name in ("jit", "fields", "further", "hard", "gradient")},
    "long": partial(long_tables.long_table, with_decorated=False),
    "elements": eager_tables.writes_table,
    **{name: TABLES[name].sections for name in ("solves", "fixed", "startup")},
}
LEFT_OUT = ("Target", "Its target", "Results differ by")


def with_table(page, section):
    """The page with the table of a printed section, if it has a place for that."""
    title, *lines = section.removeprefix("## ").splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")]
    kept = [k for k, heading in enumerate(rows[0]) if heading not in LEFT_OUT]
    rows[1] = ["---", *["--:"] * len(rows[1])]
    text = "".join(f"| {' | '.join(row[k] for k in kept)} |\n" for row in rows)
    return re.sub(rf"(<!-- {re.escape(title)} -->\n\n)(\|.*\n)+", lambda found: found[1] + text, page)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.page", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(SECTIONS)} (default: all)"
    )
    names = parser.parse_args(arguments).names or SECTIONS
    if unknown := [name for name in names if name not in SECTIONS]:
        parser.error(f"the page has no table {unknown[0]}")
    run = Run([SUBJECT, BASELINE, COMPILED, COMPILED_BASELINE], list(WORKLOADS), seconds=0.2)
    for name in names:
        for section in SECTIONS[name](run):
            print(section, flush=True)
            PAGE.write_text(with_table(PAGE.read_text("utf-8"), section), "utf-8")
    if {"gradient", "jit", "fields"} <= set(names):
        from benchmarks import chart  # only now, since each measuring process imports this module

        chart.save(chart.speedups(run.figures), machine(run))
    if run.faults:
        sys.exit("\n".join(f"error: {fault}" for fault in run.faults))


if __name__ == "__main__":
    main()
