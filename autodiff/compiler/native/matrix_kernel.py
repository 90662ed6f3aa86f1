"""The one kernel for work on matrices. See `autodiff.compiler.planning.matrices` for when it is used.

As in Goto's method, the factors are packed into panels, and a block of the result stays in registers.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from autodiff.compiler.native.exclusion import compiling
from autodiff.compiler.native.kernels import address_of, compile_kernel, fingerprint


class Task(IntEnum):
    """What one run does. Those that can fail do so as a guard, which leaves the verdict to NumPy."""

    ASSIGN = 0  # c = a @ b
    SUBTRACT = 1  # c -= a @ b
    SUBSTITUTE = 2  # c = solve(tril(a), c)
    SUBSTITUTE_ONES = 3  # the same, with ones for the diagonal of a
    CHECK = 4  # fail if that diagonal has a zero
    ELIMINATE = 5  # a span of the columns of c becomes part of LU, with whole rows exchanged for pivots
    ROOT = 6  # a span of the diagonal blocks of c becomes part of U, in UᵀU


# A pivot this small beside the terms that it is left from may be rounding alone, where LAPACK finds none.
NOISE = 256 * 2.0**-52
SHORTEST, _LARGEST = 16, 1 << 20  # a side, and the elements; outside these, BLAS has better methods
_DEPTH, _HEIGHT = 256, 144  # of the part of the left factor that stays in the second-level cache
SCRATCH = (_HEIGHT + 17) * _DEPTH
"""The elements that it needs for that part, for a panel of the right factor, and for one block."""

_SOURCE = """\
def kernel(table, rows):
    c, a, b, packed, sizes = word(table, 0), word(table, 1), word(table, 2), word(table, 3), word(table, 4)
    m, n, depth, c_row = word(sizes, 0), word(sizes, 1), word(sizes, 2), word(sizes, 3)
    a_row, a_step, b_step, b_column = word(sizes, 4), word(sizes, 5), word(sizes, 6), word(sizes, 7)
    task = word(sizes, 8)
    if task == {ROOT}:
        return root(c, c_row, word(sizes, 9), word(sizes, 10))
    if task == {ELIMINATE}:
        return eliminate(c, c_row, word(sizes, 9), word(sizes, 10), m, n)
    if task >= {SUBSTITUTE}:
        width = 0 if task == {CHECK} else n
        return substitute(c, a, m, width, c_row, a_row, a_step, task == {SUBSTITUTE_ONES})
    panel = packed + 8 * {height} * {depth}
    edge = panel + 8 * {columns} * {depth}
    for p in range(0, depth, {depth}):
        count = min({depth}, depth - p)
        for top in range(0, m, {height}):
            bottom = min(top + {height}, m)
            for i in range(top, bottom, {rows}):
                to, source = packed + 8 * (i - top) * count, a + i * a_row + p * a_step
                if i + {rows} <= bottom:
                    pack_rows(to, source, a_row, a_step, count)
                else:
                    pack_edge(to, source, a_row, a_step, count, bottom - i, {rows})
            for j in range(0, n, {columns}):
                source, width = b + j * b_column + p * b_step, min({columns}, n - j)
                if width == {columns}:
                    pack_columns(panel, source, b_column, b_step, count)
                else:
                    pack_edge(panel, source, b_column, b_step, count, width, {columns})
                for i in range(top, bottom, {rows}):
                    left, to = packed + 8 * (i - top) * count, c + i * c_row + 8 * j
                    is_whole = i + {rows} <= bottom and width == {columns}
                    sign, keeps = -1.0 if task == {SUBTRACT} else 1.0, task == {SUBTRACT} or p > 0
                    if is_whole:
                        block(to, c_row, left, panel, count, sign, keeps)
                        continue
                    block(edge, 8 * {columns}, left, panel, count, sign, False)
                    for r in range(min({rows}, bottom - i)):
                        for s in range(width):
                            place, value = to + r * c_row + 8 * s, fetch_real(edge + 8 * (r * {columns} + s))
                            deposit_real(place, value + fetch_real(place) if keeps else value)
    return 0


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


