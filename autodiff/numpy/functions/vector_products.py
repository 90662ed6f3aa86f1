"""The Kronecker product and the cross product."""

from typing import Any

import numpy as np

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.numpy.functions.joining import stack
from autodiff.numpy.layouts import in_order
from autodiff.numpy.operands import ArrayLike


@implements(np.kron)
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = as_array(a), as_array(b)
    if not (a.ndim and b.ndim):
        return a * b
    pairs = list(zip((1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape, strict=True))
    coarse = a.reshape([length for m, _ in pairs for length in (m, 1)])
    fine = b.reshape([length for _, n in pairs for length in (1, n)])
    return (coarse * fine).reshape([m * n for m, n in pairs])


@implements(np.cross)
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Array:
    a, b = as_array(a), as_array(b)
    if axis is not None:
        axisa = axisb = axisc = axis
    if not (a.ndim and b.ndim):
        raise ValueError("At least one array has zero dimension")
    a, b = np.moveaxis(a, axisa, 0), np.moveaxis(b, axisb, 0)
    if (len(a), len(b)) != (3, 3):
        np.cross(np.zeros(len(a)), np.zeros(len(b)))  # NumPy refuses these, or warns of vectors in a plane
    u, v = list(a), list(b)

    def component(i: int, j: int) -> Array:
        """``u[i] * v[j] - u[j] * v[i]``, where a vector in the plane has no third element."""
        if i >= len(u) or j >= len(v):
            return -u[j] * v[i]
        return u[i] * v[j] - u[j] * v[i] if j < len(u) and i < len(v) else u[i] * v[j]

    if len(u) == len(v) == 2:
        return in_order(component(0, 1))
    return np.moveaxis(in_order(stack([component(1, 2), component(2, 0), component(0, 1)], -1)), -1, axisc)
