"""Gaussian elimination on a tall stack of tiny matrices, with one array for each of their entries.

So each step is elementwise along the stack, and fuses with the work around it. Rows are exchanged by `where`.
"""

from functools import reduce
from math import prod

from autodiff.compiler.expansions.terms import Code, Term
from autodiff.compiler.native.matrix_kernel import NOISE
from autodiff.compiler.operations import FLOAT64
from autodiff.compiler.program import Instruction
from autodiff.core.primitive import Primitive
from autodiff.primitives.linalg import cofactors, det, inv, slogdet, solve

_LARGEST, _FEWEST = 4, 256  # the rows of a matrix, and the matrices in a stack
_OPERANDS: dict[Primitive, int] = {det: 1, slogdet: 1, inv: 1, cofactors: 1, solve: 2}

Rows = list[list[Term]]


def _suits(step: Instruction) -> bool:
    if _OPERANDS.get(step.primitive) != len(step.operands):
        return False
    spaces = [value.space for value in step.operands]
    are_tiny = all(s.dtype == FLOAT64 and s.size and max(s.shape[-2:]) <= _LARGEST for s in spaces)
    return are_tiny and prod(spaces[0].shape[:-2]) >= _FEWEST


def _entries(matrix: Term) -> Rows:
    n, m = matrix.shape[-2:]
    return [[matrix[..., i, j] for j in range(m)] for i in range(n)]


def unroll_stack(code: Code, step: Instruction) -> bool:
    if not _suits(step):
        return False
    primitive, (a, *given) = step.primitive, [_entries(code.term(value)) for value in step.operands]
    n = len(a)
    right = given[0] if given else [[code.term(float(i == j)) for j in range(n)] for i in range(n)]
    rows = [left + more for left, more in zip(a, right)]
    sign = _eliminate(code, rows)
    determinant = reduce(Term.__mul__, [rows[k][k] for k in range(n)], sign)
    if primitive is det:
        code.define(step.results[0], determinant)
    elif primitive is slogdet:
        code.define(step.results[0], code.apply("sign", determinant))
        code.define(step.results[1], code.apply("log", abs(determinant)))
    else:
        x, shape = _substitute(rows), step.results[0].space.shape
        if primitive is cofactors:
            x = [[determinant * x[j][i] for j in range(n)] for i in range(n)]
        columns = [entry.spread(shape[:-2])[..., None] for row in x for entry in row]
        code.define(step.results[0], code.join(columns, -1).reshape(shape))
    return True


def _eliminate(code: Code, rows: Rows) -> Term:
    """Make the square part of the rows an upper triangle, and return the sign of their permutation."""
    sign, n, are_sound = code.term(1.0), len(rows), []
    for j in range(n):
        for i in range(j + 1, n):
            swaps = abs(rows[i][j]) > abs(rows[j][j])
            pairs = list(zip(rows[j][j:], rows[i][j:]))
            rows[j][j:] = [swaps.select(other, own) for own, other in pairs]
            rows[i][j:] = [swaps.select(own, other) for own, other in pairs]
            sign = swaps.select(-sign, sign)
        # Within these bounds no product of pivots leaves the range of floats.
        least = sum([abs(rows[k][j]) * NOISE for k in range(j)], code.term(1e-70))
        are_sound += [abs(rows[j][j]) > least, abs(rows[j][j]) < 1e70]
        for i in range(j + 1, n):
            factor = rows[i][j] / rows[j][j]
            rows[i][j + 1 :] = [x - factor * y for x, y in zip(rows[i][j + 1 :], rows[j][j + 1 :])]
    code.require(reduce(Term.__and__, are_sound))
    return sign


def _substitute(rows: Rows) -> Rows:
    n = len(rows)
    x = [row[n:] for row in rows]
    for j in reversed(range(n)):
        x[j] = [entry / rows[j][j] for entry in x[j]]
        for i in range(j):
            x[i] = [own - rows[i][j] * known for own, known in zip(x[i], x[j])]
    return x
