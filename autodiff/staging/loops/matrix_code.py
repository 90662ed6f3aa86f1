"""Products and small factorisations, written as loops. Large ones are left to BLAS and LAPACK."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from autodiff.compiler.loops.arrays import ArrayBuilder, Shape, View
from autodiff.compiler.loops.builder import bounds, is_same
from autodiff.compiler.loops.statements import Operand, Var
from autodiff.staging.loops.array_code import add, code_for, multiply, total
from autodiff.staging.loops.values import (
    FLOAT,
    Value,
    array_or_scalar,
    as_view,
    cast,
    kind_for,
    strong,
)

_MOST_PRODUCTS = 1 << 17  # beyond this, BLAS makes up for the call through Python
_MOST_ROWS = 40
_SHORT_ROW = 8


def _contract(
    b: ArrayBuilder, factors: Sequence[View], terms: Sequence[Sequence[Any]], output: Sequence[Any]
) -> Value:
    """A sum of products, where each axis has a label as in `einsum`."""
    dtype = np.result_type(*[x.dtype for x in factors])
    lengths: dict[Any, Operand] = {}
    for x, term in zip(factors, terms, strict=True):
        for label, n in zip(term, x.shape, strict=True):
            lengths[label] = b.match(lengths.get(label, n), n)
    work = math.prod(bounds(n)[1] for n in lengths.values())
    is_reused = work > 8 * max(math.prod(bounds(n)[1] for n in x.shape) for x in factors)
    if dtype.kind == "b" or (work > _MOST_PRODUCTS and is_reused and all(x.is_static for x in factors)):
        return NotImplemented
    kind, summed = kind_for(dtype), [label for label in lengths if label not in output]

    def shape(labels: Sequence[Any]) -> Shape:
        return tuple(lengths[label] for label in labels)

    def product(labels: Sequence[Any], indices: Sequence[Operand]) -> Operand:
        at = dict(zip(labels, indices, strict=True))
        pairs = zip(factors, terms, strict=True)
        elements = [
            b.get(x, [at[k] for k in term], once=sorted(term) == sorted(lengths)) for x, term in pairs
        ]
        return reduce(lambda x, y: multiply(b, x, y, kind), elements)

    last, term = factors[-1], terms[-1]
    is_along_rows = summed and output and term and term[-1] == output[-1] and is_same(last.strides[-1], 1)
    if is_along_rows and bounds(lengths[output[-1]])[1] > _SHORT_ROW:  # so that the inner loop reads in order
        sums = b.fill(shape(output), dtype, lambda indices: 0)
        order = [*output[:-1], *summed, output[-1]]
        with b.each(shape(order)) as indices:
            place = [*indices[: len(output) - 1], indices[-1]]
            b.put(sums, place, add(b, b.get(sums, place), product(order, indices), is_free=False))
        return b.fill(sums.shape, dtype, lambda indices: cast(b, b.get(sums, indices), dtype))

    def element(outer: Sequence[Operand]) -> Operand:
        return cast(
            b, total(b, shape(summed), lambda i: product([*output, *summed], [*outer, *i]), kind), dtype
        )

    return array_or_scalar(b, shape(output), dtype, element)


@code_for("einsum")
def _einsum(b: ArrayBuilder, *operands: Value, subscripts: str, optimize: Any) -> Value:
    inputs, output = subscripts.split("->")
    return _contract(b, [as_view(b, x) for x in operands], inputs.split(","), output)


@code_for("matmul")
def _matmul(b: ArrayBuilder, x: Value, y: Value) -> Value:
    if type(x) is not View or type(y) is not View or not (x.ndim and y.ndim):
        raise ValueError("matmul needs arrays with at least one axis")
    stack = b.broadcast_shape(x.shape[:-2], y.shape[:-2])
    labels = [str(k) for k in range(len(stack))]
    left, right = list("ij"[-x.ndim :]), list("jk"[: y.ndim])

    def stretched(z: View) -> View:
        strides = [0 if is_same(n, 1) else stride for n, stride in zip(z.shape[:-2], z.strides)]
        padded = (0,) * (len(stack) - len(strides)) + tuple(strides)
        return replace(z, shape=stack + z.shape[-2:], strides=padded + z.strides[-2:]) if stack else z

    return _contract(
        b, [stretched(x), stretched(y)], [labels + left, labels + right], labels + left[:-1] + right[1:]
    )


@code_for("sparse_product")
def _sparse_product(
    b: ArrayBuilder, x: View, data: View, indices: View, starts: View, size: Shape, by_rows: bool
) -> Value:
    dtype = np.result_type(x.dtype, data.dtype)
    if dtype.kind not in "fc":
        return NotImplemented
    b.match(x.shape[0], size[1])
    sums = b.fill((size[0], *x.shape[1:]), dtype, lambda _: 0)
    with b.repeat(size[not by_rows]) as line:
        first, end = (
            b.position(b.get(starts, [k]), b.plus(data.shape[0], 1)) for k in (line, b.plus(line, 1))
        )
        with b.repeat(b.greatest(b.minus(end, first), 0)) as k:
            entry, other = b.get(data, [b.plus(first, k)]), b.get(indices, [b.plus(first, k)])
            other = b.position(other, size[by_rows])
            row, column = (line, other) if by_rows else (other, line)
            with b.each(x.shape[1:]) as rest:
                term = b.apply("multiply", entry, b.get(x, [column, *rest]))
                b.put(sums, [row, *rest], b.apply("add", b.get(sums, [row, *rest]), term))
    return b.fill(sums.shape, dtype, lambda indices: cast(b, b.get(sums, indices), dtype))


def _is_small_square(a: Value) -> bool:
    is_matrix = type(a) is View and a.ndim == 2 and a.dtype.kind != "c"
    return is_matrix and (not a.is_static or a.shape[0] == a.shape[1] <= _MOST_ROWS)


def _in_doubles(b: ArrayBuilder, x: View) -> View:
    return b.fill(x.shape, FLOAT, lambda indices: b.get(x, indices, once=True))


def _result_dtype(*arrays: View) -> np.dtype:
    return np.result_type(*[x.dtype if x.dtype.kind == "f" else FLOAT for x in arrays])


def _rounded(b: ArrayBuilder, x: View, *given: View) -> View:
    dtype = _result_dtype(*given)
    return x if dtype == FLOAT else b.fill(x.shape, dtype, lambda indices: cast(b, b.get(x, indices), dtype))


def _subtract_product(
    b: ArrayBuilder, x: View, place: list[Operand], factor: Operand, other: Operand
) -> None:
    b.put(x, place, b.apply("subtract", b.get(x, place), b.apply("multiply", factor, other)))


def _eliminate(b: ArrayBuilder, rows: View, n: Operand) -> Var:
    """Make the first `n` columns upper triangular, with partial pivoting. Returns the sign of the swaps."""
    sign, width = b.variable(1.0), rows.shape[1]
    with b.repeat(n) as k:
        below = b.assume(b.minus(b.minus(n, k), 1), 0, bounds(n)[1])
        pivot, size = b.variable(k), b.variable(b.apply("absolute", b.get(rows, [k, k])))
        with b.repeat(below) as step:
            i = b.plus(b.plus(k, 1), step)
            with b.when(b.compare("less", b.load(size), other := b.apply("absolute", b.get(rows, [i, k])))):
                b.store(size, None, other)
                b.store(pivot, None, i)
        b.check(b.compare("not_equal", b.load(size), 0.0))
        with b.when(b.compare("not_equal", chosen := b.load(pivot), k)):
            b.store(sign, None, b.apply("negative", b.load(sign)))
            with b.repeat(width) as j:
                upper, lower = b.get(rows, [k, j]), b.get(rows, [chosen, j])
                b.put(rows, [k, j], lower)
                b.put(rows, [chosen, j], upper)
        with b.repeat(below) as step:
            i = b.plus(b.plus(k, 1), step)
            factor = b.apply("divide", b.get(rows, [i, k]), b.get(rows, [k, k]))
            with b.repeat(b.assume(b.minus(b.minus(width, k), 1), 0, bounds(width)[1])) as column:
                j = b.plus(b.plus(k, 1), column)
                _subtract_product(b, rows, [i, j], factor, b.get(rows, [k, j]))
    return b.load(sign)


def _substitute(b: ArrayBuilder, a: View, right: View, lower: bool) -> View:
    n, out = b.match(b.match(*a.shape), right.shape[0]), b.allocate(right.shape, FLOAT)
    with b.repeat(n) as step, b.repeat(right.shape[1]) as column:
        i = step if lower else b.minus(b.minus(n, 1), step)
        first = 0 if lower else b.plus(i, 1)

        def term(indices: Sequence[Operand]) -> Operand:
            j = b.plus(first, indices[0])
            return b.apply("multiply", b.get(a, [i, j]), b.get(out, [j, column]))

        rest, diagonal = (
            b.apply("subtract", b.get(right, [i, column]), total(b, (step,), term)),
            b.get(a, [i, i]),
        )
        b.check(b.compare("not_equal", diagonal, 0.0))
        b.put(out, [i, column], b.apply("divide", rest, diagonal))
    return out


@code_for("solve")
def _solve(b: ArrayBuilder, a: Value, right: Value) -> Value:
    if not _is_small_square(a) or right.ndim != 2 or right.dtype.kind == "c":
        return NotImplemented
    n, m = b.match(b.match(*a.shape), right.shape[0]), right.shape[1]
    rows = b.allocate((n, b.plus(n, m)), FLOAT)
    parts = replace(rows, shape=(n, n)), replace(rows, offset=n, shape=(n, m))
    for part, given in zip(parts, (a, right), strict=True):
        with b.each(part.shape) as indices:
            b.put(part, indices, b.get(given, indices, once=True))
    _eliminate(b, rows, n)
    return _rounded(b, _substitute(b, *parts, lower=False), a, right)


@code_for("solve_triangular")
def _solve_triangular(b: ArrayBuilder, a: Value, right: Value, lower: bool) -> Value:
    if "c" in (a.dtype.kind, right.dtype.kind):
        return NotImplemented
    if a.ndim != 2 or right.ndim != 2 or (not _is_small_square(a) and not is_same(right.shape[1], 1)):
        return NotImplemented
    return _rounded(b, _substitute(b, a, right, lower), a, right)


@code_for("inv")
def _inv(b: ArrayBuilder, a: Value) -> Value:
    if not _is_small_square(a):
        return NotImplemented
    return _solve(b, a, b.fill(a.shape, _result_dtype(a), lambda indices: b.compare("equal", *indices)))


def _by_cofactors(b: ArrayBuilder, rows: list[list[Operand]]) -> Operand:
    determinant: Operand = 0.0 if rows else 1.0
    for k, row in enumerate(rows):
        minor = _by_cofactors(b, [other[1:] for other in (*rows[:k], *rows[k + 1 :])])
        determinant = b.apply("subtract" if k % 2 else "add", determinant, b.apply("multiply", row[0], minor))
    return determinant


@code_for("det")
def _det(b: ArrayBuilder, a: Value) -> Value:
    if not _is_small_square(a):
        return NotImplemented
    if a.is_static and a.shape[0] <= 3:  # this form has its slope at a singular matrix too
        indices = range(a.shape[0])
        result = _by_cofactors(b, [[b.get(a, [i, j]) for j in indices] for i in indices])
    else:
        sign = _eliminate(b, rows := _in_doubles(b, a), n := b.match(*a.shape))
        result = b.fold((n,), sign, lambda so_far, i: b.apply("multiply", so_far, b.get(rows, i * 2)))
    return strong(cast(b, result, _result_dtype(a)), _result_dtype(a))


@code_for("slogdet")
def _slogdet(b: ArrayBuilder, a: Value) -> Value:
    if not _is_small_square(a):
        return NotImplemented
    sign = _eliminate(b, rows := _in_doubles(b, a), n := b.match(*a.shape))
    sign = b.fold(
        (n,), sign, lambda so_far, i: b.apply("multiply", so_far, b.apply("sign", b.get(rows, i * 2)))
    )
    size = total(b, (n,), lambda i: b.apply("log", b.apply("absolute", b.get(rows, [*i, *i]))))
    return tuple(strong(cast(b, x, _result_dtype(a)), _result_dtype(a)) for x in (sign, size))


@code_for("cholesky")
def _cholesky(b: ArrayBuilder, a: Value) -> Value:
    if not _is_small_square(a):
        return NotImplemented
    low = b.fill(a.shape, FLOAT, lambda indices: 0.0)

    def rest(i: Operand, j: Operand) -> Operand:
        known = total(b, (j,), lambda k: b.apply("multiply", b.get(low, [i, *k]), b.get(low, [j, *k])))
        return b.apply("subtract", b.get(a, [i, j]), known)

    with b.repeat(b.match(*a.shape)) as i:
        with b.repeat(i) as j:
            b.put(low, [i, j], b.apply("divide", rest(i, j), b.get(low, [j, j])))
        b.check(b.compare("less", 0.0, square := rest(i, i)))
        b.put(low, [i, i], b.apply("sqrt", square))
    return _rounded(b, low, a)
