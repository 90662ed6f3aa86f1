"""`numpy.linalg`: systems of equations, powers, determinants, the Cholesky factor and norms."""

import math
import operator
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, as_inexact, reveal
from autodiff.numpy.dispatch import implements
from autodiff.numpy.layouts import in_order_of
from autodiff.numpy.operands import ArrayLike, Axis
from autodiff.primitives import linalg as primitives
from autodiff.primitives.norms import euclidean_norm, p_norm
from autodiff.primitives.reductions import Axes, kept_shape
from autodiff.primitives.spectra import singular_values


@implements(np.linalg.solve)
def solve(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = as_array(a), as_array(b)
    return primitives.solve(a, b[:, None])[..., 0] if b.ndim == 1 else primitives.solve(a, b)


@implements(np.linalg.inv)
def inv(a: ArrayLike) -> Array:
    return primitives.inv(a)


@implements(np.linalg.tensorsolve)
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Any = None) -> Array:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        order = list(range(a.ndim))
        for axis in axes:
            order.append(order.pop(order.index(axis)))
        a = np.transpose(a, order)
    shape = a.shape[b.ndim - a.ndim :]
    size = math.prod(shape)
    if a.size != size**2:
        raise np.linalg.LinAlgError("tensorsolve needs prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim]).")
    return solve(a.reshape(size, size), b.ravel()).reshape(shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    a = as_array(a)
    if ind <= 0:
        raise ValueError(f"Invalid ind argument: it counts leading axes, and must be positive, not {ind}.")
    return inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


def require_square(a: Array) -> None:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"Last 2 dimensions of the array must be square, but it is {a.shape}.")


@implements(np.linalg.matrix_power)
def matrix_power(a: ArrayLike, n: int) -> Array:
    a = as_array(a)
    require_square(a)
    try:
        n = operator.index(n)
    except TypeError as error:
        raise TypeError("exponent must be an integer, and has no derivative") from error
    if n == 0:
        return in_order_of(np.where(False, a, np.eye(a.shape[-1], dtype=a.dtype)), a)
    power = base = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        power = power @ power @ base if bit == "1" else power @ power
    return power


@implements(np.linalg.det)
def det(a: ArrayLike) -> Array:
    return primitives.det(a)


@cache
def result_type(function: Any) -> type:
    """The named tuple that one of NumPy's functions returns, which has no public name."""
    return type(function(np.eye(1)))


@implements(np.linalg.slogdet)
def slogdet(a: ArrayLike) -> tuple[Array, Array]:
    return result_type(np.linalg.slogdet)(*primitives.slogdet(a))


@implements(np.linalg.cholesky)
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> Array:
    a = as_array(a)
    if upper and a.ndim >= 2:  # with fewer axes, the primitive raises NumPy's error
        lower = primitives.cholesky(a.mT)
        return in_order_of(lower.mT, lower)
    return primitives.cholesky(a)


@implements(np.linalg.svdvals)
def svdvals(x: ArrayLike, /) -> Array:
    return singular_values(x)


def _extreme(sizes: Array, axis: Axes, largest: bool) -> Array:
    if not largest:
        return np.min(sizes, axis)
    return np.max(sizes, axis) if sizes.size else np.sum(sizes, axis)  # the largest of no sizes is 0


def _of_vectors(x: Array, ord: Any, axis: Axes) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors. Use a number, or two axes for a matrix.")
    p = 2.0 if ord is None else float(reveal(ord, "The ord of a norm, which has no derivative,"))
    if p == 0:
        return np.sum(np.sign(np.abs(np.where(np.isnan(x), 1, x))), axis)  # NaN counts, as it is not zero
    if p == 1:
        return np.sum(np.abs(x), axis)
    if p == 2:
        return euclidean_norm(x, axis=tuple(sorted(axis)))
    if abs(p) == np.inf:
        return _extreme(np.abs(x), axis, p > 0)
    return p_norm(x, axis=tuple(sorted(axis)), p=p)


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


@implements(np.linalg.norm)
def norm(x: ArrayLike, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = as_inexact(x)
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
    return np.reshape(norms, kept_shape(x.shape, axis)) if keepdims else norms


@implements(np.linalg.vector_norm)
def vector_norm(x: ArrayLike, /, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = as_inexact(x)
    axis = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    norms = _of_vectors(x, ord, axis)
    return np.reshape(norms, kept_shape(x.shape, axis)) if keepdims else norms


@implements(np.linalg.matrix_norm)
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: ArrayLike, p: ArrayLike | None = None) -> Array:
    x = as_inexact(x)
    if x.ndim >= 2 and 0 in x.shape[-2:]:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            s = svdvals(x)
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        else:
            singular = slogdet(x)[0] == 0
            inverse = inv(np.where(singular[..., None, None], np.eye(x.shape[-1], dtype=x.dtype), x))
            ratio = np.where(singular, np.inf, matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p))
    return np.where(np.isnan(ratio) & ~np.isnan(x).any((-2, -1)), np.inf, ratio)[()]
