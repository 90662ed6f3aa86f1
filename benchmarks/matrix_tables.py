"""The tables of Jacobians, Hessians and batches of gradients."""

from functools import partial

from benchmarks import matrices, targets
from benchmarks.contenders import BASELINE, COMPILED, COMPILED_BASELINE, SUBJECT
from benchmarks.markdown import MISSING, duration, size, table
from benchmarks.rows import (
    agreement_cell,
    at_most,
    cost_row,
    growth_cells,
    quotient,
    speed_row,
)


def matrices_table(run):
    for title, subject, baseline, target in (
        ("Dense matrices", SUBJECT, BASELINE, targets.MATRIX_SPEEDUP),
        ("Compiled dense matrices", COMPILED, COMPILED_BASELINE, targets.JIT_MATRIX_SPEEDUP),
    ):
        if libraries := [name for name in (subject, baseline) if name in run.libraries]:
            rows = [
                speed_row(name, run.measure(name, case, libraries), target, subject, baseline)
                for name, case in (("jacobian", matrices.jacobian), ("hessian", matrices.hessian))
            ]
            caption = "The Jacobian of `tanh(A @ x) * x` and the Hessian of `rosenbrock`, both 200 by 200."
            yield table(title, caption, rows)


def batch_table(run):
    ways = {"vmap": matrices.mapped_gradients, "loop": matrices.looped_gradients}
    measured = run.check("per-example gradients", _measure_ways(run, "per-example gradients", ways))
    row = speed_row("256 examples", measured, targets.BATCH_SPEEDUP, "vmap", "loop")
    yield table("Per-example gradients", "A network of 16, 32 and 4 units. The loop calls `ad.grad`.", [row])


def sparse_table(run, n=10_000):
    ways = {length: partial(matrices.sparse, n=length) for length in (n, 10 * n)}
    measured = _measure_ways(run, "sparse", ways, with_memory=True)
    large = measured[10 * n]
    row = {"Colours": str(large.results[0][1]) if large.results else MISSING}
    row |= growth_cells(measured, "seconds", duration) | _memory_cells(large)
    caption = "A three-point stencil with n inputs. Each call finds the pattern and colours it."
    yield table("Sparse Jacobian", caption, [row])


def lazy_table(run):
    ways = {"row": matrices.lazy_row, "gradient": matrices.row_as_gradient}
    measured = run.check("lazy row", _measure_ways(run, "lazy", ways, with_memory=True))
    row = cost_row("a million by a million", measured, "row", "gradient", targets.LAZY_ROW_RATIO)
    caption = (
        "Making an `ad.Jacobian` of the stencil and reading one row, beside the gradient of that output."
    )
    yield table("Lazy Jacobian", caption, [row | _memory_cells(measured["row"]) | agreement_cell(measured)])


def _measure_ways(run, label, ways, with_memory=False):
    """Measure several cases in the subject alone."""
    return {
        name: run.measure(f"{label}, {name}", case, [SUBJECT], with_memory)[SUBJECT]
        for name, case in ways.items()
    }


def _memory_cells(measurement):
    verdict = at_most(targets.LARGE_MATRIX_MEGABYTES, quotient(measurement.peak_bytes, 1e6), " MB")
    return {"Peak memory": size(measurement.peak_bytes), "Its target": verdict}
