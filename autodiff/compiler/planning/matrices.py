"""Products and triangular solves of middle-sized matrices, on our own threads.

BLAS is as fast on a product alone, but its threads and ours would fight for the cores on either side of it.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from autodiff.compiler.native import matrix_kernel
from autodiff.compiler.native.matrix_kernel import (
    ASSIGN,
    CHECK,
    SCRATCH,
    SHORTEST,
    SUBSTITUTE,
    SUBTRACT,
    block_shape,
    is_middle_sized,
)
from autodiff.compiler.operations import Buffer, Call, Ref, Statement
from autodiff.compiler.planning.nests import Kernel, Launch, describe
from autodiff.primitives.linalg import solve_triangular
from autodiff.primitives.products import matmul

MATRIX_KERNEL = Kernel(5, ())
"""Stands for `matrix_kernel`. Its columns are the result, the factors, scratch space, and the sizes."""

_WORTH_THREADS = 400_000  # multiplications
_SUBSTITUTED = 24  # rows of a triangle


def matrix_kernel_address() -> int:
    return matrix_kernel.compiled(block_shape())[0]


def take_over(call: Call, threads: int) -> tuple[list[Launch], list[list[Launch]]] | None:
    """What can run in place of a call: some launches, and then shares that may run at the same time."""
    primitive = call.instruction.primitive
    if primitive not in (matmul, solve_triangular) or any(ref.buffer.dtype != float for ref in call.refs):
        return None
    if not all(is_middle_sized(ref.shape) for ref in call.refs) or not block_shape():
        return None
    c, a, b = call.refs
    if primitive is solve_triangular and not call.instruction.options["lower"]:
        backward = slice(None, None, -1)  # an upper triangle is a lower one, read from its end
        c, a, b = c.part((backward,)), a.part((backward, backward)), b.part((backward,))
    (m, n), shares = c.shape, []
    by_rows = primitive is matmul and m >= n
    length = m if by_rows else n
    count = max(1, min(threads, m * n * a.shape[1] // _WORTH_THREADS, length // SHORTEST))
    for start, stop in pairwise([*[length * k // count // 8 * 8 for k in range(count)], length]):
        index = (slice(start, stop),) if by_rows else (..., slice(start, stop))
        out, left, right = c.part(index), a.part(index) if by_rows else a, b if by_rows else b.part(index)
        scratch = Ref.new((SCRATCH,), c.buffer.dtype)
        if primitive is matmul:
            shares.append([_task(ASSIGN, out, left, right, scratch)])
        else:
            copying = describe([[Statement("copy", "=", (out, right))]], [[0]], set())
            shares.append([copying, *_solving(out, a, scratch)])
    return [] if primitive is matmul else [_task(CHECK, c, a, c, c)], shares


def _solving(x: Ref, a: Ref, scratch: Ref) -> Iterator[Launch]:
    """Solve by a lower triangle in place, by halves, so that products do most of the work."""
    if x.shape[0] <= _SUBSTITUTED:
        yield _task(SUBSTITUTE, x, a, x, scratch)
        return
    half = x.shape[0] // 24 * 12
    first, second = slice(half), slice(half, None)
    yield from _solving(x.part((first,)), a.part((first, first)), scratch)
    yield _task(SUBTRACT, x.part((second,)), a.part((second, first)), x.part((first,)), scratch)
    yield from _solving(x.part((second,)), a.part((second, second)), scratch)


def _task(task: int, c: Ref, a: Ref, b: Ref, scratch: Ref) -> Launch:
    strides = [8 * stride for stride in (c.strides[0], *a.strides, *b.strides)]
    sizes = np.array([*c.shape, a.shape[1], *strides, task], np.int64)
    return Launch(MATRIX_KERNEL, [[c, a, b, scratch, Ref(Buffer(sizes.dtype, sizes.size, sizes), 0, (), ())]])
