"""What is measured, and against which targets.

A table is a function of a `Run` that yields Markdown sections. To add one, list it in `TABLES`.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from benchmarks import cases, probes
from benchmarks.contest import TOLERANCE, Measurement, contest, disagreement
from benchmarks.markdown import MISSING, duration, factor, size, table
from benchmarks.startup import startup_contest
from benchmarks.workloads import WORKLOADS

SUBJECT, BASELINE = "autodiff", "autograd"

LARGE_ARRAYS = ("rosenbrock", "logsumexp", "mixture", "mlp")
GRADIENT_SPEEDUPS = {"pendulum": 12, "indexed": 20, "bounce": 20, "tiny": 2, "lorenz96": 2, "rnn": 2}
GRADIENT_SPEEDUPS |= dict.fromkeys(LARGE_ARRAYS, 1.2)
FORWARD_SPEEDUPS = dict.fromkeys(("pendulum", "indexed", "bounce"), 3)
MEMORY_RATIOS = dict.fromkeys(LARGE_ARRAYS, 1)
BYTES_PER_OPERATION = 150
TENFOLD_GROWTH = 15
STARTUP_RATIO = 1.5


@dataclass
class Run:
    """The user's choices, and the faults found so far. A missed target is not a fault."""

    libraries: list[str]
    workloads: list[str]
    seconds: float
    limit: float = 10.0
    faults: list[str] = field(default_factory=list)

    def measure(self, label, case, libraries=None, with_memory=False):
        measurements = contest(case, libraries or self.libraries, self.seconds, self.limit, with_memory)
        return self.check(label, measurements)

    def check(self, label, measurements):
        self.faults += [f"{label}: {name} raised {m.error}" for name, m in measurements.items() if m.error]
        difference = disagreement(measurements)
        if difference is not None and difference > TOLERANCE:
            self.faults.append(f"{label}: the libraries' results differ by {difference:.1e}")
        return measurements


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
    for library in run.libraries:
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
    if SUBJECT not in run.libraries:
        yield f"The element loops are left out: only {SUBJECT} runs them.\n"
        return
    rows = []
    for build in (probes.read_elements, probes.write_elements, probes.update_elements):
        label, measured = build.__name__.replace("_", " "), {}
        for length in (n, 10 * n):
            case = partial(cases.gradient, build=build, n=length)
            measured[length] = run.measure(label, case, [SUBJECT], with_memory=True)[SUBJECT]
        for quantity, attribute, show in (("time", "seconds", duration), ("memory", "peak_bytes", size)):
            growth = _ratio(measured, 10 * n, n, attribute)
            rows.append(
                {"Loop": f"{label}: {quantity}"}
                | {f"n = {length:,}": show(getattr(m, attribute)) for length, m in measured.items()}
                | {"Growth": factor(growth), "Target": _at_most(TENFOLD_GROWTH, growth)}
            )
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
    measured = run.check("start-up", startup_contest(run.libraries, run.seconds))
    ratio = _ratio(measured, SUBJECT, BASELINE, "seconds")
    row = (
        {"Work": "import, then tiny"}
        | {library: _time_cell(m) for library, m in measured.items()}
        | {f"{SUBJECT} / {BASELINE}": factor(ratio), "Target": _at_most(STARTUP_RATIO, ratio)}
    )
    yield table("Start-up", "Time to a first small gradient in a fresh interpreter.", [row])


class Table(NamedTuple):
    sections: Callable[[Run], Iterator[str]]
    workloads: Collection[str] = ()  # those that it has rows for


TABLES = {
    "gradient": Table(gradient_tables, GRADIENT_SPEEDUPS),
    "forward": Table(forward_table, FORWARD_SPEEDUPS),
    "chain": Table(chain_table),
    "elements": Table(elements_table),
    "fixed": Table(fixed_costs_table),
    "startup": Table(startup_table),
}


def _speed_row(name, measured, target):
    speedup = _ratio(measured, BASELINE, SUBJECT, "seconds")
    verdict = _verdict(f"≥ {target:g}x", None if speedup is None else speedup >= target)
    return {"Workload": name} | _time_cells(measured) | {"Target": verdict} | _agreement_cell(measured)


def _time_cells(measured, count=1):
    """Each library's time, then the subject's speed-up over each of the others."""
    peers = [library for library in measured if library != SUBJECT and SUBJECT in measured]
    times = {library: _time_cell(m, count) for library, m in measured.items()}
    return times | {f"vs {peer}": factor(_ratio(measured, peer, SUBJECT, "seconds")) for peer in peers}


def _time_cell(measurement, count=1):
    if measurement.given_up:
        return "given up"
    return "failed" if measurement.error else duration(measurement.seconds / count)


def _agreement_cell(measured):
    difference = disagreement(measured)
    return {"Results differ by": MISSING if difference is None else f"{difference:.0e}"}


def _at_most(target, value, unit="x"):
    if target is None:
        return MISSING
    return _verdict(f"≤ {target:g}{unit}", None if value is None else value <= target)


def _verdict(target, met):
    return target if met is None else f"{target}: {'met' if met else 'MISSED'}"


def _ratio(measured, top, bottom, attribute):
    return _divide(*(getattr(measured.get(key, Measurement()), attribute) for key in (top, bottom)))


def _divide(top, bottom):
    return None if top is None or not bottom else top / bottom
