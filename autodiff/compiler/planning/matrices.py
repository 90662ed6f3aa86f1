"""Products, solves and Cholesky factors of matrices that are not too large, in our own kernel.

BLAS is as fast on one of them alone, but its threads and ours would fight for the cores on either side
of it, and on a small system the call from Python costs more than the work. Solves and factors go by
halves, so that products do most of their work.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from math import prod

import numpy as np

from autodiff.compiler.native import matrix_kernel, packed_product
from autodiff.compiler.native.machine import block_shape
from autodiff.compiler.native.matrix_kernel import Task
from autodiff.compiler.operations import FLOAT32, FLOAT64, Call, Ref, Statement
from autodiff.compiler.planning.nests import Launch, Routine
from autodiff.primitives.linalg import cholesky, inv, solve, solve_triangular
from autodiff.primitives.products import matmul

_PANELS = Routine("matrices", lambda: matrix_kernel.compiled()[0])
_PRODUCTS = {
    dtype: Routine(f"products of {dtype}", lambda dtype=dtype: packed_product.address(block_shape(), dtype))  # type: ignore[misc]
    for dtype in (FLOAT64, FLOAT32)
}

_SHORTEST, _LARGEST = 16, 1 << 20  # a side, and the elements; outside these, BLAS has better methods
_WORTH_THREADS = 400_000  # multiplications
_SUBSTITUTED, _PANEL = 24, 16  # the rows of a triangle, and the columns of a factor, that are not halved
_MOST_ROWS = {solve_triangular: 1024, solve: 400, inv: 400, cholesky: 400}  # we factor on one thread
_ALL = slice(None)

ON_MATRICES = (matmul, *_MOST_ROWS)

Stage = Statement | list[list[Launch]]
"""A statement, or shares that may run at the same time."""


def _job(task: Task, c: Ref, a: Ref, span: tuple[int, int] = (0, 0)) -> Launch:
    sizes = [task, *c.shape, *[8 * stride for stride in (c.strides[0], *a.strides)], *span]
    return Launch(_PANELS, [[c, a, Ref.of(np.array(sizes, np.int64))]])


def _multiplying(c: Ref, a: Ref, b: Ref, subtracts: bool = True) -> Launch:
    """``c -= a @ b``, or else ``c = a @ b``."""
    dtype = c.buffer.dtype
    strides = [dtype.itemsize * stride for stride in (c.strides[0], *a.strides, *b.strides)]
    sizes = Ref.of(np.array([*c.shape, a.shape[1], *strides, subtracts], np.int64))
    return Launch(_PRODUCTS[dtype], [[c, a, b, Ref.new((packed_product.SCRATCH,), FLOAT64), sizes]])


def take_over(call: Call, threads: int) -> list[Stage] | None:
    """What can run in place of a call."""
    primitive, refs = call.instruction.primitive, call.refs
    if any(len(ref.shape) != 2 for ref in refs):
        return None
    if primitive is matmul:
        suits_us = all(min(ref.shape) >= _SHORTEST and prod(ref.shape) <= _LARGEST for ref in refs)
    else:
        suits_us = primitive in _MOST_ROWS and refs[0].shape[0] <= _MOST_ROWS[primitive]
    if not (suits_us and block_shape()):
        return None
    out, a, *others = refs
    if primitive is matmul:
        return [_product(out, a, others[0], threads)]
    if primitive is cholesky:
        return _cholesky(out, a)
    if primitive is solve_triangular:
        return _solve_triangular(out, a, others[0], call.instruction.options["lower"], threads)
    return _solve(out, a, others[0] if others else _by_diagonal(a.shape[0], np.equal), threads)


def _by_diagonal(n: int, compare: np.ufunc) -> Ref:
    """The matrix of ``compare(column, row)``, with each diagonal stored once."""
    return Ref(Ref.of(compare(np.arange(1 - n, n), 0)).buffer, n - 1, (n, n), (-1, 1))


def _spans(length: int, multiplications: int, threads: int) -> list[slice]:
    """A share of an axis for each thread that is worth waking."""
    count = max(1, min(threads, multiplications // _WORTH_THREADS, length // _SHORTEST))
    starts = [length * k // count // 8 * 8 for k in range(count)]
    return [slice(*ends) for ends in pairwise([*starts, length])]


def _product(c: Ref, a: Ref, b: Ref, threads: int) -> Stage:
    m, n = c.shape
    spans = _spans(max(m, n), m * n * a.shape[1], threads)
    if m >= n:
        return [[_multiplying(c.part((rows,)), a.part((rows,)), b, False)] for rows in spans]
    return [[_multiplying(c.part((_ALL, span)), a, b.part((_ALL, span)), False)] for span in spans]


def _columns(x: Ref, threads: int) -> list[Ref]:
    """Right-hand sides, shared out."""
    m, n = x.shape
    return [x.part((_ALL, span)) for span in _spans(n, m * m * n, threads)]


def _solve_triangular(x: Ref, a: Ref, b: Ref, lower: bool, threads: int) -> list[Stage]:
    solves = [(_forward if lower else _backward)(part, a) for part in _columns(x, threads)]
    return [Statement.of("copy", x, b), _shares([_job(Task.CHECK, x, a)]), _shares(*solves)]


def _forward(x: Ref, a: Ref, task: Task = Task.SUBSTITUTE) -> Iterator[Launch]:
    """Solve by a lower triangle, in place."""
    if x.shape[0] <= _SUBSTITUTED:
        yield _job(task, x, a)
        return
    half = x.shape[0] // 24 * 12
    first, second = slice(half), slice(half, None)
    yield from _forward(x.part((first,)), a.part((first, first)), task)
    yield _multiplying(x.part((second,)), a.part((second, first)), x.part((first,)))
    yield from _forward(x.part((second,)), a.part((second, second)), task)


def _backward(x: Ref, a: Ref) -> Iterator[Launch]:
    """An upper triangle is a lower one, read from its end."""
    reverse = slice(None, None, -1)
    return _forward(x.part((reverse,)), a.part((reverse, reverse)))


def _solve(x: Ref, a: Ref, b: Ref, threads: int) -> list[Stage]:
    """With B beside A, the exchanges of rows reach it too."""
    n = a.shape[0]
    both = Ref.new((n, n + x.shape[1]), FLOAT64)
    lu, exchanged = both.part((_ALL, slice(n))), both.part((_ALL, slice(n, None)))
    solves = [chain(_forward(y, lu, Task.SUBSTITUTE_ONES), _backward(y, lu)) for y in _columns(x, threads)]
    return [
        Statement.of("copy", lu, a),
        Statement.of("copy", exchanged, b),
        _shares(_factoring(Task.ELIMINATE, both, 0, n)),
        Statement.of("copy", x, exchanged),
        _shares(*solves),
    ]


def _cholesky(lower: Ref, a: Ref) -> list[Stage]:
    """The kernel works along rows, so it finds the transpose."""
    n, upper, zero = a.shape[0], Ref.new(a.shape, FLOAT64), Ref.of(np.zeros(()))
    return [
        Statement.of("copy", upper, a.select((1, 0))),
        _shares(_factoring(Task.ROOT, upper, 0, n)),
        Statement.of("where", lower, _by_diagonal(n, np.less_equal), upper.select((1, 0)), zero),
    ]


def _factoring(task: Task, w: Ref, start: int, stop: int) -> Iterator[Launch]:
    """Factor some columns in place, as LU or as UᵀU, once those before them have been taken off."""
    if stop - start <= _PANEL:
        yield _job(task, w, w, span=(start, stop))
        return
    middle = start + (stop - start + _PANEL) // (2 * _PANEL) * _PANEL
    first, second, below = slice(start, middle), slice(middle, stop), slice(middle, None)
    corner, beside = w.part((first, first)), w.part((first, second))
    yield from _factoring(task, w, start, middle)
    if task is Task.ROOT:
        yield from _forward(beside, corner.select((1, 0)))
        yield _multiplying(w.part((second, second)), beside.select((1, 0)), beside)
    else:
        yield from _forward(beside, corner, Task.SUBSTITUTE_ONES)
        yield _multiplying(w.part((below, second)), w.part((below, first)), beside)
    yield from _factoring(task, w, middle, stop)


def _shares(*shares: Iterable[Launch]) -> Stage:
    """The products of one share have one scratch space."""
    stage = [list(share) for share in shares]
    for launches in stage:
        rows = [launch.rows[0] for launch in launches if launch.kernel is not _PANELS]
        for row in rows:
            row[3] = rows[0][3]
    return stage
