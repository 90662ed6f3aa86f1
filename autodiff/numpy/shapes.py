"""NumPy's functions that rearrange one array."""

from typing import Any

import numpy as np

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.numpy.dispatch import implements
from autodiff.numpy.mutation import view
from autodiff.primitives import shapes as primitives


@implements(np.reshape)
def reshape(a: Any, shape: Any) -> Array:
    a = as_array(a)
    return view(primitives.reshape, a, shape=np.empty(a.shape, "V0").reshape(shape).shape)


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Array:
    return reshape(a, -1)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Array:
    a = as_array(a)
    return view(
        primitives.transpose,
        a,
        axes=tuple(range(a.ndim))[::-1] if axes is None else tuple(k % a.ndim for k in axes),
    )


@implements(np.matrix_transpose)
def matrix_transpose(x: Any) -> Array:
    return transpose(x, (*range(x.ndim - 2), -1, -2))


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Array:
    return view(primitives.broadcast, as_array(array), writeable=False, shape=tuple(shape))


@implements(np.roll)
def roll(a: Any, shift: Any) -> Array:
    return primitives.roll(a, shift=shift, axis=0)