def pack_edge(to, source, across, along, count, width, room):
    for k in range(count):
        for lane in range(room):
            value = fetch_real(source + k * along + lane * across) if lane < width else 0.0
            deposit_real(to + 8 * (k * room + lane), value)
"""


def is_middle_sized(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and min(shape) >= SHORTEST and shape[0] * shape[1] <= _LARGEST


@cache
def block_shape() -> tuple[int, int, int] | None:
    """The rows of a block, its vectors in a row, and their lanes: nearly all the registers here."""
    with compiling():
        from numba.core.registry import cpu_target

        features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    return (12, 2, 8) if "+avx512f" in features else (6, 2, 4) if {"+avx2", "+fma"} <= set(features) else None


@cache
def compiled(shape: tuple[int, int, int]) -> tuple[int, Callable[..., int]]:
    """The address of the kernel, and its owner."""
    from numba import types

    from autodiff.compiler.native.intrinsics import MEMORY, define
    from autodiff.compiler.native.lanes import Cell, Lanes, constant, join, load, loop, store, word

    (rows, vectors, lanes), real, names = shape, np.dtype(float), dict(MEMORY)
    columns = vectors * lanes

    def at(builder: Any, address: Any, index: Any, step: Any) -> Any:
        return builder.add(address, builder.mul(word(index), word(step)))

    def packer(width: int) -> Callable[..., None]:
        def pack(builder: Any, to: Any, source: Any, across: Any, along: Any, count: Any) -> None:
            with builder.if_else(builder.icmp_signed("==", across, word(8))) as arms:
                for is_dense, arm in zip((True, False), arms):
                    with arm, loop(builder, count) as k:
                        line = at(builder, source, k, along)
                        if is_dense:
                            values = load(builder, line, real, width)
                        else:
                            values = join(
                                [load(builder, at(builder, line, n, across), real) for n in range(width)]
                            )
                        store(values, at(builder, to, k, 8 * width), real)

        return pack

    def block(
        builder: Any, to: Any, row: Any, left: Any, right: Any, count: Any, sign: Any, keeps: Any
    ) -> None:
        zero = constant(builder, 0.0, lanes)
        sums = [[Cell(zero) for _ in range(vectors)] for _ in range(rows)]
        with loop(builder, count) as k:
            a, b = at(builder, left, k, 8 * rows), at(builder, right, k, 8 * columns)
            parts = [load(builder, at(builder, b, v, 8 * lanes), real, lanes) for v in range(vectors)]
            for r, cells in enumerate(sums):
                factor = load(builder, at(builder, a, r, 8), real, lanes, 0)
                for cell, part in zip(cells, parts):
                    cell.set(factor.intrinsic("fmuladd", part, cell.get()))
        places = {
            cell: at(builder, at(builder, to, r, row), v, 8 * lanes)
            for r, cells in enumerate(sums)
            for v, cell in enumerate(cells)
        }
        for cell in places:
            cell.set(cell.get() * Lanes(builder, sign).pick([0] * lanes))
        with builder.if_then(keeps):
            for cell, place in places.items():
                cell.set(cell.get() + load(builder, place, real, lanes))
        for cell, place in places.items():
            store(cell.get(), place, real)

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

    names["solve_wide"] = define(types.void(*[types.int64] * 5, types.float64), solver(columns))
    names["solve_narrow"] = define(types.void(*[types.int64] * 5, types.float64), solver(1))
    names["pack_rows"] = define(types.void(*[types.int64] * 5), packer(rows))
    names["pack_columns"] = define(types.void(*[types.int64] * 5), packer(columns))
    names["block"] = define(types.void(*[types.int64] * 5, types.float64, types.boolean), block)
    tasks = {task.name: task.value for task in Task}
    source = _SOURCE.format(rows=rows, columns=columns, depth=_DEPTH, height=_HEIGHT, noise=NOISE, **tasks)
    function = compile_kernel(source, "int64(int64, int64)", names, fingerprint())
    return address_of(function), function
