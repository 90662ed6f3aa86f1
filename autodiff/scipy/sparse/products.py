"""The product of a constant sparse matrix and a tracked array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.primitives.batching import Flags
from autodiff.primitives.kinds import Linear


def assemble(*parts: np.ndarray, size: tuple[int, int], by_rows: bool) -> Any:
    """The matrix with these data, indices and index pointers."""
    return (sparse.csr_array if by_rows else sparse.csc_array)(parts, shape=size)


def _multiply(x: np.ndarray, *parts: np.ndarray, size: tuple[int, int], by_rows: bool) -> np.ndarray:
    columns = x.reshape(size[1], math.prod(x.shape[1:]))
    return (assemble(*parts, size=size, by_rows=by_rows) @ columns).reshape(size[0], *x.shape[1:])


def _transpose(g: Array, x: Array, *parts: Array, size: tuple[int, int], by_rows: bool) -> Array:
    """The same three arrays, read by columns, are the transposed matrix."""
    return sparse_product(g, *parts, size=size[::-1], by_rows=not by_rows)


def batch_as_columns(primitive: Primitive, args: Sequence[Array], batched: Flags, options: dict) -> Array:
    """For a function that acts along the first axis of its first operand, and leaves the others alone."""
    if any(batched[1:]):
        return NotImplemented
    return np.moveaxis(primitive(np.moveaxis(args[0], 0, -1), *args[1:], **options), -1, 0)


sparse_product = Linear(_multiply, _transpose, name="sparse_product", batch=batch_as_columns)
"""Acts along the first axis. The matrix's arrays are operands, so that a tape guards them against writes."""


def product(matrix: Any, x: Any, on_left: bool) -> Array:
    """``matrix @ x`` if the matrix is `on_left`, and otherwise ``x @ matrix``."""
    x = as_array(x)
    axis = max(x.ndim - 2, 0) if on_left else x.ndim - 1
    inner = matrix.shape[-1 if on_left else 0]
    if matrix.ndim > 2 or not x.ndim or x.shape[axis] != inner:
        raise ValueError(f"matmul: dimension mismatch of a sparse {matrix.shape} and a dense {x.shape}.")
    rows = matrix.reshape(1, inner) if matrix.ndim == 1 else matrix if on_left else matrix.T
    rows = rows if rows.format == "csc" else rows.tocsr()
    parts = rows.data, rows.indices, rows.indptr
    result = sparse_product(np.moveaxis(x, axis, 0), *parts, size=rows.shape, by_rows=rows.format == "csr")
    return result[0] if matrix.ndim == 1 else np.moveaxis(result, 0, axis)
