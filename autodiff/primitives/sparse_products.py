"""The product of a constant sparse matrix and a tracked array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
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
