"""The list of tables.

A table is a function of a `Run` that yields Markdown sections. To add one, list it in `TABLES`.
"""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from benchmarks import eager_tables, jit_tables, long_tables, matrix_tables
from benchmarks.contenders import BASELINE, COMPILED, COMPILED_BASELINE, CONTENDERS, SUBJECT
from benchmarks.recomputing import checkpoint_table
from benchmarks.run import Run
from benchmarks.scaling import scaling_tables
from benchmarks.series import taylor_table
from benchmarks.solutions import implicit_table
from benchmarks.targets import FORWARD_SPEEDUPS
from benchmarks.workloads import WORKLOADS

EAGER = tuple(name for name, contender in CONTENDERS.items() if not contender.jit)


class Table(NamedTuple):
    sections: Callable[[Run], Iterator[str]]
    workloads: Collection[str] = ()  # those that it has rows for
    libraries: Collection[str] = EAGER  # it needs one of these


TABLES = {
    "gradient": Table(eager_tables.gradient_tables, WORKLOADS),
    "forward": Table(eager_tables.forward_table, FORWARD_SPEEDUPS),
    "chain": Table(eager_tables.chain_table),
    "elements": Table(eager_tables.elements_table, libraries=[SUBJECT]),
    "fixed": Table(eager_tables.fixed_costs_table),
    "startup": Table(eager_tables.startup_table),
    "jit": Table(jit_tables.jit_table, WORKLOADS, [COMPILED, COMPILED_BASELINE]),
    "programs": Table(jit_tables.programs_tables, libraries=CONTENDERS),
    "fields": Table(jit_tables.fields_table, libraries=[COMPILED, COMPILED_BASELINE]),
    "further": Table(jit_tables.further_table, libraries=[COMPILED, COMPILED_BASELINE]),
    "solves": Table(jit_tables.solves_table, libraries=[COMPILED]),
    "hard": Table(jit_tables.hard_tables, libraries=[COMPILED, COMPILED_BASELINE]),
    "long": Table(long_tables.long_table, libraries=[COMPILED]),
    "longer": Table(long_tables.longer_table, libraries=[COMPILED]),
    "scaling": Table(scaling_tables, WORKLOADS, [SUBJECT, COMPILED]),
    "compile": Table(jit_tables.compile_table, WORKLOADS, [COMPILED]),
    "growth": Table(jit_tables.growth_table, libraries=[COMPILED]),
    "paths": Table(jit_tables.paths_table, libraries=[COMPILED]),
    "matrices": Table(
        matrix_tables.matrices_table, libraries=[SUBJECT, BASELINE, COMPILED, COMPILED_BASELINE]
    ),
    "batch": Table(matrix_tables.batch_table, libraries=[SUBJECT]),
    "sparse": Table(matrix_tables.sparse_table, libraries=[SUBJECT]),
    "lazy": Table(matrix_tables.lazy_table, libraries=[SUBJECT]),
    "implicit": Table(implicit_table, libraries=[SUBJECT]),
    "taylor": Table(taylor_table, libraries=[SUBJECT]),
    "checkpoint": Table(checkpoint_table, libraries=[SUBJECT]),
}
