"""The kernel that factors and solves by panels. See `autodiff.compiler.planning.matrices` for its use."""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from autodiff.compiler.native.kernels import address_of, compile_kernel, fingerprint


class Task(IntEnum):
    """What one run does. Those that can fail do so as a guard, which leaves the verdict to NumPy."""

    SUBSTITUTE = 0  # c = solve(tril(a), c)
    SUBSTITUTE_ONES = 1  # the same, with ones for the diagonal of a
    CHECK = 2  # fail if that diagonal has a zero
    ELIMINATE = 3  # a span of the columns of c becomes part of LU, with whole rows exchanged for pivots
    ROOT = 4  # a span of the diagonal blocks of c becomes part of U, in UᵀU


# A pivot this small beside the terms that it is left from may be rounding alone, where LAPACK finds none.
NOISE = 256 * 2.0**-52
_COLUMNS = 8  # that are solved for together

_SOURCE = """\
def kernel(table, rows):
    c, a, sizes = word(table, 0), word(table, 1), word(table, 2)
    task, m, n, c_row = word(sizes, 0), word(sizes, 1), word(sizes, 2), word(sizes, 3)
    if task == {ROOT}:
        return root(c, c_row, word(sizes, 6), word(sizes, 7))
    if task == {ELIMINATE}:
        return eliminate(c, c_row, word(sizes, 6), word(sizes, 7), m, n)
    width = 0 if task == {CHECK} else n
    return substitute(c, a, m, width, c_row, word(sizes, 4), word(sizes, 5), task == {SUBSTITUTE_ONES})

def substitute(c, a, m, n, c_row, a_row, a_step, has_ones):
    whole = n - n % {columns}
    for r in range(m):
        pivot = 1.0 if has_ones else fetch_real(a + r * (a_row + a_step))
        if pivot == 0:
            return 1
        for j in range(0, whole, {columns}):
            solve_wide(c + 8 * j, c_row, a + r * a_row, a_step, r, pivot)
        for j in range(whole, n):
            solve_narrow(c + 8 * j, c_row, a + r * a_row, a_step, r, pivot)
    return 0


def root(c, row, start, stop):
    top = c + start * row
    for r in range(start, stop):
        solve_narrow(top + 8 * r, row, top + 8 * r, row, r - start, 1.0)
        square = fetch_real(c + r * (row + 8))
        if not {noise} * taken_off(c + 8 * r, row, c + 8 * r, row, r) < square < math.inf:
            return 1
        pivot = math.sqrt(square)
        deposit_real(c + r * (row + 8), pivot)
        for j in range(r + 1, stop):
            solve_narrow(top + 8 * j, row, top + 8 * r, row, r - start, pivot)
    return 0


def eliminate(c, row, start, stop, m, n):
    for j in range(start, stop):
        own, best, largest = c + j * row, c, 0.0
        for line in range(own, c + m * row, row):
            if abs(fetch_real(line + 8 * j)) > largest:
                best, largest = line, abs(fetch_real(line + 8 * j))
        if not {noise} * taken_off(best, 8, c + 8 * j, row, j) + 1e-300 < largest < 1e300:
            return 1
        for k in range(0, 8 * n if best != own else 0, 8):
            held = fetch_real(own + k)
            deposit_real(own + k, fetch_real(best + k))
            deposit_real(best + k, held)
        pivot = fetch_real(own + 8 * j)
        for line in range(own + row, c + m * row, row):
            factor = fetch_real(line + 8 * j) / pivot
            deposit_real(line + 8 * j, factor)
            for k in range(8 * j + 8, 8 * stop, 8):
                deposit_real(line + k, fetch_real(line + k) - factor * fetch_real(own + k))
    return 0


def taken_off(left, left_step, right, right_step, count):
    total = 0.0
    for k in range(count):
        total += abs(fetch_real(left + k * left_step) * fetch_real(right + k * right_step))
    return total

"""


@cache
def compiled() -> tuple[int, Callable[..., int]]:
    """The address of the kernel, and its owner."""
    from numba import types

    from autodiff.compiler.native.intrinsics import MEMORY, define
    from autodiff.compiler.native.lanes import Cell, Lanes, at, load, loop, store, word

    real, names = np.dtype(float), dict(MEMORY)

    def solver(width: int) -> Callable[..., None]:
        def solve(builder: Any, c: Any, c_row: Any, a: Any, a_step: Any, r: Any, pivot: Any) -> None:
            """Row `r` of the solution, from those before it."""
            row = lambda s: load(builder, at(builder, c, s, c_row), real, width)
            factor = lambda s: load(builder, at(builder, a, s, a_step), real, width, 0)
            rest = Cell(row(r))
            with builder.if_then(builder.icmp_signed(">", r, word(0))), loop(builder, r) as s:
                rest.set(rest.get() - factor(s) * row(s))
            store(rest.get() / Lanes(builder, pivot).pick([0] * width), at(builder, c, r, c_row), real)

        return solve

    names["solve_wide"] = define(types.void(*[types.int64] * 5, types.float64), solver(_COLUMNS))
    names["solve_narrow"] = define(types.void(*[types.int64] * 5, types.float64), solver(1))
    tasks = {task.name: task.value for task in Task}
    source = _SOURCE.format(columns=_COLUMNS, noise=NOISE, **tasks)
    function = compile_kernel(source, "int64(int64, int64)", names, fingerprint())
    return address_of(function), function
