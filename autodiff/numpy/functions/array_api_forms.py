"""The forms that `numpy.linalg` gives to functions of `numpy`: the same work, on the last axes."""

import numpy as np

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.numpy.functions import selection, vector_products
from autodiff.numpy.operands import ArrayLike, DTypeLike


@implements(np.linalg.diagonal)
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    return selection.diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> Array:
    return selection.trace(x, offset, -2, -1, dtype)


@implements(np.linalg.cross)
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    x1, x2 = as_array(x1), as_array(x2)
    if (lengths := (x1.shape[axis], x2.shape[axis])) != (3, 3):
        raise ValueError(f"Both inputs must be (arrays of) 3-dimensional vectors, but they have {lengths}.")
    return vector_products.cross(x1, x2, axis=axis)
