"""NumPy's reductions and running totals."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements, without_derivative
from autodiff.primitives import reductions as primitives

for _function in (np.all, np.any, np.argmax, np.argmin, np.argsort, np.nonzero, np.count_nonzero):
    without_derivative(_function)


def _axes(a: Array, axis: Any) -> tuple[int, ...]:
    return tuple(range(a.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, a.ndim)))


@implements(np.sum)
def sum_(a: Any, axis: Any = None) -> Array:
    a = as_array(a)
    return primitives.sum_(a, axis=_axes(a, axis))


@implements(np.mean)
def mean(a: Any) -> Array:
    return sum_(a) / a.size


@implements(np.max, np.amax)
def max_(a: Any, axis: Any = None) -> Array:
    a = as_array(a)
    return primitives.max_(a, axis=_axes(a, axis))
