"""What is measured, and against which targets.

A table is a function of a `Run` that yields Markdown sections. To add one, list it in `TABLES`.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks import cases, matrices, probes
from benchmarks.compiling import fresh_machine
from benchmarks.contenders import CONTENDERS
from benchmarks.contest import TOLERANCE, contest, disagreement
from benchmarks.markdown import MISSING, duration, factor, size, table
from benchmarks.programs import PROGRAMS
from benchmarks.recomputing import checkpoint_table
from benchmarks.series import taylor_table
from benchmarks.solutions import implicit_table
from benchmarks.startup import startup_contest
from benchmarks.workloads import WORKLOADS

SUBJECT, BASELINE = "autodiff", "autograd"
COMPILED, COMPILED_BASELINE = "autodiff.jit", "jax.jit"

LARGE_ARRAYS = ("rosenbrock", "logsumexp", "mixture", "mlp")
GRADIENT_SPEEDUPS = {"pendulum": 12, "indexed": 20, "bounce": 20, "tiny": 2}
GRADIENT_SPEEDUPS |= dict.fromkeys(LARGE_ARRAYS, 1.2) | dict.fromkeys(("lorenz96", "rnn", "rosenbrock"), 3)
FORWARD_SPEEDUPS = dict.fromkeys(("pendulum", "indexed", "bounce"), 3)
MEMORY_RATIOS = dict.fromkeys(LARGE_ARRAYS, 1)
BYTES_PER_OPERATION = 150
TENFOLD_GROWTH = 15
STARTUP_RATIO = 1.5
JIT_MEAN_SPEEDUP, JIT_LEAST_SPEEDUP = 2, 0.67
FIRST_CALL_SECONDS, STEADY_SECONDS, ONE_TIME_SECONDS = 3, 10, 30
CHANGING_PATH_RATIO = 1.3
MATRIX_SPEEDUP, JIT_MATRIX_SPEEDUP, BATCH_SPEEDUP = 10, 1, 10
LAZY_ROW_RATIO, LARGE_MATRIX_MEGABYTES = 3, 500


@dataclass
class Run:
    """The user's choices, and the faults found so far. A missed target is not a fault."""

    libraries: list[str]
    workloads: list[str]
    seconds: float
    limit: float = 10.0
    faults: list[str] = field(default_factory=list)

    @property
    def eager(self):
        return [name for name in self.libraries if not CONTENDERS[name].jit]

    @property
    def compiled(self):
        return [name for name in self.libraries if CONTENDERS[name].jit]

    def measure(self, label, case, libraries=None, with_memory=False):
        measurements = contest(case, libraries or self.eager, self.seconds, self.limit, with_memory)
        return self.check(label, measurements)

    def check(self, label, measurements):
        self.faults += [f"{label}: {name} raised {m.error}" for name, m in measurements.items() if m.error]
        difference = disagreement(measurements)
        if difference is not None and difference > TOLERANCE:
            self.faults.append(f"{label}: the libraries' results differ by {difference:.1e}")
        return measurements

    def check_compilation(self, label, compilation):
        if compilation.error:
            self.faults.append(f"{label}: {COMPILED} raised {compilation.error}")
        return compilation


def gradient_tables(run):
    times, peaks = [], []
    for name in run.workloads:
        measured = run.measure(name, partial(cases.gradient, build=WORKLOADS[name]), with_memory=True)
        times.append(_speed_row(name, measured, GRADIENT_SPEEDUPS[name]))
        ratio = _ratio(measured, SUBJECT, BASELINE, "peak_bytes")
        peaks.append(
            {"Workload": name}
            | {library: size(m.peak_bytes) for library, m in measured.items()}
            | {f"{SUBJECT} / {BASELINE}": factor(ratio), "Target": _at_most(MEMORY_RATIOS.get(name), ratio)}
        )
    yield table("Value and gradient", f"Time of one call. The target is the speed-up over {BASELINE}.", times)
    caption = (
        "What one warm call allocates at its peak. For JAX and PyTorch, which tracemalloc cannot see into, "
        "it is the growth of the resident set, a lower bound, and is left out for the slowest calls."
    )
    yield table("Peak memory", caption, peaks)


