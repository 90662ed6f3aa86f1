"""`numpy.linalg`: systems of equations, determinants, the Cholesky factor and norms."""

from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.primitives import linalg as primitives
from autodiff.primitives.reductions import Axes


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    return primitives.solve(a, b[:, None])[..., 0] if b.ndim == 1 else primitives.solve(a, b)


@implements(np.linalg.inv)
def inv(a: Any) -> Array:
    return primitives.inv(a)


@implements(np.linalg.det)
def det(a: Any) -> Array:
    return primitives.det(a)


@cache
def _slogdet_result() -> type:
    """NumPy's named tuple, which has no public name."""
    return type(np.linalg.slogdet(np.eye(1)))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> tuple[Array, Array]:
    return _slogdet_result()(*primitives.slogdet(a))


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Array:
    a = as_array(a)
    if upper and a.ndim >= 2:  # with fewer axes, the primitive raises NumPy's error
        return primitives.cholesky(a.mT).mT.copy()
    return primitives.cholesky(a)


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Array:
    return primitives.singular_values(x)


def _inexact(x: Any) -> Array:
    x = as_array(x)
    return x if x.dtype.kind in "fc" else x.astype(float)


def _extreme(sizes: Array, axis: Axes, largest: bool) -> Array:
    if not largest:
        return np.min(sizes, axis)
    return np.max(sizes, axis) if sizes.size else np.sum(sizes, axis)  # the largest of no sizes is 0


def _of_vectors(x: Array, ord: Any, axis: Axes) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors. Use a number, or two axes for a matrix.")
    p = 2.0 if ord is None else float(ord)
    if p == 0:
        return np.sum(np.sign(np.abs(np.where(np.isnan(x), 1, x))), axis)  # NaN counts, as it is not zero
    if p == 1:
        return np.sum(np.abs(x), axis)
    if abs(p) == np.inf:
        return _extreme(np.abs(x), axis, p > 0)
    return primitives.p_norm(x, axis=tuple(sorted(axis)), p=p)


def _of_matrices(x: Array, ord: Any, axis: Axes) -> Array:
    if ord in (None, "fro", "f"):
        return _of_vectors(x, 2, axis)
    if ord not in ("nuc", 1, -1, 2, -2, np.inf, -np.inf):
        raise ValueError(f"Invalid norm order for matrices: {ord!r}. Use 'fro', 'nuc', ±1, ±2 or ±inf.")
    x = np.transpose(x, (*[k for k in range(x.ndim) if k not in axis], *axis))
    if ord == "nuc":
        return np.sum(svdvals(x), -1)
    sizes = svdvals(x) if abs(ord) == 2 else np.sum(np.abs(x), -2 if abs(ord) == 1 else -1)
    return _extreme(sizes, (-1,), ord > 0)


def _keep_axes(norms: Array, x: Array, axis: Axes) -> Array:
    return np.reshape(norms, [1 if k in axis else n for k, n in enumerate(x.shape)])


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = _inexact(x)
    if axis is None and ord is None:
        return vector_norm(x, keepdims=keepdims)
    if axis is None:
        axis = tuple(range(x.ndim))
    elif not isinstance(axis, tuple):
        try:
            axis = (int(axis),)
        except (TypeError, ValueError) as error:
            raise TypeError("'axis' must be None, an integer or a tuple of integers") from error
    if len(axis) not in (1, 2):
        raise ValueError("Improper number of dimensions to norm. Give one axis or two, or use vector_norm.")
    axis = tuple([normalize_axis_index(k, x.ndim) for k in axis])
    if len(set(axis)) < len(axis):
        raise ValueError("Duplicate axes given.")
    norms = _of_vectors(x, ord, axis) if len(axis) == 1 else _of_matrices(x, ord, axis)
    return _keep_axes(norms, x, axis) if keepdims else norms


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = _inexact(x)
    axis = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    norms = _of_vectors(x, ord, axis)
    return _keep_axes(norms, x, axis) if keepdims else norms


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)
