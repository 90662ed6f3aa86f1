"""Kernels that are written once for all sizes, which they read from the last column of their table."""

from collections.abc import Callable
from enum import IntEnum
from functools import cache

from autodiff.compiler.native.kernels import address_of, compile_kernel, fingerprint
from autodiff.compiler.native.matrix_kernel import NOISE


class System(IntEnum):
    """What `SYSTEMS` finds for each matrix of a stack. It fails as a guard does if a pivot is in doubt."""

    SOLVE = 0  # out = solve(a, b)
    COFACTORS = 1  # the same, times det(a)
    DETERMINANT = 2  # out = det(a)
    LOGARITHM = 3  # b, out = slogdet(a)
    TRIANGLE = 4  # out = solve(triu(a), b)
    CHOLESKY = 5  # out = cholesky(a.T).T


LARGEST_SYSTEM = 32

# The columns: out, a, b, scratch, sizes. The sizes: the task, the number of matrices, the rows, the columns
# of b, and three strides in bytes for each of out, a and b. In the scratch space, a row of b lies beside that
# of a, and both are padded to whole vectors.
SYSTEMS = f"""\
def kernel(table, rows):
    out, a, b, w, sizes = word(table, 0), word(table, 1), word(table, 2), word(table, 3), word(table, 4)
    task, n, m = word(sizes, 0), word(sizes, 2), word(sizes, 3)
    beside = (n + 3) // 4 * 32
    row = beside + (m + 3) // 4 * 32
    for _ in range(word(sizes, 1)):
        for i in range(n):
            first = i if task >= {System.TRIANGLE} else 0
            fill(w + i * row, a + i * word(sizes, 8), word(sizes, 9), first, n)
            fill(w + i * row + beside, b + i * word(sizes, 11), word(sizes, 12), 0, m)
        if task == {System.CHOLESKY}:
            sign = root(w, row, n)
        else:
            sign = eliminate(w, row, n, task != {System.TRIANGLE})
        if sign == 0:
            return 1
        scale, logarithm = sign, 0.0
        for i in range(n if {System.COFACTORS} <= task <= {System.LOGARITHM} else 0):
            pivot = fetch_real(w + i * (row + 8))
            scale *= pivot if task != {System.LOGARITHM} else math.copysign(1.0, pivot)
            logarithm += math.log(abs(pivot)) if task == {System.LOGARITHM} else 0.0
            if not 1e-280 < abs(scale) < 1e280:
                return 1
        if task == {System.DETERMINANT}:
            deposit_real(out, scale)
        elif task == {System.LOGARITHM}:
            deposit_real(out, logarithm)
            deposit_real(b, scale)
        else:
            is_factor, scale = task == {System.CHOLESKY}, scale if task == {System.COFACTORS} else 1.0
            substitute(w, row, beside, 0 if is_factor else n, m)
            for i in range(n):
                for j in range(n if is_factor else m):
                    value = fetch_real(w + i * row + (0 if is_factor else beside) + 8 * j)
                    value = 0.0 if is_factor and j < i else scale * value
                    deposit_real(out + i * word(sizes, 5) + j * word(sizes, 6), value)
        out, a, b = out + word(sizes, 4), a + word(sizes, 7), b + word(sizes, 10)
    return 0


def fill(to, source, step, first, count):
    for j in range((count + 3) // 4 * 4):
        deposit_real(to + 8 * j, fetch_real(source + j * step) if first <= j < count else 0.0)


def eliminate(w, row, n, is_full):
    sign = 1.0
    for j in range(n):
        own, start = w + j * row, j // 4 * 32
        best, largest, above = own, abs(fetch_real(own + 8 * j)), 0.0
        for i in range(n if is_full else 0):
            size = abs(fetch_real(w + i * row + 8 * j))
            if i < j:
                above += size
            elif size > largest:
                best, largest = w + i * row, size
        if not {NOISE} * above + 1e-300 < largest < 1e300:
            return 0.0
        if best != own:
            sign = -sign
            exchange(own + start, best + start, (row - start) // 32)
        pivot = fetch_real(own + 8 * j)
        for line in range(own + row, w + (n if is_full else 0) * row, row):
            add_multiple(line + start, -fetch_real(line + 8 * j) / pivot, own + start, (row - start) // 32)
    return sign


def root(w, row, n):
    for j in range(n):
        own, above = w + j * row, 0.0
        for i in range(j):
            factor = fetch_real(w + i * row + 8 * j)
            above += factor * factor
            add_multiple(own + j // 4 * 32, -factor, w + i * row + j // 4 * 32, row // 32 - j // 4)
        square = fetch_real(own + 8 * j)
        if not {NOISE} * above < square < math.inf:
            return 0.0
        pivot = math.sqrt(square)
        for k in range(j, n):
            deposit_real(own + 8 * k, pivot if k == j else fetch_real(own + 8 * k) / pivot)
    return 1.0


def substitute(w, row, beside, n, m):
    for j in range(n - 1, -1, -1):
        own, pivot = w + j * row + beside, fetch_real(w + j * (row + 8))
        divide_by(own, pivot, (m + 3) // 4)
        for line in range(w, w + j * row, row):
            add_multiple(line + beside, -fetch_real(line + 8 * j), own, (m + 3) // 4)
"""


