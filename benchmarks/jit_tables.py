"""The tables of `jit`: its speed in the steady state, and what it costs to get there."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks import cases, targets
from benchmarks.compiling import fresh_machine
from benchmarks.contenders import BASELINE, COMPILED, COMPILED_BASELINE, SUBJECT
from benchmarks.fields import FIELDS
from benchmarks.further import FURTHER
from benchmarks.hard_cases import HARD_CASES
from benchmarks.markdown import duration, size, table
from benchmarks.programs import PROGRAMS
from benchmarks.rows import agreement_cell, at_most, cost_row, growth_cells, mean_row, speed_row
from benchmarks.workloads import WORKLOADS


def _compiled_table(run, title, caption, programs, goals, mean_goal=None):
    """Programs under `jit`, each with its goal, and their geometric mean."""
    contests = [
        run.measure(f"{name}, jit", partial(cases.best_gradient, build=build), run.compiled)
        for name, build in programs.items()
    ]
    rows = [
        speed_row(name, m, goals[name], COMPILED, COMPILED_BASELINE) for name, m in zip(programs, contests)
    ]
    if len(run.compiled) > 1:
        rows.append(
            mean_row(rows[0], contests, COMPILED, {COMPILED_BASELINE: mean_goal} if mean_goal else {})
        )
    return table(title, caption, rows)


def jit_table(run):
    chosen = {name: WORKLOADS[name] for name in run.workloads}
    caption = (
        "Time of one call in the steady state. autodiff runs the workloads unchanged. For JAX the loops are "
        "rewritten with `lax.scan` or as vector code, and the fastest of several `unroll` factors counts."
    )
    goals = dict.fromkeys(chosen, targets.JIT_LEAST_SPEEDUP)
    mean_goal = targets.JIT_MEAN_SPEEDUP if len(chosen) == len(WORKLOADS) else None
    yield _compiled_table(run, "Compiled value and gradient", caption, chosen, goals, mean_goal)


def fields_table(run, title="Twenty programs from different fields", programs=FIELDS):
    caption = "Value and gradient in the steady state. For JAX the loops are `lax.scan`."
    goals = dict.fromkeys(programs, targets.FIELDS_LEAST_SPEEDUP)
    mean_goal = targets.FIELDS_MEAN_SPEEDUP if programs is FIELDS else None
    yield _compiled_table(run, title, caption, programs, goals, mean_goal)


def further_table(run):
    return fields_table(run, "Programs written later", FURTHER)


def programs_tables(run):
    for title, suffix, libraries, subject, goals in (
        ("Further programs", "", run.eager, SUBJECT, {}),
        (
            "Further programs, compiled",
            ", jit",
            run.compiled,
            COMPILED,
            {COMPILED_BASELINE: targets.PROGRAMS_MEAN_SPEEDUP},
        ),
    ):
        if not libraries:
            continue
        contests = [
            run.measure(name + suffix, partial(cases.gradient, build=build), libraries)
            for name, build in PROGRAMS.items()
        ]
        rows = [speed_row(name, measured, None, subject) for name, measured in zip(PROGRAMS, contests)]
        if subject in libraries and len(libraries) > 1:
            rows.append(mean_row(rows[0], contests, subject, goals))
        yield table(title, "Value and gradient in the steady state. All data is read-only.", rows)


def hard_tables(run):
    caption = "For JAX, slices that change their length are rewritten with masks."
    yield _compiled_table(run, "Hard cases", caption, HARD_CASES, targets.HARD_SPEEDUPS)
    if libraries := [name for name in (SUBJECT, BASELINE) if name in run.libraries]:
        name = "softmax_regression"
        measured = run.measure(name, partial(cases.gradient, build=HARD_CASES[name]), libraries)
        row = speed_row(name, measured, targets.GRADIENT_LEAST_SPEEDUP)
        yield table("Large captured data", "Value and gradient without `jit`.", [row])


def solves_table(run):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield table("Solvers under jit", "Each call is at a new point.", process.submit(_solves).result())


def _solves():
    from benchmarks.compiled_solves import rows

    return list(rows())


def compile_table(run):
    rows = []
    with fresh_machine() as (one_time, compilation):
        run.check_compilation("empty cache", one_time)
        for name in run.workloads:
            cost = run.check_compilation(name, compilation(partial(cases.gradient, build=WORKLOADS[name])))
            rows.append(_compile_row(name, cost, targets.FIRST_CALL_SECONDS, targets.STEADY_SECONDS))
    rows.append(_compile_row("tiny, with an empty cache", one_time, targets.ONE_TIME_SECONDS, None))
    caption = (
        "In a fresh process, with the interpreter in the disk cache but none of the workload's kernels. "
        "The first call includes the import of numba."
    )
    yield table("Time to compile", caption, rows)


def _compile_row(name, cost, first_target, steady_target):
    return {
        "Workload": name,
        "First call": "failed" if cost.error else duration(cost.first_call),
        "Its target": at_most(first_target, cost.first_call, " s"),
        "Steady after": duration(cost.steady_after),
        "Target": at_most(steady_target, cost.steady_after, " s"),
    }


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
        rows.append({"Cost": label} | growth_cells(measured, attribute, show))
    caption = "`jit` on n steps of the pendulum, with numba loaded. Memory is the growth of the resident set."
    yield table("Compiling a long loop", caption, rows)


def paths_table(run):
    libraries = [name for name in (SUBJECT, COMPILED) if name in run.libraries]
    measured = run.measure("changing path", cases.changing_path, libraries)
    row = cost_row("50 branches", measured, COMPILED, SUBJECT, targets.CHANGING_PATH_RATIO)
    caption = "Value and gradient of a function that takes another path on every call."
    yield table("A changing path", caption, [row | agreement_cell(measured)])