def forward_table(run):
    rows = []
    for name in filter(FORWARD_SPEEDUPS.__contains__, run.workloads):
        measured = run.measure(f"{name}, forward", partial(cases.tangent, build=WORKLOADS[name]))
        rows.append(_speed_row(name, measured, FORWARD_SPEEDUPS[name]))
    if rows:
        yield table("Forward mode", "Time of the value and one directional derivative.", rows)
    else:
        yield f"Forward mode is left out: it has rows only for {', '.join(FORWARD_SPEEDUPS)}.\n"


def chain_table(run):
    rows = []
    for library in run.eager:
        operations = 1_000_000 if library == SUBJECT else 4_000
        case = partial(cases.gradient, build=probes.chain, operations=operations)
        measured = run.measure("chain", case, [library], with_memory=True)[library]
        each = _divide(measured.peak_bytes, operations)
        target = BYTES_PER_OPERATION if library == SUBJECT else None
        rows.append(
            {
                "Library": library,
                "Operations": f"{operations:,}",
                "Time": _time_cell(measured),
                "Peak memory": size(measured.peak_bytes),
                "Per operation": size(each),
                "Target": _at_most(target, each, " B"),
            }
        )
    caption = "Value and gradient of one line of scalar operations, shortened for the other libraries."
    yield table("A long chain", caption, rows)


def elements_table(run, n=2_000):
    rows = []
    for build in (probes.read_elements, probes.write_elements, probes.update_elements):
        label, measured = build.__name__.replace("_", " "), {}
        for length in (n, 10 * n):
            case = partial(cases.gradient, build=build, n=length)
            measured[length] = run.measure(label, case, [SUBJECT], with_memory=True)[SUBJECT]
        for quantity, attribute, show in (("time", "seconds", duration), ("memory", "peak_bytes", size)):
            rows.append({"Loop": f"{label}: {quantity}"} | _growth_cells(measured, attribute, show))
    yield table("Element loops", f"Value and gradient in {SUBJECT} of a Python loop over n elements.", rows)


def fixed_costs_table(run, operations=2_000):
    chain = partial(cases.gradient, build=probes.chain, operations=operations)
    rows = []
    for label, case, count in (
        ("one scalar operation", chain, operations),
        ("one operation on 3 numbers", partial(chain, shape=(3,)), operations),
        ("gradient of the identity", partial(cases.gradient, build=probes.identity), 1),
        ("one custom gradient", cases.custom_gradient, 1),
    ):
        measured = run.measure(label, case)
        rows.append({"Cost": label} | _time_cells(measured, count) | _agreement_cell(measured))
    caption = f"An operation is recorded and swept backward; its cost is the mean of {operations:,}."
    yield table("Fixed costs", caption, rows)


def startup_table(run):
    measured = run.check("start-up", startup_contest(run.eager, run.seconds))
    row = _cost_row("import, then tiny", measured, SUBJECT, BASELINE, STARTUP_RATIO)
    yield table("Start-up", "Time to a first small gradient in a fresh interpreter.", [row])


def jit_table(run):
    rows, speedups = [], []
    for name in run.workloads:
        case = partial(cases.best_gradient, build=WORKLOADS[name])
        measured = run.measure(f"{name}, jit", case, run.compiled)
        rows.append(_speed_row(name, measured, JIT_LEAST_SPEEDUP, COMPILED, COMPILED_BASELINE))
        speedups.append(_ratio(measured, COMPILED_BASELINE, COMPILED, "seconds"))
    if None not in speedups:
        mean = geometric_mean(speedups)
        target = _at_least(JIT_MEAN_SPEEDUP, mean) if len(speedups) == len(WORKLOADS) else MISSING
        cells = {"Workload": "geometric mean", f"vs {COMPILED_BASELINE}": factor(mean), "Target": target}
        rows.append(dict.fromkeys(rows[0], "") | cells)
    caption = (
        "Time of one call in the steady state. autodiff runs the workloads unchanged. For JAX the loops are "
        "rewritten with `lax.scan` or as vector code, and the fastest of several `unroll` factors counts."
    )
    yield table("Compiled value and gradient", caption, rows)


def programs_table(run):
    rows = []
    libraries = [name for name in run.libraries if name == SUBJECT or name in run.compiled]
    for name, build in PROGRAMS.items():
        measured = run.measure(name, partial(cases.gradient, build=build), libraries)
        rows.append({"Program": name} | _time_cells(measured, subject=COMPILED) | _agreement_cell(measured))
    yield table("Further programs", "Value and gradient in the steady state. All data is read-only.", rows)


