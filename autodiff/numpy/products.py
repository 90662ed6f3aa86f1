"""NumPy's products of arrays, composed from `matmul`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import IMPLEMENTATIONS, implements, store
from autodiff.numpy.layouts import in_order, in_order_left_by
from autodiff.numpy.operands import ArrayLike, Output
from autodiff.numpy.shapes import flat
from autodiff.primitives.products import matmul
from autodiff.primitives.reductions import merge_axes
from autodiff.primitives.shapes import reshape, transpose

IMPLEMENTATIONS[np.matmul] = matmul
IMPLEMENTATIONS[np.linalg.matmul] = matmul


def _conjugate(a: Array) -> Array:
    return np.conjugate(a) if a.dtype.kind == "c" else a


def _operands(name: str, x1: ArrayLike, x2: ArrayLike, ranks: tuple[int, int]) -> tuple[Array, Array]:
    """Two stacks of vectors (rank 1) or matrices (rank 2)."""
    x1, x2 = as_array(x1), as_array(x2)
    if x1.ndim < ranks[0] or x2.ndim < ranks[1]:
        raise ValueError(
            f"{name} needs operands with at least {ranks[0]} and {ranks[1]} dimensions, "
            f"but got the shapes {x1.shape} and {x2.shape}."
        )
    return x1, x2


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = as_array(a), as_array(b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    summed = [a.shape[k] for k in left]
    if summed != [b.shape[k] for k in right]:
        raise ValueError(f"shape-mismatch for sum: axes {left} of {a.shape} and axes {right} of {b.shape}")
    free_a = [k for k in range(a.ndim) if k not in left]
    free_b = [k for k in range(b.ndim) if k not in right]
    rows, columns = [a.shape[k] for k in free_a], [b.shape[k] for k in free_b]
    a = reshape(transpose(a, axes=(*free_a, *left)), shape=(math.prod(rows), math.prod(summed)))
    b = reshape(transpose(b, axes=(*right, *free_b)), shape=(math.prod(summed), math.prod(columns)))
    return reshape(matmul(a, b), shape=(*rows, *columns))


@implements(np.dot)
def dot(a: ArrayLike, b: ArrayLike, out: Any = None) -> Array:
    a, b = as_array(a), as_array(b)
    if not (a.ndim and b.ndim):
        result = np.multiply(a, b)
        if result.ndim == 2 and result.dtype.char in "fdFD":  # NumPy gives these to BLAS
            result = in_order(result)
    elif a.ndim == 1 or b.ndim <= 2:
        result = matmul(a, b)
    else:
        result = tensordot(a, b, (-1, -2))
    if getattr(out, "dtype", result.dtype) != result.dtype:
        raise ValueError(f"The result of dot has dtype {result.dtype}, but out has {out.dtype}.")
    return store(result, out, "dot")


@implements(np.vdot)
def vdot(a: ArrayLike, b: ArrayLike, /) -> Array:
    return matmul(_conjugate(flat(as_array(a))), flat(as_array(b)))


@implements(np.inner)
def inner(a: ArrayLike, b: ArrayLike, /) -> Array:
    a, b = as_array(a), as_array(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim > 1 else dot(a, b)


@implements(np.outer)
def outer(a: ArrayLike, b: ArrayLike, out: Output = None) -> Array:
    a, b = as_array(a), as_array(b)
    return store(np.multiply(reshape(a, shape=(a.size, 1)), flat(b)), out, "outer")


@implements(np.linalg.outer)
def outer_of_vectors(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    x1, x2 = as_array(x1), as_array(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"linalg.outer needs two vectors, but got the shapes {x1.shape} and {x2.shape}.")
    return outer(x1, x2)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    x1, x2 = _operands("vecdot", x1, x2, (1, 1))
    x1, x2 = (merge_axes(x, (normalize_axis_index(axis, x.ndim),)) for x in (_conjugate(x1), x2))
    if x1.ndim == 1 or x2.ndim == 1:
        stack, vector = (x1, x2) if x2.ndim == 1 else (x2, x1)
        return in_order_left_by(matmul(stack, vector), stack, (stack.ndim - 1,))
    product = matmul(x1[..., None, :], x2[..., None])
    return reshape(product, shape=product.shape[:-2])


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    x1, x2 = _operands("matvec", x1, x2, (2, 1))
    if x2.ndim == 1:
        return matmul(x1, x2)
    product = matmul(x1, x2[..., None])
    return reshape(product, shape=product.shape[:-1])


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    x1, x2 = _operands("vecmat", x1, x2, (1, 2))
    return matmul(_conjugate(x1), x2) if x1.ndim == 1 else matvec(x2.mT, _conjugate(x1))


if hasattr(np, "matvec"):  # NumPy 2.2 and later
    IMPLEMENTATIONS.update({np.matvec: matvec, np.vecmat: vecmat})


def _cheapest_splits(sizes: Sequence[int]) -> dict[tuple[int, int], int]:
    """For each run ``[i:j]`` of a chain whose matrix k is `sizes[k]` by `sizes[k + 1]`, where to cut it."""
    count = len(sizes) - 1
    costs, splits = {(i, i + 1): 0 for i in range(count)}, {}
    for span in range(2, count + 1):
        for i, j in enumerate(range(span, count + 1)):
            costs[i, j], splits[i, j] = min(
                (costs[i, k] + costs[k, j] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j)
            )
    return splits


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any], *, out: Output = None) -> Array:
    factors = [as_array(a) for a in arrays]
    if len(factors) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(factors) == 2:
        return dot(factors[0], factors[1], out)
    first, *middle, last = factors
    if any(a.ndim != 2 for a in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        raise np.linalg.LinAlgError(
            "multi_dot needs matrices, of which the first and last may be vectors, "
            f"but got the shapes {[a.shape for a in factors]}."
        )
    sizes = [math.prod(first.shape[:-1]), *[a.shape[0] for a in factors[1:]], math.prod(last.shape[1:])]
    splits = _cheapest_splits(sizes)

    def product(i: int, j: int) -> Array:
        return factors[i] if j == i + 1 else matmul(product(i, splits[i, j]), product(splits[i, j], j))

    return store(product(0, len(factors)), out, "multi_dot")
