"""Estimate the rounding error of a NumPy program from the adjoints on its tape.

Rounding moves each computed value v by at most u |v|, where u is half the dtype's epsilon. To first order
that moves the result by u |v| times the adjoint of v, so one backward pass accounts for all the steps.
"""

import numpy as np

import autodiff as ad
from autodiff import extend

EXACT = {"take", "put", "copy", "reshape", "transpose", "broadcast", "stack", "concatenate", "negative"}
SUMS = {"sum", "cumsum", "matmul", "einsum"}


def rounding_error(f, *args):
    """The scalar ``f(*args)``, and an estimate of the largest error that rounding can leave in it."""
    tape, error = extend.record(f, *args), 0.0
    for step in tape.steps:
        if step.primitive is None or step.primitive.name in EXACT:
            continue
        size = np.abs(step.value)
        if step.primitive.name in SUMS:  # their terms may cancel, so the terms set the scale
            size = step.primitive(*map(np.abs, step.args), **step.options)
        error = error + float(np.finfo(size.dtype).eps) / 2 * np.sum(size * np.abs(step.adjoint))
    return tape.value, error


def variance_in_one_pass(x):
    return x @ x / len(x) - np.mean(x) ** 2


def variance_in_two_passes(x):
    centred = x.copy()
    centred -= np.mean(x)
    return centred @ centred / len(x)


if __name__ == "__main__":
    data = (100 + np.random.default_rng(0).normal(size=50)).astype(np.float32)
    for f in (variance_in_one_pass, variance_in_two_passes):
        value, estimate = rounding_error(f, data)
        print(
            f"{f.__name__:>22}: estimate {estimate:.1e}, true error {abs(value - f(data.astype(float))):.1e}"
        )

    slope = ad.grad(lambda x: np.sin(x) / x)
    print("The slope of sin(x) / x at 1e-6 is {:.6e} +- {:.0e}".format(*rounding_error(slope, 1e-6)))

    growth = ad.grad(lambda shift: rounding_error(variance_in_one_pass, data + shift)[1])(np.float32(0))
    print(f"Each unit of offset in the data adds {growth:.1e} to the error of one pass")
