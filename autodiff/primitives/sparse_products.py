"""The product of a compressed sparse matrix and an array, and the outer product on the matrix's pattern.

Each is the transpose of the other. The matrix's arrays are operands, so that a tape guards them against
writes.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.primitives.batching import Flags
from autodiff.primitives.kinds import Multilinear

Size = tuple[int, int]


def assemble(*parts: np.ndarray, size: Size, by_rows: bool) -> sparse.sparray:
    """The matrix with these data, indices and index pointers."""
    return (sparse.csr_array if by_rows else sparse.csc_array)(parts, shape=size)


def _columns(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), math.prod(x.shape[1:]))


def _multiply(x: np.ndarray, *parts: np.ndarray, size: Size, by_rows: bool) -> np.ndarray:
    return (assemble(*parts, size=size, by_rows=by_rows) @ _columns(x)).reshape(size[0], *x.shape[1:])


def _transpose_product(
    position: int, g: Array, x: Array, data: Array, *pattern: Array, size: Size, by_rows: bool
) -> Array:
    if position == 1:
        return sparse_outer(g, x, *pattern, by_rows=by_rows)
    # The same three arrays, read by columns, are the transposed matrix.
    return sparse_product(g, data, *pattern, size=size[::-1], by_rows=not by_rows)


def _outer(
    u: np.ndarray, v: np.ndarray, indices: np.ndarray, indptr: np.ndarray, by_rows: bool
) -> np.ndarray:
    major, minor = map(_columns, (u, v) if by_rows else (v, u))
    counts, total = np.diff(indptr), np.zeros(len(indices), np.result_type(u, v))
    width = max(1, 2**20 // max(len(indices), 1))  # columns at a time, which bounds the memory
    for start in range(0, major.shape[1], width):
        part = slice(start, start + width)
        total += np.einsum("ij,ij->i", major[:, part].repeat(counts, 0), minor[:, part].take(indices, 0))
    return total


def _transpose_outer(position: int, g: Array, u: Array, v: Array, *pattern: Array, by_rows: bool) -> Array:
    size = u.shape[0], v.shape[0]
    if position == 0:
        return sparse_product(v, g, *pattern, size=size, by_rows=by_rows)
    return sparse_product(u, g, *pattern, size=size[::-1], by_rows=not by_rows)


def batch_as_columns(primitive: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    """For a function that acts along the first axis of its first operand, and leaves the others alone."""
    if any(batched[1:]):
        return NotImplemented
    return np.moveaxis(primitive(np.moveaxis(args[0], 0, -1), *args[1:], **options), -1, 0)


sparse_product = Multilinear(_multiply, _transpose_product, name="sparse_product", batch=batch_as_columns)
"""``sparse_product(x, data, indices, indptr, size=, by_rows=)`` acts along the first axis of `x`."""

sparse_outer = Multilinear(_outer, _transpose_outer, name="sparse_outer")
"""``sparse_outer(u, v, indices, indptr, by_rows=)`` is the data of ``u @ v.T`` on that pattern alone."""