def compile_table(run):
    rows = []
    with fresh_machine() as (one_time, compilation):
        run.check_compilation("empty cache", one_time)
        for name in run.workloads:
            cost = run.check_compilation(name, compilation(partial(cases.gradient, build=WORKLOADS[name])))
            rows.append(_compile_row(name, cost, FIRST_CALL_SECONDS, STEADY_SECONDS))
    rows.append(_compile_row("tiny, with an empty cache", one_time, ONE_TIME_SECONDS, None))
    caption = (
        "In a fresh process, with the interpreter in the disk cache but none of the workload's kernels. "
        "The first call includes the import of numba."
    )
    yield table("Time to compile", caption, rows)


def growth_table(run, n=10_000):
    measured, rows = {}, []
    with fresh_machine() as (_, compilation):
        for steps in (n, 10 * n):
            case = partial(cases.gradient, build=WORKLOADS["pendulum"], steps=steps)
            measured[steps] = run.check_compilation(f"{steps:,} steps", compilation(case, preloaded=True))
    for label, attribute, show in (
        ("first call", "first_call", duration),
        ("steady after", "steady_after", duration),
        ("peak memory", "peak_bytes", size),
    ):
        rows.append({"Cost": label} | _growth_cells(measured, attribute, show))
    caption = "`jit` on n steps of the pendulum, with numba loaded. Memory is the growth of the resident set."
    yield table("Compiling a long loop", caption, rows)


def paths_table(run):
    libraries = [name for name in (SUBJECT, COMPILED) if name in run.libraries]
    measured = run.measure("changing path", cases.changing_path, libraries)
    row = _cost_row("50 branches", measured, COMPILED, SUBJECT, CHANGING_PATH_RATIO)
    caption = "Value and gradient of a function that takes another path on every call."
    yield table("A changing path", caption, [row | _agreement_cell(measured)])


def matrices_table(run):
    for title, subject, baseline, target in (
        ("Dense matrices", SUBJECT, BASELINE, MATRIX_SPEEDUP),
        ("Compiled dense matrices", COMPILED, COMPILED_BASELINE, JIT_MATRIX_SPEEDUP),
    ):
        if libraries := [name for name in (subject, baseline) if name in run.libraries]:
            rows = [
                _speed_row(name, run.measure(name, case, libraries), target, subject, baseline)
                for name, case in (("jacobian", matrices.jacobian), ("hessian", matrices.hessian))
            ]
            caption = "The Jacobian of `tanh(A @ x) * x` and the Hessian of `rosenbrock`, both 200 by 200."
            yield table(title, caption, rows)


def _measure_ways(run, label, ways, with_memory=False):
    """Measure several cases in the subject alone."""
    return {
        name: run.measure(f"{label}, {name}", case, [SUBJECT], with_memory)[SUBJECT]
        for name, case in ways.items()
    }


def batch_table(run):
    ways = {"vmap": matrices.mapped_gradients, "loop": matrices.looped_gradients}
    measured = run.check("per-example gradients", _measure_ways(run, "per-example gradients", ways))
    row = _speed_row("256 examples", measured, BATCH_SPEEDUP, "vmap", "loop")
    yield table("Per-example gradients", "A network of 16, 32 and 4 units. The loop calls `ad.grad`.", [row])


def sparse_table(run, n=10_000):
    ways = {length: partial(matrices.sparse, n=length) for length in (n, 10 * n)}
    measured = _measure_ways(run, "sparse", ways, with_memory=True)
    large = measured[10 * n]
    row = {"Colours": str(large.results[0][1]) if large.results else MISSING}
    row |= _growth_cells(measured, "seconds", duration) | _memory_cells(large)
    caption = "A three-point stencil with n inputs. Each call finds the pattern and colours it."
    yield table("Sparse Jacobian", caption, [row])


def lazy_table(run):
    ways = {"row": matrices.lazy_row, "gradient": matrices.row_as_gradient}
    measured = run.check("lazy row", _measure_ways(run, "lazy", ways, with_memory=True))
    row = _cost_row("a million by a million", measured, "row", "gradient", LAZY_ROW_RATIO)
    caption = (
        "Making an `ad.Jacobian` of the stencil and reading one row, beside the gradient of that output."
    )
    yield table("Lazy Jacobian", caption, [row | _memory_cells(measured["row"]) | _agreement_cell(measured)])


EAGER = tuple(name for name, contender in CONTENDERS.items() if not contender.jit)


