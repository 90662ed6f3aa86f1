"""The tables of derivatives taken without `jit`."""

from functools import partial

from benchmarks import cases, probes, targets
from benchmarks.contenders import BASELINE, SUBJECT, TORCH
from benchmarks.markdown import duration, factor, size, table
from benchmarks.rows import (
    agreement_cell,
    at_most,
    cost_row,
    growth_cells,
    mean_row,
    quotient,
    ratio_of,
    speed_row,
    time_cell,
    time_cells,
    wins_row,
)
from benchmarks.startup import startup_contest
from benchmarks.workloads import WORKLOADS


def gradient_tables(run):
    contests, times, peaks = [], [], []
    for name in run.workloads:
        measured = run.measure(name, partial(cases.gradient, build=WORKLOADS[name]), with_memory=True)
        contests.append(measured)
        times.append(
            speed_row(name, measured, targets.GRADIENT_SPEEDUPS.get(name, targets.GRADIENT_LEAST_SPEEDUP))
        )
        ratio = ratio_of(measured, SUBJECT, BASELINE, "peak_bytes")
        peaks.append(
            {"Workload": name}
            | {library: size(m.peak_bytes) for library, m in measured.items()}
            | {
                f"{SUBJECT} / {BASELINE}": factor(ratio),
                "Target": at_most(targets.MEMORY_RATIOS.get(name), ratio),
            }
        )
    if len(contests) > 1 and SUBJECT in run.eager and len(run.eager) > 1:
        whole = len(contests) == len(WORKLOADS)  # the targets speak of all ten
        times += [
            mean_row(times[0], contests, SUBJECT, {BASELINE: targets.GRADIENT_MEAN_SPEEDUP} if whole else {}),
            wins_row(times[0], contests, SUBJECT, {TORCH: targets.WINS_OVER_TORCH} if whole else {}),
        ]
    caption = f"Time of one call. A target is the speed-up over {BASELINE}, unless it names another library."
    yield table("Value and gradient", caption, times)
    caption = (
        "What one warm call allocates at its peak. For JAX and PyTorch, which tracemalloc cannot see into, "
        "it is the growth of the resident set, a lower bound, and is left out for the slowest calls."
    )
    yield table("Peak memory", caption, peaks)


def forward_table(run):
    rows = []
    for name in filter(targets.FORWARD_SPEEDUPS.__contains__, run.workloads):
        measured = run.measure(f"{name}, forward", partial(cases.tangent, build=WORKLOADS[name]))
        rows.append(speed_row(name, measured, targets.FORWARD_SPEEDUPS[name]))
    if rows:
        yield table("Forward mode", "Time of the value and one directional derivative.", rows)
    else:
        yield f"Forward mode is left out: it has rows only for {', '.join(targets.FORWARD_SPEEDUPS)}.\n"


def chain_table(run):
    rows = []
    for library in run.eager:
        operations = 1_000_000 if library == SUBJECT else 4_000
        case = partial(cases.gradient, build=probes.chain, operations=operations)
        measured = run.measure("chain", case, [library], with_memory=True)[library]
        each = quotient(measured.peak_bytes, operations)
        target = targets.BYTES_PER_OPERATION if library == SUBJECT else None
        rows.append(
            {
                "Library": library,
                "Operations": f"{operations:,}",
                "Time": time_cell(measured),
                "Peak memory": size(measured.peak_bytes),
                "Per operation": size(each),
                "Target": at_most(target, each, " B"),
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
            rows.append({"Loop": f"{label}: {quantity}"} | growth_cells(measured, attribute, show))
    yield table("Element loops", f"Value and gradient in {SUBJECT} of a Python loop over n elements.", rows)
    yield from writes_table(run, n)


def writes_table(run, n=2_000):
    turns = {
        label: run.measure(label, partial(cases.gradient, build=build, n=n), [SUBJECT])[SUBJECT]
        for label, build in (
            ("read elements", probes.read_elements),
            ("write elements", probes.write_elements),
        )
    }
    row = cost_row(f"{n:,} turns", turns, "write elements", "read elements", targets.WRITE_RATIO)
    yield table("Writes against reads", "The same loops, side by side.", [row])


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
        rows.append({"Cost": label} | time_cells(measured, count) | agreement_cell(measured))
    caption = f"An operation is recorded and swept backward; its cost is the mean of {operations:,}."
    yield table("Fixed costs", caption, rows)


def startup_table(run):
    measured = run.check("start-up", startup_contest(run.eager, run.seconds))
    row = cost_row("import, then tiny", measured, SUBJECT, BASELINE, targets.STARTUP_RATIO)
    yield table("Start-up", "Time to a first small gradient in a fresh interpreter.", [row])
