"""Loops that read or fill an array are linear: the bytes that a turn allocates do not grow with the array."""

import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.engines import native_sweep

SIZE = 40_000
ARRAY_BYTES = 8 * SIZE


def read_elements(x, turns):
    return sum(x[i] * x[i + 1] for i in range(turns))


def read_rows(x, turns):
    table = x.reshape(-1, 4)
    return sum(np.sum(table[i] ** 2) for i in range(turns))


def read_long_rows(x, turns):
    table = x.reshape(2, -1)
    return sum(table[i % 2][i] ** 2 + np.sum(table.T[i] ** 2) for i in range(turns))


def fill_elements(x, turns):
    y = np.ones_like(x)
    for i in range(turns):
        y[i + 1] = np.sin(y[i]) * x[i]
        y[i] += x[i]
    return np.sum(y * y)


def fill_rows_and_keep_them(x, turns):
    table, rows = x.reshape(-1, 4).copy(), []
    for i in range(turns):
        table[i + 1] = np.sin(table[i]) * table[i + 1]
        table[i] *= x[i]
        rows.append(table[i])
    return sum(np.sum(row * row) for row in rows)


def fill_long_rows(x, turns):
    table = x.reshape(2, -1).copy()
    for i in range(turns):
        table[1][i + 1] = table[0][i] * table[1][i]
    return np.sum(table)


def fill_flat(x, turns):
    y = x.reshape(-1, 4).copy("F")
    for i in range(turns):
        y.flat[i + 1] = np.sin(y.flat[i])
        y.flat[i : i + 2] *= x[i]
    return np.sum(y * y)


def fill_through_a_view(x, turns):
    y = x * x
    tail = y[1:]
    for i in range(turns):
        tail[i + 1] *= tail[i]
        tail[i : i + 2] += x[i]
    return np.sum(y)


def fill_through_ravel(x, turns):
    table = x.reshape(-1, 4).copy()
    for i in range(turns):
        table.ravel()[i] = x[i] * table[0, 0]
    return np.sum(table)


def fill_complex_parts(x, turns):
    z = x + 0j
    for i in range(turns):
        z.imag[i + 1] = z.real[i] * z.imag[i] + x[i]
    return np.sum(np.abs(z) ** 2)


def fill_by_lists(x, turns):
    y = x * x
    for i in range(turns):
        y[[i, i + 2, i]] = x[[i, i, i + 1]] * y[i]
    return np.sum(y)


LOOPS = [value for name, value in list(globals().items()) if name.startswith(("read_", "fill_"))]
MODES = {
    "forward": lambda f: lambda x: ad.jvp(f, x)[1],
    "reverse": lambda f: lambda x: np.sum(ad.grad(f)(x)),
}
PASSES = [("forward",), ("reverse",), *[(outer, inner) for outer in MODES for inner in MODES]]


def large_allocations(function):
    """How often a function allocates a good part of an array, looked at between any two Python calls."""
    count = before = 0

    def look(frame, event, argument):
        nonlocal count, before
        if event == "return":
            current, peak = tracemalloc.get_traced_memory()
            count, before = count + (peak - before > ARRAY_BYTES / 4), current
            tracemalloc.reset_peak()

    previous = sys.getprofile()
    tracemalloc.start()
    sys.setprofile(look)
    try:
        function()
    finally:
        sys.setprofile(previous)
        tracemalloc.stop()
    return count


def assert_linear(loop, modes):
    x = np.linspace(0.5, 1, SIZE)

    def derivative(turns):
        f = lambda x: loop(x, turns)
        for mode in reversed(modes):
            f = MODES[mode](f)
        return f(x)

    values = [loop(x + h, 3) for h in (-0.01, 0, 0.01)]
    weights = [[-50, 0, 50], [1e4, -2e4, 1e4]][len(modes) - 1]
    assert_allclose(derivative(3), np.dot(weights, values), rtol=1e-3)
    # The fewer of two counts, since one of Python's own tables may happen to grow in either.
    many, few = (min(large_allocations(partial(derivative, turns)) for _ in range(2)) for turns in (5, 3))
    assert many == few > 0


@pytest.mark.parametrize("modes", PASSES, ids=" over ".join)
@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.sweep(one_in=3)
def test_more_turns_allocate_no_more_arrays(loop, modes):
    with native_sweep(False):
        assert_linear(loop, modes)


@pytest.mark.parametrize("loop", LOOPS)
def test_the_same_in_the_native_sweep(loop):
    with native_sweep(True):
        assert_linear(loop, ["reverse"])