class Table(NamedTuple):
    sections: Callable[[Run], Iterator[str]]
    workloads: Collection[str] = ()  # those that it has rows for
    libraries: Collection[str] = EAGER  # it needs one of these


TABLES = {
    "gradient": Table(gradient_tables, GRADIENT_SPEEDUPS),
    "forward": Table(forward_table, FORWARD_SPEEDUPS),
    "chain": Table(chain_table),
    "elements": Table(elements_table, libraries=[SUBJECT]),
    "fixed": Table(fixed_costs_table),
    "startup": Table(startup_table),
    "jit": Table(jit_table, WORKLOADS, [COMPILED, COMPILED_BASELINE]),
    "programs": Table(programs_table, libraries=[SUBJECT, COMPILED, COMPILED_BASELINE]),
    "compile": Table(compile_table, WORKLOADS, [COMPILED]),
    "growth": Table(growth_table, libraries=[COMPILED]),
    "paths": Table(paths_table, libraries=[COMPILED]),
    "matrices": Table(matrices_table, libraries=[SUBJECT, BASELINE, COMPILED, COMPILED_BASELINE]),
    "batch": Table(batch_table, libraries=[SUBJECT]),
    "sparse": Table(sparse_table, libraries=[SUBJECT]),
    "lazy": Table(lazy_table, libraries=[SUBJECT]),
    "implicit": Table(implicit_table, libraries=[SUBJECT]),
    "taylor": Table(taylor_table, libraries=[SUBJECT]),
    "checkpoint": Table(checkpoint_table, libraries=[SUBJECT]),
}


def _speed_row(name, measured, target, subject=SUBJECT, baseline=BASELINE):
    verdict = _at_least(target, _ratio(measured, baseline, subject, "seconds"))
    times = _time_cells(measured, subject=subject)
    return {"Workload": name} | times | {"Target": verdict} | _agreement_cell(measured)


def _cost_row(work, measured, subject, baseline, target):
    ratio = _ratio(measured, subject, baseline, "seconds")
    return (
        {"Work": work}
        | {library: _time_cell(m) for library, m in measured.items()}
        | {f"{subject} / {baseline}": factor(ratio), "Target": _at_most(target, ratio)}
    )


def _compile_row(name, cost, first_target, steady_target):
    return {
        "Workload": name,
        "First call": "failed" if cost.error else duration(cost.first_call),
        "Its target": _at_most(first_target, cost.first_call, " s"),
        "Steady after": duration(cost.steady_after),
        "Target": _at_most(steady_target, cost.steady_after, " s"),
    }


def _growth_cells(measured, attribute, show):
    """One quantity at two sizes, the second ten times the first."""
    growth = _ratio(measured, max(measured), min(measured), attribute)
    cells = {f"n = {n:,}": show(getattr(m, attribute)) for n, m in measured.items()}
    return cells | {"Growth": factor(growth), "Target": _at_most(TENFOLD_GROWTH, growth)}


def _memory_cells(measurement):
    verdict = _at_most(LARGE_MATRIX_MEGABYTES, _divide(measurement.peak_bytes, 1e6), " MB")
    return {"Peak memory": size(measurement.peak_bytes), "Its target": verdict}


def _time_cells(measured, count=1, subject=SUBJECT):
    """Each library's time, then the subject's speed-up over each of the others."""
    peers = [library for library in measured if library != subject and subject in measured]
    times = {library: _time_cell(m, count) for library, m in measured.items()}
    return times | {f"vs {peer}": factor(_ratio(measured, peer, subject, "seconds")) for peer in peers}


def _time_cell(measurement, count=1):
    if measurement.given_up:
        return "given up"
    return "failed" if measurement.error else duration(measurement.seconds / count)


def _agreement_cell(measured):
    difference = disagreement(measured)
    return {"Results differ by": MISSING if difference is None else f"{difference:.0e}"}


def _at_least(target, value):
    return _verdict(f"≥ {target:g}x", None if value is None else value >= target)


def _at_most(target, value, unit="x"):
    if target is None:
        return MISSING
    return _verdict(f"≤ {target:g}{unit}", None if value is None else value <= target)


def _verdict(target, met):
    return target if met is None else f"{target}: {'met' if met else 'MISSED'}"


def _ratio(measured, top, bottom, attribute):
    return _divide(*(getattr(measured.get(key), attribute, None) for key in (top, bottom)))


def _divide(top, bottom):
    return None if top is None or not bottom else top / bottom