class Scan(IntEnum):
    """What `SCANS` does for each place along an axis, in NumPy's order."""

    SUM = 0  # total += x
    PRODUCT = 1  # total *= x
    RECURRENCE = 2  # total = chain(x, total) + y


# The columns: out, x, y, sizes. The sizes: the task, three lengths, and as many strides in bytes for each of
# out, x and y. It runs along the last axis, or across the lines if those lie side by side.
SCANS = f"""\
def kernel(table, rows):
    sizes = word(table, 3)
    task, lines, length = word(sizes, 0), word(sizes, 2), word(sizes, 3)
    out_line, out_step, x_line, x_step = word(sizes, 5), word(sizes, 6), word(sizes, 8), word(sizes, 9)
    y_line, y_step, together = word(sizes, 11), word(sizes, 12), lines if out_line == 8 else 1
    for plane in range(word(sizes, 1)):
        out, x = word(table, 0) + plane * word(sizes, 4), word(table, 1) + plane * word(sizes, 7)
        y = word(table, 2) + plane * word(sizes, 10)
        for j in range(lines):
            to, a, b = out + j * out_line, x + j * x_line, y + j * y_line
            total = fetch_real(b)
            deposit_real(to, total)
            for k in range(1, length if together == 1 else 1):
                total = advance(task, total, a + k * x_step, b + k * y_step)
                deposit_real(to + k * out_step, total)
        for k in range(1, length if together > 1 else 1):
            to, a, b = out + k * out_step, x + k * x_step, y + k * y_step
            for j in range(lines):
                total = advance(task, fetch_real(to - out_step + 8 * j), a + j * x_line, b + j * y_line)
                deposit_real(to + 8 * j, total)
    return 0


def advance(task, total, x, y):
    factor = fetch_real(x)
    if task == {Scan.SUM}:
        return total + factor
    if task == {Scan.PRODUCT}:
        return total * factor
    product = total * factor
    return (0.0 if product != product and (total == 0 or factor == 0) else product) + fetch_real(y)
"""

# The columns: both parts of out, both parts of x, scratch, the roots of unity, the places with their bits
# reversed, sizes. The sizes: three lengths, and as many strides in bytes for each of the first four columns.
# It transforms four lines at a time, one in each lane, by Cooley and Tukey's method.
FOURIER = """\
def kernel(table, rows):
    w, roots, places, sizes = word(table, 4), word(table, 5), word(table, 6), word(table, 7)
    lines, n = word(sizes, 1), word(sizes, 2)
    for plane in range(word(sizes, 0)):
        for first in range(0, lines, 4):
            count = min(4, lines - first)
            for part in range(2):
                start, line, step = find(table, 2 + part, plane, first)
                for k in range(n):
                    to = w + 64 * word(places, k) + 32 * part
                    for lane in range(4):
                        place = start + k * step + min(lane, count - 1) * line
                        deposit_real(to + 8 * lane, fetch_real(place))
            half, root_step = 64, 8 * n
            while half < 64 * n:
                for group in range(w, w + 64 * n, 2 * half):
                    root = roots
                    for own in range(group, group + half, 64):
                        butterfly(own, own + half, root)
                        root += root_step
                half, root_step = 2 * half, root_step // 2
            for part in range(2):
                start, line, step = find(table, part, plane, first)
                for lane in range(count):
                    for k in range(n):
                        value = fetch_real(w + 64 * k + 32 * part + 8 * lane)
                        deposit_real(start + lane * line + k * step, value)
    return 0


def find(table, column, plane, first):
    strides = word(table, 7) + 24 * (1 + column)
    start = word(table, column) + plane * word(strides, 0) + first * word(strides, 1)
    return start, word(strides, 1), word(strides, 2)
"""


@cache
def compiled(source: str) -> tuple[int, Callable[..., int]]:
    """The address of one of these kernels, and its owner."""
    from autodiff.compiler.native.intrinsics import MEMORY, VECTORS

    function = compile_kernel(source, "int64(int64, int64)", MEMORY | VECTORS, fingerprint())
    return address_of(function), function
