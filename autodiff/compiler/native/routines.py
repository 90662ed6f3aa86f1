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

# The columns: out, x, sizes. The sizes: three lengths, and as many strides in bytes for each of out and x.
# The sum runs along the last axis, in NumPy's order.
RUNNING_SUMS = """\
def kernel(table, rows):
    sizes = word(table, 2)
    lines, length, out_line, out_step = word(sizes, 1), word(sizes, 2), word(sizes, 4), word(sizes, 5)
    x_line, x_step = word(sizes, 7), word(sizes, 8)
    for plane in range(word(sizes, 0)):
        out, x = word(table, 0) + plane * word(sizes, 3), word(table, 1) + plane * word(sizes, 6)
        if lines > 1 and out_line == 8:
            for k in range(length):
                for j in range(lines):
                    before = fetch_real(out + (k - 1) * out_step + 8 * j) if k else -0.0
                    deposit_real(out + k * out_step + 8 * j, before + fetch_real(x + k * x_step + j * x_line))
            continue
        for j in range(lines):
            total = -0.0
            for k in range(length):
                total += fetch_real(x + j * x_line + k * x_step)
                deposit_real(out + j * out_line + k * out_step, total)
    return 0
"""


@cache
def compiled(source: str) -> tuple[int, Callable[..., int]]:
    """The address of one of these kernels, and its owner."""
    from autodiff.compiler.native.intrinsics import MEMORY, VECTORS

    function = compile_kernel(source, "int64(int64, int64)", MEMORY | VECTORS, fingerprint())
    return address_of(function), function
