"""Products, solves and Cholesky factors of matrices that are not too large, in our own kernel.

BLAS is as fast on one of them alone, but its threads and ours would fight for the cores on either side
of it, and on a small system the call from Python costs more than the work. Solves and factors go by
halves, so that products do most of their work.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from autodiff.compiler.native import matrix_kernel
from autodiff.compiler.native.matrix_kernel import SCRATCH, SHORTEST, Task, block_shape, is_middle_sized
from autodiff.compiler.operations import Call, Ref, Statement
from autodiff.compiler.planning.nests import Launch, Routine
from autodiff.primitives.linalg import cholesky, inv, solve, solve_triangular
from autodiff.primitives.products import matmul

MATRIX_KERNEL = Routine("matrices", lambda: matrix_kernel.compiled(block_shape())[0])
"""Its columns are the result, the factors, scratch space, and the sizes."""

_WORTH_THREADS = 400_000  # multiplications
_SUBSTITUTED, _PANEL = 24, 16  # the rows of a triangle, and the columns of a factor, that are not halved
_MOST_ROWS = {solve_triangular: 1024, solve: 400, inv: 400, cholesky: 400}  # we factor on one thread
_FLOAT64, _ALL = np.dtype(float), slice(None)

ON_MATRICES = (matmul, *_MOST_ROWS)

Stage = Statement | list[list[Launch]]
"""A statement, or shares that may run at the same time."""


class _Job(NamedTuple):
    """One run of the kernel. See `Task`."""

    task: Task
    c: Ref
    a: Ref
    b: Ref | None = None
    span: tuple[int, int] = (0, 0)


def take_over(call: Call, threads: int) -> list[Stage] | None:
    """What can run in place of a call."""
    primitive, refs = call.instruction.primitive, call.refs
    if any(len(ref.shape) != 2 for ref in refs):
        return None
    if primitive is matmul:
        suits_us = all(is_middle_sized(ref.shape) for ref in refs)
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
    count = max(1, min(threads, multiplications // _WORTH_THREADS, length // SHORTEST))
    starts = [length * k // count // 8 * 8 for k in range(count)]
    return [slice(*ends) for ends in pairwise([*starts, length])]


def _product(c: Ref, a: Ref, b: Ref, threads: int) -> Stage:
    m, n = c.shape
    spans = _spans(max(m, n), m * n * a.shape[1], threads)
    if m >= n:
        return _shares(*[[_Job(Task.ASSIGN, c.part((rows,)), a.part((rows,)), b)] for rows in spans])
    return _shares(*[[_Job(Task.ASSIGN, c.part((_ALL, span)), a, b.part((_ALL, span)))] for span in spans])


def _columns(x: Ref, threads: int) -> list[Ref]:
    """Right-hand sides, shared out."""
    m, n = x.shape
    return [x.part((_ALL, span)) for span in _spans(n, m * m * n, threads)]


def _solve_triangular(x: Ref, a: Ref, b: Ref, lower: bool, threads: int) -> list[Stage]:
    solves = [(_forward if lower else _backward)(part, a) for part in _columns(x, threads)]
    return [Statement.of("copy", x, b), _shares([_Job(Task.CHECK, x, a)]), _shares(*solves)]


def _forward(x: Ref, a: Ref, task: Task = Task.SUBSTITUTE) -> Iterator[_Job]:
    """Solve by a lower triangle, in place."""
    if x.shape[0] <= _SUBSTITUTED:
        yield _Job(task, x, a)
        return
    half = x.shape[0] // 24 * 12
    first, second = slice(half), slice(half, None)
    yield from _forward(x.part((first,)), a.part((first, first)), task)
    yield _Job(Task.SUBTRACT, x.part((second,)), a.part((second, first)), x.part((first,)))
    yield from _forward(x.part((second,)), a.part((second, second)), task)


def _backward(x: Ref, a: Ref) -> Iterator[_Job]:
    """An upper triangle is a lower one, read from its end."""
    reverse = slice(None, None, -1)
    return _forward(x.part((reverse,)), a.part((reverse, reverse)))


def _solve(x: Ref, a: Ref, b: Ref, threads: int) -> list[Stage]:
    """With B beside A, the exchanges of rows reach it too."""
    n = a.shape[0]
    both = Ref.new((n, n + x.shape[1]), _FLOAT64)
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
    n, upper, zero = a.shape[0], Ref.new(a.shape, _FLOAT64), Ref.of(np.zeros(()))
    return [
        Statement.of("copy", upper, a.select((1, 0))),
        _shares(_factoring(Task.ROOT, upper, 0, n)),
        Statement.of("where", lower, _by_diagonal(n, np.less_equal), upper.select((1, 0)), zero),
    ]


def _factoring(task: Task, w: Ref, start: int, stop: int) -> Iterator[_Job]:
    """Factor some columns in place, as LU or as UᵀU, once those before them have been taken off."""
    if stop - start <= _PANEL:
        yield _Job(task, w, w, span=(start, stop))
        return
    middle = start + (stop - start + _PANEL) // (2 * _PANEL) * _PANEL
    first, second, below = slice(start, middle), slice(middle, stop), slice(middle, None)
    corner, beside = w.part((first, first)), w.part((first, second))
    yield from _factoring(task, w, start, middle)
    if task is Task.ROOT:
        yield from _forward(beside, corner.select((1, 0)))
        yield _Job(Task.SUBTRACT, w.part((second, second)), beside.select((1, 0)), beside)
    else:
        yield from _forward(beside, corner, Task.SUBSTITUTE_ONES)
        yield _Job(Task.SUBTRACT, w.part((below, second)), w.part((below, first)), beside)
    yield from _factoring(task, w, middle, stop)


def _shares(*shares: Iterable[_Job]) -> Stage:
    return [list(_launches(share)) for share in shares]


def _launches(jobs: Iterable[_Job]) -> Iterator[Launch]:
    """Jobs for one thread. Its products have one scratch space, and what other jobs do not use is `c`."""
    scratch = Ref.new((SCRATCH,), _FLOAT64)
    for task, c, a, b, span in jobs:
        strides = [8 * stride for stride in (c.strides[0], *a.strides, *(b or c).strides)]
        sizes = np.array([*c.shape, a.shape[1], *strides, task, *span], np.int64)
        yield Launch(MATRIX_KERNEL, [[c, a, b or c, scratch if b else c, Ref.of(sizes)]])
